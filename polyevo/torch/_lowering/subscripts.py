"""Subscripts of traced code, kept free of `/` and `%` wherever the extents of their indices allow."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, walk
from polyevo.dsl.sizes.formula import Formula
from polyevo.dsl.sizes.linear import Interval, Intervals, Linear, integer, is_affine

# Its atoms are digits, divisions, and integers that are read from tensors.
Subscript = Linear[Expr]
At = tuple[Subscript, ...]  # one for each dimension
ZERO = Subscript()


@dataclass(frozen=True, eq=False)
class Digit(Index):
    """An index over one digit of a dimension: it counts `extent` steps of `stride` elements."""

    dimension: Hashable
    stride: int
    extent: int


def digit_of(dimension: Hashable, stride: int, extent: int) -> Digit:
    return Digit(DType.INT64, f"{dimension}:{stride}", dimension, stride, extent)


def digits_in(*roots: Expr) -> list[Digit]:
    """By first use, where a read inside a subscript comes before the read around it."""
    users = (node for node in walk(*roots) if not is_affine(node))
    parts = (each for user in users for each in user.operands if is_affine(each))
    return [node for node in walk(*parts, *roots) if isinstance(node, Digit)]


def largest_first(subscript: Subscript) -> list[tuple[Expr, int]]:
    return sorted(subscript.terms, key=lambda term: -abs(term[1]))


def spelled(subscript: Subscript) -> Expr:
    return Formula(tuple(((atom,), factor) for atom, factor in largest_first(subscript)), subscript.constant).expr


def limits(subscript: Subscript) -> Interval:
    root = spelled(subscript)
    return Intervals({each.name: (0, each.extent - 1) for each in digits_in(root)}).of(root)


def quotient_and_rest(subscript: Subscript, divisor: int) -> tuple[Subscript, Subscript]:
    whole, rest = subscript.split(divisor)
    low, high = limits(rest)
    if (carry := low // divisor) == high // divisor:
        return whole + carry, rest - carry * divisor
    quotient, remainder = (Apply(DType.INT64, op, (spelled(rest), integer(divisor))) for op in ("div", "mod"))
    return whole + Subscript.of(quotient), Subscript.of(remainder)


def flattened(at: Sequence[Subscript], shape: Sequence[int]) -> Subscript:
    offset = ZERO
    for subscript, extent in zip(at, shape, strict=True):
        offset = offset * extent + subscript
    return offset


def unflattened(offset: Subscript, shape: Sequence[int]) -> At:
    """The first subscript takes all that is left, so an offset that is too large stays outside."""
    if not shape:
        return ()
    inner = []
    for extent in reversed(shape[1:]):
        offset, subscript = quotient_and_rest(offset, extent)
        inner.append(subscript)
    return (offset, *reversed(inner))


def replaced(at: At, dimension: int, subscript: Subscript) -> At:
    return (*at[:dimension], subscript, *at[dimension + 1 :])
