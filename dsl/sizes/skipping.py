"""Refuses inferred ranges that leave part of a tensor out of a result whose shape does not show it.

Where sizes are open, that may happen at only some of them. So a condition here is a formula of the sizes, and holds
where it is at least 0. With numbers for the sizes, every condition is a number.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Read, indices_of
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.bounding import Bounds, minimum_over
from polyevo.dsl.sizes.formula import ZERO, Formula, formula, maximum, minimum
from polyevo.dsl.sizes.inference import Solution, Subscript
from polyevo.dsl.sizes.linear import has_steps
from polyevo.dsl.sizes.linear import index as index_named

_ALWAYS, _NEVER = ZERO, formula(-1)


@dataclass(frozen=True)
class _Skip:
    indices: Set[str]
    is_reduced: bool  # otherwise a left-hand index runs over two tensors of different lengths
    condition: Formula
    refusal: ProgramError  # in numbers, so it is right only where no size is open

    def or_else(self, earlier: "_Skip | None") -> "_Skip":
        return replace(self, condition=_either(self.condition, earlier.condition)) if earlier else self


class SkippedParts:
    """Follows a def's statements, since a tensor that one cuts short may be reduced over by a later one."""

    def __init__(self, *, is_open: bool = False) -> None:
        """With open sizes it raises nothing, and `refused` is the condition on them under which it would."""
        self.refused = _NEVER
        self._is_open = is_open
        self._written: set[str] = set()
        self._cut_short: dict[tuple[str, int], _Skip] = {}  # by tensor and axis

    def check(self, statement: Comprehension, solution: Solution) -> None:
        """Give it each statement in turn."""
        inferred = solution.ranges.keys() - {clause.index for clause in statement.ranges}
        short: dict[str, _Skip] = {}
        for access in solution.accesses:
            if access.read and (skip := self._cut_short.get((access.read.tensor, access.axis))):
                short |= {index: skip.or_else(short.get(index)) for index in access.indices & inferred}
        for skip in _skips(statement, solution, inferred):
            if skip.is_reduced or statement.target not in self._written:
                self._refuse(skip, _ALWAYS if skip.is_reduced else _leaves_a_gap(skip, solution))
            short |= {index: skip.or_else(short.get(index)) for index in skip.indices}
        for index in filter(short.__contains__, statement.reduction_indices):
            self._refuse(short[index], _ALWAYS)
        self._written.add(statement.target)
        for axis, subscript in enumerate(statement.subscripts):
            for index in filter(short.__contains__, indices_of(subscript)):
                place = statement.target, axis
                self._cut_short[place] = short[index].or_else(self._cut_short.get(place))

    def _refuse(self, skip: _Skip, only_if: Formula) -> None:
        condition = _both(skip.condition, only_if)
        if condition == _ALWAYS and not self._is_open:
            raise skip.refusal
        if not has_steps(condition.expr):
            self.refused = _either(self.refused, condition)


def _both(*conditions: Formula) -> Formula:
    if any(each.constant < 0 and not each.terms for each in conditions):
        return _NEVER
    return minimum([each for each in conditions if each.terms] or [_ALWAYS])


def _either(*conditions: Formula) -> Formula:
    if any(each.constant >= 0 and not each.terms for each in conditions):
        return _ALWAYS
    return maximum([each for each in conditions if each.terms] or [_NEVER])


def _skips(statement: Comprehension, solution: Solution, inferred: Set[str]) -> Iterator[_Skip]:
    dimensions: dict[tuple[str, int], list[Subscript]] = {}
    extents: dict[Formula, list[Formula]] = {}  # that each bare left-hand index runs along
    bare = {formula(index_named(index)) for index in statement.left_indices if index in inferred}
    for access in solution.accesses:
        if access.read and access.indices <= solution.ranges.keys():
            dimensions.setdefault((access.read.tensor, access.axis), []).append(access)
            if access.floored in bare and not access.is_guarded:
                extents.setdefault(access.floored, []).append(access.extent)
    for uses in dimensions.values():
        reduced = [each for each in uses if each.read and set(indices_of(each.read)) & set(statement.reduction_indices)]
        longer = [
            (each, _either(*(each.extent - other - 1 for other in extents.get(each.floored, ())))) for each in uses
        ]
        is_first = _ALWAYS  # only the first use that counts is looked at
        for access, counts in [*((each, _ALWAYS) for each in reduced), *longer]:
            if not access.read or not access.indices & inferred or _NEVER in (is_first, counts):
                continue
            skips, covered = _skipping(statement, solution, access, uses)
            if (condition := _both(is_first, counts, skips)) != _NEVER:
                refusal = _refusal(statement, solution, access.read, access, covered)
                yield _Skip(access.indices & inferred, bool(reduced), condition, refusal)
            is_first = _both(is_first, -counts - 1)


def _skipping(
    statement: Comprehension, solution: Solution, access: Subscript, alike: Sequence[Subscript]
) -> tuple[Formula, Bounds]:
    """The condition, and the part that is read. `alike` are the statement's subscripts in that tensor's dimension."""
    given = {clause.index for clause in statement.ranges} & access.indices
    spans = [_span(each, solution) for each in alike]
    covered = first, end = Bounds(minimum(low for low, _ in spans), maximum(high for _, high in spans))
    if not given.isdisjoint(statement.left_indices):  # a clause crops the result
        return _NEVER, covered
    if has_steps(first.expr, end.expr):  # other steps read other parts
        return _NEVER, covered
    # A remainder shorter than a stride is no fault, and nor is an offset from a left-hand index, which starts at 0.
    stride = max(abs(factor) for atoms, factor in access.floored.terms if indices_of(*atoms))
    skips_end = access.extent - end - stride
    if access.is_guarded:
        skips_end = _both(skips_end, first)
        return _NEVER if skips_end == _NEVER or _guard_stops(access, end, solution) else skips_end, covered
    skips_start = first - stride if access.indices.isdisjoint(statement.left_indices) else _NEVER
    return _either(skips_start, skips_end), covered


def _span(access: Subscript, solution: Solution) -> Bounds:
    lows, highs = (minimum_over(each, solution.ranges).candidates for each in (access.floored, -access.floored))
    return Bounds(minimum(lows), -minimum(highs) + 1) if lows and highs else Bounds(ZERO, access.extent)


def _refusal(
    statement: Comprehension, solution: Solution, read: Read, access: Subscript, covered: Bounds
) -> ProgramError:
    indices = access.indices - {clause.index for clause in statement.ranges}
    named = sorted(indices.intersection(statement.left_indices) or indices)
    bounds = {index: [bound.constant for bound in solution.ranges[index]] for index in named}
    clauses = ", ".join(f"{index} in {low}:{max(low, high)}" for index, (low, high) in bounds.items())
    return ProgramError(
        f"the inferred range of `{named[0]}` skips part of `{read.tensor}`: it reads {covered.low.constant}:"
        f"{covered.high.constant} of the {access.extent.constant} elements along dimension {access.axis}",
        read.position,
        "Pass tensors whose sizes agree, and give those dimensions one size name. If the rest is meant to be "
        f"left out, name the range, which here is `where {clauses}`.",
    )


def _guard_stops(access: Subscript, end: Formula, solution: Solution) -> bool:
    """Whether the guard leaves out the elements from `end` on, however far the subscript's own indices run."""
    given = [
        limit
        for index, (low, high) in solution.ranges.items()
        if index not in access.indices
        for limit in (formula(index_named(index)) - low, high - 1 - formula(index_named(index)))
    ]
    return access.guard.implies(-access.floored + (end - 1), given)


def _leaves_a_gap(skip: _Skip, solution: Solution) -> Formula:
    """Where a declared target is longer than the range, so that its end would hold zeros."""
    gaps = (
        access.extent - solution.ranges[index].high - 1
        for access in solution.accesses
        for index in sorted(skip.indices)
        if not access.read and access.floored == formula(index_named(index))
    )
    return _either(*gaps)
