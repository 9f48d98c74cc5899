"""Rough costs of arithmetic, which the heuristics of every target compare."""

import math

from polyevo.dsl.expr import Apply, Cast, Const, Expr, Read, walk
from polyevo.polyhedral.ir.nodes import Load
from polyevo.polyhedral.ir.word_nodes import WordNode

# In units of one vector addition.
_COSTS = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "fabs", "abs", "fma", "floor", "ceil", "trunc"), 1),
    **dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "isnan", "isinf"), 1),
    **dict.fromkeys(("bitand", "bitor", "bitxor", "bitnot"), 1),
    **dict.fromkeys(("shl", "shr", "select", "min", "max", "fmin", "fmax", "copysign"), 2),
    **{"div": 8, "fdivide": 8, "sqrt": 10, "rsqrt": 18},
    **{
        "pow": 140,
        "exp": 18,
        "log": 26,
        "sigmoid": 30,
        "expm1": 30,
        "log1p": 40,
        "tanh": 40,
        "erf": 40,
        "sin": 50,
        "cos": 50,
    },
}
_LIBRARY_CALL = 300
EXPENSIVE = 18


def own_cost(node: Expr) -> int:
    match node:
        case Apply(op="div" | "mod", arguments=(_, Const(value=int(divisor)))) if divisor > 0:
            return 1 if divisor.bit_count() == 1 else _COSTS["div"]
        case WordNode(cost=cost):
            return math.ceil(cost)
        case Apply(op=op):
            return _COSTS.get(op, _LIBRARY_CALL)
        case Cast():
            return 1
    return 0


def value_nodes(*roots: Expr) -> list[Expr]:
    """The nodes that are computed as values, which the address arithmetic under a load is not."""
    needed = set(roots)
    found = []
    for node in reversed(list(walk(*roots))):
        if node in needed and not isinstance(node, Const):
            found.append(node)
            needed.update((node.guard,) if isinstance(node, Load) else () if isinstance(node, Read) else node.operands)
    return found


def arithmetic(*roots: Expr) -> int:
    return sum(own_cost(node) for node in value_nodes(*roots))
