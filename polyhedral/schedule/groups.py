"""A group: stages that run one after another within each tile of the parallel loops that they share."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from polyevo.polyhedral.analysis.parallelism import SharedLoop, shared_loops
from polyevo.polyhedral.ir.nodes import Buffer, Role, indices_of
from polyevo.polyhedral.ir.stages import Stage, Stages, with_buffers


@dataclass(frozen=True)
class Group:
    stages: Stages
    shared: tuple[SharedLoop, ...]

    @staticmethod
    def of(stage: Stage) -> "Group":
        return Group((stage,), tuple((axis.name,) for axis in stage.parallel_axes))

    @staticmethod
    def of_joint(stages: Stages, program: Stages) -> "Group":
        """A state that no other stage of the program uses is the group's own temporary."""
        others = (each for each in program if each.region.joint != stages[0].region.joint)
        outside = frozenset().union(*(each.reads | each.writes for each in others))
        states = {each for stage in stages for each in stage.writes if each.role is Role.STATE} - outside
        own = {each: replace(each, role=Role.TEMPORARY) for each in states}
        stages = tuple(with_buffers(stage, own) for stage in stages)
        return Group(stages, shared_loops(stages))

    @cached_property
    def reads(self) -> frozenset[Buffer]:
        return frozenset().union(*(stage.reads for stage in self.stages))

    @cached_property
    def writes(self) -> frozenset[Buffer]:
        return frozenset().union(*(stage.writes for stage in self.stages))

    @property
    def has_halos(self) -> bool:
        """Then every stage but the last has them."""
        return self.stages[0].has_halo

    @property
    def iterations(self) -> int:
        return math.prod(self.stages[-1].extents[loop[-1]] for loop in self.shared)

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
        reread: dict[Buffer, int] = {}
        for position, stage in enumerate(self.stages):
            axes = {loop[position] for loop in self.shared}
            for each in (each for each in stage.loads if axes.isdisjoint(indices_of(each))):
                touched = math.prod(stage.extents[name] for name in indices_of(each)) * each.dtype.itemsize
                reread[each.buffer] = min(reread.get(each.buffer, 0) + touched, each.buffer.bytes)
        return sum(reread.values())
