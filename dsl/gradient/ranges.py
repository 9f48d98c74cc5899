"""Range inference with names for the sizes. It follows the rounds of `dsl/inference.py`.

What those rounds do can depend on the sizes: a stride may be negative, and a guard may imply a limit only for some.
Here constants are presumed positive, and a limit counts as implied only if it always is. `Derivation.check` compares
the outcome with the real inference at the sizes of each call.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from polyevo._core.errors import ProgramError
from polyevo.dsl.affine import Affine
from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.gradient.formula import (
    ZERO,
    Formula,
    Interval,
    Monomial,
    affine_formula,
    formula,
    formulas_in,
    index,
    least,
    maximum,
    minimum,
)
from polyevo.dsl.guards import Guard, guarded_reads
from polyevo.dsl.program import Comprehension


@dataclass(frozen=True)
class _Access:
    subscript: Formula
    extent: Formula
    guard: Guard


class _Unknowns:
    """Lends the reasoning about guards to formulas, by taking each of their monomials for an unknown."""

    def __init__(self) -> None:
        self._names: dict[Monomial, str] = {}

    def affine(self, value: Formula) -> Affine:
        named = ((self._names.setdefault(a, str(len(self._names))), k) for a, k in value.terms.items() if a)
        return Affine(value.terms.get((), 0), frozenset(named))

    def _monomials(self, names: Iterable[str]) -> list[Formula]:
        wanted = set(names)
        return [Formula({atoms: 1}) for atoms, name in self._names.items() if name in wanted]

    def guards(self, access: _Access) -> bool:
        indices = {name for monomial in self._monomials(access.guard.indices) for name in monomial.indices}
        return not indices.isdisjoint(access.subscript.indices)

    def implies(self, guard: Guard, limit: Formula, given: Sequence[Formula]) -> bool:
        wanted, facts = self.affine(limit), list(map(self.affine, given))
        sizes = [self.affine(each) for each in self._monomials(self._names.values()) if each.is_nonnegative(True)]
        return guard.implies(wanted, facts + sizes)


def infer_ranges(statement: Comprehension, shapes: Mapping[str, Sequence[Formula]]) -> dict[str, Interval]:
    """The range of each index that the statement iterates."""
    unknowns = _Unknowns()
    accesses = _accesses(statement, shapes, unknowns)
    clauses = {each.index: Interval(formula(each.low), formula(each.high)) for each in statement.ranges}
    bare = [subscript.name for subscript in statement.subscripts if isinstance(subscript, Index)]
    iterated = [*statement.left_indices, *statement.reduction_indices]
    solved: dict[str, Interval] = {}
    while True:
        for name, (low, high) in clauses.items():
            if name not in solved and {*low.indices, *high.indices} <= solved.keys():
                solved[name] = Interval(maximum([low, ZERO]) if name in bare else low, high)
        unsolved = [name for name in iterated if name not in solved]
        if not unsolved:
            return {name: interval for name, interval in solved.items() if name in iterated}
        if not (found := _solve_round(accesses, solved, clauses, bare, unknowns)):
            name = next((name for name in unsolved if name not in clauses), unsolved[0])
            raise ProgramError(
                f"the range of `{name}` cannot be inferred for all sizes at once, as a gradient needs",
                statement.index_positions[name],
                f"Add a clause: `where {name} in 0:...`.",
            )
        solved |= found


def _accesses(statement: Comprehension, shapes: Mapping[str, Sequence[Formula]], unknowns: _Unknowns) -> list[_Access]:
    roots = [*statement.subscripts, statement.value, *statement.exists]
    forms = {node: unknowns.affine(each) for node, each in formulas_in(*roots).items() if each.is_affine}
    uses = [
        (read.tensor, read.subscripts, guard)
        for read, guard in guarded_reads(roots, forms)
        if read.tensor != statement.target
    ]
    if statement.target in shapes:
        uses.append((statement.target, statement.subscripts, Guard()))
    accesses = (
        _Access(found, extent, guard)
        for tensor, subscripts, guard in uses
        for subscript, extent in zip(subscripts, shapes[tensor], strict=True)
        if (found := affine_formula(subscript))
    )
    return list(dict.fromkeys(accesses))


def _solve_round(
    accesses: Sequence[_Access],
    solved: Mapping[str, Interval],
    clauses: Mapping[str, Interval],
    bare: Sequence[str],
    unknowns: _Unknowns,
) -> dict[str, Interval]:
    candidates: dict[str, list[_Access]] = {}
    for access in accesses:
        unsolved = [name for name in access.subscript.indices if name not in solved]
        if len(unsolved) == 1 and unsolved[0] not in clauses:
            candidates.setdefault(unsolved[0], []).append(access)
    given = [formula(index(name)) for name in bare]
    for name, (low, high) in solved.items():
        given += [formula(index(name)) - low, high - 1 - formula(index(name))]

    def usable(access: _Access, attempt: str) -> list[Formula]:
        limits = [access.subscript, access.extent - 1 - access.subscript]
        if attempt == "all" or not unknowns.guards(access):
            return limits
        return [] if attempt == "unguarded" else [x for x in limits if not unknowns.implies(access.guard, x, given)]

    for attempt in ("unguarded", "not implied", "all"):
        found = {}
        for name, own in candidates.items():
            lows, highs = [ZERO] * (name in bare), list[Formula]()
            for limit in (limit for access in own for limit in usable(access, attempt)):
                _add_bound(least(limit, solved, presuming=True), name, lows, highs)
            if lows and highs:
                found[name] = Interval(maximum(lows), minimum(highs))
        if found:
            return found
    return {}


def _add_bound(limit: Formula, name: str, lows: list[Formula], highs: list[Formula]) -> None:
    """Note what `limit >= 0` says of an index, where it enters once and not under `%`."""
    coefficients, rest = limit.parts(name)
    if len(coefficients) != 1:
        return
    ((atom, coefficient),) = coefficients.items()
    rises = coefficient.is_nonnegative(presuming=True)
    if not rises and not (-coefficient).is_nonnegative(presuming=True):
        return
    end = -(rest // coefficient) if rises else rest // -coefficient
    if isinstance(atom, Index):
        (lows if rises else highs).append(end if rises else end + 1)
    elif quotient := _quotient(atom):
        numerator, divisor = quotient
        _add_bound(numerator - divisor * end if rises else divisor * (end + 1) - 1 - numerator, name, lows, highs)


def _quotient(atom: Expr) -> tuple[Formula, Formula] | None:
    """The numerator and a positive divisor."""
    if not isinstance(atom, Apply) or atom.op != "div":
        return None
    numerator, divisor = map(formula, atom.arguments)
    return (-numerator, -divisor) if (-divisor).is_nonnegative(presuming=True) else (numerator, divisor)
