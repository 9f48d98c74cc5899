"""Refuses inferred ranges that leave part of a tensor out of a result whose shape does not show it."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from polyevo._core.errors import ProgramError
from polyevo.dsl.expr import Read, indices_of
from polyevo.dsl.program import Comprehension
from polyevo.dsl.sizes.formula import Formula, formula
from polyevo.dsl.sizes.inference import Solution, Subscript
from polyevo.dsl.sizes.linear import index as index_named


@dataclass(frozen=True)
class _Skip:
    indices: Set[str]
    is_reduced: bool  # otherwise a left-hand index runs over two tensors of different lengths
    refusal: ProgramError


class SkippedParts:
    """Follows a def's statements, since a tensor that one cuts short may be reduced over by a later one."""

    def __init__(self) -> None:
        self._written: set[str] = set()
        self._cut_short: dict[tuple[str, int], ProgramError] = {}  # by tensor and axis

    def check(self, statement: Comprehension, solution: Solution) -> None:
        """Give it each statement in turn, with numbers for its sizes."""
        inferred = solution.ranges.keys() - {clause.index for clause in statement.ranges}
        short: dict[str, ProgramError] = {}
        for access in solution.accesses:
            if access.read and (refusal := self._cut_short.get((access.read.tensor, access.axis))):
                short |= dict.fromkeys(access.indices & inferred, refusal)
        for skip in _skips(statement, solution, inferred):
            if skip.is_reduced or (statement.target not in self._written and _leaves_a_gap(skip, solution)):
                raise skip.refusal
            short |= dict.fromkeys(skip.indices, skip.refusal)
        for index in statement.reduction_indices:
            if index in short:
                raise short[index]
        self._written.add(statement.target)
        for axis, subscript in enumerate(statement.subscripts):
            for index in filter(short.__contains__, indices_of(subscript)):
                self._cut_short[statement.target, axis] = short[index]


def _skips(statement: Comprehension, solution: Solution, inferred: Set[str]) -> Iterator[_Skip]:
    dimensions: dict[tuple[str, int], list[tuple[Read, Subscript]]] = {}
    shortest: dict[Formula, int] = {}
    bare = {formula(index_named(index)) for index in statement.left_indices if index in inferred}
    for access in solution.accesses:
        if access.read and access.indices <= solution.ranges.keys():
            dimensions.setdefault((access.read.tensor, access.axis), []).append((access.read, access))
            if access.floored in bare and not access.is_guarded:
                shortest[access.floored] = min(
                    access.extent.constant, shortest.get(access.floored, access.extent.constant)
                )
    for uses in dimensions.values():
        reduced = [use for use in uses if not set(indices_of(use[0])).isdisjoint(statement.reduction_indices)]
        longer = [use for use in uses if use[1].extent.constant > shortest.get(use[1].floored, use[1].extent.constant)]
        for read, access in [use for use in reduced + longer if use[1].indices & inferred][:1]:
            if refusal := _refusal(statement, solution, read, access, [each for _, each in uses]):
                yield _Skip(access.indices & inferred, bool(reduced), refusal)


def _refusal(
    statement: Comprehension, solution: Solution, read: Read, access: Subscript, alike: Sequence[Subscript]
) -> ProgramError | None:
    """`alike` are all the statement's subscripts in the same dimension of the same tensor."""
    given = {clause.index for clause in statement.ranges} & access.indices
    if not given.isdisjoint(statement.left_indices):  # a clause crops the result
        return None
    indices = access.indices - given
    covered = [solution.span(each.floored) or (0, access.extent.constant - 1) for each in alike]
    first, end = min(low for low, _ in covered), max(high for _, high in covered) + 1
    # A remainder shorter than a stride is no fault, and nor is an offset from a left-hand index, which starts at 0.
    stride = max(abs(factor) for _, factor in access.floored.terms)
    skips_start = first >= stride and indices.isdisjoint(statement.left_indices)
    skips_end = access.extent.constant - end >= stride
    if access.is_guarded:
        skips_start, skips_end = False, skips_end and first >= 0 and not _guard_stops(access, end, solution)
    if not skips_start and not skips_end:
        return None
    named = sorted(indices.intersection(statement.left_indices) or indices)
    bounds = {index: [bound.constant for bound in solution.ranges[index]] for index in named}
    clauses = ", ".join(f"{index} in {low}:{max(low, high)}" for index, (low, high) in bounds.items())
    return ProgramError(
        f"the inferred range of `{named[0]}` skips part of `{read.tensor}`: it reads {first}:{end} of the "
        f"{access.extent.constant} elements along dimension {access.axis}",
        read.position,
        "Pass tensors whose sizes agree, and give those dimensions one size name. If the rest is meant to be "
        f"left out, name the range, which here is `where {clauses}`.",
    )


def _guard_stops(access: Subscript, end: int, solution: Solution) -> bool:
    """Whether the guard leaves out the elements from `end` on, however far the subscript's own indices run."""
    given = [
        limit
        for index, (low, high) in solution.ranges.items()
        if index not in access.indices
        for limit in (formula(index_named(index)) - low, high - 1 - formula(index_named(index)))
    ]
    return access.guard.implies(-access.floored + (end - 1), given)


def _leaves_a_gap(skip: _Skip, solution: Solution) -> bool:
    """Whether a declared target is longer than the range, so that its end would hold zeros."""
    return any(
        not access.read
        and access.floored == formula(index_named(index))
        and access.extent.constant > solution.ranges[index][1].constant
        for access in solution.accesses
        for index in skip.indices
    )
