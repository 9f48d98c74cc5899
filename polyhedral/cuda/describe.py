"""The results of the GPU's passes as text."""

from collections.abc import Iterator

from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.emit.printer import dimensions, print_body
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, StageMapping
from polyevo.polyhedral.cuda.schedule import KernelLayout
from polyevo.polyhedral.describe import as_text


def describe_result(result: object) -> str | None:
    match result:
        case KernelPlan():
            return "\n".join(_kernel(result))
        case KernelLayout(homes=homes):
            return "\n".join(
                f"{each.array.name}{dimensions(each.array)}: {each.array.space}" for each in homes.values()
            )
        case KernelCode():
            return "\n".join(print_body(result))
    return None


def _kernel(plan: KernelPlan) -> Iterator[str]:
    yield f"kernel: {plan.blocks} blocks of {plan.threads} threads{', for all steps' * plan.is_one_block}"
    for loop, tile in plan.tasks.tiles.items():
        yield f"  blocks along {'='.join(loop)}: tiles of {tile}"
    for position, mapping in enumerate(plan.mappings):
        notes = ", with atomics" * mapping.is_atomic + ", for each tile of columns" * (position in plan.looped)
        yield f"  {mapping.stage.name}{notes}:"
        yield from (f"    {line}" for line in _stage(mapping))


def _stage(mapping: StageMapping) -> Iterator[str]:
    if mapping.stage.loops:
        yield f"steps along {', '.join(loop.name for loop in mapping.stage.loops)}: {mapping.steps}"
    for tile in mapping.shared_tiles:
        shape = " x ".join(map(str, tile.shape))
        buffers = mapping.fed.get(tile.operand, mapping.buffers)
        yield f"shared: {as_text(tile.operand)} in {buffers} x {shape}{', swizzled' * bool(tile.swizzle)}"
    if tiles := mapping.warp_tiles:
        yield tiles.product.instruction.opcode + ", with the left operand from registers" * tiles.holds_left
        sides = zip((tiles.product.row, tiles.product.column), tiles.warps, tiles.fragments, strict=True)
        yield from (f"tensor cores along {name}: {warps} warps x {count} fragments" for name, warps, count in sides)
    if mapping.scan:
        yield f"scan by shuffles along {mapping.scan.time}"
    for name, spread in mapping.spreads.items():
        if spread.tile > 1:
            yield f"{name}: {spread.threads} threads x {spread.repeats} repeats x {spread.lanes} lanes"
    if mapping.sharers > 1:
        yield f"combine: {mapping.sharers} threads, in {mapping.sharing_warps} warps"
