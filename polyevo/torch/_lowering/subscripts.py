"""Integer expressions of indices, kept free of `/` and `%` wherever their ranges allow."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyevo.torch._lowering.terms import Term


@dataclass(frozen=True)
class Index:
    """One digit of a dimension: it counts `extent` steps of `stride` elements."""

    dimension: Hashable
    stride: int
    extent: int


@dataclass(frozen=True)
class Division:
    op: str  # "/" or "%"
    dividend: "Linear"
    divisor: int


@dataclass(frozen=True)
class Linear:
    """A constant, plus multiples of indices, of divisions, and of integers that are read from tensors."""

    terms: tuple[tuple["Index | Division | Term", int], ...] = ()
    constant: int = 0

    @staticmethod
    def of(atom: "Index | Division | Term") -> "Linear":
        return Linear(((atom, 1),))

    def __add__(self, other: "Linear | int") -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.constant + other)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda term: -abs(term[1]))
        return Linear(tuple(terms), self.constant + other.constant)

    def __mul__(self, scale: int) -> "Linear":
        return Linear(tuple((atom, factor * scale) for atom, factor in self.terms if scale), self.constant * scale)

    @property
    def lone(self) -> "Index | Division | Term | None":
        """The atom that this is, if it is nothing more."""
        return self.terms[0][0] if len(self.terms) == 1 and (self.terms[0][1], self.constant) == (1, 0) else None

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value."""
        ends = [sorted(end * factor for end in _limits(atom)) for atom, factor in self.terms]
        return self.constant + sum(low for low, _ in ends), self.constant + sum(high for _, high in ends)

    def atoms(self) -> Iterator["Index | Division | Term"]:
        """Also those inside its divisions."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom, Division):
                yield from atom.dividend.atoms()

    def __divmod__(self, divisor: int) -> tuple["Linear", "Linear"]:
        whole = tuple((atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0)
        quotient = Linear(whole, self.constant // divisor)
        rest = self + quotient * -divisor
        low, high = rest.limits
        if math.isfinite(high - low) and low // divisor == high // divisor:
            carry = int(low // divisor)
            return quotient + carry, rest + -carry * divisor
        return quotient + Linear.of(Division("/", rest, divisor)), Linear.of(Division("%", rest, divisor))


At = tuple[Linear, ...]  # a subscript for each dimension
ZERO = Linear()


def _limits(atom: object) -> tuple[float, float]:
    match atom:
        case Index(extent=extent) | Division(op="%", divisor=extent):
            return 0, extent - 1
        case Division(dividend=dividend, divisor=divisor) if math.isfinite(dividend.limits[1]):
            return dividend.limits[0] // divisor, dividend.limits[1] // divisor
    return -math.inf, math.inf


def flattened(at: Sequence[Linear], shape: Sequence[int]) -> Linear:
    offset = ZERO
    for subscript, extent in zip(at, shape, strict=True):
        offset = offset * extent + subscript
    return offset


def unflattened(offset: Linear, shape: Sequence[int]) -> At:
    """The first subscript takes all that is left, so an offset that is too large stays outside."""
    if not shape:
        return ()
    inner = []
    for extent in reversed(shape[1:]):
        offset, subscript = divmod(offset, extent)
        inner.append(subscript)
    return (offset, *reversed(inner))


def replaced(at: At, dimension: int, subscript: Linear) -> At:
    return (*at[:dimension], subscript, *at[dimension + 1 :])
