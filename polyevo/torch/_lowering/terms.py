"""Builds expressions of the language that mean what PyTorch's operators do.

A term has the type that it is computed in, so never a 16-bit float.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch

from polyevo._core.dtypes import DType
from polyevo.dsl.check.promotion import is_narrow
from polyevo.dsl.display import NOWHERE
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read
from polyevo.dsl.folding import to_integer
from polyevo.dsl.sizes.linear import is_affine
from polyevo.dsl.syntax.tree import BINARY_OPERATORS, PREFIX_OPERATORS
from polyevo.runtime.arrays.pytorch import TORCH_TYPES
from polyevo.torch._lowering.subscripts import At, Subscript, largest_first, limits, quotient_and_rest, spelled
from polyevo.torch._lowering.symbols.lengths import (
    Length,
    Shape,
    SymbolicFloat,
    SymbolicSize,
    exact,
    is_at_most,
    quotient,
)

AnyType: TypeAlias = torch.dtype | DType
Number: TypeAlias = float | SymbolicSize | SymbolicFloat
# PyTorch has few operators for the wider unsigned types.
LANGUAGE_TYPES = {own: dtype for dtype, own in TORCH_TYPES.items() if not dtype.is_unsigned or dtype is DType.UINT8}
TRUE, FALSE = Const(DType.BOOL, True), Const(DType.BOOL, False)
_NEVER_ROUND = {"neg", "abs", "min", "max", "fmin", "fmax", "copysign", "floor", "ceil", "trunc", "round"}


@dataclass(frozen=True, eq=False)
class ShapedRead(Read):
    """A read that knows the shape of its tensor, before there is a program to ask."""

    shape: Shape


@dataclass(frozen=True)
class DeclaredTensor:
    name: str
    dtype: DType
    shape: Shape


def _own(dtype: AnyType) -> DType:
    return dtype if isinstance(dtype, DType) else LANGUAGE_TYPES[dtype]


def computed(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def accumulated(dtype: torch.dtype) -> torch.dtype:
    """What the language holds a temporary sum or product in. PyTorch then rounds or wraps the total."""
    return torch.int32 if is_narrow(_own(dtype)) else computed(dtype)


def declared(name: str, dtype: AnyType, shape: Shape) -> DeclaredTensor:
    return DeclaredTensor(name, _own(dtype), shape)


def literal(number: Number, dtype: AnyType) -> Expr:
    """The value that a tensor of this type would hold."""
    dtype = _own(dtype)
    if isinstance(number, SymbolicSize):
        return cast(cast(position(number.form), dtype.computed), dtype)
    if isinstance(number, SymbolicFloat):
        return cast(cast(read(declared(number.name, DType.FLOAT64, ()), ()), dtype.computed), dtype)
    if dtype is DType.BOOL:
        return TRUE if number else FALSE
    if not dtype.is_float:
        return Const(dtype, to_integer(int(number), dtype))
    held = nearest(nearest(float(number), dtype.computed), dtype)
    is_rounded_when_read = dtype.computed is dtype and math.isfinite(held)  # so 0.1 stays legible
    return Const(dtype.computed, float(number) if is_rounded_when_read else held)


def nearest(number: float, dtype: AnyType) -> float:
    if not math.isfinite(number) or _own(dtype) is DType.FLOAT64:
        return number
    facts = torch.finfo(TORCH_TYPES[_own(dtype)])
    step = max(math.ldexp(0.5, math.frexp(number)[1]), facts.smallest_normal) * facts.eps
    size = round(abs(number) / step) * step
    return math.copysign(math.inf if size > facts.max else size, number)


def place(tensor: DeclaredTensor, at: At) -> ShapedRead:
    return ShapedRead(tensor.dtype, tensor.name, tuple(map(spelled, at)), NOWHERE, tensor.shape)


def read(tensor: DeclaredTensor, at: At) -> Expr:
    return cast(place(tensor, at), tensor.dtype.computed)


def position(subscript: Subscript) -> Expr:
    """As an ordinary int64. Without the cast it would be exact, and could guard reads."""
    return Cast(DType.INT64, spelled(subscript)) if subscript.terms else literal(subscript.constant, DType.INT64)


def cast(term: Expr, dtype: AnyType) -> Expr:
    """The value that a tensor of this type would hold."""
    dtype = _own(dtype)
    if term.dtype is dtype or (term.dtype is dtype.computed and _is_held_by(term, dtype)):
        return term
    if isinstance(term, Const) and (not term.dtype.is_float or dtype.computed is not dtype):
        return literal(term.value, dtype)
    if dtype is DType.BOOL:
        return compare("!=", term, 0)
    match term:
        case Apply(op="select", arguments=(condition, Cast(DType.INT64, Const() as one), Const() as other)):
            return select(condition, cast(one, dtype), cast(other, dtype))  # int64 lanes are twice as wide
    if dtype is DType.FLOAT64 and term.dtype is DType.FLOAT32:
        term = typed(term)
    return cast(Cast(dtype, term), dtype.computed)


def _is_held_by(term: Expr, narrow: DType) -> bool:
    """Whether a float32 is known to be a value of this 16-bit type."""
    match term:
        case Const(value=value):
            return literal(value, narrow) is term
        case Cast(DType.FLOAT32, source):
            return source.dtype is narrow or source.dtype.itemsize == 1
        case Apply(op=op, arguments=arguments) if op == "select" or op in _NEVER_ROUND:
            return all(_is_held_by(each, narrow) for each in arguments[op == "select" :])
    return False


def as_stored(term: Expr, dtype: AnyType) -> Expr:
    """A value of this type as it is in memory. A float32 that has just been widened from 16 bits stays in those."""
    dtype = _own(dtype)
    match term:
        case Cast(DType.FLOAT32, narrow) if narrow.dtype is dtype or (
            dtype is DType.FLOAT32 and narrow.dtype.computed is not narrow.dtype
        ):
            return narrow
    return term if term.dtype is dtype else Cast(dtype, typed(term))


def typed(term: Expr) -> Expr:
    """A literal takes the type of whatever it meets, so one that meets nothing needs a cast."""
    return Cast(term.dtype, term) if isinstance(term, Const) else term


def _operands(*values: Expr | Number) -> tuple[Expr, ...]:
    dtype = next(value.dtype for value in values if isinstance(value, Expr))
    first, *others = terms = [value if isinstance(value, Expr) else literal(value, dtype) for value in values]
    return (typed(first), *others) if all(isinstance(term, Const) for term in terms) else tuple(terms)


def _wrapping(op: str, operands: tuple[Expr, ...], *leading: Expr) -> Expr:
    """The language computes narrow integers in int32, where PyTorch wraps each result."""
    dtype = operands[0].dtype
    wide = DType.INT32 if is_narrow(dtype) else dtype
    return cast(Apply(wide, op, (*leading, *(cast(each, wide) for each in operands))), dtype)


def apply(op: str, *values: Expr | Number) -> Expr:
    """An operator by its symbol, or a builtin, on operands of one type."""
    operands = _operands(*values)
    dtype = operands[0].dtype
    for unit, other in ((-1, 0), (0, -1)):
        if (op == "*" or (op == "/" and unit)) and values[unit] in (1, literal(1, dtype)):
            return kept if isinstance(kept := values[other], Expr) else literal(kept, dtype)
    match op, operands:
        case "abs", (Apply(op="neg", arguments=(negated,)),):  # so that f(|x|) and f(|-x|) are computed once
            return apply("abs", negated)
    if dtype is DType.BOOL:
        return either(*operands) if op in ("+", "max") else both(*operands)
    return _wrapping((PREFIX_OPERATORS if len(operands) == 1 else BINARY_OPERATORS).get(op, op), operands)


def compare(op: str, left: Expr | Number, right: Expr | Number) -> Expr:
    return Apply(DType.BOOL, BINARY_OPERATORS[op], _operands(left, right))


def is_nan(term: Expr) -> Expr:
    return Apply(DType.BOOL, "isnan", (typed(term),)) if term.dtype.is_float else FALSE


def select(condition: Expr, chosen: Expr | Number, otherwise: Expr | Number) -> Expr:
    arms = _operands(chosen, otherwise)
    return arms[condition is FALSE] if isinstance(condition, Const) else _wrapping("select", arms, condition)


def both(*conditions: Expr) -> Expr:
    return _connected("and", TRUE, conditions)


def either(*conditions: Expr) -> Expr:
    return _connected("or", FALSE, conditions)


def _connected(op: str, neutral: Expr, conditions: tuple[Expr, ...]) -> Expr:
    result = neutral
    for condition in conditions:
        if isinstance(condition, Const) and condition is not neutral:
            return condition
        if condition is not neutral:
            result = condition if result is neutral else Apply(DType.BOOL, op, (result, condition))
    return result


def negation(condition: Expr) -> Expr:
    return Apply(DType.BOOL, "not", (condition,))


def within(subscript: Subscript, low: "Length | None", high: Length) -> Expr:
    """Whether `low <= subscript < high`, in a form that the proof of bounds can use."""
    least, greatest = limits(subscript)
    low = least if low is None else low
    if is_at_most(greatest + 1, low) or is_at_most(high, least):
        return FALSE
    # An open size that multiplies an index is divided out where it can be, so that the comparison is affine.
    for step in [factor for _, factor in largest_first(subscript)[:1] if isinstance(factor, SymbolicSize)]:
        first, end = quotient(low, step), quotient(high, step)
        if is_at_most(1, step) and first is not None and end is not None:
            return within(quotient_and_rest(subscript, step)[0], first, end)
    value = spelled(subscript)
    return both(
        TRUE if is_at_most(low, least) else compare(">=", value, exact(low).expr),
        TRUE if is_at_most(greatest + 1, high) else compare("<", value, exact(high).expr),
    )


def uses_in(term: Expr) -> Iterator[Expr]:
    """Every use of every value, as if none were shared. Arithmetic on indices alone counts as one value, or as none."""
    yield term
    for operand in () if is_affine(term) else term.operands:
        if not (isinstance(term, Read) and is_affine(operand)):
            yield from uses_in(operand)
