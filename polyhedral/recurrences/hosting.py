"""Puts some stages in a loop that the host runs, as it does a `for` block's.

A rewrite sees one region, as if that were the whole program, and names the repeats that it wants within it.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import count, groupby

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Step
from polyevo.dsl.sizes.extents import Size, formula, greatest, typical
from polyevo.dsl.sizes.linear import expression, integer, linear
from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.regions import Region, Repeat, StepExtent
from polyevo.polyhedral.ir.stages import Stage, Stages, with_buffers


class Host:
    """Makes repeats, with steps whose numbers no open size or other step has."""

    def __init__(self, stages: Stages, open_sizes: int) -> None:
        steps = (each.step.number for stage in stages for each in stage.region.repeats)
        self._numbers = count(max([open_sizes - 1, *steps]) + 1)

    def counting(self, trips: Size) -> Repeat:
        return Repeat(Step(DType.INT64, next(self._numbers), 0, greatest(trips) - 1), integer(0), formula(trips))

    def extent(self, size: Expr, ceiling: Size) -> Repeat:
        """Its step is the size, and it runs only where that is positive."""
        step = StepExtent(DType.INT64, next(self._numbers), 1, greatest(ceiling), max(typical(ceiling), 1), ceiling)
        return Repeat(step, Apply(DType.INT64, "max", (size, integer(1))), expression(linear(size) + 1))


def repeated(stages: Stages, *repeats: Repeat) -> Stages:
    return tuple(replace(stage, region=Region("", repeats)) for stage in stages)


def within(region: Region, stages: Stages) -> Stages:
    """A temporary that now passes from one part of the region to another becomes a state."""
    placed: list[Stage] = []
    parts: dict[Buffer, set[int]] = defaultdict(set)
    for number, (own, run) in enumerate(groupby(stages, lambda stage: stage.region)):
        part = Region(f"{region.name}c{number}" if number else region.name, region.repeats + own.repeats)
        for stage in run:
            placed.append(replace(stage, region=part))
            for buffer in stage.reads | stage.writes:
                parts[buffer].add(number)
    shared = (buffer for buffer, users in parts.items() if buffer.role is Role.TEMPORARY and len(users) > 1)
    states = {buffer: replace(buffer, role=Role.STATE) for buffer in shared}
    return tuple(with_buffers(stage, states) for stage in placed)
