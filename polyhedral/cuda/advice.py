"""What the GPU's planner can tell a search: where else to look, what hangs together, and what bears on speed."""

import math
from collections.abc import Iterator, Mapping, Sequence

from polyevo._core.records import GeneValue
from polyevo.polyhedral.backend import Change, flipped, taking_turns
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.cost import accumulator_registers
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, StageMapping
from polyevo.polyhedral.genes import Gene

_DESCRIBED_STAGES = 3
_STAGE_FEATURES = 16


def follows_sizes(gene: Gene) -> bool:
    return gene.kind in ("threads", "registers", "warps", "fragments", "resident")


def depends_on(gene: Gene, changed: Gene) -> bool:
    reshapes = changed.is_structural or (gene.stage == changed.stage and changed.kind == "deterministic")
    return reshapes and (follows_sizes(gene) or gene.kind == "x")


def alternatives(plans: Sequence[KernelPlan], default: Mapping[str, GeneValue]) -> Iterator[Change]:
    """Changes to the default that are worth a trial, the kinds taking turns."""
    timed = [pair for plan in plans for pair in zip(plan.cycles, plan.mappings, strict=True)]
    slowest = [mapping.stage.name for _, mapping in sorted(timed, key=lambda pair: -pair[0])[:2]]
    kinds = [
        flipped(default, ("fuse", "inline", "deterministic", "tensor_cores")),
        *(_rescaled(default, name) for name in slowest),
        _other_promotions(default),
    ]
    return taking_turns(kinds)


def _rescaled(default: Mapping[str, GeneValue], stage: str) -> Iterator[Change]:
    """Twice and half each of a stage's counts, the largest first. The heuristics then redo the others."""
    counts = {name: value for name, value in default.items() if name.startswith(f"{stage}.") and type(value) is int}
    kinds = ("split", "threads", "registers", "warps", "fragments")
    for name in sorted((name for name in counts if name.split(".")[1] in kinds), key=lambda name: -counts[name]):
        yield {name: 2 * counts[name]}
        if counts[name] > 1:
            yield {name: counts[name] // 2}


def _other_promotions(default: Mapping[str, GeneValue]) -> Iterator[Change]:
    flags = [name for name, value in default.items() if ".shared" in name and isinstance(value, bool)]
    yield dict.fromkeys(flags, not any(default[name] for name in flags))
    for count in 3, 4, 1:
        yield {name: count for name, value in default.items() if name.endswith(".buffers") and isinstance(value, int)}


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
