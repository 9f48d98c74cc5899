"""The results of the CPU's passes as text."""

from polyevo.polyhedral.cpu.emit.lowering import Function
from polyevo.polyhedral.cpu.emit.printer import print_body
from polyevo.polyhedral.cpu.emit.storage import Storage
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.schedule import Tree
from polyevo.polyhedral.describe import as_text, outline


def describe_result(result: object) -> str | None:
    match result:
        case (GroupPlan() as plan, _):
            return "\n".join([f"{plan.tasks} tasks, {plan.threading}", *map(_nest, plan.nests)])
        case Tree(schedule=schedule):
            return "\n".join(outline(schedule.get_root()))
        case Storage(placements=placements):
            places = [
                f"{each.name}: {'private' if at.is_private else 'shared'} at {at.start}"
                for each, at in placements.items()
            ]
            return "\n".join([f"{result.shared_bytes} bytes, and {result.private_bytes} for each thread", *places])
        case Function(body=body):
            return "\n".join(print_body(body))
    return None


def _nest(nest: Nest) -> str:
    registers = nest.registers
    tiles = ", ".join(f"{axis} by {size}" for axis, size in nest.tiles.items() if nest.tile_count(axis) > 1)
    return (
        f"  {nest.stage.name}: {registers.rows} rows of {registers.row_axis} x {registers.vectors} vectors of "
        f"{registers.lanes} along {registers.vector_axis}; order {', '.join(nest.register_order)}; "
        f"unroll {nest.unroll}; tiles: {tiles or 'none'}; packs: {', '.join(map(as_text, nest.packs)) or 'none'}"
    )
