"""Typed expressions as syntax, and as messages show them."""

import math

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, OpenSize, Read, Step, walk
from polyevo.dsl.program import Extent, Size, StepName
from polyevo.dsl.syntax import printer, tree

NOWHERE = Position(1, 1)  # of every read that no text gave, so that equal reads are one node


def expr_text(expr: Expr) -> str:
    """An expression as a message shows it: without its casts."""
    return printer.expression_text(as_syntax(expr, with_casts=False))


def as_syntax(expr: Expr, with_casts: bool = True) -> tree.Node:
    """Node for node. A number is written bare, and takes its type from what it meets."""
    nodes: dict[Expr, tree.Node] = {}
    for node in walk(expr):
        operands = tuple(nodes[operand] for operand in node.operands)
        nodes[node] = operands[0] if isinstance(node, Cast) and not with_casts else syntax_of(node, operands)
        if with_casts and isinstance(node, Const) and node.dtype is DType.BOOL:
            nodes[node] = tree.Conversion(NOWHERE, (nodes[node],), 0, DType.BOOL)
    return nodes[expr]


def syntax_of(node: Expr, operands: tuple[tree.Node, ...]) -> tree.Node:
    match node:
        case Const(value=value):
            size = tree.Number(NOWHERE, (), 0, abs(value))
            return tree.Operation(NOWHERE, (size,), 0, "-") if math.copysign(1, value) < 0 and value == value else size
        case Index(name=name) | Size(name=name) | StepName(name=name):
            return tree.Name(NOWHERE, (), 0, name)
        case Step(number=number):
            return tree.Name(NOWHERE, (), 0, f"step{number}")
        case OpenSize(number=number):
            return tree.Name(NOWHERE, (), 0, f"size{number}")
        case Extent(tensor=tensor, axis=axis):
            return tree.ExtentOf(NOWHERE, (), 0, tensor, axis)
        case Apply(op=op) if op in tree.SYMBOLS:
            return tree.Operation(NOWHERE, operands, 0, tree.SYMBOLS[op])
        case Apply(op=name):
            return tree.BuiltinCall(NOWHERE, operands, 0, name)
        case Read(tensor=name):
            return tree.Invocation(NOWHERE, operands, 0, name)
    return tree.Conversion(NOWHERE, operands, 0, node.dtype)
