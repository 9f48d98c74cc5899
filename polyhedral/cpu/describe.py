"""The results of the CPU's passes as text."""

from polyevo.polyhedral.cpu.emit.lowering import Function
from polyevo.polyhedral.cpu.emit.printer import print_body
from polyevo.polyhedral.cpu.emit.storage import Workspace
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest
from polyevo.polyhedral.describe import as_text, size_text


def describe_result(result: object) -> str | None:
    match result:
        case (GroupPlan() as plan, _):
            rolling = f", rolling by {plan.rolling.rows} of {plan.rolling.loop[-1]}" if plan.rolling else ""
            return "\n".join([f"{plan.tasks.count} tasks, {plan.threading}{rolling}", *map(_nest, plan.nests)])
        case Workspace(shared=shared, private=private):
            places = [f"{each.name}: shared at {size_text(start)}" for each, start in shared.items()]
            places += [f"{each.name}: private at {size_text(start)}" for each, start in private.items()]
            places += [f"{each.name}: kept at {size_text(start)}" for each, start in result.kept.items()]
            sizes = f"{size_text(result.shared_bytes)} bytes, and {size_text(result.private_bytes)} for each thread"
            return "\n".join([sizes, *places])
        case Function(body=body):
            return "\n".join(print_body(body))
    return None


def _nest(nest: Nest) -> str:
    registers = nest.registers
    tiles = ", ".join(f"{axis} by {size}" for axis, size in nest.tiles.items())
    return (
        f"  {nest.stage.name}: {registers.rows} rows of {registers.row_axis} x {registers.vectors} vectors of "
        f"{registers.lanes} along {registers.vector_axis}; order {', '.join(nest.register_order)}; "
        f"unroll {nest.unroll}; tiles: {tiles or 'none'}; packs: {', '.join(map(as_text, nest.packs)) or 'none'}"
    )
