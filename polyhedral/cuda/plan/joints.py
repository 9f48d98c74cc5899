"""Plans a joint's kernel, in which a block takes its rows through the tiles of columns.

Each warp has whole rows of every product, so that reductions along them need only shuffles. The other stages follow
the products, so that each thread meets its own values again, and they stay in its registers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.cuda.instructions import FRAGMENT, WIDENING_PRODUCTS
from polyevo.polyhedral.cuda.machine import WARP, Gpu, power_of_two_above
from polyevo.polyhedral.cuda.plan.cost import estimate
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, Product, Setting, StageMapping
from polyevo.polyhedral.cuda.plan.planning import HOMES, map_stage
from polyevo.polyhedral.cuda.plan.products import (
    COUNTS,
    FRAGMENTS,
    TENSOR_CORES,
    WARPS,
    product_mapping,
    product_pays,
    usable_product,
)
from polyevo.polyhedral.cuda.plan.traits import life_of, traits_of
from polyevo.polyhedral.genes import Choices
from polyevo.polyhedral.ir.nodes import Buffer, Role, loads_in
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.schedule.groups import Group

ROW = "i0"  # of a joint's first stage

_USUAL_WARPS = 4
_LONGEST_SIDE = 128  # of a product's tile
_MOST_HELD = 200  # elements for each row, up to which a warp has registers for two fragments of rows
_LONGEST_CHAIN = 8192  # terms, as in any product whose totals would crowd its registers


def is_product(stage: Stage) -> bool:
    return len(traits_of(stage).operands) > 1


def product_of(stage: Stage, gpu: Gpu) -> Product | None:
    """Where its sums are tested, a float32 matrix of the kernel's own can meet a 16-bit operand too."""
    plain, widening = usable_product(stage, gpu), usable_product(stage, gpu, WIDENING_PRODUCTS)
    is_tested = stage.runs and stage.folds and stage.folds[0].initial in stage.targets  # a state, and in no retry
    if is_tested and widening and _can_hold_left(stage, widening) and (not plain or plain.instruction.loses_digits):
        return widening
    return plain


def _can_hold_left(stage: Stage, product: Product) -> bool:
    """Whether it comes from the kernel's own tiles, and fills its fragments."""
    size = stage.indices[product.depth].size
    is_whole = isinstance(size, int) and size.bit_count() == 1 and FRAGMENT <= size <= _LONGEST_SIDE
    is_own = any(each.buffer.role is Role.TEMPORARY for each in loads_in(product.left))
    return is_whole and is_own and product.right.dtype.itemsize == 2


def plan_joint(group: Group, gpu: Gpu, choices: Choices) -> KernelPlan:
    stages, shared = group.stages, group.shared
    nearby = frozenset(each for each in group.writes & group.reads if each.role is Role.TEMPORARY)
    rows = max(shared, key=lambda loop: (loop[0] == ROW, stages[0].extents[loop[0]]), default=None)
    on_cores = {
        at: product
        for at, stage in enumerate(stages)
        if (product := product_of(stage, gpu)) and rows and product.row == rows[at] and is_product(stage)
        if choices.flag(TENSOR_CORES.of(stage), product_pays(stage, product, Setting(())))
    }
    warps, fragments = _USUAL_WARPS, 1
    if on_cores:
        lead = stages[min(on_cores)]
        uncut = sum(not product.instruction.pieces for product in on_cores.values())
        is_roomy = uncut == sum(map(is_product, stages)) and _most_held(group, nearby) <= _MOST_HELD
        is_wide = group.iterations >= 4 * FRAGMENT * _USUAL_WARPS * gpu.multiprocessors
        warps = choices.pick(WARPS.of(lead, "rows"), COUNTS, lambda: _USUAL_WARPS)
        fragments = choices.pick(FRAGMENTS.of(lead, "rows"), COUNTS[:2], lambda: 2 if is_roomy and is_wide else 1)
    tiles = tuple(FRAGMENT * warps * fragments if loop is rows else 1 for loop in shared)
    settings = [
        Setting(tuple(loop[at] for loop in shared), tiles, WARP * warps, True, nearby) for at in range(len(stages))
    ]

    mapped = {at: _on_whole_rows(stages[at], product, warps, fragments) for at, product in on_cores.items()}
    for at in sorted(range(len(stages)), key=lambda at: (not is_product(stages[at]), -stages[at].points)):
        if not is_product(stages[at]):
            _add_followers(mapped, stages, nearby)
        if at not in mapped:
            mapped[at] = map_stage(stages[at], settings[at], gpu, choices, False, None)
    mappings = tuple(_continuing(mapped[at]) for at in range(len(stages)))
    cycles = tuple(each.stage.runs * estimate(each, own, gpu) for each, own in zip(mappings, settings, strict=True))
    plan = KernelPlan(mappings, shared, tiles, WARP * warps, (HOMES[0],) * len(stages), True, 1, cycles)
    fed = replace(plan, mappings=tuple(replace(each, fed=dict(_fed(plan, at))) for at, each in enumerate(mappings)))
    return fed if fed.reserved_bytes <= gpu.shared_bytes * 2 // 3 else plan


def _most_held(group: Group, nearby: frozenset[Buffer]) -> float:
    """The elements for each row that the kernel's temporaries have at one time."""
    lives = {each: life_of(each, group.stages) for each in nearby}
    held = (sum(math.prod(b.shape) for b, life in lives.items() if at in life) for at in range(len(group.stages)))
    return max(held) / group.iterations


def _on_whole_rows(stage: Stage, product: Product, warps: int, fragments: int) -> StageMapping:
    def count(name: str, unit: int) -> int:
        return power_of_two_above(-(-min(greatest(stage.indices[name].size), _LONGEST_SIDE) // unit))

    columns, depth = count(product.column, FRAGMENT), count(product.depth, product.instruction.depth)
    mapping = product_mapping(stage, product, (warps, 1, fragments, columns, depth, 1))
    if not (mapping.warp_tiles and _can_hold_left(stage, product)):
        return mapping
    return replace(mapping, promoted=(product.right,), warp_tiles=replace(mapping.warp_tiles, holds_left=True))


def _add_followers(mapped: dict[int, StageMapping], stages: Sequence[Stage], nearby: frozenset[Buffer]) -> None:
    leaders = list(mapped.values())
    for leader in leaders:  # which grows
        for at, stage in enumerate(stages):
            if at not in mapped and (mapping := next(_following(stage, leader, nearby), None)):
                mapped[at] = mapping
                leaders.append(mapping)


def _following(stage: Stage, leader: StageMapping, nearby: frozenset[Buffer]) -> Iterator[StageMapping]:
    """The leader's threads, by way of each temporary of both that has all the stage's indices."""
    theirs = leader.stage.targets + (() if is_product(leader.stage) else leader.stage.loads)
    for own in stage.loads + stage.targets:
        for other in (each for each in theirs if each.buffer == own.buffer and each.buffer in nearby):
            pairs = zip(other.subscripts, own.subscripts, strict=True)
            names = {a.name: b.name for a, b in pairs if isinstance(a, Index) and isinstance(b, Index)}
            if sorted(names.values()) == sorted(stage.extents):
                mapping = _renamed(leader, stage, names)
                if mapping.sharers == 1 or mapping.threads.bit_count() == 1:  # as shuffles need
                    yield mapping


def _renamed(leader: StageMapping, stage: Stage, names: Mapping[str, str]) -> StageMapping:
    new = {name: names.get(name, f"@{name}") for name in leader.spreads}
    spreads = {
        new[name]: spread if name in names else replace(spread, repeats=1, lanes=1)
        for name, spread in leader.spreads.items()
        if name in names or spread.threads > 1
    }
    return StageMapping(stage, spreads, warp_digits=tuple((new[name], radix) for name, radix in leader.warp_digits))


def _continuing(mapping: StageMapping) -> StageMapping:
    stage, loop = mapping.stage, mapping.stage.region.tile_loop
    if not loop or len(stage.folds) != 1 or stage.folds[0].initial not in stage.targets or mapping.sharers > 1:
        return mapping
    terms = math.prod(greatest(each.size) for each in stage.loops) * greatest(loop.high)
    return replace(mapping, may_continue=is_product(stage) and terms <= _LONGEST_CHAIN and not mapping.cascade)


def _fed(plan: KernelPlan, position: int) -> Iterator[tuple[Expr, int]]:
    """The operands that need nothing of the kernel's, where one tile is all that a turn reads."""
    mapping, written = plan.mappings[position], frozenset().union(*(each.writes for each in plan.tasks.stages))
    loop = mapping.stage.region.tile_loop
    if not loop or any(count != 1 for count in (*plan.passes(position), *mapping.step_counts.values())):
        return
    for operand in mapping.promoted:
        is_moving = loop.step in walk(operand)
        if written.isdisjoint(each.buffer for each in loads_in(operand)) and not (is_moving and plan.has_open_turns):
            yield operand, 1 + is_moving
