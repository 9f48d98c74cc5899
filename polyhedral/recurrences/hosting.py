"""Puts some stages in a loop that the host runs, as it does a `for` block's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import Size, greatest, typical
from polyevo.dsl.sizes.linear import expression, integer, linear
from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.regions import Region, Repeat, StepExtent
from polyevo.polyhedral.ir.stages import Stage, Stages, with_buffers


class Hosting:
    """Collects the loops that a pass wants around its stages, since the pass itself sees one region at a time."""

    def __init__(self, stages: Stages, open_sizes: int) -> None:
        steps = (each.step.number for stage in stages for each in stage.region.repeats)
        self.numbers: Iterator[int] = count(max([open_sizes - 1, *steps]) + 1)  # for new steps
        self._repeats: dict[tuple[str, Region], tuple[Repeat, ...]] = {}

    def extent(self, size: Expr, ceiling: Size) -> Repeat:
        """Its step is the size, and it runs only where that is positive."""
        step = StepExtent(DType.INT64, next(self.numbers), 1, greatest(ceiling), max(typical(ceiling), 1), ceiling)
        return Repeat(step, Apply(DType.INT64, "max", (size, integer(1))), expression(linear(size) + 1))

    def repeat(self, stages: Stages, region: Region, *repeats: Repeat) -> None:
        self._repeats |= {(stage.name, region): repeats for stage in stages}

    def placed(self, stages: Stages) -> Stages:
        """A temporary that now passes from one region to another, or from step to step, becomes a state."""
        if not self._repeats:
            return stages
        placed, repeats, cuts = list[Stage](), tuple[Repeat, ...](), 0
        for stage in stages:
            before, repeats = repeats, self._repeats.get((stage.name, stage.region), ())
            cuts += repeats != before
            region = Region(f"{stage.region.name}c{cuts}", (*stage.region.repeats, *repeats))
            placed.append(replace(stage, region=region))
        states = _states(placed)
        return tuple(with_buffers(stage, states) for stage in placed)


def _states(stages: list[Stage]) -> Mapping[Buffer, Buffer]:
    regions: dict[Buffer, set[Region]] = defaultdict(set)
    for stage in stages:
        for buffer in stage.reads | stage.writes:
            regions[buffer].add(stage.region)
    shared = (buffer for buffer, users in regions.items() if buffer.role is Role.TEMPORARY and len(users) > 1)
    return {buffer: replace(buffer, role=Role.STATE) for buffer in shared}
