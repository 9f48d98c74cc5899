"""From a syntax tree to text, with no redundant parentheses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from polyevo.dsl.syntax import tree
from polyevo.dsl.syntax.blocks import shared_depth
from polyevo.dsl.syntax.tree import Node

_PREFIX = max(tree.PRECEDENCE.values()) + 1
_INDENT = "    "

# Gives the text for a name in its role: bare, before brackets, or before a dot.
Role = Literal["bare", "call", "extent"]
Spelling = Callable[[str, Role], str]


def as_written(name: str, role: Role) -> str:
    return name


def _precedence(node: Node) -> int:
    return tree.PRECEDENCE[node.symbol] if isinstance(node, tree.Operation) and len(node.operands) > 1 else _PREFIX


def _bracketed(node: Node, least: int) -> list[Node | str]:
    return [node] if _precedence(node) >= least else ["(", node, ")"]


def _pieces(node: Node, spell: Spelling) -> list[Node | str]:
    match node:
        case tree.Number(value=value):
            return [repr(value)]
        case tree.Name(name=name):
            return [spell(name, "bare")]
        case tree.ExtentOf(tensor=tensor, axis=axis):
            return [f"{spell(tensor, 'extent')}.{axis}"]
        case tree.Conversion(dtype=dtype, operands=(operand,)):
            return [f"{dtype}(", operand, ")"]
        case tree.Invocation(name=name, operands=()):
            return [spell(name, "call")]
        case tree.Invocation(name=name, operands=(first, *rest)):
            separated: list[Node | str] = [piece for operand in rest for piece in (", ", operand)]
            return [f"{name if isinstance(node, tree.BuiltinCall) else spell(name, 'call')}(", first, *separated, ")"]
        case tree.Operation(symbol=symbol, operands=(operand,)):
            return [symbol, *_bracketed(operand, _PREFIX)]
        case tree.Operation(symbol=symbol, operands=(left, right)):
            level = tree.PRECEDENCE[symbol]
            # The canonical form, whose text is fixed by stored ids, has no brackets in `(a < b) < c`.
            is_chain = spell is as_written and tree.is_comparison(node)
            return [*_bracketed(left, level + is_chain), f" {symbol} ", *_bracketed(right, level + 1)]
    condition, then, otherwise = node.operands
    return [*_bracketed(condition, 1), " ? ", then, " : ", otherwise]


def expression_text(root: Node, spell: Spelling = as_written) -> str:
    text = []
    stack: list[Node | str] = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, str):
            text.append(item)
        else:
            stack.extend(reversed(_pieces(item, spell)))
    return "".join(text)


def _arguments(nodes: Iterable[Node], spell: Spelling) -> str:
    text = ", ".join(expression_text(node, spell) for node in nodes)
    return f"({text})" if text else ""


def _clause_text(clause: tree.Clause, spell: Spelling) -> str:
    match clause:
        case tree.Interval(_, name, low, high):
            return f"{spell(name, 'bare')} in {expression_text(low, spell)}:{expression_text(high, spell)}"
        case tree.Binding(_, name, value):
            return f"{spell(name, 'bare')} = {expression_text(value, spell)}"
        case tree.Exists(value):
            return f"exists {expression_text(value, spell)}"


def statement_text(statement: tree.Assignment, target: str, spell: Spelling = as_written) -> str:
    """`target` is spelt apart, since a first statement may call the builtin whose name its target takes."""
    assign = tree.REDUCTION_SYMBOLS[statement.reduction] + "!" * statement.reset if statement.reduction else "="
    text = f"{target}{_arguments(statement.subscripts, spell)} {assign} {expression_text(statement.value, spell)}"
    clauses = ", ".join(_clause_text(clause, spell) for clause in statement.clauses)
    return f"{text} where {clauses}" if clauses else text


def declaration_text(declaration: tree.Declaration, name: str, spell: Spelling = as_written) -> str:
    if not declaration.dtype:
        return name
    return f"{'frozen ' * declaration.is_frozen}{declaration.dtype}{_arguments(declaration.dimensions, spell)} {name}"


def header_text(header: tree.ForHeader, spell: Spelling = as_written) -> str:
    return f"for {_clause_text(tree.Interval(header.position, header.step, header.low, header.high), spell)}"


def in_blocks(
    statements: Iterable[tuple[tree.Assignment, str]], text_of: Callable[[tree.ForHeader], str] = header_text
) -> Iterator[str]:
    """The lines of a body, from each statement and its text."""
    around: tuple[tree.ForHeader, ...] = ()
    for blocks, text in [*((statement.blocks, text) for statement, text in statements), ((), "")]:
        shared = shared_depth(around, blocks)
        yield from (_INDENT * depth + "}" for depth in reversed(range(shared, len(around))))
        yield from (f"{_INDENT * depth}{text_of(blocks[depth])} {{" for depth in range(shared, len(blocks)))
        yield from (_INDENT * len(blocks) + line for line in text.splitlines())
        around = blocks


def definition_text(
    name: str, parameters: Iterable[str], outputs: Iterable[str], lines: Iterable[str], is_relaxed: bool = False
) -> str:
    body = "".join(f"{_INDENT}{line}\n" for line in lines)
    return f"{'relaxed ' * is_relaxed}def {name}({', '.join(parameters)}) -> ({', '.join(outputs)}) {{\n{body}}}\n"
