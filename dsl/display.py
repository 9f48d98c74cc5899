"""Typed expressions as messages show them."""

import math

from polyevo._core.errors import Position
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, OpenSize, Read, walk
from polyevo.dsl.program import Extent, Size
from polyevo.dsl.syntax import printer, tree

NOWHERE = Position(1, 1)  # of every read that no text gave, so that equal reads are one node
_SYMBOLS = {op: symbol for symbol, op in tree.BINARY_OPERATORS.items()} | {"neg": "-", "not": "!", "select": "?"}


def expr_text(expr: Expr) -> str:
    """An expression as a message shows it: without its casts."""
    nodes: dict[Expr, tree.Node] = {}
    for node in walk(expr):
        operands = tuple(nodes[operand] for operand in node.operands)
        nodes[node] = operands[0] if isinstance(node, Cast) else syntax_of(node, operands)
    return printer.expression_text(nodes[expr])


def syntax_of(node: Expr, operands: tuple[tree.Node, ...]) -> tree.Node:
    match node:
        case Const(value=value):
            size = tree.Number(NOWHERE, (), 0, abs(value))
            return tree.Operation(NOWHERE, (size,), 0, "-") if math.copysign(1, value) < 0 else size
        case Index(name=name) | Size(name=name):
            return tree.Name(NOWHERE, (), 0, name)
        case OpenSize(number=number):
            return tree.Name(NOWHERE, (), 0, f"size{number}")
        case Extent(tensor=tensor, axis=axis):
            return tree.ExtentOf(NOWHERE, (), 0, tensor, axis)
        case Apply(op=op) if op in _SYMBOLS:
            return tree.Operation(NOWHERE, operands, 0, _SYMBOLS[op])
        case Read(tensor=name) | Apply(op=name):
            return tree.Invocation(NOWHERE, operands, 0, name)
    return tree.Conversion(NOWHERE, operands, 0, node.dtype)
