"""Partitions the stages into groups, under the parallel loops that isl finds for each.

for t, d: Z[t, d] = ...             for t:
for t: Mean[t] = ... Z ...    =>        for d: Z[t, d] = ...
                                        Mean[t] = ... Z ...
"""

from collections.abc import Callable

from polyevo.polyhedral.analysis.parallelism import shared_loops
from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.graph import meetings
from polyevo.polyhedral.schedule.groups import Group

FUSE = GeneKind("fuse", is_structural=True)

_LARGEST_GROUP = 12  # stages; the scheduler's time grows quickly with them
_LARGE_TASK, _LITTLE = 256 << 10, 1 / 32  # bytes, and a share of them

Pays = Callable[[Group], bool]
_Decision = Callable[[Group, Group], bool]  # on an earlier group, and what it would become


def fuse_groups(groups: tuple[Group, ...], choices: Choices, pays: Pays) -> tuple[Group, ...]:
    """A stage's gene says whether it joins the nearest group that it can. `pays` decides on its other producers."""

    def is_worthwhile(first: Group, joined: Group) -> bool:
        return pays(joined) and not _costs_a_loop_for_little(first, joined)

    def is_wanted(first: Group, joined: Group) -> bool:
        return choices.flag(FUSE.of(joined.stages[-1]), is_worthwhile(first, joined))

    fused: list[Group] = []
    for group in groups:
        fused = _placed(group, fused, is_wanted, is_worthwhile)
    return tuple(fused)


def _costs_a_loop_for_little(first: Group, joined: Group) -> bool:
    """Without one of its loops a group's tasks may outgrow the cache, which a few saved bytes do not make up for."""
    touched = sum(buffer.bytes for buffer in first.reads | first.writes)
    passed = first.writes & frozenset().union(*(stage.reads for stage in joined.stages[len(first.stages) :]))
    is_little = sum(buffer.bytes for buffer in passed) < _LITTLE * touched
    return len(joined.shared) < len(first.shared) and is_little and touched > _LARGE_TASK * joined.iterations


def _placed(group: Group, earlier: list[Group], is_wanted: _Decision, pays: _Decision) -> list[Group]:
    for meeting in meetings(earlier, group):
        if joined := _joined(meeting.partner, group):
            if is_wanted(meeting.partner, joined):
                return [*_placed(joined, list(meeting.before), pays, pays), *meeting.after]
            break
    return [*earlier, group]


def _joined(first: Group, second: Group) -> Group | None:
    stages = first.stages + second.stages
    if first.writes.isdisjoint(second.reads | second.writes) or len(stages) > _LARGEST_GROUP:
        return None
    if not all(group.shared and not group.has_halos for group in (first, second)):
        return None
    shared = shared_loops(stages)
    return Group(stages, shared) if shared else None
