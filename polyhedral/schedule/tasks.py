"""The top of every schedule tree: the tiles of a group's shared loops, and what each of them stores for itself."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.sizes.extents import Size, formula, tiles_in, typical
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.analysis.footprints import Span, whole_spans
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.ir.nodes import Buffer, Role, compared
from polyevo.polyhedral.ir.stages import Axis, Halo, Stages
from polyevo.polyhedral.schedule.tree import Box, Branches, Mark, Node, Parallel, Site, nested, stored

_LONG_ROW, _LINE_BYTES = 128, 64


def tile_length(axis: Axis, tile: int | None) -> Size:
    """The most points of an axis that one tile has, with its halo. An axis without a tile is whole."""
    if tile is None:
        return axis.size
    length = tile + (axis.halo or Halo()).width
    return min(length, axis.size) if isinstance(axis.size, int) else length


@dataclass(frozen=True, eq=False)
class Tasks:
    stages: Stages
    tiles: Mapping[SharedLoop, int]  # outermost first; a loop that fits in one tile is not among them

    @staticmethod
    def of(stages: Stages, tiles: Mapping[SharedLoop, int]) -> "Tasks":
        sizes = {loop: stages[-1].indices[loop[-1]].size for loop in tiles}
        return Tasks(stages, {loop: tile for loop, tile in tiles.items() if tiles_in(sizes[loop], tile) != 1})

    @cached_property
    def counters(self) -> dict[SharedLoop, str]:
        return {loop: f"task{number}" for number, loop in enumerate(self.tiles)}

    @cached_property
    def site(self) -> Site:
        """The last stage has no halo, so its sizes count the tasks."""
        site = Site()
        for loop, counter in self.counters.items():
            size = formula(self.stages[-1].indices[loop[-1]].size)
            site = site.inside(counter, compared("lt", self._start(loop), size))
        return site

    @property
    def counts(self) -> tuple[Size, ...]:
        return tuple(tiles_in(self.stages[-1].indices[loop[-1]].size, tile) for loop, tile in self.tiles.items())

    @property
    def count(self) -> int:
        """At typical sizes."""
        return math.prod(map(typical, self.counts))

    def site_of(self, position: int) -> Site:
        """In the plain program, each stage runs all its tasks before the next begins."""
        return Site(self.site.counters, self.site.condition, (integer(position), *self.site.time))

    def loop_of(self, position: int, name: str) -> SharedLoop | None:
        return next((loop for loop in self.tiles if loop[position] == name), None)

    def length(self, position: int, name: str) -> Size:
        loop = self.loop_of(position, name)
        return tile_length(self.stages[position].indices[name], self.tiles[loop] if loop else None)

    def spans(self, position: int) -> dict[str, Span]:
        """What one task computes of a stage."""
        stage = self.stages[position]
        spans = whole_spans(stage)
        for loop, tile in self.tiles.items():
            halo = stage.indices[loop[position]].halo or Halo()
            start = self._start(loop, -halo.before)
            if halo.before > 0:
                start = Apply(DType.INT64, "max", (start, integer(0)))
            spans[loop[position]] = Span(start, (*spans[loop[position]].limits, self._start(loop, tile + halo.after)))
        return spans

    def box_of(self, buffer: Buffer) -> Box | None:
        """One task's part of a temporary that no other group touches, or None if the tasks do not divide it."""
        position, stage = next((at, stage) for at, stage in enumerate(self.stages) if buffer in stage.writes)
        target = next(each for each in stage.targets if each.buffer == buffer)
        loops = [self.loop_of(position, each.name) if isinstance(each, Index) else None for each in target.subscripts]
        if not all(loop in loops for loop in self.tiles):
            return None
        origin, sizes = [], []
        for loop, size in zip(loops, buffer.sizes, strict=True):
            halo = (stage.indices[loop[position]].halo if loop else None) or Halo()
            origin.append(self._start(loop, -halo.before) if loop else integer(0))
            sizes.append(self.tiles[loop] + halo.width if loop else size)
        if stage.has_halo and len(sizes) > 1 and isinstance(sizes[-1], int) and sizes[-1] >= _LONG_ROW:
            line = _LINE_BYTES // buffer.dtype.itemsize
            sizes[-1] = (-(-sizes[-1] // line) | 1) * line  # an odd number of lines, so that rows fall in other sets
        return Box(buffer, tuple(origin), tuple(sizes))

    def around(self, parts: Sequence[Node], boxes: tuple[Box, ...]) -> Node:
        """`parts` has a subtree for each stage."""
        body = nested(Site(), self.site, stored(self.site, boxes, Branches(tuple(parts))))
        return Mark(Parallel(), body) if self.tiles else body

    def _start(self, loop: SharedLoop, shift: int = 0) -> Expr:
        return expression(linear(index(self.counters[loop])) * self.tiles[loop] + shift)


def local_boxes(groups: Sequence[Tasks]) -> list[tuple[Box, ...]]:
    """For each group, the temporaries that its tasks could store for themselves."""
    users = Counter(b for group in groups for b in {b for stage in group.stages for b in stage.reads | stage.writes})
    found = []
    for group in groups:
        written = dict.fromkeys(target.buffer for stage in group.stages for target in stage.targets)
        local = (each for each in written if each.role is Role.TEMPORARY and users[each] == 1 and each.bytes)
        found.append(tuple(box for box in map(group.box_of, local) if box))
    return found
