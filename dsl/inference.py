"""Range inference: the values that each index of a statement takes, at given sizes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from polyevo._core.records import Shape
from polyevo.dsl.affine import Affine, affine_forms
from polyevo.dsl.expr import Expr, Index, Read
from polyevo.dsl.guards import Guard, guarded_reads
from polyevo.dsl.program import Comprehension

Limits = tuple[int | float, int | float]  # low and high, high excluded; infinite where there is no limit
_NO_LIMITS: Limits = (-math.inf, math.inf)
_MAX_ENUMERATED = 1 << 14  # points tried for a subscript that is not monotonic; with more, it bounds nothing


@dataclass(frozen=True)
class Access:
    """An affine subscript, which must lie in `0:extent`."""

    read: Read | None  # None for the target
    axis: int
    form: Affine
    extent: int
    guard: Guard

    @property
    def is_guarded(self) -> bool:
        return not self.form.indices.isdisjoint(self.guard.indices)

    @property
    def inequalities(self) -> tuple[Affine, Affine]:
        return self.form, -self.form + (self.extent - 1)


@dataclass
class Solution:
    accesses: list[Access]
    ranges: dict[str, tuple[Affine, Affine]] = field(default_factory=dict)  # in the order of solving

    def least(self, form: Affine) -> list[Affine] | None:
        """Expressions free of solved indices, whose minimum is that of `form` over those; None if too many."""
        wavering: dict[str, Sequence[int]] = {}
        for index, (low, high) in reversed(self.ranges.items()):
            directions = form.directions(index)
            if len(directions) == 1:
                form = form.substitute(index, low if directions == {1} else high - 1)
            elif directions:
                if low.terms or high.terms:
                    return None
                wavering[index] = range(low.constant, max(high.constant, low.constant + 1))
        for index, values in wavering.items():
            # The extremes lie in the first or the last period.
            period = min(form.period(index), _MAX_ENUMERATED + 1)
            wavering[index] = sorted({*values[:period], *values[-period:]})
        if math.prod(map(len, wavering.values())) > _MAX_ENUMERATED:
            return None
        if wavering and form.indices <= wavering.keys():  # plain numbers are far cheaper than substitutions
            points = (dict(zip(wavering, point, strict=True)) for point in product(*wavering.values()))
            return [Affine(min(map(form.at, points)))]
        forms = [form]
        for index, values in wavering.items():
            forms = list({each.substitute(index, Affine(value)) for each, value in product(forms, values)})
        return forms

    def span(self, form: Affine) -> tuple[int, int] | None:
        """The least and the greatest value of an expression in solved indices."""
        lows, highs = self.least(form), self.least(-form)
        if lows is None or highs is None:
            return None
        return min(low.constant for low in lows), -min(high.constant for high in highs)

    def limits(self, index: str, inequalities: Iterable[Affine]) -> Limits:
        """The interval of `index` in which each inequality holds for every value of the solved indices."""
        found = []
        for inequality in inequalities:
            forms = self.least(inequality) or []
            found += [_limits_of(form, index, _MAX_ENUMERATED // len(forms)) for form in forms]
        return _intersection(found)


def infer_ranges(statement: Comprehension, shapes: Mapping[str, Shape]) -> Solution:
    """`statement` has its sizes substituted. An index that no rule solves is missing from the result."""
    roots = [*statement.subscripts, statement.value, *statement.exists]
    forms = affine_forms([*roots, *(bound for clause in statement.ranges for bound in (clause.low, clause.high))])
    solution = Solution(_accesses(statement, roots, forms, shapes))
    clauses = {clause.index: (forms[clause.low], forms[clause.high]) for clause in statement.ranges}
    bare = {subscript.name for subscript in statement.subscripts if isinstance(subscript, Index)}
    iterated = {*statement.left_indices, *statement.reduction_indices}
    while True:
        for index, (low, high) in clauses.items():
            if index not in solution.ranges and low.indices | high.indices <= solution.ranges.keys():
                solution.ranges[index] = (Affine(max(low.constant, 0)) if index in bare else low, high)
        if iterated <= solution.ranges.keys() or not _solve_round(solution, clauses.keys(), bare):
            return solution


def _accesses(
    statement: Comprehension, roots: Sequence[Expr], forms: Mapping[Expr, Affine], shapes: Mapping[str, Shape]
) -> list[Access]:
    uses: list[tuple[Read | None, str, Sequence[Expr], Guard]] = [
        (read, read.tensor, read.subscripts, guard)
        for read, guard in guarded_reads(roots, forms)
        if not (statement.is_recurrence and read.tensor == statement.target)
    ]
    if statement.target in shapes:
        uses.append((None, statement.target, statement.subscripts, Guard()))
    accesses: dict[object, Access] = {}
    for read, tensor, subscripts, guard in uses:
        for axis, (subscript, extent) in enumerate(zip(subscripts, shapes[tensor], strict=True)):
            if subscript in forms:
                key = (read is None, tensor, subscripts, axis, guard)
                accesses.setdefault(key, Access(read, axis, forms[subscript], extent, guard))
    return list(accesses.values())


def _solve_round(solution: Solution, with_clause: Iterable[str], bare: set[str]) -> bool:
    candidates: dict[str, list[Access]] = {}
    for access in solution.accesses:
        unsolved = access.form.indices - solution.ranges.keys()
        if len(unsolved) == 1 and unsolved.isdisjoint(with_clause):
            candidates.setdefault(min(unsolved), []).append(access)
    given = [Affine.of(index) for index in bare]
    for index, (first, end) in solution.ranges.items():
        if first.terms or end.terms or first.constant < end.constant:
            given += [Affine.of(index) - first, end - 1 - Affine.of(index)]

    def usable(access: Access, attempt: str) -> Iterable[Affine]:
        if not access.is_guarded or attempt == "all":
            return access.inequalities
        if attempt == "unguarded":
            return ()
        return [limit for limit in access.inequalities if not access.guard.implies(limit, given)]

    for attempt in ("unguarded", "not implied", "all"):
        solved = {}
        for index, accesses in candidates.items():
            cut: Limits = (0, math.inf) if index in bare else _NO_LIMITS
            low, high = _intersection([cut, *(solution.limits(index, usable(each, attempt)) for each in accesses)])
            if isinstance(low, int) and isinstance(high, int):
                solved[index] = (Affine(low), Affine(high))
        if solved:
            solution.ranges |= solved
            return True
    return False


def _intersection(limits: Sequence[Limits]) -> Limits:
    return max((low for low, _ in limits), default=-math.inf), min((high for _, high in limits), default=math.inf)


def _limits_of(form: Affine, index: str, points: int) -> Limits:
    """The half-line of `index`, the only one in `form`, on which `form >= 0` holds throughout."""
    period = form.period(index)
    rise = form.at({index: period}) - form.at({index: 0})
    if rise < 0:
        low, _ = _limits_of(form.substitute(index, -Affine.of(index)), index, points)
        return -math.inf, 1 - low
    if rise == 0:
        return _NO_LIMITS
    if period > 1 and form.directions(index) == {1}:
        # Monotonic: find the period in which it reaches 0, and search that.
        fails = -(form.at({index: 0}) // rise + 1) * period
        holds = fails + period
        while holds - fails > 1:
            middle = (fails + holds) // 2
            fails, holds = (fails, middle) if form.at({index: middle}) >= 0 else (middle, holds)
        return holds, math.inf
    if period > points:
        return _NO_LIMITS
    last_failures = (start + (-form.at({index: start}) - 1) // rise * period for start in range(period))
    return max(last_failures) + 1, math.inf
