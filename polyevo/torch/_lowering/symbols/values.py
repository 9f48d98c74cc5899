"""PyTorch's symbolic numbers.

Comparing one, or testing its truth, adds a guard to the graph that it belongs to, and may fix it for good. So they are
read only through their expressions and their examples.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.proxy import GraphAppendingTracer

from polyevo.runtime.torch_private import PythonReferenceAnalysis, sympy_interp, tree_leaves
from polyevo.torch._lowering.errors import Unsupported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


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


def evaluated(expression: Any, values: dict[sympy.Symbol, Any]) -> Any:
    """The values may be numbers, symbolic ones or FX's proxies."""
    try:
        return sympy_interp(PythonReferenceAnalysis, values, expression)
    except (KeyError, AttributeError, NotImplementedError):
        raise Unsupported(f"the size {expression} cannot be worked out from the inputs") from None


def function_of(symbols: Sequence[sympy.Symbol | None], tree: Any) -> Callable[..., Any]:
    """Plain Python that takes the symbols' values, and gives `tree` with numbers for all that is symbolic in it."""
    graph = fx.Graph()
    tracer = GraphAppendingTracer(graph)
    proxies = {symbol: fx.Proxy(graph.placeholder(f"size{n}"), tracer) for n, symbol in enumerate(symbols)}

    def computed(leaf: Any) -> Any:
        if not isinstance(leaf, (*SYMBOLIC, sympy.Basic)):
            return leaf
        value = evaluated(expression_of(leaf), proxies)
        return value.node if isinstance(value, fx.Proxy) else value

    result = fx.node.map_aggregate(tree, computed)
    if not symbols:
        return lambda: result
    graph.output(result)
    function: Callable[..., Any] = fx.GraphModule({}, graph).forward
    return function
