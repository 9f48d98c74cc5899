"""Formulas of open sizes: one form for equal sizes, and the refusal of ranges that one kernel cannot serve."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl import program
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Apply, Expr, OpenSize, rewrite, walk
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


@dataclass(frozen=True)
class OpenNames:
    """The names of the open sizes, in order, for the refusals that concern them."""

    names: Sequence[str]

    def require_positive(self, size: Formula, what: str, position: Position) -> None:
        if is_never_negative(size - 1):
            return
        root = _settled(size).expr
        opened = _open_sizes([root])
        cure = f"Narrow the range of {self._listed(opened)} until it is." if opened else "Fix every size instead."
        for each in opened:
            if ends := _narrowed(root, each):
                cure = f"Narrow the range of {self._listed([each])} to {ends}, and compile for other sizes apart."
        message = f"{what} is {self._text(root)}, but with open sizes it must be at least 1 throughout their ranges"
        raise ProgramError(message, position, cure)

    def refusal(self, roots: Iterable[Expr], reason: str, position: Position, other_cure: str = "") -> ProgramError:
        """Of the open sizes under `roots`, or of all if there are none."""
        names = self._listed(_open_sizes(roots)) or " and ".join(f"`{name}`" for name in self.names)
        return ProgramError(
            f"{names} cannot be open: {reason}", position, f"Give {names} one value. {other_cure}".strip()
        )

    def _listed(self, opened: Iterable[OpenSize]) -> str:
        return " and ".join(f"`{self.names[each.number]}`" for each in opened)

    def _text(self, root: Expr) -> str:
        def named(node: Expr) -> Expr:
            return program.Size(DType.INT64, self.names[node.number]) if isinstance(node, OpenSize) else node

        return expr_text(rewrite(root, named))


def _open_sizes(roots: Iterable[Expr]) -> list[OpenSize]:
    return sorted((node for node in walk(*roots) if isinstance(node, OpenSize)), key=lambda each: each.number)


def _narrowed(size: Expr, which: OpenSize) -> tuple[int, int] | None:
    """The widest part of one size's range, from either end, in which `size` is at least 1."""

    def serves(least: int, greatest: int) -> bool:
        narrow = formula(OpenSize(DType.INT64, which.number, least, greatest))
        return is_never_negative(formula(size).substituted({which: narrow}) - 1)

    values = range(which.least, which.greatest + 1)
    if (cut := bisect_left(values, True, key=lambda least: serves(least, which.greatest))) < len(values):
        return values[cut], which.greatest
    if cut := bisect_left(values, True, key=lambda greatest: not serves(which.least, greatest)):
        return which.least, values[cut - 1]
    return None
