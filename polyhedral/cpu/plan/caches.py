"""Chooses a group's cache tiles and its threading. Where the genes are silent, a descent on the estimate does."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from polyevo._core.records import GeneValue
from polyevo.dsl.expr import OpenSize, Step, walk
from polyevo.dsl.sizes.extents import formula, greatest, middle, product
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.plan.registers import TILE_AXES
from polyevo.polyhedral.cpu.plan.traffic_cost import (
    LARGEST_PRIVATE_BYTES,
    THREADS_OVERHEAD,
    TrafficCost,
    TrafficEstimate,
)
from polyevo.polyhedral.genes import ALL, NONE, Choices, GeneKind, Locus
from polyevo.polyhedral.ir.nodes import indices_of
from polyevo.polyhedral.ir.stages import Halo
from polyevo.polyhedral.schedule.groups import Group
from polyevo.polyhedral.schedule.rolling import Rolling

TILE = GeneKind("tile", is_ordered=True, follows_sizes=True, follows_structure=True, follows=TILE_AXES)  # for each axis
THREADING = GeneKind("threading", follows_sizes=True, follows_structure=True, follows=TILE_AXES)
ROLLING = GeneKind("rolling", follows_structure=True, follows=TILE_AXES)

ROLLINGS = (NONE, 1, 2, 4)  # register tiles in a round
THREADINGS = ("static", "dynamic", "serial")

_WORTH_A_STEP = 0.999  # of the cycles so far


def _scaled(factor: float) -> Callable[[OpenSize], int]:
    return lambda size: max(size.least, min(round(factor * middle(size)), size.greatest))


# Tiles for open sizes must suit all of these: the typical first, the largest last, and between them awkward ones.
_SAMPLES = [_scaled(factor) for factor in (1, 0.13, 0.31, 0.53, 1.6, 2.3, 4.1, 16)]
_STEP_SAMPLES = [_scaled(factor) for factor in (1, 1.7)]  # a length that varies with a step does so evenly


@lru_cache(maxsize=1024)
def tile_sizes(extent: int) -> tuple[GeneValue, ...]:
    """Two sizes to an octave, and those that cut the axis into two or four."""
    sizes = {factor << shift for factor in (1, 3) for shift in range(extent.bit_length())}
    sizes |= {math.ceil(extent / 2), math.ceil(extent / 4)}
    return (*sorted(size for size in sizes if size < extent), ALL)


@dataclass(frozen=True, eq=False)
class _Knob:
    """One tile size."""

    locus: Locus
    axes: tuple[tuple[int, str], ...]  # each nest that it applies to, and its axis there
    sizes: Mapping[GeneValue, int | None]  # for the gene's values, rounded up to whole register tiles; None for all

    @staticmethod
    def of(nest: Nest, axis: str, axes: tuple[tuple[int, str], ...]) -> "_Knob":
        extent, unit = greatest(nest.stage.indices[axis].size), nest.registers.extent(axis)
        values = {
            extent if isinstance(value, str) else min(extent, math.ceil(value / unit) * unit): value
            for value in tile_sizes(extent)
        }
        return _Knob(
            TILE.of(nest.stage, axis), axes, {value: size if size < extent else None for size, value in values.items()}
        )


_Setting = Mapping[_Knob, GeneValue]


def choose_tiles(
    group: Group, nests: Sequence[Nest], machine: Machine, choices: Choices
) -> tuple[GroupPlan, TrafficEstimate]:
    """The genes of the stage with the most points set what the group shares. A stage with a halo only follows."""
    leader = max(range(len(nests)), key=lambda at: (not nests[at].stage.has_halo, nests[at].stage.points))
    shared = _ordered(group.shared, nests[leader], leader)
    sizes = list(walk(*(formula(axis.size) for s in group.stages for axis in s.indices.values() if axis.is_open)))
    is_open = bool(sizes)
    by_call = any(isinstance(size, OpenSize) and not isinstance(size, Step) for size in sizes)
    samples = _SAMPLES if by_call else _STEP_SAMPLES if is_open else [middle]
    rolling = _choose_rolling(group, nests, choices)
    costs = [TrafficCost(nests, shared, machine.threads, choose, rolling) for choose in samples]
    knobs, cost, largest = _knobs(shared, nests, leader), costs[0], costs[-1]

    def tiles(setting: _Setting) -> list[dict[str, int]]:
        sizes: list[dict[str, int]] = [{} for _ in nests]
        for knob, value in setting.items():
            if size := knob.sizes[value]:
                for position, axis in knob.axes:
                    sizes[position][axis] = size
        return sizes

    def cycles(setting: _Setting) -> float:
        chosen = tiles(setting)
        return float(math.prod([each.estimate(chosen).cycles for each in costs]) ** (1 / len(costs)))

    given = {knob: value for knob in knobs if (value := choices.wanted(knob.locus, list(knob.sizes))) is not None}
    setting = _descend(knobs, given, cycles)
    if largest.estimate(tiles(setting)).private_bytes > LARGEST_PRIVATE_BYTES:
        setting = _descend(knobs, {}, cycles)
    for knob in knobs:
        choices.record(knob.locus, list(knob.sizes), setting[knob])
    # Sizes without a gene are settled last, as they will be when the recorded values come back as given ones.
    setting = _descend(
        knobs, {knob: value for knob, value in setting.items() if choices.is_recorded(knob.locus)}, cycles
    )

    chosen = tiles(setting)
    plan = GroupPlan(
        tuple(replace(nest, tiles=own) for nest, own in zip(nests, chosen, strict=True)), shared, rolling=rolling
    )
    threading = choices.pick(
        THREADING.of(nests[leader].stage),
        THREADINGS if plan.tasks.tiles and machine.threads > 1 else ("serial",),
        lambda: min(THREADINGS, key=lambda each: largest.estimate(chosen, each).cycles),
    )
    if is_open and threading != "serial":
        work = product(axis.usual or axis.size for axis in nests[leader].stage.indices.values())
        each_point = cost.estimate(chosen, "serial").cycles / nests[leader].stage.points
        plan = replace(plan, worth_threads=(work, math.ceil(2 * THREADS_OVERHEAD / each_point)))
    return replace(plan, threading=threading), cost.estimate(chosen, threading)


def _choose_rolling(group: Group, nests: Sequence[Nest], choices: Choices) -> Rolling | None:
    """Along the outermost loop that has halos. No lanes may run along it, since they would wrap around the ring."""
    if not group.has_halos or any(nest.packs for nest in nests):
        return None
    for loop in group.shared:
        pairs = list(zip(nests, loop, strict=True))
        has_halo = any((nest.stage.indices[name].halo or Halo()).width for nest, name in pairs)
        if has_halo and all(nest.registers.vector_axis != name for nest, name in pairs):
            rows = max(nest.registers.extent(name) for nest, name in pairs)
            tiles = choices.pick(ROLLING.of(group.stages[-1]), ROLLINGS, lambda: 1)
            return Rolling.of(group.stages, loop, rows * tiles) if isinstance(tiles, int) else None
    return None


def _ordered(shared: tuple[SharedLoop, ...], nest: Nest, position: int) -> tuple[SharedLoop, ...]:
    """The loops that the main pack depends on go outermost, so that a thread's consecutive tasks can keep it."""
    packs = sorted(nest.packs, key=lambda pack: nest.registers.vector_axis not in indices_of(pack))
    names = indices_of(packs[0]) if packs else frozenset()
    return tuple(sorted(shared, key=lambda loop: loop[position] not in names))


def _knobs(shared: tuple[SharedLoop, ...], nests: Sequence[Nest], leader: int) -> list[_Knob]:
    knobs = [_Knob.of(nests[leader], loop[leader], tuple(enumerate(loop))) for loop in shared]
    for position, nest in enumerate(nests):
        stage = nest.stage
        own = [axis.name for axis in stage.parallel_axes if all(axis.name != loop[position] for loop in shared)]
        if len(own) == 1 and (nest.window or not stage.loops):  # its tiles would not change the order of anything
            own = []
        if stage.folds and stage.is_rectangular and not nest.window and not stage.is_loop(nest.registers.vector_axis):
            own.append(stage.loops[0].name)
        knobs += [_Knob.of(nest, axis, ((position, axis),)) for axis in own]
    return knobs


def _descend(knobs: list[_Knob], given: _Setting, cycles: Callable[[_Setting], float]) -> _Setting:
    """Improve one size at a time: from the largest tiles down, in either order, and from the smallest up."""
    free = [knob for knob in knobs if knob not in given]
    if not free:
        return given
    results = []
    for end, order in (-1, free), (-1, free[::-1]), (0, free[::-1]):
        setting = {knob: given.get(knob, list(knob.sizes)[end]) for knob in knobs}
        best, before = cycles(setting), math.inf
        while best < before:
            before = best
            for knob in order:
                lowest, value = min(
                    ((cycles({**setting, knob: each}), each) for each in knob.sizes), key=lambda p: p[0]
                )
                if lowest < _WORTH_A_STEP * best:
                    best, setting[knob] = lowest, value
        results.append((best, setting))
    return min(results, key=lambda result: result[0])[1]
