"""What the GPU's planner can tell a search: where else to look, and what bears on speed."""

import math
from collections.abc import Iterator, Sequence

from polyevo.polyhedral.backend import Settings, flipped, of_kinds, taking_turns
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.cost import accumulator_registers
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, StageMapping
from polyevo.polyhedral.cuda.plan.products import FRAGMENTS, TENSOR_CORES, WARPS
from polyevo.polyhedral.cuda.plan.scans import WARP_SCAN
from polyevo.polyhedral.cuda.plan.threads import BUFFERS, DETERMINISTIC, ONE_BLOCK, REGISTERS, SHARED, THREADS
from polyevo.polyhedral.rewrites.inline import INLINE
from polyevo.polyhedral.rewrites.split import SPLIT
from polyevo.polyhedral.schedule.fusion import FUSE
from polyevo.polyhedral.schedule.halos import OVERLAP

_DESCRIBED_STAGES = 3
_STAGE_FEATURES = 16


def alternatives(plans: Sequence[KernelPlan], default: Settings) -> Iterator[Settings]:
    """Changes to the default that are worth a trial, the kinds taking turns."""
    timed = [pair for plan in plans for pair in zip(plan.cycles, plan.mappings, strict=True)]
    slowest = [mapping.stage.name for _, mapping in sorted(timed, key=lambda pair: -pair[0])[:2]]
    kinds = [
        flipped(of_kinds(default, OVERLAP, FUSE, INLINE, DETERMINISTIC, ONE_BLOCK, TENSOR_CORES, WARP_SCAN)),
        *(_rescaled(default, name) for name in slowest),
        _other_promotions(default),
    ]
    return taking_turns(kinds)


def _rescaled(default: Settings, stage: str) -> Iterator[Settings]:
    """Twice and half each of a stage's counts, the largest first. The heuristics then redo the others."""
    scalable = of_kinds(default, SPLIT, THREADS, REGISTERS, WARPS, FRAGMENTS)
    counts = {locus: int(value) for locus, value in scalable.items() if locus.stage == stage}
    for locus, count in sorted(counts.items(), key=lambda pair: -pair[1]):
        yield {locus: 2 * count}
        if count > 1:
            yield {locus: count // 2}


def _other_promotions(default: Settings) -> Iterator[Settings]:
    flags = of_kinds(default, SHARED)
    yield dict.fromkeys(flags, not any(flags.values()))
    for count in 3, 4, 1:
        yield dict.fromkeys(of_kinds(default, BUFFERS), count)


def features_of(plans: Sequence[KernelPlan], gpu: Gpu) -> list[float]:
    stages = [(mapping, plan, at) for plan in plans for at, mapping in enumerate(plan.mappings)]
    totals = [sum(sum(plan.cycles) for plan in plans), len(plans), len(stages)]
    # The stages with the most points are the same ones under any options, unlike the slowest.
    largest = sorted(stages, key=lambda each: -each[0].stage.points)[:_DESCRIBED_STAGES]
    described = [value for mapping, plan, at in largest for value in _stage_features(mapping, plan, at, gpu)]
    described += [0] * (_DESCRIBED_STAGES * _STAGE_FEATURES - len(described))
    return [math.log2(1 + value) for value in totals + described]


def _stage_features(mapping: StageMapping, plan: KernelPlan, position: int, gpu: Gpu) -> list[float]:
    spreads = list(mapping.spreads.values())
    covered = math.prod(
        -(-extent // mapping.tiles[n]) * mapping.tiles[n] for n, extent in mapping.stage.extents.items()
    )
    return [
        plan.cycles[position] / mapping.stage.points * 1024,
        plan.threads,
        plan.blocks / gpu.multiprocessors,
        mapping.threads / plan.threads,
        spreads[0].threads if spreads else 1,
        max((spread.lanes for spread in spreads), default=1),
        accumulator_registers(mapping),
        math.prod(spread.points for spread in spreads),
        mapping.sharers,
        mapping.steps,
        covered / mapping.stage.points,
        mapping.scratch_bytes / 1024,
        len(mapping.promoted) * mapping.buffers,
        mapping.is_padded,
        mapping.is_atomic,
        mapping.warp_tiles is not None,
    ]
