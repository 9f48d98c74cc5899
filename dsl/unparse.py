"""From typed expressions back to source text: for messages, and for programs that are derived from programs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position
from polyevo.dsl import printer, syntax
from polyevo.dsl.exact import exact_nodes
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, Read, walk
from polyevo.dsl.program import Comprehension, Extent, Program, Size, Variable

_NOWHERE = Position(1, 1)
_SYMBOLS = {op: symbol for symbol, op in syntax.BINARY_OPERATORS.items()} | {"neg": "-", "not": "!", "select": "?"}


def expr_text(expr: Expr) -> str:
    """An expression as a message shows it: without its casts."""
    nodes: dict[Expr, syntax.Node] = {}
    for node in walk(expr):
        operands = tuple(nodes[operand] for operand in node.operands)
        nodes[node] = operands[0] if isinstance(node, Cast) else _syntax_of(node, operands)
    return printer.expression_text(nodes[expr])


def _number(value: float) -> syntax.Node:
    size = syntax.Number(_NOWHERE, (), 0, abs(value) if isinstance(value, float) else abs(int(value)))
    return syntax.Operation(_NOWHERE, (size,), 0, "-") if math.copysign(1, value) < 0 else size


def _syntax_of(node: Expr, operands: tuple[syntax.Node, ...]) -> syntax.Node:
    match node:
        case Const(value=value):
            return _number(value)
        case Index(name=name) | Size(name=name):
            return syntax.Name(_NOWHERE, (), 0, name)
        case Extent(tensor=tensor, axis=axis):
            return syntax.Dimension(_NOWHERE, (), 0, tensor, axis)
        case Apply(op=op) if op in _SYMBOLS:
            return syntax.Operation(_NOWHERE, operands, 0, _SYMBOLS[op])
        case Read(tensor=name) | Apply(op=name):
            return syntax.Call(_NOWHERE, operands, 0, name)
    return syntax.Conversion(_NOWHERE, operands, 0, node.dtype)
