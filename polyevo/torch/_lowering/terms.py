"""Scalar expressions of the language. A term has the type that it is computed in, so never a 16-bit float."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from polyevo.torch._lowering.subscripts import At, Division, Index, Linear

TYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "uint8",
    torch.int8: "int8",
    torch.int16: "int16",
    torch.int32: "int",
    torch.int64: "int64",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of the program."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Literal:
    dtype: torch.dtype
    text: str  # rather than the number, under which 0.0 would equal -0.0, and NaN nothing


@dataclass(frozen=True)
class Read:
    dtype: torch.dtype
    tensor: Tensor
    at: At


@dataclass(frozen=True)
class Position:
    """A subscript as a value. It is exact, and so may guard reads, until it is cast."""

    dtype: torch.dtype
    subscript: Linear


@dataclass(frozen=True)
class Apply:
    dtype: torch.dtype
    op: str  # an operator, "?", or the name of a builtin or a type
    operands: tuple["Term", ...]


Term = Literal | Read | Position | Apply
TRUE, FALSE = Literal(torch.bool, "1"), Literal(torch.bool, "0")
_NEVER_ROUND = {"abs", "min", "max", "fmin", "fmax", "copysign", "floor", "ceil", "trunc", "round"}


def computed(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def accumulated(dtype: torch.dtype) -> torch.dtype:
    """What the language holds a temporary sum or product in. PyTorch then rounds or wraps the total."""
    return torch.int32 if _is_narrow(computed(dtype)) else computed(dtype)


def literal(number: float, dtype: torch.dtype) -> Literal:
    """The value that a tensor of this type would hold."""
    if dtype is torch.bool:
        return TRUE if number else FALSE
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return Literal(dtype, str((int(number) - limits.min) % 2**limits.bits + limits.min))
    held = nearest(nearest(float(number), computed(dtype)), dtype)
    is_rounded_when_read = computed(dtype) is dtype and math.isfinite(held)  # so 0.1 stays legible
    return Literal(computed(dtype), repr(float(number) if is_rounded_when_read else held))


def nearest(number: float, dtype: torch.dtype) -> float:
    if not math.isfinite(number) or dtype is torch.float64:
        return number
    limits = torch.finfo(dtype)
    step = max(math.ldexp(0.5, math.frexp(number)[1]), limits.smallest_normal) * limits.eps
    size = round(abs(number) / step) * step
    return math.copysign(math.inf if size > limits.max else size, number)


def read(tensor: Tensor, at: At) -> Term:
    element = Read(tensor.dtype, tensor, at)
    return cast(element, computed(tensor.dtype))


def position(subscript: Linear) -> Term:
    """As an ordinary int64."""
    if not subscript.terms:
        return literal(subscript.constant, torch.int64)
    return Apply(torch.int64, "int64", (Position(torch.int64, subscript),))


def cast(term: Term, dtype: torch.dtype) -> Term:
    """The value that a tensor of this type would hold."""
    if term.dtype is dtype or (term.dtype is computed(dtype) and _is_held_by(term, dtype)):
        return term
    if isinstance(term, Literal) and not term.dtype.is_floating_point:
        return literal(int(term.text), dtype)
    if isinstance(term, Literal) and computed(dtype) is not dtype:
        return literal(float(term.text), dtype)
    if dtype is torch.bool:
        return compare("!=", term, 0)
    match term:
        case Apply(op="?", operands=(condition, Apply(op="int64", operands=(Literal() as one,)), Literal() as other)):
            return select(condition, cast(one, dtype), cast(other, dtype))  # int64 lanes are twice as wide
    if dtype is torch.float64 and term.dtype is torch.float32:
        term = typed(term)
    return cast(Apply(dtype, TYPE_NAMES[dtype], (term,)), computed(dtype))


def _is_held_by(term: Term, narrow: torch.dtype) -> bool:
    """Whether a float32 is known to be a value of this 16-bit type."""
    match term:
        case Literal():
            return literal(float(term.text), narrow) == term
        case Apply(op="float", operands=(source,)):
            return source.dtype is narrow or source.dtype.itemsize == 1
        case Apply(op="?", operands=(_, *operands)) | Apply(op="-", operands=(_,) as operands):
            return all(_is_held_by(each, narrow) for each in operands)
        case Apply(op=op, operands=operands) if op in _NEVER_ROUND:
            return all(_is_held_by(each, narrow) for each in operands)
    return False


def as_stored(term: Term, dtype: torch.dtype) -> Term:
    """A value of this type as it is in memory. A float32 that has just been widened from 16 bits stays in those."""
    match term:
        case Apply(op="float", operands=(narrow,)) if narrow.dtype is dtype or (
            dtype is torch.float32 and computed(narrow.dtype) is not narrow.dtype
        ):
            return narrow
    return term if term.dtype is dtype else Apply(dtype, TYPE_NAMES[dtype], (typed(term),))


def typed(term: Term) -> Term:
    """A literal takes the type of whatever it meets, so one that meets nothing needs a cast."""
    return Apply(term.dtype, TYPE_NAMES[term.dtype], (term,)) if isinstance(term, Literal) else term


def _operands(*values: Term | float) -> tuple[Term, ...]:
    dtype = next(value.dtype for value in values if isinstance(value, Term))
    first, *others = terms = [value if isinstance(value, Term) else literal(value, dtype) for value in values]
    return (typed(first), *others) if all(isinstance(term, Literal) for term in terms) else tuple(terms)


def apply(op: str, *values: Term | float) -> Term:
    """An operator or a builtin, on operands of one type."""
    operands = _operands(*values)
    dtype = operands[0].dtype
    for unit, other in ((-1, 0), (0, -1)):
        if (op == "*" or (op == "/" and unit)) and values[unit] in (1, literal(1, dtype)):
            return kept if isinstance(kept := values[other], Term) else literal(kept, dtype)
    match op, operands:
        case "abs", (Apply(op="-", operands=(negated,)),):  # so that f(|x|) and f(|-x|) are computed once
            return apply("abs", negated)
    if dtype is torch.bool:
        return either(*operands) if op in ("+", "max") else both(*operands)
    # The language computes narrow integers in int32, where PyTorch wraps each result.
    return cast(Apply(torch.int32 if dtype.itemsize < 4 else dtype, op, operands), dtype)


def compare(op: str, left: Term | float, right: Term | float) -> Term:
    return Apply(torch.bool, op, _operands(left, right))


def is_nan(term: Term) -> Term:
    return Apply(torch.bool, "isnan", (typed(term),)) if term.dtype.is_floating_point else FALSE


def select(condition: Term, chosen: Term | float, otherwise: Term | float) -> Term:
    first, second = _operands(chosen, otherwise)
    if isinstance(condition, Literal):
        return first if condition == TRUE else second
    dtype = first.dtype
    return cast(Apply(torch.int32 if _is_narrow(dtype) else dtype, "?", (condition, first, second)), dtype)


def _is_narrow(dtype: torch.dtype) -> bool:
    return dtype.itemsize < 4 and dtype is not torch.bool


def both(*conditions: Term) -> Term:
    return _connected("&&", TRUE, conditions)


def either(*conditions: Term) -> Term:
    return _connected("||", FALSE, conditions)


def _connected(op: str, neutral: Term, conditions: tuple[Term, ...]) -> Term:
    result = neutral
    for condition in conditions:
        if isinstance(condition, Literal) and condition != neutral:
            return condition
        if condition != neutral:
            result = condition if result == neutral else Apply(torch.bool, op, (result, condition))
    return result


def negation(condition: Term) -> Term:
    return Apply(torch.bool, "!", (condition,))


def within(subscript: Linear, low: float, high: float) -> Term:
    """Whether `low <= subscript < high`, in a form that the proof of bounds can use."""
    least, greatest = subscript.limits
    if greatest < low or least >= high:
        return FALSE
    value = Position(torch.int64, subscript)
    return both(
        compare(">=", value, low) if least < low and math.isfinite(low) else TRUE,
        compare("<", value, high) if greatest >= high and math.isfinite(high) else TRUE,
    )


def subscripts_of(term: Term) -> At:
    return term.at if isinstance(term, Read) else (term.subscript,) if isinstance(term, Position) else ()


def parts_of(term: Term) -> tuple[Term, ...]:
    """Its operands, or the terms that its subscripts hold."""
    if isinstance(term, Apply):
        return term.operands
    return tuple(atom for each in subscripts_of(term) for atom in each.atoms() if isinstance(atom, Term))


def walk(term: Term) -> Iterator[Term]:
    """Every use of every term, parts first."""
    for part in parts_of(term):
        yield from walk(part)
    yield term


def atoms_in(*terms: Term) -> list[Index | Division]:
    subscripts = [subscript for term in terms for each in walk(term) for subscript in subscripts_of(each)]
    return [atom for subscript in subscripts for atom in subscript.atoms() if not isinstance(atom, Term)]
