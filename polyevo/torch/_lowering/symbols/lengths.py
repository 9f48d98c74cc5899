"""Extents, strides and offsets: numbers where they are fixed, and formulas of open sizes elsewhere."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NoReturn, TypeAlias

from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Expr, OpenSize, walk
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.formula import Formula, Monomial, formula, maximum, term_order
from polyevo.dsl.sizes.inequalities import is_never_negative
from polyevo.dsl.sizes.opening import settled
from polyevo.torch._lowering.errors import Unsupported

Length: TypeAlias = "int | SymbolicSize"
Shape: TypeAlias = tuple[Length, ...]


class _Varying:
    """Stops a rule that needs the value of a number while it writes the program."""

    def _refuse(self, *_: object) -> NoReturn:
        raise Unsupported("it needs the value of a number that changes with the sizes")

    __index__ = __float__ = __abs__ = __rtruediv__ = _refuse


@dataclass(frozen=True, repr=False)
class SymbolicFloat(_Varying):
    """Such as `1 / N`. Python computes it for each shape, and the kernel takes it as a scalar."""

    name: str

    def __repr__(self) -> str:
        """In Python."""
        return self.name.replace(".", "")

    __neg__ = __lt__ = __gt__ = __add__ = __radd__ = __mul__ = __rmul__ = _Varying._refuse


@dataclass(frozen=True, repr=False)
class SymbolicSize(_Varying):
    """Stands in for an int. `==` compares formulas, and `<` raises Unsupported unless it is the same at all sizes."""

    form: Formula

    def __repr__(self) -> str:
        """In Python."""
        return expr_text(self.form.expr).replace("/", "//")

    def __add__(self, other: Length) -> Length:
        return length(self.form + exact(other))

    def __sub__(self, other: Length) -> Length:
        return length(self.form - exact(other))

    def __rsub__(self, other: int) -> Length:
        return length(exact(other) - self.form)

    def __mul__(self, other: Length) -> Length:
        return length(self.form * exact(other))

    def __neg__(self) -> Length:
        return length(-self.form)

    def __lt__(self, other: Length) -> bool:
        if not is_at_most(other, self) and not is_at_most(self + 1, other):
            self._refuse()
        return not is_at_most(other, self)

    def __gt__(self, other: Length) -> bool:
        return -self < -other

    def __le__(self, other: Length) -> bool:
        return not self > other

    def __ge__(self, other: Length) -> bool:
        return not self < other

    __radd__, __rmul__ = __add__, __mul__


def exact(size: Length) -> Formula:
    if isinstance(size, SymbolicSize):
        return size.form
    if not isinstance(size, int):
        raise Unsupported("it mixes a size that changes with a float")
    return formula(size)


def length(form: Formula) -> Length:
    size = settled(form) if form.terms else form.constant
    return size if isinstance(size, int) else SymbolicSize(formula(size))


def product(sizes: Iterable[Length]) -> Length:
    first: Length = 1
    return reduce(operator.mul, sizes, first)


def larger(first: Length, second: Length) -> Length:
    return length(maximum([exact(first), exact(second)]))


def typical(size: Length) -> int:
    """For heuristics. No call's sizes have a say, so that equal graphs give equal programs in every process."""
    return size if isinstance(size, int) else extents.value_at(size.form.expr, extents.middle)


def sizes_in(*roots: Expr) -> list[OpenSize]:
    return [node for node in walk(*roots) if isinstance(node, OpenSize)]


def is_at_most(first: Length, second: Length) -> bool:
    """Whether that can be proved for all sizes."""
    if isinstance(first, int) and isinstance(second, int):
        return first <= second
    gap = exact(second) - exact(first)
    # Counted from their least values, products of sizes show their sign.
    from_least: dict[Expr, Formula] = {
        size: formula(OpenSize(size.dtype, size.number, 0, size.greatest)) + size.least
        for size in sizes_in(gap.expr)
        if size.least > 0
    }
    return gap.substituted(from_least).is_nonnegative() or is_never_negative(gap)


def divided(dividend: Formula, divisor: Length) -> tuple[Formula, Formula]:
    """`whole` and `rest` of a long division, where `dividend` is `divisor * whole + rest`."""
    if isinstance(divisor, int):
        return dividend.split(divisor)
    leading, scale = max(divisor.form.terms, key=lambda term: (len(term[0]), term_order(term[0])))
    whole, rest = Formula(), dividend
    while steps := [
        Formula(((others, factor // scale),)) if others else formula(factor // scale)
        for atoms, factor in rest.terms
        if factor % scale == 0 and (others := _without(atoms, leading)) is not None
    ]:
        whole, rest = whole + steps[0], rest - steps[0] * divisor.form
    return whole, rest


def _without(atoms: Monomial, factors: Monomial) -> Monomial | None:
    kept = list(atoms)
    for factor in factors:
        if factor not in kept:
            return None
        kept.remove(factor)
    return tuple(kept)


def quotient(dividend: Length, divisor: Length) -> "Length | None":
    """Where the division leaves no rest at any size."""
    whole, rest = divided(exact(dividend), divisor)
    return length(whole) if rest.number == 0 else None
