"""Estimates a group's cycles under given cache tiles.

It weighs the traffic that small tiles repeat against the caches that large ones overflow, and against threads left
idle. It only has to rank, so its constants are round figures for current x86 cores, not fits.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.expr import Expr, OpenSize
from polyevo.dsl.sizes.extents import value_at
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.cpu.machine import L1_BYTES, L2_BYTES, LINE_BYTES
from polyevo.polyhedral.cpu.plan.interior import without_edges
from polyevo.polyhedral.cpu.plan.nests import Nest
from polyevo.polyhedral.cpu.plan.packing import is_packed_once
from polyevo.polyhedral.ir.nodes import Load, indices_of, loads_in, stride_along
from polyevo.polyhedral.ir.stages import Halo
from polyevo.polyhedral.schedule.rolling import Rolling

LARGEST_PRIVATE_BYTES = 16 << 20  # of packs and waiting accumulators, for one thread

_READ_BYTE = 0.06  # cycles, from beyond the private caches
_PACK_BYTE = 0.15
_COLD_BYTE = 0.2  # of a thread's first part of a frozen operand, which nothing has fetched early
_REREAD_BYTE = 0.01  # from the second level into the first
_NEW_RUN = 25.0  # cycles until the prefetcher has caught up with a new run of addresses
_NEW_ROW = 200.0  # the same in a stencil's pipeline, whose short loops each start and end at an edge
_PASSED_BYTE = 0.02  # from one stage of it to the next, through the second level
_RINGS_FIT = 0.7  # nothing else competes for the cache, so a pipeline counts for only this share of its bytes
_FOLLOWED_RUNS = 16  # at once, by the prefetcher
_TILE_OVERHEAD = 10.0
THREADS_OVERHEAD = 5000.0
_LAG = 0.15  # of the slowest thread's time, since it may share its core or have a slower one
_FEWEST_TO_BALANCE = 3  # tasks for each thread
_LAST_TASK = 0.5  # of an average task's time, for which the other threads may wait at the end
_TAKING_A_TASK, _LOOKING_FOR_TASKS = 150.0, 2000.0  # cycles, from the thread's own share; and among the others'

Tiles = Mapping[str, int]


@dataclass(frozen=True)
class TrafficEstimate:
    cycles: float
    traffic: float  # the part of the cycles, on one thread, that moves data
    resident_bytes: float  # what has to stay in cache for its reuse
    private_bytes: float


@dataclass(frozen=True)
class _Stream:
    """The data that one access, or one pack, goes through."""

    axes: frozenset[str]
    strides: tuple[tuple[int, str], ...]  # ascending, for the axes that move it linearly
    itemsize: int
    is_packed: bool = False
    comes_from_cache: bool = False  # an earlier nest of the task has touched it, or it never leaves the task
    is_kept: bool = False  # another nest of the task touches it too
    walks_across: bool = False  # each step of the reduction starts a new run of addresses
    is_in_order: bool = False  # it was packed once, and is read as it lies

    def elements(self, tiles: Tiles) -> int:
        points = math.prod(tiles[axis] for axis in self.axes)
        if self.is_packed or len(self.strides) < len(self.axes):
            return points
        return min(points, 1 + sum(stride * (tiles[axis] - 1) for stride, axis in self.strides))

    def visits(self, counts: Tiles) -> int:
        """How often it is fetched: it stays for the tiles of the inner loops that do not move it."""
        visits = tiles = 1
        for axis, count in counts.items():
            tiles *= count
            if count > 1 and axis in self.axes:
                visits = tiles
        return visits

    def run_length(self, nest: Nest, tiles: Tiles) -> int:
        """The consecutive elements that are touched before the prefetcher loses track."""
        if self.is_in_order:
            return self.elements(tiles)
        is_lost = self.walks_across and math.prod(tiles[loop.name] for loop in nest.stage.loops) > _FOLLOWED_RUNS
        run = 1
        for stride, axis in self.strides:
            if stride <= max(run, LINE_BYTES // self.itemsize):
                run += stride * ((min(nest.registers.extent(axis), tiles[axis]) if is_lost else tiles[axis]) - 1)
        return run


def _streams(nests: Sequence[Nest], position: int) -> list[_Stream]:
    stage, packs = nests[position].stage, nests[position].packs
    before, after = (
        {buffer for nest in part for buffer in nest.stage.reads | nest.stage.writes}
        for part in (nests[:position], nests[position + 1 :])
    )
    packed = set(loads_in(*packs))

    def stream(access: Load, operand: Expr) -> _Stream:
        along = ((stride_along(access.offset, name), name) for name in indices_of(access))
        strides = tuple(sorted((abs(stride), name) for stride, name in along if stride))
        step = stride_along(access.offset, stage.loops[-1].name) if stage.loops else 0
        if operand in packs and is_packed_once(stage, nests[position].registers, operand):
            return _Stream(indices_of(operand), (), operand.dtype.itemsize, is_in_order=True)
        return _Stream(
            indices_of(operand),
            strides,
            max(access.dtype.itemsize, operand.dtype.itemsize),
            is_packed=operand in packs,
            comes_from_cache=access.buffer in before or (access.buffer in after and access in stage.targets),
            is_kept=access.buffer in before or access.buffer in after,
            walks_across=operand not in packs and abs(step or 0) * access.dtype.itemsize > 8 * LINE_BYTES,
        )

    accesses = dict.fromkeys(stage.loads + stage.targets)
    if nests[position].window:  # its reads of one buffer are one stream
        accesses = dict.fromkeys({each.buffer: each for each in without_edges(stage).loads + stage.targets}.values())
    direct = [stream(access, access) for access in accesses if access not in packed]
    return direct + [stream(max(loads_in(pack), key=lambda each: each.buffer.bytes), pack) for pack in packs]


class TrafficCost:
    """At the values that `choose` gives the open sizes."""

    def __init__(
        self,
        nests: Sequence[Nest],
        shared: Sequence[SharedLoop],
        threads: int,
        choose: Callable[[OpenSize], int],
        rolling: Rolling | None = None,
    ) -> None:
        self._nests, self._shared, self._threads = nests, shared, threads
        self._rolling = rolling
        self._extents = [
            {name: a.usual or value_at(a.size, choose) for name, a in nest.stage.indices.items()} for nest in nests
        ]
        self._streams = [_streams(nests, position) for position in range(len(nests))]
        self._is_uneven = any(nest.stage.uneven_axes for nest in nests)
        self._known: dict[tuple[object, ...], TrafficEstimate] = {}

    def estimate(self, tiles: Sequence[Tiles], threading: str | None = None) -> TrafficEstimate:
        """`tiles` are each nest's, as in `Nest`. Without `threading`, for whichever is fastest."""
        parts = []
        for position, own in enumerate(tiles):
            key = position, *own.items()
            if key not in self._known:
                self._known[key] = self._nest_estimate(position, own)
            parts.append(self._known[key])
        private = sum(part.private_bytes for part in parts)
        serial = sum(part.cycles for part in parts) * max(1.0, private / LARGEST_PRIVATE_BYTES) ** 2
        options = {"serial": serial, **self._on_threads(serial, private, self._spans(tiles[-1]))}
        cycles = options[threading] if threading else min(options.values())
        return TrafficEstimate(
            cycles, sum(part.traffic for part in parts), max(p.resident_bytes for p in parts), private
        )

    def _spans(self, tiles: Tiles) -> list[float]:
        """The tiles along each shared loop that has several."""
        extents, names = self._extents[-1], [loop[-1] for loop in self._shared if loop[-1] in tiles]
        return [extents[name] / tiles[name] for name in names if tiles[name] < extents[name]]

    def _on_threads(self, serial: float, private_bytes: float, spans: Sequence[float]) -> dict[str, float]:
        """The cycles until the last thread ends. One that takes another's task may have to pack for it."""
        tasks = math.prod(map(math.ceil, spans))
        # The short tiles of an inner loop are spread over all threads; those of the outermost all go to the last.
        full_tasks = spans[0] * tasks / math.ceil(spans[0]) if tasks > 4 * self._threads else math.prod(spans)
        busiest = 1.0 if self._is_uneven else math.ceil(tasks / self._threads) / full_tasks * (1 + _LAG)
        balanced = 1 / self._threads + _LAST_TASK / math.prod(spans)
        if tasks < _FEWEST_TO_BALANCE * self._threads and not self._is_uneven:
            balanced = busiest
        taking = _TAKING_A_TASK * tasks / self._threads + _LOOKING_FOR_TASKS + _PACK_BYTE * private_bytes
        return {
            "static": serial * min(1.0, busiest) + THREADS_OVERHEAD,
            "dynamic": serial * min(1.0, balanced) + THREADS_OVERHEAD + taking,
        }

    def _pipeline_bytes(self, position: int, task: Tiles) -> float:
        """What a group with halos touches in one task, or in one round, if all have the halos of this nest."""
        if not self._nests[0].stage.has_halo or any(nest.packs for nest in self._nests):
            return 0
        rolling, sizes = self._rolling, []
        for at, nest in enumerate(self._nests):
            lengths = self._extents[at] | {loop[at]: task[loop[position]] for loop in self._shared}
            lengths |= {rolling.loop[at]: rolling.rings[at]} if rolling else {}
            elements = math.prod(lengths[axis.name] for axis in nest.stage.axes)
            sizes.append(elements * sum(each.dtype.itemsize for each in nest.stage.targets))
        return sum(sizes) + sizes[0]

    def _nest_estimate(self, position: int, steps: Tiles) -> TrafficEstimate:
        nest = self._nests[position]
        stage, registers, rolling = nest.stage, nest.registers, self._rolling
        counts, tiles, extents = {}, {}, dict(self._extents[position])
        for axis in dict.fromkeys([*(loop[position] for loop in self._shared), *stage.extents]):
            halo = (stage.indices[axis].halo or Halo()).width
            if rolling and axis == rolling.loop[position]:
                halo = rolling.leads[position] * rolling.rows
            counts[axis] = max(math.ceil((extents[axis] - halo) / steps[axis]), 1) if axis in steps else 1
            tiles[axis] = min(steps[axis] + halo, extents[axis]) if axis in steps else extents[axis]
            extents[axis] += halo * (counts[axis] - 1)  # the points that are computed
        tile_count = math.prod(counts.values())
        repeating = {axis.name for axis in stage.axes if tiles[axis.name] > registers.extent(axis.name)}
        shared = {loop[position] for loop in self._shared}
        task = {axis: tiles[axis] if axis in shared else extents[axis] for axis in tiles}
        traffic = resident = private = touched = 0.0
        pipeline = self._pipeline_bytes(position, task)
        # A product whose weights are packed once is bound by its arithmetic, which hides a small operand's return.
        is_frozen = any(stream.is_in_order for stream in self._streams[position])
        for stream in self._streams[position]:
            elements = stream.elements(tiles)
            size = elements * stream.itemsize
            touched += size
            # What passes from nest to nest waits whole, however a nest cuts its own loops.
            held = stream.elements(task) * stream.itemsize if stream.is_kept and not stream.is_packed else size
            held = round(_RINGS_FIT * pipeline) or held
            resident += held if stream.is_packed or stream.is_kept or repeating - stream.axes else 0
            private += size if stream.is_packed else 0
            if stream.is_packed or not stream.comes_from_cache or held > L2_BYTES / 2:
                visits = stream.visits(counts) if stream.is_packed or size <= L2_BYTES / 2 else tile_count
                filled = math.prod(extents[axis] / (tiles[axis] * counts[axis]) for axis in sorted(stream.axes))
                fetch = size * (_PACK_BYTE if stream.is_packed else _READ_BYTE)
                fetch += (
                    elements
                    / stream.run_length(nest, tiles)
                    * (_NEW_ROW if pipeline and len(stage.axes) > 1 else _NEW_RUN)
                )
                if is_frozen and stream.elements(extents) * stream.itemsize <= L2_BYTES and not stream.is_packed:
                    visits = min(visits, stream.visits({axis: counts[axis] for axis in counts if axis in stream.axes}))
                traffic += max(visits, min(self._threads, tile_count)) * filled * fetch
            traffic += min(self._threads, tile_count) * size * _COLD_BYTE * stream.is_in_order
        if stage.folds and (blocks := counts[stage.loops[0].name]) > 1:
            results = len(stage.folds) * math.prod(tiles[axis.name] for axis in stage.axes)
            traffic += tile_count * results / registers.lanes * 3 * (blocks - 1) / blocks
            resident, private = resident + 4 * results, private + 4 * results
        if pipeline:  # each element goes out to the second cache and back, unless they all stay in the first
            passed = 2 * math.prod(extents.values()) * stage.outputs / stage.points * stage.targets[0].dtype.itemsize
            traffic, resident = traffic + passed * _PASSED_BYTE * min(1.0, pipeline / L1_BYTES) ** 4, pipeline
        else:
            traffic += tile_count * resident * _REREAD_BYTE * min(1.0, touched / L1_BYTES) ** 2
        crowding = 1 + 0.01 * math.log2(1 + resident / L1_BYTES) + 0.1 * math.log2(max(1, 2 * resident / L2_BYTES))
        work = nest.cycles * (math.prod(extents.values()) / stage.points)
        cycles = work * crowding * _raggedness(nest, tiles, counts) + traffic + tile_count * _TILE_OVERHEAD
        return TrafficEstimate(cycles, traffic, resident, private)


def _raggedness(nest: Nest, tiles: Tiles, counts: Tiles) -> float:
    """A shared tile that is no multiple of this nest's register tile ends in a short one, which is less efficient."""
    waste = 1.0
    for axis in nest.registers.row_axis, nest.registers.vector_axis:
        if axis and counts[axis] > 1:
            size = nest.registers.extent(axis)
            waste *= math.ceil(tiles[axis] / size) * size / tiles[axis]
    return math.sqrt(waste)
