"""The result of any pass as text, for people who want to see what the optimizer did."""

import re
from collections.abc import Callable, Iterator

import islpy as isl

from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, OpenSize
from polyevo.dsl.sizes.extents import Size, formula
from polyevo.polyhedral.ir.nodes import TRUE, Checked, Load, Result, Watched
from polyevo.polyhedral.ir.stages import Axis, Stage
from polyevo.polyhedral.ir.word_nodes import WordNode
from polyevo.polyhedral.schedule.groups import Group
from polyevo.polyhedral.schedule.isl_ast import CallNode, Code, ForNode, IfNode, MarkNode, TasksNode
from polyevo.polyhedral.schedule.tree import Scheduled
from polyevo.polyhedral.variants.text import variant_text
from polyevo.polyhedral.variants.variant import Variant

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "and": "&&", "or": "||"}
_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_KIND_WIDTH = 9  # of the names of a schedule tree's nodes
_DEEPEST = 12  # a value that is shared at every level would print exponentially long


def describe(result: object, for_target: Callable[[object], str | None]) -> str:
    if (text := for_target(result)) is not None:
        return text
    match result:
        case list() | tuple():
            return "\n".join(describe(each, for_target) for each in result)
        case dict():
            return describe(list(result.values()), for_target)
        case Variant():
            return variant_text(result)
        case Stage():
            return _stage(result)
        case Group(stages=stages, shared=shared):
            loops = ", ".join("=".join(loop) for loop in shared) or "nothing"
            return "\n".join([f"group sharing {loops}", *map(_stage, stages)])
        case Scheduled(tree=tree):
            return "\n".join(outline(tree.schedule.get_root()))
        case ForNode() | TasksNode() | IfNode() | MarkNode() | CallNode():
            return "\n".join(_code((result,)))
    return str(result)


def _stage(stage: Stage) -> str:
    def ranges(axes: tuple[Axis, ...]) -> str:
        return ", ".join(f"{axis.name} in {as_text(axis.range[0])}:{as_text(axis.range[1])}" for axis in axes)

    steps = "".join(f"for {as_text(r.step)} in {as_text(r.low)}:{as_text(r.high)}, " for r in stage.region.repeats)
    lines = [f"{stage.name}: {steps}for {ranges(stage.axes)}"]
    for number, fold in enumerate(stage.folds):
        start, term = as_text(fold.initial), as_text(fold.term)
        lines.append(f"  result{number} = {fold.op} from {start} over {ranges(stage.loops)} of {term}")
    lines += [f"  for {ranges(stage.loops)}: {as_text(each.target)} = {as_text(each.value)}" for each in stage.updates]
    lines += [f"  {as_text(each.target)} = {as_text(each.value)}" for each in stage.stores]
    return "\n".join(lines)


def _code(code: Code) -> Iterator[str]:
    for node in code:
        if isinstance(node, CallNode):
            yield f"{node.leaf.name}({', '.join(map(as_text, node.counters.values()))})"
            continue
        match node:
            case ForNode():
                yield f"for {_loop(node)}:"
            case TasksNode():
                yield f"for tasks {', '.join(map(_loop, node.loops))}:"
            case IfNode():
                yield f"if {as_text(node.condition)}:"
            case MarkNode():
                yield f"{node.note}:"
        yield from (f"  {line}" for line in _code(node.body))
        if isinstance(node, IfNode) and node.otherwise:
            yield from ("else:", *(f"  {line}" for line in _code(node.otherwise)))


def _loop(loop: ForNode) -> str:
    return f"{loop.iterator} in {as_text(loop.start)}:{as_text(loop.stop)}{f':{loop.step}' * (loop.step > 1)}"


def outline(node: isl.ScheduleNode, lead: str = "", indent: str = "") -> Iterator[str]:
    """A schedule tree. A node has a line, and its only child the next. `lead` stands before the first line."""
    kind = node.get_type().name
    if kind == "leaf":
        return
    yield f"{lead}{kind:<{_KIND_WIDTH}} {_content(node, kind)}".rstrip()
    count = node.n_children()
    for at in range(count):
        corner, below = ("└─ ", "   ") if at == count - 1 else ("├─ ", "│  ")
        if kind not in ("sequence", "set"):
            corner = below = ""
        yield from outline(node.child(at), indent + corner, indent + below)


def _content(node: isl.ScheduleNode, kind: str) -> str:
    if kind == "mark":
        return str(node.mark_get_id().get_name())
    if kind in ("sequence", "set"):
        return ""
    relation = node.band_get_partial_schedule() if kind == "band" else getattr(node, f"{kind}_get_{kind}")()
    return " and then ".join(re.findall(r"\{ (.*?) \}", str(relation)))


def size_text(size: Size) -> str:
    return as_text(formula(size))


def as_text(node: Expr, depth: int = 0) -> str:
    if depth == _DEEPEST:
        return "..."
    operands = [as_text(operand, depth + 1) for operand in node.operands]
    match node:
        case Const(value=value):
            return str(value)
        case Index(name=name):
            return name
        case OpenSize(number=number):
            return f"n{number}"
        case Result(fold=fold):
            return f"result{fold}"
        case Load(buffer=buffer, guard=guard):
            return f"{buffer.name}[{', '.join(operands[:-1])}]{'' if guard is TRUE else f' if {operands[-1]}'}"
        case Checked():
            return f"checked({operands[0]})"
        case Watched():
            return f"watched({operands[0]}, {operands[1]})"
        case Cast():
            return f"{node.dtype}({operands[0]})"
        case Apply(op=op) if op in _SYMBOLS:
            return f"({operands[0]} {_SYMBOLS[op]} {operands[1]})"
    assert isinstance(node, Apply | WordNode)
    return f"{node.op}({', '.join(operands)})"
