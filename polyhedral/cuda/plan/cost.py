"""A rough estimate of a mapping's cycles. It ranks the defaults and feeds the search, and is never reported as a time.

A multiprocessor is held up by the busiest of its instruction issue, its load pipe and its share of the L2 cache, or by
the latency of the round trips to memory that its resident blocks cannot overlap.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.cuda.machine import (
    LINE_BYTES,
    REGISTER_FILE,
    RESIDENT_BLOCKS,
    RESIDENT_THREADS,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP,
    Gpu,
    registers_for,
    round_up,
)
from polyevo.polyhedral.cuda.plan.mapping import Setting, SharedTile, StageMapping
from polyevo.polyhedral.cuda.plan.traits import Access, traits_of
from polyevo.polyhedral.ir.nodes import Load, loads_in
from polyevo.polyhedral.ir.work import arithmetic

_SCHEDULERS = 4
_L2_BYTES_PER_CYCLE = 32
_FRAGMENT_PRODUCT = 4.0  # cycles of a multiprocessor's tensor cores
_REQUEST = 0.5  # cycles of the load pipe, beside those for the data
_CRAMPED = 2.0  # how much slower code is taken to be where the registers may not suffice
_MEMORY_LATENCY = 600
_BARRIER_LATENCY = 40
_SHUFFLE_LATENCY = 25
_BLOCK_START = 30
_LONGEST_TO_USUAL = 8  # among the lengths of a ragged range
_SETUP_INSTRUCTIONS = 20
_STEP_INSTRUCTIONS = 6
_IN_FLIGHT = 48  # registers that the compiler fills with loads before it waits for the first
SPARE_REGISTERS = 32  # for addresses, counters and passing values


@dataclass
class _Demand:
    """Of one pass of a block over its tile."""

    instructions: float = 0.0  # for each thread
    wavefronts: float = 0.0  # for each warp: its cycles in the load pipe
    fetched: float = 0.0  # bytes, from the L2 cache
    held: float = 0.0  # registers, for operands from shared memory
    awaited: float = 0.0  # registers, for what each step loads from global memory
    products: float = 0.0  # of fragments


def accumulator_registers(mapping: StageMapping) -> int:
    folds = mapping.stage.folds
    totals = [fold for fold in folds if fold.is_float_sum] if mapping.cascade else []
    return mapping.cells * sum(max(fold.term.dtype.itemsize // 4, 1) for fold in (*folds, *totals))


def estimate(mapping: StageMapping, setting: Setting, gpu: Gpu) -> float:
    stage, tiles = mapping.stage, mapping.tiles
    threads = setting.threads or round_up(mapping.threads, WARP)
    blocks = passes = 1
    for axis in stage.axes:
        reach = setting.reach(stage, axis.name)
        if axis.name in setting.gridded and setting.block_tiles is None:
            reach = tiles[axis.name]
        blocks *= -(-axis.extent // reach)
        passes *= -(-reach // tiles[axis.name])

    demand = _demand(mapping, setting, threads)
    warps = math.ceil(mapping.threads / WARP)
    pipes = (
        warps * demand.instructions / _SCHEDULERS,
        warps * demand.wavefronts,
        demand.fetched / _L2_BYTES_PER_CYCLE,
        warps * demand.products * _FRAGMENT_PRODUCT,
    )
    turns = -(-blocks // gpu.multiprocessors)
    busy = turns * (passes * (0.8 * max(pipes) + 0.2 * sum(pipes)) + _BLOCK_START)

    registers = SPARE_REGISTERS + accumulator_registers(mapping) + demand.held + min(demand.awaited, _IN_FLIGHT) / 2
    shared_bytes = mapping.scratch_bytes + setting.kept_bytes(stage, tiles)
    resident = min(
        RESIDENT_BLOCKS,
        RESIDENT_THREADS // threads,
        REGISTER_FILE // (registers * threads),
        gpu.shared_bytes // max(shared_bytes, 1),
    )
    waiting = passes * (_latency(mapping, demand) + 2 * demand.instructions + 4 * _FRAGMENT_PRODUCT * demand.products)
    cramped = _CRAMPED if registers > registers_for(threads) else 1.0
    if setting.passed_bytes:  # a second block must fit, to work while this one is at its barriers
        cramped *= max(1.0, 2 * shared_bytes / gpu.shared_bytes) ** 2
    halos = zip(setting.gridded, setting.halos, strict=False) if setting.block_tiles is None else ()
    recomputed = math.prod(1 + halo / tiles[name] for name, halo in halos)  # by the stages that will follow these tiles
    usual = math.hypot(busy, max(1.0, turns / max(resident, 1)) * waiting)
    return cramped * recomputed * (usual + _tail(mapping))


def _tail(mapping: StageMapping) -> float:
    """What the longest of some ragged ranges adds: the kernel waits for its threads, however few they are."""
    loops = [loop for loop in mapping.stage.loops if loop.is_ragged]
    longest = sum(
        min(_LONGEST_TO_USUAL * loop.extent, greatest(loop.size)) / mapping.tiles[loop.name] for loop in loops
    )
    return longest * _MEMORY_LATENCY * traits_of(mapping.stage).depth


def _latency(mapping: StageMapping, demand: _Demand) -> float:
    """Of the round trips that one pass waits for. Later copies overlap the work, where there are buffers for them."""
    trip = _MEMORY_LATENCY * traits_of(mapping.stage).depth
    direct = trip * max(1.0, demand.awaited / _IN_FLIGHT) if demand.awaited else 0.0
    copied = _BARRIER_LATENCY + trip / 3 ** (mapping.buffers - 1) if mapping.promoted else 0.0
    combining = _SHUFFLE_LATENCY * math.log2(mapping.sharers) + 2 * _BARRIER_LATENCY * (mapping.sharing_warps > 1)
    return trip * (1 + bool(copied)) + mapping.steps * direct + (mapping.steps - 1) * copied + combining


def _demand(mapping: StageMapping, setting: Setting, threads: int) -> _Demand:
    traits, steps = traits_of(mapping.stage), mapping.steps
    demand = _Demand(_SETUP_INSTRUCTIONS + _STEP_INSTRUCTIONS * steps)
    in_warp, below = dict.fromkeys(mapping.spreads, 1), 1
    for name, radix in mapping.digits:
        in_warp[name] *= min(radix, math.ceil(WARP / below))
        below *= radix

    for (names, is_repeated), cost in traits.work.items():
        if not (is_repeated and mapping.warp_tiles):
            demand.instructions += cost * _points(mapping, names) * (steps if is_repeated else 1)
    for access in traits.accesses:
        times, size = steps if access.is_repeated else 1, access.itemsize
        is_nearby = access.load.buffer in setting.nearby
        if not is_nearby:
            reach = [
                (step * size, min(mapping.tiles[n], mapping.stage.extents[n])) for n, step in access.strides.items()
            ]
            demand.fetched += times * SECTOR_BYTES * _units(size, reach, SECTOR_BYTES)
        if access.load not in mapping.copied:
            _add_direct(demand, mapping, access, in_warp, is_nearby=is_nearby)
    for tile in mapping.shared_tiles:
        _add_copy(demand, mapping, tile, threads)
        if not mapping.warp_tiles:
            _add_shared_reads(demand, mapping, tile, in_warp)
    if warp_tiles := mapping.warp_tiles:
        depth = steps * mapping.tiles[warp_tiles.product.depth] // warp_tiles.product.instruction.depth
        demand.products = depth * math.prod(warp_tiles.fragments)
        demand.wavefronts += depth * 4 * sum(warp_tiles.fragments)
        demand.instructions += 2 * demand.products + depth * sum(warp_tiles.fragments)
        demand.held = 8 * sum(warp_tiles.fragments)
    exchanges = mapping.cells * (math.log2(mapping.sharers // mapping.sharing_warps) + mapping.sharing_warps - 1)
    demand.instructions += 2 * exchanges * len(mapping.stage.folds)
    demand.wavefronts += exchanges * len(mapping.stage.folds)
    return demand


def _points(mapping: StageMapping, names: Iterable[str]) -> int:
    return math.prod([mapping.spreads[name].points for name in names])


def _units(run: float, repeats: list[tuple[float, int]], unit: int) -> float:
    """How many aligned units of memory a run of bytes touches, once it is repeated at each (distance, count)."""
    runs = 1
    for distance, count in sorted(repeats):
        if distance <= max(run, unit):
            run += distance * (count - 1)
        else:
            runs *= count
    return runs * -(-run // unit)


def _add_direct(
    demand: _Demand, mapping: StageMapping, access: Access, in_warp: Mapping[str, int], *, is_nearby: bool
) -> None:
    size, spreads, stage = access.itemsize, mapping.spreads, mapping.stage
    lanes = min(spreads[access.contiguous].lanes, access.widest) if access.contiguous else 1
    elements = _points(mapping, access.strides)
    count = (mapping.steps if access.is_repeated else 1) * elements / lanes
    demand.instructions += count
    if is_nearby:
        rows = [name for name in access.strides if name != access.contiguous]
        demand.wavefronts += count * _bank_cycles(lanes * size, access.strides, rows, in_warp)
        return
    apart = [(stride * size * spreads[name].lanes, in_warp[name]) for name, stride in access.strides.items()]
    demand.wavefronts += count * (_REQUEST + max(_units(lanes * size, apart, LINE_BYTES), lanes * size / 4))
    if access.load in stage.targets:  # no cache gathers the parts of a sector that is written
        written = count * SECTOR_BYTES * _units(lanes * size, apart, SECTOR_BYTES) * math.ceil(mapping.threads / WARP)
        demand.fetched += max(0.0, written - count * lanes * size * mapping.threads)
    elif access.is_repeated or not stage.loops:
        demand.awaited += elements * size / 4


def _bank_cycles(size: float, names: Iterable[str], rows: Iterable[str], in_warp: Mapping[str, int]) -> float:
    """For a warp's read of shared memory. Rows start on a vector, so eight fill the banks however little is read."""
    distinct, distinct_rows = (math.prod([in_warp[name] for name in each]) for each in (names, rows))
    return max(1, size / 8, distinct * size / LINE_BYTES, distinct_rows / 8)


def _add_copy(demand: _Demand, mapping: StageMapping, tile: SharedTile, threads: int) -> None:
    size = tile.operand.dtype.itemsize
    sources = [each for each in traits_of(mapping.stage).accesses if each.load in loads_in(tile.operand)]
    lanes = math.gcd(tile.spans[-1], VECTOR_BYTES // size, *(each.widest for each in sources))
    copies = mapping.steps * math.ceil(math.prod(tile.spans) / lanes / threads)
    work = 0 if isinstance(tile.operand, Load) else lanes * arithmetic(tile.operand)
    demand.instructions += copies * (4 + work)
    demand.wavefronts += copies * max(2, lanes * size / 2)


def _add_shared_reads(demand: _Demand, mapping: StageMapping, tile: SharedTile, in_warp: Mapping[str, int]) -> None:
    size, last = tile.operand.dtype.itemsize, tile.coordinates[-1]
    rows = [name for coordinate in tile.coordinates[:-1] for name, _ in coordinate.terms]
    names = [*rows, *(name for name, _ in last.terms)]
    lanes = mapping.spreads[last.carrier].lanes if len(last.terms) == 1 else 1
    reads = mapping.steps * _points(mapping, names) / lanes
    demand.instructions += reads
    demand.wavefronts += reads * _bank_cycles(lanes * size, names, rows, in_warp)
    held = _points(mapping, [name for name in names if not mapping.stage.is_loop(name)])
    demand.held += held * (lanes if mapping.stage.is_loop(last.carrier) else 2) * 0.75
