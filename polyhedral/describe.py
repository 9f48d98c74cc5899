"""The result of any pass as text, for people who want to see what the optimizer did."""

import islpy as isl

from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index
from polyevo.polyhedral.cpu.lowering import Function
from polyevo.polyhedral.cpu.nests import GroupPlan, Nest
from polyevo.polyhedral.cpu.printer import print_body
from polyevo.polyhedral.cpu.storage import Storage
from polyevo.polyhedral.cpu.tiling import Tree
from polyevo.polyhedral.fusion import Group
from polyevo.polyhedral.nodes import TRUE, Checked, Load, Result
from polyevo.polyhedral.stages import Axis, Stage

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "and": "&&", "or": "||"}
_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_DEEPEST = 12  # a value that is shared at every level would print exponentially long


def describe(result: object) -> str:
    match result:
        case (GroupPlan() as plan, _):
            return describe(plan)
        case list() | tuple():
            return "\n".join(map(describe, result))
        case dict():
            return describe(list(result.values()))
        case Stage():
            return _stage(result)
        case Group(stages=stages, shared=shared):
            return f"group sharing {', '.join('='.join(loop) for loop in shared) or 'nothing'}\n{describe(stages)}"
        case GroupPlan(nests=nests):
            return f"{result.tasks} tasks, {result.threading}\n{describe(nests)}"
        case Nest():
            return _nest(result)
        case Tree(schedule=schedule):
            return str(schedule.get_root())
        case Storage(placements=placements):
            places = [
                f"{each.name}: {'private' if at.is_private else 'shared'} at {at.start}"
                for each, at in placements.items()
            ]
            return "\n".join([f"{result.shared_bytes} bytes, and {result.private_bytes} for each thread", *places])
        case isl.AstNode():
            return str(result.to_C_str())
        case Function(body=body):
            return "\n".join(print_body(body))
    return str(result)


def _nest(nest: Nest) -> str:
    registers = nest.registers
    tiles = ", ".join(f"{axis} by {size}" for axis, size in nest.tiles.items() if nest.tile_count(axis) > 1)
    return (
        f"  {nest.stage.name}: {registers.rows} rows of {registers.row_axis} x {registers.vectors} vectors of "
        f"{registers.lanes} along {registers.vector_axis}; order {', '.join(nest.register_order)}; "
        f"unroll {nest.unroll}; tiles: {tiles or 'none'}; packs: {', '.join(map(_text, nest.packs)) or 'none'}"
    )


def _stage(stage: Stage) -> str:
    def ranges(axes: tuple[Axis, ...]) -> str:
        return ", ".join(f"{axis.name} in {_text(axis.range[0])}:{_text(axis.range[1])}" for axis in axes)

    lines = [f"{stage.name}: for {ranges(stage.axes)}"]
    for number, fold in enumerate(stage.folds):
        lines.append(
            f"  result{number} = {fold.op} from {_text(fold.initial)} over {ranges(stage.loops)} of {_text(fold.term)}"
        )
    lines += [f"  for {ranges(stage.loops)}: {_text(each.target)} = {_text(each.value)}" for each in stage.updates]
    lines += [f"  {_text(each.target)} = {_text(each.value)}" for each in stage.stores]
    return "\n".join(lines)


def _text(node: Expr, depth: int = 0) -> str:
    if depth == _DEEPEST:
        return "..."
    operands = [_text(operand, depth + 1) for operand in node.operands]
    match node:
        case Const(value=value):
            return str(value)
        case Index(name=name):
            return name
        case Result(fold=fold):
            return f"result{fold}"
        case Load(buffer=buffer, guard=guard):
            return f"{buffer.name}[{', '.join(operands[:-1])}]{'' if guard is TRUE else f' if {operands[-1]}'}"
        case Checked():
            return f"checked({operands[0]})"
        case Cast():
            return f"{node.dtype}({operands[0]})"
        case Apply(op=op) if op in _SYMBOLS:
            return f"({operands[0]} {_SYMBOLS[op]} {operands[1]})"
    assert isinstance(node, Apply)
    return f"{node.op}({', '.join(operands)})"
