"""Plans one kernel for each group. Its heaviest stage decides the blocks, and the others fit themselves into them."""

import math
from dataclasses import replace

from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.cuda.machine import RESIDENT_THREADS, WARP, Gpu, round_up
from polyevo.polyhedral.cuda.plan.cost import accumulator_registers, estimate
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, Setting, StageMapping
from polyevo.polyhedral.cuda.plan.products import TENSOR_CORES, map_product, product_pays, usable_product
from polyevo.polyhedral.cuda.plan.scans import WARP_SCAN, map_scan, scan_pays, usable_scan
from polyevo.polyhedral.cuda.plan.threads import DETERMINISTIC, ONE_BLOCK, block_shape_kind, map_threads
from polyevo.polyhedral.cuda.plan.traits import atomic_form, life_of, traits_of
from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.nodes import Buffer, Role
from polyevo.polyhedral.ir.stages import PART, Halo, Stage
from polyevo.polyhedral.rewrites.split import possible_parts
from polyevo.polyhedral.schedule.groups import Group

READ_ONLY = GeneKind("read_only")
RESIDENT = block_shape_kind("resident", is_ordered=False)
HOME = GeneKind("home")

RESIDENT_COUNTS = (0, 1, 2, 3, 4, 6, 8)
HOMES = ("registers", "shared", "global")

_AS_LONG_AS_A_LAUNCH = 1 << 15  # points, for one block
_ONE_BLOCK_THREADS = 512
_CHEAP_TO_REREAD = 16 << 20  # bytes, from the L2 cache
_LARGE_TILE = 16  # accumulators
_PRODUCT_TILE = 32 * 32  # the fewest results for which a block reuses its operands well


def merging_pays(first: Stage, second: Stage, gpu: Gpu) -> bool:
    """Tensor cores compute one product at a time, and take nothing into its loop."""
    return not (second.loops and (usable_product(first, gpu) or usable_product(second, gpu)))


def wanted_parts(stage: Stage, gpu: Gpu) -> int:
    """A reduction is split over blocks where its results alone would leave multiprocessors idle for long."""
    traits = traits_of(stage)
    if not stage.folds or stage.region.joint:
        return 1
    is_reusing = len(traits.operands) > 1
    for_a_block = _PRODUCT_TILE if is_reusing else 1 if stage.is_loop(traits.order[0]) else WARP
    blocks = math.ceil(stage.outputs / for_a_block)
    each = stage.points // blocks // (8 if is_reusing else 1)
    if 2 * blocks > gpu.multiprocessors or each <= _AS_LONG_AS_A_LAUNCH:
        return 1
    wanted = min(8 * gpu.multiprocessors // blocks, 4 * each // _AS_LONG_AS_A_LAUNCH)
    even = [parts for parts in possible_parts(stage) if wanted <= 4 * parts and stage.loops[0].extent % parts == 0]
    return max((parts for parts in even if parts <= wanted), default=wanted)


def fusion_pays(group: Group, gpu: Gpu) -> bool:
    """Fusion saves a launch and the temporaries' trips to memory, but only the shared loops spread over blocks."""
    is_split = any(axis.name == PART for axis in group.stages[0].axes)  # so that blocks may take the parts
    if is_split or any(stage.is_scatter for stage in group.stages):
        return False
    blocks = min(group.iterations, gpu.multiprocessors)
    work = sum(stage.points for stage in group.stages)
    is_short = work <= blocks * _AS_LONG_AS_A_LAUNCH
    rows = 16 if any(usable_product(each, gpu) for each in group.stages) else 1  # fewer would not fill a fragment
    is_wide = 2 * group.iterations >= rows * gpu.multiprocessors
    return (is_short or is_wide) and blocks * group.reread_bytes <= max(_CHEAP_TO_REREAD, 2 * group.saved_bytes)


def plan_kernel(group: Group, gpu: Gpu, choices: Choices) -> KernelPlan:
    atomics = [_as_atomic(stage, choices) for stage in group.stages]
    stages = [atomic or stage for atomic, stage in zip(atomics, group.stages, strict=True)]
    is_fused = len(stages) > 1
    first = max(range(len(stages)), key=lambda at: _weight(stages[at]))
    is_one_block = stages[first].runs > 1 and choices.flag(ONE_BLOCK.of(stages[first]), _is_always_short(stages))
    shared = () if is_one_block else group.shared if is_fused else Group.of(stages[0]).shared
    written = frozenset(each for stage in stages for each in stage.writes if each.role is Role.TEMPORARY)
    nearby = written & frozenset().union(*(stage.reads for stage in stages)) if is_fused else frozenset()
    halos = tuple(
        max((stage.indices[name].halo or Halo()).width for stage, name in zip(stages, loop, strict=True))
        for loop in shared
    )
    given = _ONE_BLOCK_THREADS if is_one_block else None
    passed = _passed_bytes(stages, nearby) if any(halos) else 0
    settings = [
        Setting(tuple(loop[at] for loop in shared), None, given, is_fused, nearby, halos, passed)
        for at in range(len(stages))
    ]

    lead = map_stage(stages[first], settings[first], gpu, choices, atomics[first] is not None, None)
    tiles = tuple(lead.tiles[name] for name in settings[first].gridded)
    threads = given or round_up(lead.threads, WARP)
    settings = [replace(setting, block_tiles=tiles, threads=threads) for setting in settings]
    mappings = tuple(
        lead
        if at == first
        else map_stage(
            stage, settings[at], gpu, choices, atomics[at] is not None, _like(lead, first, stage, at, shared)
        )
        for at, stage in enumerate(stages)
    )
    homes = tuple(_home(stage, stages[at + 1 :], choices) for at, stage in enumerate(stages))
    reads_inputs = any(buffer.role is Role.INPUT for stage in stages for buffer in stage.reads)
    is_read_only = reads_inputs and choices.flag(READ_ONLY.of(lead.stage), True)
    cycles = tuple(
        each.stage.runs * estimate(each, setting, gpu) for each, setting in zip(mappings, settings, strict=True)
    )
    plan = KernelPlan(mappings, shared, tiles, threads, homes, is_read_only, 1, cycles, is_one_block)
    return plan if is_one_block else replace(plan, resident=_resident(plan, lead.stage, gpu, choices))


def _is_always_short(stages: list[Stage]) -> bool:
    """Whether one block does a step in less time than a launch takes, at any sizes."""
    points = (math.prod(greatest(axis.size) for axis in stage.indices.values()) for stage in stages)
    return sum(points) <= _AS_LONG_AS_A_LAUNCH


def _passed_bytes(stages: list[Stage], temporaries: frozenset[Buffer]) -> int:
    """For one element of each, while the most of them are in use."""
    lives = {each: life_of(each, stages) for each in temporaries}
    return max(sum(each.dtype.itemsize for each in lives if at in lives[each]) for at in range(len(stages)))


def _weight(stage: Stage) -> tuple[bool, int, bool, int]:
    """A stage with a halo only follows its consumers' tiles."""
    return not stage.has_halo, stage.points, bool(stage.loops), stage.size


def _resident(plan: KernelPlan, lead: Stage, gpu: Gpu, choices: Choices) -> int:
    """Left alone, the compiler saves registers to make room for more blocks: it issues fewer loads at once, and may
    even spill a little. That suits only a kernel that streams through memory in many blocks.
    """
    allowed = [count for count in RESIDENT_COUNTS if count * plan.threads <= RESIDENT_THREADS // 2]
    is_few = plan.blocks * plan.threads <= gpu.multiprocessors * max(plan.threads, RESIDENT_THREADS // 8)
    is_tiled = max(map(accumulator_registers, plan.mappings)) >= _LARGE_TILE
    return choices.pick(RESIDENT.of(lead), allowed, lambda: int(is_few or is_tiled))


def _as_atomic(stage: Stage, choices: Choices) -> Stage | None:
    atomic = atomic_form(stage)
    return None if atomic is None or choices.flag(DETERMINISTIC.of(stage), False) else atomic


def map_stage(
    stage: Stage, setting: Setting, gpu: Gpu, choices: Choices, is_atomic: bool, like: StageMapping | None
) -> StageMapping:
    product = usable_product(stage, gpu)
    if product and choices.flag(TENSOR_CORES.of(stage), product_pays(stage, product, setting)):
        return replace(map_product(stage, product, setting, gpu, choices), is_atomic=is_atomic)
    if (scan := usable_scan(stage)) and choices.flag(WARP_SCAN.of(stage), scan_pays(stage, scan, gpu)):
        return map_scan(stage, scan, setting, gpu, choices)
    return map_threads(stage, setting, gpu, choices, is_atomic=is_atomic, like=like)


def _like(lead: StageMapping, first: int, stage: Stage, at: int, shared: tuple[SharedLoop, ...]) -> StageMapping | None:
    """The lead's mapping for a stage over the same points. Each thread then meets its own values again."""
    has_halo = any(axis.halo and axis.halo.width for axis in stage.axes)
    if (lead.promoted and not lead.warp_tiles) or len(traits_of(stage).operands) > 1 or has_halo:
        return None
    names = {loop[first]: loop[at] for loop in shared}
    own = [name for name in stage.extents if name not in names.values()]
    theirs = [name for name in lead.stage.extents if name not in names]
    if lead.warp_tiles:  # the stage can work on the accumulators, if one pass leaves them all there
        theirs = [name for name in theirs if not lead.stage.is_loop(name)]
        if stage.is_sequential or any(lead.tiles[name] < greatest(lead.stage.indices[name].size) for name in theirs):
            return None
    if [stage.indices[name].size for name in own] != [lead.stage.indices[name].size for name in theirs]:
        return None
    names |= dict(zip(theirs, own, strict=True))
    spreads = {names[name]: spread for name, spread in lead.spreads.items() if name in names}
    return StageMapping(stage, spreads, warp_digits=tuple((names[name], radix) for name, radix in lead.warp_digits))


def _home(stage: Stage, later: list[Stage], choices: Choices) -> str:
    is_passed_on = any(each.role is Role.TEMPORARY for other in later for each in stage.writes & other.reads)
    return choices.pick(HOME.of(stage), HOMES, lambda: HOMES[0]) if is_passed_on else HOMES[0]
