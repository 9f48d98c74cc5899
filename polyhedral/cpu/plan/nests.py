"""A plan for the CPU: every decision that the genes make, before any loop is built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import Size, greatest, tiles_in
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.ir.cascades import Cascade, cascade_for
from polyevo.polyhedral.ir.nodes import Load
from polyevo.polyhedral.ir.regions import ONCE
from polyevo.polyhedral.ir.stages import Axis, Stage
from polyevo.polyhedral.schedule.rolling import Rolling
from polyevo.polyhedral.schedule.tasks import Tasks, tile_length


@dataclass(frozen=True)
class RegisterTile:
    """The points that one pass of straight-line code computes: `rows` by `width`, the latter in vectors."""

    vector_axis: str | None = None  # an axis; or a loop, whose vectors then hold partial results
    lanes: int = 1
    width: int = 1
    row_axis: str | None = None
    rows: int = 1

    @property
    def vectors(self) -> int:
        return math.ceil(self.width / self.lanes)

    def extent(self, axis: str) -> int:
        return self.width if axis == self.vector_axis else self.rows if axis == self.row_axis else 1


@dataclass(frozen=True, eq=False)
class Nest:
    """How one stage runs."""

    stage: Stage
    registers: RegisterTile
    tiles: Mapping[str, int]  # the cache tile of each axis that has several, and likewise of the leading loop
    rows_innermost: bool = False  # whether the register tiles of a cache tile run down its rows first
    unroll: int = 1  # steps of the reduction in one pass of its loop
    reloads: bool = False  # whether each of those steps loads its operands anew, rather than keep them in registers
    packs: tuple[Expr, ...] = ()  # operands that are copied before each cache tile
    # Accesses of the group whose lines this nest fetches early, each as the nest's own indices address it.
    prefetches: tuple[Load, ...] = ()
    sweeps: tuple[Load, ...] = ()  # likewise, but once for each step of a register tile's reduction
    sweeps_panels: bool = False  # whether it does that for the packs of frozen operands too
    finals: tuple[Load, ...] = ()  # those after a register tile's reduction, whose lines it asks for before it
    # If its register tile is a stencil's, as `windows.py` describes: how far each index moves the window.
    window: Mapping[str, int] = field(default_factory=dict)
    shared_loads: tuple[Load, ...] = ()  # those of a stencil that several of the tile's vectors use
    cycles: float = 0.0  # estimated, for one thread whose data is all in its nearest cache

    def length(self, axis: str) -> Size:
        """The most points along one axis of a cache tile."""
        return tile_length(self.stage.indices[axis], self.tiles.get(axis))

    def panels(self, axis: str) -> Size:
        """Register tiles along one axis of a cache tile."""
        return tiles_in(self.length(axis), self.registers.extent(axis))

    def most_tiles(self, axis: str) -> int:
        return greatest(tiles_in(self.stage.indices[axis].size, self.tiles[axis])) if axis in self.tiles else 1

    @property
    def is_blocked(self) -> bool:
        """Whether the reduction is interrupted, its accumulators waiting in memory between the blocks."""
        return bool(self.stage.loops) and self.stage.loops[0].name in self.tiles

    def steps(self, loop: Axis) -> int:
        """The terms that one accumulator takes along a loop, at most."""
        return greatest(tiles_in(loop.size, self.registers.extent(loop.name)))

    @cached_property
    def cascade(self) -> Cascade | None:
        loops = self.stage.loops
        blocks = self.most_tiles(loops[0].name) if loops else 1
        return cascade_for(self.stage, math.prod(map(self.steps, loops)), blocks=blocks)

    @cached_property
    def register_order(self) -> tuple[str, ...]:
        """The axes, in the order of their loops over register tiles."""
        inner = (self.registers.row_axis, self.registers.vector_axis)[:: -1 if self.rows_innermost else 1]
        names = [axis.name for axis in self.stage.axes]
        if inner[0] and self.stage.indices[inner[0]].is_sequential:  # a recurrence's steps keep their place
            inner = inner[1:]
        return (*(name for name in names if name not in inner), *(name for name in inner if name and name in names))


@dataclass(frozen=True, eq=False)
class GroupPlan:
    """Nests that run one after another within each tile of their shared loops. Such a tile is a task."""

    nests: tuple[Nest, ...]
    shared: tuple[SharedLoop, ...]  # outermost first
    threading: str = "serial"  # or how threads take the tasks: "static" or "dynamic"
    # Where sizes are open: a call uses threads only if the first of these reaches the second.
    worth_threads: tuple[Size, int] | None = None
    rolling: Rolling | None = None

    @property
    def runs_once(self) -> bool:
        return self.nests[0].stage.region == ONCE

    @cached_property
    def tasks(self) -> Tasks:
        last = self.nests[-1].tiles
        stages = tuple(nest.stage for nest in self.nests)
        return Tasks(stages, {loop: last[loop[-1]] for loop in self.shared if loop[-1] in last})
