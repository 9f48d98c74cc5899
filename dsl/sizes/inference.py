"""Range inference: the values that each index of a statement takes.

Sizes may be numbers, open sizes or names. Numbers are the authority, since what the rounds do can depend on them: a
stride may be negative, and a guard may imply a limit at some sizes only. With names, constants are presumed positive,
and a limit counts as implied only if it always is. So such formulas are compared with each call's numbers.
A step is a size here, though like an index it may not multiply another.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Expr, Index, Read, indices_of
from polyevo.dsl.limits import MAX_DIVISIONS
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sized import bounds_of
from polyevo.dsl.sizes.bounding import MAX_POINTS, Bounds, HalfLine, half_line, minimum_over
from polyevo.dsl.sizes.formula import (
    ZERO,
    Formula,
    TooManyDivisions,
    affine_forms,
    formula,
    formulas_in,
    maximum,
    minimum,
)
from polyevo.dsl.sizes.guards import Guard, guarded_reads
from polyevo.dsl.sizes.linear import index

Shapes = Mapping[str, Sequence[Formula | Expr | int]]


@dataclass(frozen=True)
class Subscript:
    """An affine subscript, which must lie in `0:extent`."""

    read: Read | None  # None for the target
    axis: int
    form: Formula
    extent: Formula
    guard: Guard

    @property
    def floored(self) -> Formula:
        return self.form.floored

    @property
    def indices(self) -> frozenset[str]:
        return frozenset(self.floored.indices)

    @property
    def is_guarded(self) -> bool:
        return not self.indices.isdisjoint(self.guard.indices)

    @property
    def inequalities(self) -> tuple[Formula, Formula]:
        return self.form, self.extent - 1 - self.form


@dataclass
class Solution:
    accesses: list[Subscript]
    ranges: dict[str, Bounds] = field(default_factory=dict)  # in the order of solving
    approximate: set[str] = field(default_factory=set)  # the indices for which numbers may give another range
    data: set[str] = field(default_factory=set)  # the indices whose bounds are data, each such bound as one atom
    is_by_guards: bool = False  # whether a guarded subscript has solved an index

    def limits(self) -> list[Formula]:
        """What is at least 0 at each point, leaving out the ranges that are empty."""
        return [
            limit
            for name, (low, high) in self.ranges.items()
            if name not in self.data and (low.terms or high.terms or low.constant < high.constant)
            for limit in (formula(index(name)) - low.floored, high.floored - 1 - formula(index(name)))
        ]

    def half_lines(self, name: str, inequalities: Iterable[Formula]) -> Iterator[HalfLine]:
        """In which the inequalities hold for every value of the solved indices."""
        for inequality in inequalities:
            candidates, is_exact = minimum_over(inequality, self.ranges)
            lines = [half_line(each, name, MAX_POINTS // len(candidates)) for each in candidates]
            if not is_exact or not all(line.is_exact for line in lines):
                self.approximate.add(name)
            yield from lines


def infer_ranges(statement: Comprehension, shapes: Shapes) -> Solution:
    """An index that no rule solves is missing from the result. Call it under `limited_divisions`."""
    bounds = bounds_of(statement.ranges)
    roots = [*statement.subscripts, statement.value, *statement.exists, *bounds]
    exact, data = formulas_in(*bounds), set[str]()
    for clause in statement.ranges:
        if not exact.keys() >= {clause.low, clause.high} or not data.isdisjoint(indices_of(clause.low, clause.high)):
            data.add(clause.index)
    forms = affine_forms(roots, data)
    solution = Solution(_accesses(statement, roots, forms, shapes), data=data)
    clauses = {
        clause.index: Bounds(*(forms.get(b) or exact.get(b) or Formula.of((b,)) for b in (clause.low, clause.high)))
        for clause in statement.ranges
    }
    bare = [each.name for each in statement.subscripts if isinstance(each, Index) and each.name not in data]
    iterated = {*statement.left_indices, *statement.reduction_indices}
    while True:
        for name, (low, high) in clauses.items():
            if name not in solution.ranges and {*low.indices, *high.indices} <= solution.ranges.keys():
                solution.ranges[name] = Bounds(maximum([low, ZERO]) if name in bare else low, high)
        if iterated <= solution.ranges.keys() or not _solve_round(solution, clauses.keys(), bare):
            return solution


@contextmanager
def limited_divisions(statement: Comprehension) -> Iterator[None]:
    try:
        yield
    except TooManyDivisions:
        message = f"an expression of indices here has more than the limit of {MAX_DIVISIONS} divisions"
        raise ProgramError(message, statement.position, "Pass the subscripts in a tensor instead.") from None


def _accesses(
    statement: Comprehension, roots: Sequence[Expr], forms: Mapping[Expr, Formula], shapes: Shapes
) -> list[Subscript]:
    uses: list[tuple[Read | None, str, Sequence[Expr], Guard]] = [
        (read, read.tensor, read.subscripts, guard)
        for read, guard in guarded_reads(roots, forms)
        if read.tensor != statement.target or not (statement.is_recurrence or statement.blocks)
    ]
    if statement.target in shapes:
        uses.append((None, statement.target, statement.subscripts, Guard()))
    accesses: dict[object, Subscript] = {}
    for read, tensor, subscripts, guard in uses:
        for axis, (subscript, extent) in enumerate(zip(subscripts, shapes[tensor], strict=True)):
            if subscript in forms:
                key = (read is None, tensor, subscripts, axis, guard)
                accesses.setdefault(key, Subscript(read, axis, forms[subscript], formula(extent), guard))
    return list(accesses.values())


def _solve_round(solution: Solution, with_clause: Iterable[str], bare: Sequence[str]) -> bool:
    candidates: dict[str, list[Subscript]] = {}
    for access in solution.accesses:
        unsolved = access.indices - solution.ranges.keys()
        if len(unsolved) == 1 and unsolved.isdisjoint(with_clause):
            candidates.setdefault(min(unsolved), []).append(access)
    given = [*(formula(index(name)) for name in bare), *solution.limits()]

    def usable(access: Subscript, attempt: str) -> Iterable[Formula]:
        if not access.is_guarded or attempt == "all":
            return access.inequalities
        if attempt == "unguarded":
            return ()
        return [limit for limit in access.inequalities if not access.guard.implies(limit, given)]

    def depends_on_sizes(accesses: Sequence[Subscript]) -> bool:
        """Whether a limit may be implied at some sizes only. A lone one then comes back in the last attempt."""
        return len({access.inequalities for access in accesses}) > 1 and not all(
            access.guard.never_implies(limit, given)
            for access in accesses
            if access.is_guarded
            for limit in usable(access, "not implied")
        )

    for attempt in ("unguarded", "not implied", "all"):
        solved = {}
        for name, accesses in candidates.items():
            limits = dict.fromkeys(limit for access in accesses for limit in usable(access, attempt))
            lines = [HalfLine(low=ZERO if name in bare else None), *solution.half_lines(name, limits)]
            lows, highs = [line.low for line in lines if line.low], [line.high for line in lines if line.high]
            if lows and highs:
                solved[name] = Bounds(maximum(lows), minimum(highs))
                if attempt == "not implied" and depends_on_sizes(accesses):
                    solution.approximate.add(name)
        if solved:
            solution.ranges |= solved
            solution.is_by_guards |= attempt != "unguarded"
            return True
    return False
