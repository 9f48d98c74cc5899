"""A plan for a GPU: every decision that the genes make, before any loop is built.

Each index of a stage is spread the same way:

    index = tile * number + (repeat * threads + thread) * lanes + lane

Blocks take the tiles of the group's shared loops, and each block steps through the tiles of the other indices. The
repeats and lanes are one thread's register tile; its lanes are adjacent in memory, so that one instruction loads them.
Threads along a reduction's loop hold partial results. Those along an index that the stage lacks all compute the same,
so that each has it in its own registers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import Size, greatest, size_of, tiles_in, typical
from polyevo.dsl.sizes.linear import integer
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.cuda.instructions import MatrixProduct
from polyevo.polyhedral.cuda.machine import LINE_BYTES, VECTOR_BYTES, WARP, round_up
from polyevo.polyhedral.cuda.plan.fragments import LANES_OF_A_ROW, FragmentLayout, Swizzle
from polyevo.polyhedral.cuda.plan.traits import life_of, may_be_empty, tile_footprint
from polyevo.polyhedral.ir.cascades import Cascade, cascade_for
from polyevo.polyhedral.ir.nodes import Buffer, Load, loads_in
from polyevo.polyhedral.ir.operands import Coordinate
from polyevo.polyhedral.ir.stages import Axis, Stage, Store
from polyevo.polyhedral.schedule.tasks import Tasks, tile_length

_CROWDED_CELLS = 32


@dataclass(frozen=True)
class ThreadMapping:
    threads: int = 1
    repeats: int = 1
    lanes: int = 1

    @property
    def points(self) -> int:
        """For each thread."""
        return self.repeats * self.lanes

    @property
    def tile(self) -> int:
        return self.threads * self.points


@dataclass(frozen=True)
class Product:
    """A sum over `depth` of `left`, which varies along `row`, times `right`, which varies along `column`."""

    left: Expr
    right: Expr
    row: str
    column: str
    depth: str
    instruction: MatrixProduct
    layouts: tuple[FragmentLayout, FragmentLayout]


@dataclass(frozen=True)
class WarpTiles:
    """How the warps of a block share a product's tile. Each pair goes along the rows and the columns."""

    product: Product
    warps: tuple[int, int]
    fragments: tuple[int, int]  # for each warp
    holds_left: bool = False  # whether each thread computes its own words of the left operand, which has no tile


@dataclass(frozen=True)
class WarpScan:
    """A recurrence whose steps a warp shares. In its expressions, `state` is the value from the step before."""

    time: str
    state: Load
    following: Expr
    stores: tuple[Store, ...]  # all but the state's
    op: str  # it joins an earlier state with the result of some steps from nothing
    gain: Expr  # on that state; under an extreme, whether it counts


@dataclass(frozen=True)
class SharedTile:
    """An operand's footprint in one tile, as it lies in shared memory."""

    operand: Expr
    coordinates: tuple[Coordinate, ...]
    spans: tuple[int, ...]
    pitch: int  # the length of the last dimension, with its padding
    swizzle: Swizzle = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.spans[:-1], self.pitch)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.operand.dtype.itemsize


@dataclass(frozen=True, eq=False)
class StageMapping:
    """How one stage runs. An atomic scatter's `stage` is its `atomic_form`."""

    stage: Stage
    spreads: Mapping[
        str, ThreadMapping
    ]  # in the order of the threads' numbers: adjacent threads differ along the first
    promoted: tuple[Expr, ...] = ()  # operands that each tile copies to shared memory
    buffers: int = 1  # of each of those: with more than one, later tiles are copied while this one is used
    is_padded: bool = True
    is_atomic: bool = False
    warp_tiles: WarpTiles | None = None
    warp_digits: tuple[tuple[str, int], ...] = ()  # a warp's own, where the points lie as tensor cores leave their sums
    # Of the promoted operands, those that the kernel's loop copies ahead of the stage, each with its number of buffers.
    fed: Mapping[Expr, int] = field(default_factory=dict)
    may_continue: bool = False  # whether its accumulators may start from its target, and not from nothing
    scan: WarpScan | None = None
    pitches: tuple[int, ...] = ()  # of the promoted operands' tiles, once they are fitted to its threads

    @cached_property
    def threads(self) -> int:
        return math.prod(spread.threads for spread in self.spreads.values())

    @cached_property
    def tiles(self) -> Mapping[str, int]:
        return {name: spread.tile for name, spread in self.spreads.items()}

    @cached_property
    def steps(self) -> int:
        """The tiles of the reduction, at typical sizes."""
        return math.prod(math.ceil(loop.extent / self.tiles[loop.name]) for loop in self.stage.loops)

    @cached_property
    def step_counts(self) -> Mapping[str, Size]:
        """The tiles along each loop, at most."""
        return {loop.name: tiles_in(_longest(loop), self.tiles[loop.name]) for loop in self.stage.loops}

    @cached_property
    def terms_in_step(self) -> int:
        """That one accumulator takes from a tile."""
        return math.prod(self.spreads[loop.name].points for loop in self.stage.loops)

    @cached_property
    def cascade(self) -> Cascade | None:
        steps = math.prod(map(greatest, self.step_counts.values()))
        loops = tuple(replace(loop, bounds=None) if may_be_empty(loop) else loop for loop in self.stage.loops)
        return cascade_for(
            replace(self.stage, loops=loops), steps * self.terms_in_step, is_crowded=self.cells > _CROWDED_CELLS
        )

    @cached_property
    def cells(self) -> int:
        """The points of the axes in one thread's register tile."""
        return math.prod(self.spreads[axis.name].points for axis in self.stage.axes)

    @cached_property
    def sharers(self) -> int:
        """The threads that hold parts of one result."""
        return math.prod(self.spreads[loop.name].threads for loop in self.stage.loops) if self.stage.folds else 1

    @cached_property
    def digits(self) -> tuple[tuple[str, int], ...]:
        """The index and radix of each digit of a thread's number. Where threads combine, none straddles two warps."""
        if in_warp := dict(self.warp_digits):
            warps = ((name, spread.threads // in_warp.get(name, 1)) for name, spread in self.spreads.items())
            return (*self.warp_digits, *(digit for digit in warps if digit[1] > 1))
        digits, below = [], 1
        for name, spread in self.spreads.items():
            inside = WARP // below if self.sharers > 1 and below < WARP < below * spread.threads else spread.threads
            digits += [(name, radix) for radix in (inside, spread.threads // inside) if radix > 1]
            below *= spread.threads
        return tuple(digits)

    def holders(self, name: str) -> tuple[ThreadMapping, tuple[tuple[int, int], ...]]:
        """Which thread has which points of an index: its spread, and the place value and radix of its digits."""
        spread, places, below = self.spreads[name], list[tuple[int, int]](), 1
        if (tiles := self.warp_tiles) and tiles.holds_left and name == tiles.product.depth:
            name, spread = tiles.product.column, ThreadMapping(LANES_OF_A_ROW, spread.tile // (2 * LANES_OF_A_ROW), 2)
        for own, radix in self.digits:
            if own == name:
                place, lower = places.pop() if places and math.prod(places[-1]) == below else (below, 1)
                places.append((place, lower * radix))
            below *= radix
        return spread, tuple(places)

    @cached_property
    def sharing_warps(self) -> int:
        """The warps that hold parts of one result, and so combine them through shared memory."""
        warps, below = 1, 1
        for name, radix in self.digits:
            warps *= radix if below >= WARP and self.stage.is_loop(name) else 1
            below *= radix
        return min(warps, self.sharers)

    @cached_property
    def copied(self) -> frozenset[Load]:
        return frozenset(loads_in(*self.promoted))

    @cached_property
    def shared_tiles(self) -> tuple[SharedTile, ...]:
        if not self.warp_tiles:
            return tuple(map(self._padded_tile, self.promoted))
        return tuple(map(self._swizzled_tile, self.promoted, self.warp_tiles.product.layouts[-len(self.promoted) :]))

    @cached_property
    def own_tiles(self) -> tuple[SharedTile, ...]:
        """Those that the stage copies itself, into its scratch."""
        return tuple(tile for tile in self.shared_tiles if tile.operand not in self.fed)

    def _padded_tile(self, operand: Expr) -> SharedTile:
        coordinates = tile_footprint(self.stage, operand)
        spans = tuple(coordinate.span(self.tiles) for coordinate in coordinates)
        pitch = self.pitches[self.promoted.index(operand)] if self.pitches else self.pitch(spans, operand.dtype)
        return SharedTile(operand, coordinates, spans, pitch)

    def _swizzled_tile(self, operand: Expr, layout: FragmentLayout) -> SharedTile:
        """The matrix comes last."""
        coordinates = sorted(tile_footprint(self.stage, operand, merges=False), key=lambda c: self.tiles[c.carrier] > 1)
        spans = tuple(coordinate.span(self.tiles) for coordinate in coordinates)
        return SharedTile(operand, tuple(coordinates), spans, spans[-1], layout.swizzle(spans[-1]))

    def pitch(self, shape: tuple[int, ...], dtype: DType) -> int:
        """Rows start on a vector. An odd number of vectors apart, neighbouring rows lie in different banks."""
        unit = VECTOR_BYTES // dtype.itemsize
        if len(shape) == 1 or shape[-1] < unit:
            return shape[-1]
        vectors = math.ceil(shape[-1] / unit)
        return (vectors | 1 if self.is_padded else vectors) * unit

    @property
    def partials_shape(self) -> tuple[int, int, int]:
        return self.sharing_warps, self.cells, self.threads // self.sharers

    @cached_property
    def scratch_bytes(self) -> int:
        """The shared memory that the stage needs for itself. Operands are done with before results take their place."""
        operands = sum(round_up(self.buffers * tile.bytes, LINE_BYTES) for tile in self.own_tiles)
        if self.sharing_warps == 1:
            return operands
        partials = math.prod(self.partials_shape)
        return max(operands, sum(round_up(partials * f.term.dtype.itemsize, LINE_BYTES) for f in self.stage.folds))


def _longest(loop: Axis) -> Size:
    """At least 1, since a pipeline's barriers must be reached."""
    return size_of(Apply(DType.INT64, "max", (loop.range[1], integer(1)))) if may_be_empty(loop) else loop.size


@dataclass(frozen=True)
class Setting:
    """What a stage's kernel has settled, before the stage is mapped."""

    gridded: tuple[str, ...]  # the axes whose tiles go to different blocks
    block_tiles: tuple[int, ...] | None = None  # along those; None where this stage decides them, and `threads`
    threads: int | None = None
    is_fused: bool = False
    nearby: frozenset[Buffer] = frozenset()  # temporaries of the kernel's own, which probably stay on the chip
    halos: tuple[int, ...] = ()  # along the gridded axes, the widest that a stage of the kernel has
    passed_bytes: int = 0  # with halos: for each point of a tile, the most that its temporaries hold at one time

    def kept_bytes(self, stage: Stage, tiles: Mapping[str, int]) -> int:
        """The shared memory that those temporaries want, if the blocks get these tiles."""
        spans = {name: tiles[name] + halo for name, halo in zip(self.gridded, self.halos, strict=False)}
        points = math.prod(spans.get(axis.name, axis.extent) for axis in stage.axes)
        return self.passed_bytes * points if self.block_tiles is None else 0

    def reach(self, stage: Stage, name: str) -> int:
        """How much of an index one block covers, or could."""
        if self.block_tiles and name in self.gridded:
            return typical(tile_length(stage.indices[name], self.block_tiles[self.gridded.index(name)]))
        return stage.extents[name]


@dataclass(frozen=True, eq=False)
class KernelPlan:
    """Stages that run one after another in each block."""

    mappings: tuple[StageMapping, ...]
    shared: tuple[SharedLoop, ...]  # the loops whose tiles go to the blocks, outermost first
    block_tiles: tuple[int, ...]
    threads: int
    homes: tuple[str, ...]  # for each stage, the nearest memory that its temporaries may stay in
    uses_read_only_cache: bool
    resident: int  # the blocks that must fit on a multiprocessor, which may then use all its registers; or 0
    cycles: tuple[float, ...]  # estimated, for each stage
    is_one_block: bool = False  # so that it can share a launch with the other steps of its loop

    @cached_property
    def tasks(self) -> Tasks:
        stages = tuple(mapping.stage for mapping in self.mappings)
        return Tasks.of(stages, dict(zip(self.shared, self.block_tiles, strict=True)))

    @property
    def blocks(self) -> int:
        """At typical sizes."""
        return self.tasks.count

    @property
    def scratch_bytes(self) -> int:
        return round_up(max(mapping.scratch_bytes for mapping in self.mappings), LINE_BYTES)

    @cached_property
    def looped(self) -> range:
        """The positions of the stages within a joint's loop."""
        inside = [at for at, mapping in enumerate(self.mappings) if mapping.stage.region.tile_loop]
        return range(inside[0], inside[-1] + 1) if inside else range(0)

    def passes(self, position: int) -> list[Size]:
        """How many tiles a block takes along each of a stage's axes."""
        mapping = self.mappings[position]
        return [
            tiles_in(self.tasks.length(position, each.name), mapping.tiles[each.name]) for each in mapping.stage.axes
        ]

    @cached_property
    def has_open_turns(self) -> bool:
        """Whether a call's sizes decide how long some loop is within a joint's."""
        counts = (count for at in self.looped for count in (*self.passes(at), *self.mappings[at].step_counts.values()))
        return not all(isinstance(count, int) for count in counts)

    def life_of(self, buffer: Buffer) -> range:
        """One that enters the loop from outside lasts through all of it."""
        life, loop = life_of(buffer, self.tasks.stages), self.looped
        return range(life.start, max(life.stop, loop.stop)) if life.start < loop.start < life.stop else life

    @cached_property
    def fed_places(self) -> Mapping[tuple[str, Expr], range]:
        """The bytes of shared memory for each fed operand, by its stage's name. They follow the scratch."""
        places, start = {}, self.scratch_bytes
        for mapping in self.mappings:
            for tile in mapping.shared_tiles:
                if buffers := mapping.fed.get(tile.operand):
                    stop = start + round_up(buffers * tile.bytes, LINE_BYTES)
                    places[mapping.stage.name, tile.operand], start = range(start, stop), stop
        return places

    @property
    def reserved_bytes(self) -> int:
        """Of shared memory, before the kernel's temporaries."""
        return max((each.stop for each in self.fed_places.values()), default=self.scratch_bytes)
