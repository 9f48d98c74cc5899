"""Partitions the stages into groups, and has isl's scheduler find the parallel loops that each group can share.

for t, d: Z[t, d] = ...             for t:
for t: Mean[t] = ... Z ...    =>        for d: Z[t, d] = ...
                                        Mean[t] = ... Z ...
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import islpy as isl

from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.analysis.model import build_model, dimensions
from polyevo.polyhedral.genes import Choices, Kind
from polyevo.polyhedral.ir.graph import meetings
from polyevo.polyhedral.ir.nodes import Buffer, indices_of
from polyevo.polyhedral.ir.stages import Stage, Stages

FUSE = Kind("fuse", is_structural=True)

_LARGEST_GROUP = 8  # stages; the scheduler's time grows quickly with them
_MOST_DIMENSIONS = 8  # of one of them, for the same reason

SharedLoop = tuple[str, ...]  # the axis that each stage of the group runs along it


@dataclass(frozen=True)
class Group:
    stages: Stages
    shared: tuple[SharedLoop, ...]

    @staticmethod
    def of(stage: Stage) -> "Group":
        return Group((stage,), tuple((axis.name,) for axis in stage.parallel_axes))

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset().union(*(stage.reads for stage in self.stages))

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset().union(*(stage.writes for stage in self.stages))

    @property
    def iterations(self) -> int:
        return math.prod(self.stages[0].extents[loop[0]] for loop in self.shared)

    @property
    def saved_bytes(self) -> int:
        """Of the temporaries that pass from stage to stage, whose trips to memory fusion saves."""
        passed: set[Buffer] = set()
        for position, stage in enumerate(self.stages):
            passed |= stage.reads & frozenset().union(*(each.writes for each in self.stages[:position]))
        return sum(buffer.bytes for buffer in passed)

    @property
    def reread_bytes(self) -> int:
        """Of what no shared loop moves along, and so every tile reads anew."""
        reread: set[Buffer] = set()
        for position, stage in enumerate(self.stages):
            axes = {loop[position] for loop in self.shared}
            reread |= {each.buffer for each in stage.loads if axes.isdisjoint(indices_of(each))}
        return sum(buffer.bytes for buffer in reread)


Pays = Callable[[Group], bool]


def fuse_stages(stages: Stages, choices: Choices, pays: Pays) -> tuple[Group, ...]:
    """A stage's gene says whether it joins the nearest group that it can. `pays` decides on its other producers."""
    groups: list[Group] = []
    for stage in stages:
        groups = _placed(
            Group.of(stage), groups, lambda joined: choices.flag(FUSE.of(joined.stages[-1]), pays(joined)), pays
        )
    return tuple(groups)


def _placed(group: Group, earlier: list[Group], is_wanted: Pays, pays: Pays) -> list[Group]:
    for meeting in meetings(earlier, group):
        if joined := _joined(meeting.partner, group):
            if is_wanted(joined):
                return [*_placed(joined, list(meeting.before), pays, pays), *meeting.after]
            break
    return [*earlier, group]


def _joined(first: Group, second: Group) -> Group | None:
    stages = first.stages + second.stages
    is_connected = first.writes & (second.reads | second.writes)
    if not is_connected or not first.shared or not second.shared or len(stages) > _LARGEST_GROUP:
        return None
    if any(len(dimensions(each)) > _MOST_DIMENSIONS for each in stages):
        return None
    shared = shared_loops(stages)
    return Group(stages, shared) if shared else None


@lru_cache(maxsize=256)
def shared_loops(stages: Stages) -> tuple[SharedLoop, ...]:
    """The parallel members of the outermost band that isl finds, as far as they are plain axes of one extent."""
    try:
        with sets.limited():  # apart, so that the answer is the same whether or not the model was cached
            model = build_model(stages)
        with sets.limited():
            # A loop is parallel for the dependences exactly if it is for their affine hull, which holds no sizes. The
            # order inside a task stays the program's, so isl is not asked to carry them, which can take it minutes.
            equalities = model.dependences.affine_hull().remove_divs()
            constraints = isl.ScheduleConstraints.on_domain(model.domain).set_coincidence(equalities)
            band = constraints.compute_schedule().get_root().child(0)
    except isl.Error:  # too hard a question: the stages stay apart
        return ()
    if band.get_type() != isl.schedule_node_type.band:
        return ()
    schedule = band.band_get_partial_schedule()
    parallel = [member for member in range(band.band_n_member()) if band.band_member_get_coincident(member)]
    loops: list[SharedLoop] = []
    for member in parallel:
        loop = _plain_axes(schedule.get_union_pw_aff(member), stages)
        if loop and not any(axis == other for taken in loops for axis, other in zip(loop, taken, strict=True)):
            loops.append(loop)
    return tuple(sorted(loops, key=lambda loop: list(stages[-1].extents).index(loop[-1])))


def _plain_axes(member: isl.UnionPwAff, stages: Stages) -> SharedLoop | None:
    functions: dict[str, isl.Aff] = {}
    member.foreach_pw_aff(
        lambda piecewise: functions.update(
            {piecewise.get_domain_space().get_tuple_name(isl.dim_type.set): piecewise.get_pieces()[0][1]}
        )
    )
    axes = []
    for stage in stages:
        function = functions[stage.name]
        factors = [function.get_coefficient_val(isl.dim_type.in_, d).to_python() for d in range(len(dimensions(stage)))]
        used = [axis for axis, factor in zip(dimensions(stage), factors, strict=True) if factor]
        if (
            len(used) != 1
            or sum(factors) != 1
            or used[0] not in stage.axes
            or not function.get_constant_val().is_zero()
        ):
            return None
        axes.append(used[0])
    return tuple(axis.name for axis in axes) if len({axis.size for axis in axes}) == 1 else None
