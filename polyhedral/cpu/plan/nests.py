"""A plan for the CPU: every decision that the genes make, before any loop is built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from polyevo.dsl.expr import Expr
from polyevo.polyhedral.ir.cascades import Cascade, cascade_for
from polyevo.polyhedral.ir.nodes import Load
from polyevo.polyhedral.ir.stages import Axis, Stage
from polyevo.polyhedral.schedule.fusion import SharedLoop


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
    tiles: Mapping[str, int]  # the cache tile of each axis, and of the leading loop
    rows_innermost: bool = False  # whether the register tiles of a cache tile run down its rows first
    unroll: int = 1  # steps of the reduction in one pass of its loop
    reloads: bool = False  # whether each of those steps loads its operands anew, rather than keep them in registers
    packs: tuple[Expr, ...] = ()  # operands that are copied before each cache tile
    # Accesses of the group whose lines this nest fetches early, each as the nest's own indices address it.
    prefetches: tuple[Load, ...] = ()
    cycles: float = 0.0  # estimated, for one thread whose data is all in its nearest cache

    def tile(self, axis: str) -> int:
        return self.tiles.get(axis, self.stage.extents[axis])

    def tile_count(self, axis: str) -> int:
        return math.ceil(self.stage.extents[axis] / self.tile(axis))

    def panels(self, axis: str) -> int:
        """Register tiles along one axis of a cache tile."""
        return math.ceil(self.tile(axis) / self.registers.extent(axis))

    @property
    def is_blocked(self) -> bool:
        """Whether the reduction is interrupted, its accumulators waiting in memory between the blocks."""
        return bool(self.stage.loops) and self.tile_count(self.stage.loops[0].name) > 1

    def steps(self, loop: Axis) -> int:
        """The terms that one accumulator takes along a loop, at most."""
        return math.ceil(loop.extent / self.registers.extent(loop.name))

    @cached_property
    def cascade(self) -> Cascade | None:
        loops = self.stage.loops
        blocks = self.tile_count(loops[0].name) if loops else 1
        return cascade_for(self.stage, math.prod(map(self.steps, loops)), blocks=blocks)

    @cached_property
    def register_order(self) -> tuple[str, ...]:
        """The axes, in the order of their loops over register tiles."""
        inner = (self.registers.row_axis, self.registers.vector_axis)[:: -1 if self.rows_innermost else 1]
        names = [axis.name for axis in self.stage.axes]
        return (*(name for name in names if name not in inner), *(name for name in inner if name and name in names))


@dataclass(frozen=True, eq=False)
class GroupPlan:
    """Nests that run one after another within each tile of their shared loops. Such a tile is a task."""

    nests: tuple[Nest, ...]
    shared: tuple[SharedLoop, ...]  # outermost first
    threading: str = "serial"  # or how threads take the tasks: "static" or "dynamic"

    @property
    def tasks(self) -> int:
        return math.prod(self.nests[0].tile_count(loop[0]) for loop in self.shared)

    def tile_order(self, position: int) -> list[str]:
        """The tile loops around one nest, outermost first: the shared ones, its own, and its reduction's blocks."""
        nest = self.nests[position]
        names = dict.fromkeys([*(loop[position] for loop in self.shared), *nest.stage.extents])
        return [name for name in names if nest.tile_count(name) > 1]
