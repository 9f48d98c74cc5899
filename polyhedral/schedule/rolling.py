"""Runs a group with halos down its strip, a few rows at a time. Within a strip, nothing is computed twice.

    for each strip of 64 h:                     for each strip of 64 h, and h from 2 before it:
        for 66 h: G[h] = ...            =>          G[(h + 2) % 3] = ...
        for 64 h: Y[h] = G[h] + G[h + 2]            if h is in the strip: Y[h] = G[h % 3] + G[(h + 2) % 3]

Each producer runs ahead of its readers by its halo, and keeps a ring of just the rows that they still need.
"""

from dataclasses import dataclass, replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, linear
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.ir.nodes import both, compared
from polyevo.polyhedral.ir.stages import Halo, Stages
from polyevo.polyhedral.schedule.halos import reach_of
from polyevo.polyhedral.schedule.tasks import Tasks
from polyevo.polyhedral.schedule.tree import Band, Box, Branches, Node, Site

_ROUND = "round"


@dataclass(frozen=True)
class Rolling:
    loop: SharedLoop
    rows: int  # that each stage computes in one round
    leads: tuple[int, ...]  # for each stage, the rounds that it runs before the last stage begins
    rings: tuple[int, ...]  # and the rows that it keeps

    @staticmethod
    def of(stages: Stages, loop: SharedLoop, rows: int) -> "Rolling":
        halos = [stage.indices[name].halo or Halo() for stage, name in zip(stages, loop, strict=True)]
        leads, rings = [0] * len(stages), [rows] * len(stages)
        for at in reversed(range(len(stages) - 1)):
            for later, reader in enumerate(stages[at + 1 :], at + 1):
                for read in (each for each in reader.loads if each.buffer in stages[at].writes):
                    reach = reach_of(stages[at], reader, loop[later], read)
                    assert reach  # or the loop would not be shared
                    behind = halos[at].after + reach[1].before - halos[later].width
                    leads[at] = max(leads[at], leads[later] + -(-behind // rows))
                    rings[at] = max(rings[at], rows + behind)
        return Rolling(loop, rows, tuple(leads), tuple(rings))

    def round_of(self, tasks: Tasks, position: int) -> tuple[Site, Span]:
        """The rounds in which a stage has rows to compute, and those rows."""
        axis = tasks.stages[position].indices[self.loop[position]]
        after = (axis.halo or Halo()).after
        first = self._first(tasks) + after
        limits = [formula(axis.size), expression(first + self.rows)]
        if self.loop in tasks.tiles:
            limits.append(expression(self._strip(tasks) + tasks.tiles[self.loop] + after))
        start = expression(first)
        if after < self.leads[position] * self.rows:
            start = Apply(DType.INT64, "max", (start, integer(0)))
        has_begun = compared("ge", index(_ROUND), integer(max(self.leads) - self.leads[position]))
        has_rows = reduce(both, (compared("lt", start, limit) for limit in limits))
        return self._inside(tasks, tasks.site_of(position), has_begun, has_rows), Span(start, tuple(limits))

    def around(self, tasks: Tasks, parts: list[Node]) -> Node:
        return Band((_ROUND,), Branches(tuple(parts)), self._inside(tasks, tasks.site))

    def ring_of(self, tasks: Tasks, box: Box) -> Box:
        """What is left of a task's part of a temporary."""
        at, target = next(
            (at, each) for at, stage in enumerate(tasks.stages) for each in stage.targets if each.buffer == box.buffer
        )
        if at == len(tasks.stages) - 1:
            return box
        d = target.subscripts.index(index(self.loop[at]))
        return replace(box, sizes=(*box.sizes[:d], self.rings[at], *box.sizes[d + 1 :]), ring=d)

    def _inside(self, tasks: Tasks, site: Site, *conditions: Expr) -> Site:
        ends = tasks.spans(len(tasks.stages) - 1)[self.loop[-1]].limits
        return site.inside(_ROUND, *(compared("lt", expression(self._first(tasks)), end) for end in ends), *conditions)

    def _strip(self, tasks: Tasks) -> Linear[Expr]:
        return linear(tasks.spans(len(tasks.stages) - 1)[self.loop[-1]].start)

    def _first(self, tasks: Tasks) -> Linear[Expr]:
        """Where the last stage's rows of a round begin. In the leading rounds, that is before the strip."""
        return self._strip(tasks) + (linear(index(_ROUND)) - max(self.leads)) * self.rows
