"""Subscripts of traced code, kept free of `/` and `%` wherever the extents of their indices allow."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, walk
from polyevo.dsl.sizes import bounding
from polyevo.dsl.sizes.formula import ZERO, Formula, Monomial, formula
from polyevo.dsl.sizes.linear import Intervals, exact_nodes, is_affine, is_size, linear
from polyevo.torch._lowering.symbols.lengths import Length, divided, exact, is_at_most, length, sizes_in, typical

# Its atoms are digits, divisions, integers that are read from tensors, and open sizes.
Subscript = Formula
At = tuple[Subscript, ...]  # one for each dimension


@dataclass(frozen=True, eq=False)
class Digit(Index):
    """An index over one digit of a dimension: it counts `extent` steps of `stride` elements."""

    dimension: Hashable
    stride: Length
    extent: Length


def digit_of(dimension: Hashable, stride: Length, extent: Length) -> Digit:
    return Digit(DType.INT64, f"{dimension}:{stride}", dimension, stride, extent)


def subscript_of(atom: Expr) -> Subscript:
    return Formula.of((atom,))


def parsed(spelling: Expr) -> Subscript:
    """The reverse of `spelled`."""
    form, is_exact = linear(spelling), exact_nodes([spelling]).__contains__
    parts = ((formula(atom) if is_exact(atom) and sizes_in(atom) else subscript_of(atom)) * n for atom, n in form.terms)
    return sum(parts, formula(form.constant))


def digits_in(*roots: Expr) -> list[Digit]:
    """By first use, where a read inside a subscript comes before the read around it."""
    users = (node for node in walk(*roots) if not is_affine(node))
    parts = (each for user in users for each in user.operands if is_affine(each))
    return [node for node in walk(*parts, *roots) if isinstance(node, Digit)]


def _varying(atoms: Monomial) -> Expr | None:
    """The one atom of a term that is not a formula of open sizes."""
    return next((atom for atom in atoms if not (is_size(atom) and sizes_in(atom))), None)


def largest_first(subscript: Subscript) -> list[tuple[Expr, Length]]:
    """Each atom that varies within a call, with its coefficient."""
    coefficients: dict[Expr, Formula] = {}
    for atoms, factor in subscript.terms:
        if atom := _varying(atoms):
            others = tuple(each for each in atoms if each is not atom)
            term = Formula(((others, factor),)) if others else formula(factor)
            coefficients[atom] = coefficients.get(atom, ZERO) + term
    return sorted(
        ((atom, length(each)) for atom, each in coefficients.items()), key=lambda term: -abs(typical(term[1]))
    )


def spelled(subscript: Subscript) -> Expr:
    ranks = {atom: rank for rank, (atom, _) in enumerate(largest_first(subscript))}
    terms = sorted(subscript.terms, key=lambda term: ranks.get(_varying(term[0]) or term[0][0], len(ranks)))
    return Formula(tuple(terms), subscript.constant).expr


def limits(subscript: Subscript) -> tuple[Length, Length]:
    """Both included."""
    root = spelled(subscript)
    digits = digits_in(root)
    is_open = sizes_in(root) or not all(isinstance(each.extent, int) for each in digits)
    if is_open and root in exact_nodes([root]) and subscript.is_affine:
        ranges = {each.name: bounding.Bounds(ZERO, exact(each.extent)) for each in digits}
        low, high = (length(end(subscript, ranges, presuming=True)) for end in (bounding.least, bounding.greatest))
        return low, high
    return Intervals({each.name: (0, Intervals({}).of(exact(each.extent).expr)[1] - 1) for each in digits}).of(root)


def quotient_and_rest(subscript: Subscript, divisor: Length) -> tuple[Subscript, Subscript]:
    whole, rest = divided(subscript, divisor)
    low, high = limits(rest)
    carry = typical(low) // typical(divisor)
    if is_at_most(carry * divisor, low) and is_at_most(high + 1, (carry + 1) * divisor):
        return whole + carry, rest - exact(carry * divisor)
    quotient, remainder = (Apply(DType.INT64, op, (spelled(rest), exact(divisor).expr)) for op in ("div", "mod"))
    return whole + subscript_of(quotient), subscript_of(remainder)


def flattened(at: Sequence[Subscript], shape: Sequence[Length]) -> Subscript:
    offset = ZERO
    for subscript, extent in zip(at, shape, strict=True):
        offset = offset * exact(extent) + subscript
    return offset


def unflattened(offset: Subscript, shape: Sequence[Length]) -> At:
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
