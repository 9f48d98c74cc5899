"""What each operation gives. Floats are held in float64, and integers in their own types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Expr
from polyevo.dsl.folding import FLOAT_OPERATORS

Array = NDArray[Any]

DOUBT = "doubt"  # an operator that only `leeway.py` uses: it gives 0, give or take its operand

FLOAT32_MAX = float(np.finfo(np.float32).max)
STEPS = frozenset({"floor", "ceil", "round", "trunc", "logb"})


def _shifted_left(value: Array, count: Array) -> Array:
    is_inside = (count >= 0) & (count < 8 * value.itemsize)
    return np.asarray(np.where(is_inside, value << np.where(is_inside, count, 0), 0), value.dtype)


def _shifted_right(value: Array, count: Array) -> Array:
    last = 8 * value.itemsize - 1
    is_inside = (count >= 0) & (count <= last)
    return np.asarray(np.where(is_inside, value >> np.where(is_inside, count, 0), value >> last >> 1), value.dtype)


_INTEGER_OPERATORS: dict[str, Callable[..., Any]] = FLOAT_OPERATORS | {
    "div": np.floor_divide,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
    "bitnot": np.invert,
    "shl": _shifted_left,
    "shr": _shifted_right,
}


@dataclass(frozen=True, slots=True)
class Estimate:
    """Values, and how far a correct kernel's may lie from them: None is nowhere, and infinity is anywhere."""

    value: Array
    error: Array | None = None


def held(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def rounded(value: Array, dtype: DType) -> Array:
    """The nearest values of a float type. The 16-bit ones are reached through float32, as a kernel reaches them."""
    return value.astype(dtype.computed.numpy, copy=False).astype(dtype.numpy, copy=False).astype(np.float64, copy=False)


def overflowed(value: Array, dtype: DType) -> Array:
    """Float32 keeps its range, though not its precision: what is too large for it is infinite."""
    if (
        dtype.computed is not DType.FLOAT32
        or -FLOAT32_MAX <= value.min(initial=0) <= value.max(initial=0) <= FLOAT32_MAX
    ):
        return value
    return np.where(np.abs(value) > FLOAT32_MAX, rounded(value, DType.FLOAT32), value)


def decides(node: Expr) -> bool:
    """Whether the result jumps. Such a node sees its operands rounded to their type, so that `x * 10 == 7` can hold."""
    if not node.operands[0].dtype.is_float:
        return False
    if isinstance(node, Apply):
        return node.op in COMPARISONS or node.op in STEPS or node.op == "nextafter"
    return not node.dtype.is_float


def compute(node: Expr, operands: Sequence[Array]) -> Array:
    """A cast, an operator or a builtin. A float32 result may still be out of its range."""
    if isinstance(node, Cast):
        return _cast(operands[0], node.operand.dtype, node.dtype)
    assert isinstance(node, Apply)
    if node.op == "select":
        return np.where(operands[0], operands[1], operands[2])
    if node.op == DOUBT:
        return np.zeros(operands[0].shape)
    if node.op == "nextafter":
        return np.asarray(np.nextafter(*(operand.astype(node.dtype.numpy) for operand in operands)), np.float64)
    operators = FLOAT_OPERATORS if node.operands[0].dtype.is_float else _INTEGER_OPERATORS
    return np.asarray(operators[node.op](*operands))


def is_widening(source: DType, target: DType) -> bool:
    return source.is_float and target.is_float and source.itemsize < target.itemsize


def _cast(value: Array, source: DType, target: DType) -> Array:
    if target.is_float:
        return value if is_widening(source, target) else rounded(value, target)
    if target is DType.BOOL:
        return np.asarray(value != 0)
    if not source.is_float:
        return value.astype(target.numpy)
    least, greatest = target.limits
    too_large = value >= float(greatest + 1)
    inside = np.where(too_large | np.isnan(value), 0, np.maximum(value, float(least))).astype(target.numpy)
    return np.where(too_large, target.numpy.type(greatest), inside)
