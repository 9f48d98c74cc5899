"""Operators that compute each element from the same element of their operands, with PyTorch's promotions."""

import math
import platform
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.torch._lowering.arrays import Definition, Element, LazyArray, ResultNode, Rule, Rules, operand
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.subscripts import At
from polyevo.torch._lowering.symbols.lengths import SymbolicFloat, SymbolicSize, exact, is_at_most, product
from polyevo.torch._lowering.terms import (
    Number,
    apply,
    both,
    cast,
    compare,
    computed,
    either,
    is_nan,
    literal,
    negation,
    position,
    select,
)

aten, prims = torch.ops.aten, torch.ops.prims
Operand = LazyArray | Number

_FLOAT_BUILTINS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "copysign", "cos", "cosh", "erf", "erfc", "erfinv"),
    *("exp", "exp2", "expm1", "hypot", "lgamma", "log", "log10", "log1p", "log2", "rsqrt", "sigmoid", "sin", "sinh"),
    *("sqrt", "tan", "tanh", "digamma"),
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNINITIALISED = (aten.empty, aten.empty_permuted, aten.empty_strided, aten.new_empty_strided)
_HIGHEST_MULTIPLIED_POWER = 4


def _elementwise(compute: Callable[..., Expr]) -> Rule:
    return lambda result, *operands: lambda at: compute(*(operand(each, at, result.dtype) for each in operands))


def _only(is_allowed: Callable[[torch.dtype], bool], rule: Rule) -> Rule:
    def checked(result: ResultNode, *arguments: Any, **keywords: Any) -> Any:
        if not is_allowed(result.dtype):
            raise Unsupported(f"the language does not have it for {result.dtype}")
        return rule(result, *arguments, **keywords)

    return checked


def _stand_in(value: Operand) -> torch.Tensor | float:
    if isinstance(value, LazyArray):
        return torch.empty([1] * len(value.shape), dtype=value.dtype, device="meta")
    return 0 if isinstance(value, SymbolicSize) else 0.0 if isinstance(value, SymbolicFloat) else value


def _comparison(op: str, result: ResultNode, left: LazyArray, right: Operand) -> Element:
    dtype = torch.result_type(_stand_in(left), _stand_in(right))
    return lambda at: compare(op, operand(left, at, dtype), operand(right, at, dtype))


def _is_launch_argument(result: ResultNode, value: Operand) -> bool:
    """Whether PyTorch hands it to a CUDA kernel as a number. That is a float32 even beside 16-bit tensors."""
    return not result.is_on_cpu and (not isinstance(value, LazyArray) or value.is_on_cpu)


def _addend(result: ResultNode, value: Operand, at: At) -> Expr:
    return operand(value, at, computed(result.dtype) if _is_launch_argument(result, value) else result.dtype)


def _factor(result: ResultNode, value: Operand, at: At) -> Expr:
    """The second operand of `*` or `/`. On the CPU too, PyTorch does not round a single value there to 16 bits."""
    if result.is_on_cpu and (not isinstance(value, LazyArray) or product(value.shape) == 1):
        return operand(value, at, computed(result.dtype))
    return _addend(result, value, at)


def _scaled_sum(op: str, result: ResultNode, left: Operand, right: Operand, alpha: float = 1) -> Element:
    def element(at: At) -> Expr:
        first, second = _addend(result, left, at), _addend(result, right, at)
        if alpha == 1 or not result.dtype.is_floating_point:
            return apply(op, first, apply("*", alpha, second))
        return apply("fma", _addend(result, alpha if op == "+" else -alpha, at), second, first)

    return element


def _multiply(result: ResultNode, left: Operand, right: Operand) -> Element:
    return lambda at: apply("*", _addend(result, left, at), _factor(result, right, at))


def _divide(result: ResultNode, left: Operand, right: Operand, rounding_mode: str | None = None) -> Element:
    if rounding_mode is None:
        if not result.is_on_cpu and isinstance(right, int | float) and right:  # as PyTorch's CUDA kernel does
            return _multiply(result, left, 1 / right)
        return lambda at: apply("/", _addend(result, left, at), _factor(result, right, at))
    if rounding_mode != "floor" or result.dtype.is_floating_point:
        raise Unsupported("the language rounds only the quotients of integers, and only down")
    return _integer_division("/", result, left, right)


def _may_be_zero(value: Operand, dtype: torch.dtype) -> bool:
    if isinstance(value, SymbolicSize):
        return dtype is not torch.int64 or not is_at_most(1, value)
    return isinstance(value, LazyArray) or literal(value, dtype) is literal(0, dtype)


def _integer_division(op: str, result: ResultNode, left: Operand, right: Operand) -> Element:
    if not result.dtype.is_floating_point and _may_be_zero(right, result.dtype):
        raise Unsupported("an integer divisor may be 0, which PyTorch refuses")
    return lambda at: apply(op, operand(left, at, result.dtype), operand(right, at, result.dtype))


def _fmod(result: ResultNode, left: Operand, right: Operand) -> Definition:
    """Its sign is the dividend's, where that of `%` is the divisor's."""
    if result.dtype.is_floating_point:
        return _elementwise(partial(apply, "fmod"))(result, left, right)
    floored = _integer_division("%", result, left, right)

    def element(at: At) -> Expr:
        rest, divisor = floored(at), operand(right, at, result.dtype)
        has_other_sign = compare("!=", compare("<", operand(left, at, result.dtype), 0), compare("<", rest, 0))
        return select(both(has_other_sign, compare("!=", rest, 0)), apply("-", rest, divisor), rest)

    return element


def _power(result: ResultNode, base: Operand, exponent: Operand) -> Element:
    is_multiplied = isinstance(exponent, int | float) and exponent in range(_HIGHEST_MULTIPLIED_POWER + 1)
    if not is_multiplied and not result.dtype.is_floating_point:
        raise Unsupported("the language has no general power of integers")

    def element(at: At) -> Expr:
        x = operand(base, at, result.dtype)
        if not isinstance(exponent, int | float):
            return apply("pow", x, operand(exponent, at, result.dtype))
        # PyTorch's own products are rounded one by one. For halves on the CPU it calls pow.
        is_stepwise = result.dtype is not torch.float16 or not result.is_on_cpu
        square = cast(apply("*", x, x), result.dtype) if is_stepwise and exponent in (3, -2) else apply("*", x, x)
        if is_multiplied:
            factors = [square] * (int(exponent) // 2) + [x] * (int(exponent) % 2)
            return reduce(partial(apply, "*"), factors) if exponent else literal(1, result.dtype)
        if abs(exponent) == 0.5:
            return apply("sqrt" if exponent > 0 else "rsqrt", x)
        if exponent in (-1, -2):
            return apply("/", 1, x if exponent == -1 else square)
        return apply("pow", x, literal(exponent, result.dtype))

    return element


def _clamp(result: ResultNode, array: LazyArray, min: Operand | None = None, max: Operand | None = None) -> Element:
    def element(at: At) -> Expr:
        term = operand(array, at, result.dtype)
        for op, limit in (("max", min), ("min", max)):
            if limit is not None:
                term = apply(op, term, operand(limit, at, result.dtype))
        return term

    return element


def _where(result: ResultNode, condition: LazyArray, chosen: Operand, otherwise: Operand) -> Element:
    return lambda at: select(
        operand(condition, at, torch.bool), operand(chosen, at, result.dtype), operand(otherwise, at, result.dtype)
    )


def _sign(x: Expr) -> Expr:
    one = literal(1, x.dtype)
    return select(compare(">", x, 0), one, select(compare("<", x, 0), literal(-1, x.dtype), 0))


def _rounding(name: str, x: Expr) -> Expr:
    if not x.dtype.is_float:
        return x
    if name != "round":
        return apply(name, x)
    # The builtin rounds a tie away from zero, and PyTorch to the even number.
    is_tie = compare("==", apply("abs", apply("-", x, apply("trunc", x))), 0.5)
    return select(is_tie, apply("*", 2, apply("round", apply("*", 0.5, x))), apply("round", x))


def _is_infinite(result: ResultNode, array: LazyArray) -> Element:
    dtype = array.dtype if array.dtype.is_floating_point else torch.float32
    return lambda at: compare("==", apply("abs", operand(array, at, dtype)), math.inf)


def _converted(result: ResultNode, array: LazyArray, *_: Any, **__: Any) -> Element:
    if array.dtype.is_floating_point and not result.dtype.is_floating_point and result.dtype is not torch.bool:
        return lambda at: _truncated(result, array.broadcast(at))
    return lambda at: operand(array, at, result.dtype)


def _truncated(result: ResultNode, x: Expr) -> Expr:
    """The language's cast saturates. PyTorch's is the processor's, to 32 or 64 bits, which then wraps."""
    is_x86 = result.is_on_cpu and platform.machine() == "x86_64"
    # Bytes go through int64. Floats beyond int32 have a low byte of 0, so x86 gives the same through int32.
    is_wide = result.dtype is torch.int64 or (result.dtype is torch.uint8 and (x.dtype is DType.FLOAT64 or not is_x86))
    limits = torch.iinfo(wide := torch.int64 if is_wide else torch.int32)
    whole = select(compare("<", x, -limits.min), cast(x, wide), limits.min) if is_x86 else cast(x, wide)
    return cast(whole, result.dtype)


def _filled(result: ResultNode, value: float) -> Element:
    return lambda at: literal(value, result.dtype)


def _arange(result: ResultNode, *limits: Number, **_: Any) -> Element:
    start, step = limits[0] if len(limits) > 1 else 0, limits[2] if len(limits) > 2 else 1
    if isinstance(start, int | SymbolicSize) and isinstance(step, int | SymbolicSize):
        return lambda at: cast(position(at[0] * exact(step) + exact(start)), result.dtype)
    return lambda at: cast(apply("+", apply("*", cast(position(at[0]), torch.float64), step), start), result.dtype)


_floats = partial(_only, lambda dtype: bool(dtype.is_floating_point))
_integers = partial(_only, lambda dtype: not dtype.is_floating_point and dtype is not torch.bool)
_LOGIC: dict[str, Callable[..., Expr]] = {"and": both, "or": either, "not": negation, "xor": partial(compare, "!=")}
_BITS = {"and": "&", "or": "|", "not": "~", "xor": "^"}
_SHIFTS = {"bitwise_left_shift": "<<", "__lshift__": "<<", "bitwise_right_shift": ">>", "__rshift__": ">>"}


def _bitwise(name: str, *operands: Expr) -> Expr:
    return _LOGIC[name](*operands) if operands[0].dtype is DType.BOOL else apply(_BITS[name], *operands)


POINTWISE: Rules = {
    **{getattr(aten, name): _floats(_elementwise(partial(apply, name))) for name in _FLOAT_BUILTINS},
    **{getattr(aten, name): _floats(_elementwise(partial(apply, name))) for name in ("fmax", "fmin")},
    **{getattr(aten, name): partial(_comparison, op) for name, op in _COMPARISONS.items()},
    **{getattr(aten, name): _elementwise(partial(_rounding, name)) for name in ("ceil", "floor", "trunc")},
    **{getattr(aten, f"logical_{name}"): _elementwise(compute) for name, compute in _LOGIC.items()},
    **{getattr(aten, f"bitwise_{name}"): _elementwise(partial(_bitwise, name)) for name in _BITS},
    **{getattr(aten, name): _integers(_elementwise(partial(apply, op))) for name, op in _SHIFTS.items()},
    aten.round.default: _elementwise(partial(_rounding, "round")),
    aten.add: partial(_scaled_sum, "+"),
    aten.sub: partial(_scaled_sum, "-"),
    aten.mul: _multiply,
    aten.div: _divide,
    aten.remainder: partial(_integer_division, "%"),
    aten.fmod: _fmod,
    aten.reciprocal: _elementwise(partial(apply, "/", 1)),
    aten.pow: _power,
    aten.neg: _elementwise(partial(apply, "-")),
    aten.abs: _elementwise(partial(apply, "abs")),
    aten.sign: _elementwise(_sign),
    aten.relu: _elementwise(lambda x: apply("max", x, 0)),
    aten.minimum: _elementwise(partial(apply, "min")),
    aten.maximum: _elementwise(partial(apply, "max")),
    aten.clamp: _clamp,
    aten.where.self: _where,
    aten.isnan: lambda result, array: lambda at: is_nan(array.element(at)),
    aten.isinf: _is_infinite,
    aten._to_copy: _converted,
    prims.convert_element_type: _converted,
    aten.copy: lambda result, old, new, non_blocking=False: _converted(result, new),
    **dict.fromkeys((aten.scalar_tensor, prims.scalar_tensor), lambda result, value, **_: _filled(result, value)),
    aten.full: lambda result, shape, value, **_: _filled(result, value),
    aten.full_like: lambda result, like, value, **_: _filled(result, value),
    **dict.fromkeys(_UNINITIALISED, lambda result, *_, **__: _filled(result, 0)),
    aten.arange: _arange,
}
