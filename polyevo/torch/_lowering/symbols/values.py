"""PyTorch's symbolic numbers.

Comparing one, or testing its truth, adds a guard to the graph that it belongs to, and may fix it for good. So they are
read only through their expressions and their examples.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import sympy
import torch
from torch import fx

from polyevo.runtime.torch_private import tree_leaves
from polyevo.torch._lowering.errors import Unsupported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# By the names of the classes that PyTorch's expressions are made of.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Mul": operator.mul, "Abs": operator.abs, "Min": torch.sym_min, "Max": torch.sym_max},
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), operator.pow),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **{"ToFloat": torch.sym_float, "TruncToInt": math.trunc, "FloorToInt": math.floor, "CeilToInt": math.ceil},
    **{"RoundToInt": round, "OpaqueUnaryFn_sqrt": torch.sym_sqrt},
    **{"Equality": operator.eq, "LessThan": operator.le, "StrictLessThan": operator.lt},
    **{"Unequality": operator.ne, "GreaterThan": operator.ge, "StrictGreaterThan": operator.gt},
    **{"And": operator.and_, "Or": operator.or_, "Not": torch.sym_not},
}


def expression_of(number: Any) -> Any:
    """With the symbols that guards have shown to be equal, or constant, replaced."""
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def symbol_of(number: Any) -> sympy.Symbol | None:
    """The symbol that an input was made for, whatever has replaced it since."""
    is_symbol = isinstance(number, torch.SymInt) and number.node._expr.is_Symbol
    return number.node._expr if is_symbol else None


def numbers_in(tree: Any) -> list[Any]:
    """The symbolic ones, with those of its tensors' shapes and strides."""
    found = []
    for leaf in tree_leaves(tree):
        if not isinstance(leaf, torch.Tensor):
            found.append(leaf)
        elif not leaf.is_nested:
            found += [*leaf.shape, *(leaf.stride() if leaf.layout is torch.strided else ())]
    return [each for each in found if isinstance(each, SYMBOLIC)]


def symbols_in(tree: Any) -> list[sympy.Symbol]:
    """By first use. Those that stand alone come first, since PyTorch orders a product by its symbols' names."""
    found = [expression_of(each) for each in numbers_in(tree)]
    others = [symbol for each in found for symbol in sorted(each.free_symbols, key=str)]
    return list(dict.fromkeys([*(each for each in found if each.is_Symbol), *others]))


def is_symbolic(tree: Any) -> bool:
    return any(expression_of(each).free_symbols for each in numbers_in(tree))


def depends_on_data(tree: Any) -> bool:
    return any(each.node.hint is None and expression_of(each).free_symbols for each in numbers_in(tree))


def example(number: Any) -> Any:
    """What a number is in the call that was traced. One from data counts as 0."""
    return number.node.pytype(number.node.hint or 0) if isinstance(number, SYMBOLIC) else number


def examples(numbers: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(map(example, numbers))


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """In every call, as far as their expressions show."""
    return list(map(expression_of, first)) == list(map(expression_of, second))


def evaluated(expression: Any, values: Mapping[Any, Any], call: Callable[..., Any] = operator.call) -> Any:
    """The values may be numbers, symbolic or not. They may also be nodes, if `call` adds one to their graph."""
    if expression in values:
        return values[expression]
    if expression.is_Number or isinstance(expression, sympy.logic.boolalg.BooleanAtom):
        return (
            int(expression)
            if expression.is_Integer
            else float(expression)
            if expression.is_Number
            else bool(expression)
        )
    if not (function := _FUNCTIONS.get(type(expression).__name__)):
        raise Unsupported(f"the size {expression} cannot be worked out from the inputs")
    first, *others = (evaluated(each, values, call) for each in expression.args)
    return reduce(partial(call, function), others, first) if others else call(function, first)


def evaluated_in(graph: fx.Graph, expression: Any, nodes: Mapping[Any, fx.Node]) -> Any:
    """A new node of the graph, or one of these, or a number."""
    return evaluated(expression, nodes, lambda function, *operands: graph.call_function(function, operands))


def function_of(symbols: Sequence[sympy.Symbol | None], tree: Any) -> Callable[..., Any]:
    """Plain Python that takes the symbols' values, and gives `tree` with numbers for all that is symbolic in it."""
    graph = fx.Graph()
    nodes = {symbol: graph.placeholder(f"size{n}") for n, symbol in enumerate(symbols)}

    def computed(leaf: Any) -> Any:
        return evaluated_in(graph, expression_of(leaf), nodes) if isinstance(leaf, (*SYMBOLIC, sympy.Basic)) else leaf

    result = fx.node.map_aggregate(tree, computed)
    if not symbols:
        return lambda: result
    graph.output(result)
    function: Callable[..., Any] = fx.GraphModule({}, graph).forward
    return function
