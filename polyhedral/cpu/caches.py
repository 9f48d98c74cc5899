"""Chooses a group's cache tiles and its threading.

Where the genes are silent, a descent on an estimate of cycles does: it weighs the traffic that smaller tiles repeat
against the caches that larger ones overflow, and against threads left idle.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo._core.records import GeneValue
from polyevo.dsl.expr import Expr, Index
from polyevo.polyhedral.cpu.machine import L1_BYTES, L2_BYTES, LINE_BYTES, Machine
from polyevo.polyhedral.cpu.nests import GroupPlan, Nest
from polyevo.polyhedral.fusion import Group, SharedLoop
from polyevo.polyhedral.genes import ALL, Choices
from polyevo.polyhedral.nodes import Load, indices_of, loads_in, stride_along
from polyevo.polyhedral.stages import Stage

THREADINGS = ("static", "dynamic", "serial")

_LARGEST_PRIVATE_BYTES = 16 << 20  # of packs and waiting accumulators, for one thread
_READ_BYTE = 0.06  # cycles, from beyond the private caches
_PACK_BYTE = 0.15
_NEW_RUN = 25.0  # cycles until the prefetcher has caught up with a new run of addresses
_FOLLOWED_STREAMS = 16  # runs that the prefetcher follows at once
_TILE_OVERHEAD = 25.0
_THREADS_OVERHEAD = 5000.0


def tile_sizes(extent: int) -> list[GeneValue]:
    """Two sizes to an octave, and those that cut the axis into two or four."""
    sizes = {factor << shift for factor in (1, 3) for shift in range(extent.bit_length())}
    sizes |= {math.ceil(extent / 2), math.ceil(extent / 4)}
    return [*sorted(size for size in sizes if size < extent), ALL]


def may_block(nest: Nest) -> bool:
    stage = nest.stage
    is_across_lanes = any(loop.name == nest.registers.vector_axis for loop in stage.loops)
    return bool(stage.folds) and stage.is_rectangular and not is_across_lanes


@dataclass(frozen=True)
class _Knob:
    """One tile size."""

    gene: str
    extent: int
    multiple: int  # of the register tile
    axes: tuple[tuple[int, str], ...]  # (nest, axis) that it applies to

    @property
    def allowed(self) -> list[GeneValue]:
        """Of the sizes that round to one tile, only the largest."""
        return list({self.size(value): value for value in tile_sizes(self.extent)}.values())

    def size(self, value: GeneValue) -> int:
        return (
            self.extent
            if isinstance(value, str)
            else min(self.extent, math.ceil(value / self.multiple) * self.multiple)
        )


@dataclass(frozen=True)
class Estimate:
    cycles: float
    traffic: float  # the part of the cycles, on one thread, that moves data
    resident_bytes: float
    private_bytes: float


def choose_tiles(group: Group, nests: Sequence[Nest], machine: Machine, choices: Choices) -> tuple[GroupPlan, Estimate]:
    leader = max(range(len(nests)), key=lambda position: nests[position].cycles)
    model = _Model(nests, _ordered(group.shared, nests[leader], leader), machine)
    knobs = _knobs(model.shared, nests, leader)
    allowed = {knob: knob.allowed for knob in knobs}
    given = {knob: value for knob in knobs if (value := choices.wanted(knob.gene, allowed[knob])) is not None}
    values = _descend(model, allowed, given)
    if model.estimate(values).private_bytes > _LARGEST_PRIVATE_BYTES:
        values = _descend(model, allowed, {})
    for knob in knobs:
        choices.record(knob.gene, allowed[knob], values[knob])
    tiles = model.tiles(values)
    plan = GroupPlan(tuple(replace(nest, tiles=own) for nest, own in zip(nests, tiles, strict=True)), model.shared)
    allowed_threadings = THREADINGS if plan.tasks > 1 and machine.threads > 1 else ("serial",)
    threading = choices.pick(
        f"{nests[leader].stage.name}.threading",
        allowed_threadings,
        lambda: min(("static", "serial"), key=lambda each: model.estimate(values, each != "serial").cycles),
    )
    return replace(plan, threading=threading), model.estimate(values, threading != "serial")


def _ordered(shared: tuple[SharedLoop, ...], nest: Nest, position: int) -> tuple[SharedLoop, ...]:
    """The loops that the first pack depends on go outermost, so that a thread's consecutive tasks can keep it."""
    by_vector = sorted(nest.packs, key=lambda pack: nest.registers.vector_axis not in indices_of(pack))
    names = indices_of(by_vector[0]) if by_vector else frozenset()
    return tuple(sorted(shared, key=lambda loop: loop[position] not in names))


def _knobs(shared: tuple[SharedLoop, ...], nests: Sequence[Nest], leader: int) -> list[_Knob]:
    def knob(position: int, axis: str, axes: tuple[tuple[int, str], ...]) -> _Knob:
        nest = nests[position]
        return _Knob(f"{nest.stage.name}.tile.{axis}", nest.stage.extents[axis], nest.registers.extent(axis), axes)

    knobs = [knob(leader, loop[leader], tuple(enumerate(loop))) for loop in shared]
    for position, nest in enumerate(nests):
        own = [axis.name for axis in nest.stage.axes if all(axis.name != loop[position] for loop in shared)]
        # Without a reduction or a second axis to pair with, tiles would not change the order of anything.
        own = own if nest.stage.loops or len(own) > 1 else []
        own += [nest.stage.loops[0].name] if may_block(nest) else []
        knobs += [knob(position, axis, ((position, axis),)) for axis in own]
    return knobs


def _descend(
    model: "_Model", allowed: Mapping[_Knob, list[GeneValue]], given: Mapping[_Knob, GeneValue]
) -> dict[_Knob, GeneValue]:
    """Improve one size at a time, both from the largest tiles and from the smallest."""
    free = [knob for knob in allowed if knob not in given]
    results = []
    for start in (-1, 0) if free else (-1,):
        values = {knob: given.get(knob, sizes[start]) for knob, sizes in allowed.items()}
        best, has_improved = model.estimate(values).cycles, True
        while has_improved:
            has_improved = False
            for knob in reversed(free) if start == 0 else free:
                for value in allowed[knob]:
                    cycles = model.estimate({**values, knob: value}).cycles
                    if cycles < 0.998 * best:
                        values[knob], best, has_improved = value, cycles, True
        results.append((best, values))
    return min(results, key=lambda result: result[0])[1]


@dataclass(frozen=True)
class _Stream:
    """The data that one access, or one pack, goes through."""

    axes: frozenset[str]
    strides: tuple[tuple[int, str], ...]  # ascending, for the axes that move it linearly
    itemsize: int
    is_packed: bool
    is_private: bool  # to the task: one nest of the group writes it, and another reads it
    walks_across: bool  # each step of the reduction starts a new run of addresses


def _streams(nest: Nest, stages: Sequence[Stage]) -> list[_Stream]:
    stage = nest.stage
    passed = frozenset().union(*(each.writes for each in stages)) & frozenset().union(*(each.reads for each in stages))
    packed = set(loads_in(*nest.packs))

    def stream(access: Load, operand: Expr) -> _Stream:
        strides = sorted((abs(k), atom.name) for atom, k in access.offset.terms if isinstance(atom, Index))
        step = stride_along(access.offset, stage.loops[-1].name) if stage.loops else 0
        walks_across = access not in packed and abs(step or 0) * access.dtype.itemsize > 8 * LINE_BYTES
        is_private = len(stages) > 1 and access.buffer in passed
        itemsize = access.dtype.itemsize
        return _Stream(indices_of(operand), tuple(strides), itemsize, access in packed, is_private, walks_across)

    streams = [stream(access, access) for access in stage.loads + stage.targets if access not in packed]
    return list(dict.fromkeys(streams + [stream(loads_in(pack)[-1], pack) for pack in nest.packs]))


class _Model:
    def __init__(self, nests: Sequence[Nest], shared: tuple[SharedLoop, ...], machine: Machine) -> None:
        self.nests, self.shared, self.threads = nests, shared, machine.threads
        self.streams = [_streams(nest, [each.stage for each in nests]) for nest in nests]
        self.orders = [
            list(dict.fromkeys([*(loop[position] for loop in shared), *nest.stage.extents]))
            for position, nest in enumerate(nests)
        ]

    def tiles(self, values: Mapping[_Knob, GeneValue]) -> list[dict[str, int]]:
        tiles = [dict(nest.stage.extents) for nest in self.nests]
        for knob, value in values.items():
            for position, axis in knob.axes:
                tiles[position][axis] = knob.size(value)
        return tiles

    def estimate(self, values: Mapping[_Knob, GeneValue], is_parallel: bool | None = None) -> Estimate:
        tiles = self.tiles(values)
        parts = [self.nest_estimate(position, own) for position, own in enumerate(tiles)]
        serial = sum(part.cycles for part in parts)
        private = sum(part.private_bytes for part in parts)
        serial *= max(1.0, private / _LARGEST_PRIVATE_BYTES) ** 2
        parallel = serial * self.busiest_share(tiles[0]) + _THREADS_OVERHEAD
        cycles = min(serial, parallel) if is_parallel is None else parallel if is_parallel else serial
        return Estimate(
            cycles, sum(part.traffic for part in parts), max(part.resident_bytes for part in parts), private
        )

    def busiest_share(self, tiles: Mapping[str, int]) -> float:
        """The share of the work that falls to the busiest thread."""
        extents = self.nests[0].stage.extents
        spans = [extents[loop[0]] / tiles[loop[0]] for loop in self.shared if tiles[loop[0]] < extents[loop[0]]]
        tasks = math.prod(map(math.ceil, spans))
        # The short tiles of an inner loop are spread over all threads; those of the outermost all go to the last.
        full_tasks = spans[0] * tasks / math.ceil(spans[0]) if tasks > 4 * self.threads else math.prod(spans)
        return min(1.0, math.ceil(tasks / self.threads) / full_tasks)

    def nest_estimate(self, position: int, tiles: Mapping[str, int]) -> Estimate:
        nest, extents = self.nests[position], self.nests[position].stage.extents
        counts = {axis: math.ceil(extents[axis] / tiles[axis]) for axis in self.orders[position]}
        tile_count = math.prod(counts.values())
        repeating = [axis.name for axis in nest.stage.axes if tiles[axis.name] > nest.registers.extent(axis.name)]
        traffic = resident = private = 0.0
        for stream in self.streams[position]:
            elements = math.prod(tiles[axis] for axis in stream.axes)
            if not stream.is_packed and len(stream.strides) == len(stream.axes):
                elements = min(elements, 1 + sum(stride * (tiles[axis] - 1) for stride, axis in stream.strides))
            size = elements * stream.itemsize
            is_reused = any(axis not in stream.axes for axis in repeating)
            resident += size if stream.is_packed or stream.is_private or is_reused else 0
            private += size if stream.is_packed else 0
            if stream.is_private and not stream.is_packed:
                continue
            fill = math.prod(extents[axis] / (tiles[axis] * counts[axis]) for axis in stream.axes)
            visits = _visits(stream, counts) if stream.is_packed or size < L2_BYTES / 2 else tile_count
            runs = elements / self.run_length(nest, stream, tiles)
            traffic += visits * (fill * size * (_PACK_BYTE if stream.is_packed else _READ_BYTE) + runs * _NEW_RUN)
        if nest.stage.folds and (blocks := counts[nest.stage.loops[0].name]) > 1:
            waiting = 4 * len(nest.stage.folds) * math.prod(tiles[axis.name] for axis in nest.stage.axes)
            traffic += tile_count * waiting * 3 / (4 * nest.registers.lanes) * (blocks - 1) / blocks
            resident, private = resident + waiting, private + waiting
        crowding = (
            1 + 0.01 * max(0.0, math.log2(1 + resident / L1_BYTES)) + 0.1 * math.log2(max(1, 2 * resident / L2_BYTES))
        )
        # A shared tile that is no multiple of this nest's register tile ends in a short one.
        ragged = math.prod(
            (math.ceil(tiles[axis] / size) * size / tiles[axis]) ** 0.5
            for axis in (nest.registers.row_axis, nest.registers.vector_axis)
            if axis and counts[axis] > 1 and (size := nest.registers.extent(axis))
        )
        return Estimate(
            nest.cycles * crowding * ragged + traffic + tile_count * _TILE_OVERHEAD, traffic, resident, private
        )

    def run_length(self, nest: Nest, stream: _Stream, tiles: Mapping[str, int]) -> int:
        """The consecutive elements that are touched before the prefetcher loses track."""
        steps = math.prod(tiles[loop.name] for loop in nest.stage.loops)
        is_lost = stream.walks_across and steps > _FOLLOWED_STREAMS
        run = 1
        for stride, axis in stream.strides:
            if stride * stream.itemsize <= max(run * stream.itemsize, LINE_BYTES):
                run += stride * ((min(nest.registers.extent(axis), tiles[axis]) if is_lost else tiles[axis]) - 1)
        return run


def _visits(stream: _Stream, counts: Mapping[str, int]) -> int:
    """How often the data is fetched: it stays for the tiles of the inner loops that do not move it."""
    visits = tiles = 1
    for axis, count in counts.items():
        tiles *= count
        if count > 1 and axis in stream.axes:
            visits = tiles
    return visits
