"""Formulas of open sizes: one form for equal sizes, what a kernel presumes of them, and their refusals."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Expr, OpenSize, Step, walk
from polyevo.dsl.sizes.extents import Size
from polyevo.dsl.sizes.formula import Formula, applied, contenders, formula, term_order
from polyevo.dsl.sizes.inequalities import is_never_negative
from polyevo.dsl.sizes.linear import Intervals, remembered


def settled(size: Formula | Expr) -> Size:
    """A formula of open sizes in its one form, with each `min`, `max` and `/` that their ranges decide resolved."""
    form = _settled(formula(size))
    return form.expr if form.terms else form.constant


def decided(op: str, left: Expr, right: Expr) -> bool | None:
    """The outcome of a comparison of sizes, if it is the same throughout their ranges."""
    gap = formula(left) - formula(right)
    if op in ("eq", "ne"):
        is_apart = is_never_negative(gap - 1) or is_never_negative(-gap - 1)
        return is_apart == (op == "ne") if is_apart or gap.number == 0 else None
    margin = (gap if op in ("gt", "ge") else -gap) - (op in ("lt", "gt"))
    return True if is_never_negative(margin) else False if is_never_negative(-margin - 1) else None


def _settled(size: Formula) -> Formula:
    form = size.rebuilt(_settled_atom)
    return Formula(tuple(sorted(form.terms, key=lambda term: term_order(term[0]))), form.constant)


@remembered
def _settled_atom(atom: Expr) -> Formula:
    low, high = Intervals({}).of(atom)
    if low == high or not isinstance(atom, Apply):
        return formula(low if low == high else atom)
    left, right = (_settled(formula(each)) for each in atom.arguments)
    if atom.op in ("min", "max"):
        return _extreme(atom.op, [left, right])
    if atom.op == "mul" or not (divisor := right.number):
        return applied(atom.op, left, right)
    if atom.op == "mod":
        return _settled(left.split(divisor)[1]) % divisor
    return _quotient(left if divisor > 0 else -left, abs(divisor))


def _quotient(numerator: Formula, divisor: int) -> Formula:
    whole, rest = numerator.split(divisor)
    common = math.gcd(divisor, *(factor for _, factor in rest.terms))
    rest, divisor = rest // common, divisor // common
    match rest.terms:
        case (((Apply(op="div", arguments=(inner, by)),), 1),) if (first := formula(by).number or 0) > 0:
            return whole + _quotient(formula(inner) + rest.constant * first, first * divisor)
    return whole + _settled(rest) // divisor


def _extreme(op: str, operands: Iterable[Formula]) -> Formula:
    """With what the operands share taken out, so that `min(N - 1, M - 1)` is `min(N, M) - 1`."""
    kept = contenders(op, (part for each in operands for part in _spread(op, each)), is_never_negative)
    offset = min(each.constant for each in kept if each.terms or len(kept) == 1)
    shared = Formula(tuple(term for term in kept[0].terms if all(term in each.terms for each in kept)), offset)
    kept = [each - shared for each in kept]
    scale = math.gcd(*(factor for each in kept for _, factor in each.terms), *(each.constant for each in kept)) or 1
    parts = sorted((_settled(each // scale) for each in kept), key=lambda each: expr_text(each.expr), reverse=True)
    return shared + reduce(lambda a, b: applied(op, a, b), parts) * scale


def _spread(op: str, size: Formula) -> list[Formula]:
    """Sizes whose `min` or `max` this is."""
    for atoms, factor in size.terms:
        if len(atoms) == 1 and isinstance(atom := atoms[0], Apply) and atom.op == op and factor > 0:
            choices = (size + (formula(each) - formula(atom)) * factor for each in atom.arguments)
            return [part for choice in choices for part in _spread(op, choice)]
    return [size]


class CannotOpen(ProgramError):
    """One kernel cannot serve these ranges. It may once `names` are fixed, or narrowed where `is_too_wide`."""

    names: tuple[str, ...] = ()
    is_too_wide = False


@dataclass
class Opening:
    """The names of the open sizes, in order, and what inference has found about them so far."""

    names: Sequence[str]
    premises: dict[Formula, None] = field(default_factory=dict)  # at least 0 in each call that the kernel serves
    is_doubtful: bool = False  # whether numeric inference may differ from the formulas

    def presume(self, size: Formula) -> bool:
        """That it is at least 0. Where it never is, nothing is presumed, and the answer is False."""
        if is_never_negative(size):
            return True
        if is_never_negative(-size - 1):
            return False
        self.premises[_settled(size)] = None
        return True

    def presume_positive(self, size: Formula, what: str, position: Position) -> None:
        if not self.presume(size - 1):
            raise self.refusal([], f"{what} is less than 1 throughout the ranges", position)

    def refusal(self, roots: Iterable[Expr], reason: str, position: Position, other_cure: str = "") -> CannotOpen:
        """Of the open sizes under `roots`, or of all if there are none."""
        names = self._names_in(roots)
        cure = f"Give {_listed(names)} one value. {other_cure}".strip()
        error = CannotOpen(f"{_listed(names)} cannot be open: {reason}", position, cure)
        error.names = names
        return error

    def too_wide(self, roots: Iterable[Expr], fault: ProgramError) -> CannotOpen:
        """For a limit that is passed at the ends of the ranges."""
        names = self._names_in(roots)
        error = CannotOpen(fault.message, fault.position, f"Narrow the range of {_listed(names)}. {fault.cure}")
        error.names, error.is_too_wide = names, True
        return error

    def _names_in(self, roots: Iterable[Expr]) -> tuple[str, ...]:
        return tuple(self.names[each.number] for each in open_sizes_in(*roots)) or tuple(self.names)


def open_sizes_in(*roots: Expr) -> list[OpenSize]:
    found = (node for node in walk(*roots) if isinstance(node, OpenSize) and not isinstance(node, Step))
    return sorted(found, key=lambda each: each.number)


def _listed(names: Iterable[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)
