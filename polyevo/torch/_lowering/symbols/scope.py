"""Tensors without data to trace with, whose symbols are new.

Tracing assumes things of the sizes, such as that one divides another. Dynamo has written its guards by then, and would
never check these. In a scope of their own they are collected, and `Lowered.holds` checks them at each new shape.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from polyevo.runtime.torch_private import ConstantSource, FakeTensorMode, TorchDispatchMode, enable_python_dispatcher
from polyevo.torch._lowering.symbols.forms import is_number, memory_order
from polyevo.torch._lowering.symbols.values import SYMBOLIC, evaluated, example, expression_of, is_symbolic


class SizeScope:
    """For values like these. Each symbol that they name must be among them by itself."""

    def __init__(self, values: Sequence[Any]) -> None:
        numbers = {expression_of(each): each for each in values if isinstance(each, torch.SymInt)}
        symbols = {symbol: each for symbol, each in numbers.items() if symbol.is_Symbol}
        sizes = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False) if symbols else None
        self.mode = FakeTensorMode(shape_env=sizes, static_shapes=True)
        self._own = {symbol: _new_symbol(sizes, f"size{n}", each) for n, (symbol, each) in enumerate(symbols.items())}

    def like(self, value: Any) -> Any:
        """A tensor or a number, in this scope's symbols."""
        if isinstance(value, torch.Tensor):
            shape, strides = (list(map(self.like, each)) for each in (value.shape, value.stride()))
            with self.mode, _SymbolicRules():
                return torch.empty_strided(shape, strides, dtype=value.dtype, device=value.device)
        is_foreign = isinstance(value, SYMBOLIC) and value.node.shape_env is not self.mode.shape_env
        return evaluated(expression_of(value), self._own) if is_foreign else value

    def laid_out(self, own: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
        """A tensor of this scope, with its dimensions in the order that those of `model` have in memory."""
        if not is_symbolic(model):
            return model
        with self.mode, _SymbolicRules():
            return torch.empty_permuted(own.shape, memory_order(model), dtype=own.dtype, device=own.device)

    def traced(self, function: Callable[..., Any], inputs: Sequence[Any], table: Mapping[Any, Any]) -> fx.GraphModule:
        def with_rules(*given: Any) -> Any:
            with _SymbolicRules():
                return function(*given)

        return make_fx(with_rules if self._own else function, table, tracing_mode="fake")(*inputs)


def _new_symbol(sizes: ShapeEnv, name: str, number: torch.SymInt) -> torch.SymInt:
    """One that is known to be at least 2 stays so, which spares a guard at every broadcast."""
    is_size = number.node.shape_env.var_to_range[expression_of(number)].lower >= 2
    create, source = sizes.create_symbol if is_size else sizes.create_unspecified_symbol, ConstantSource(name)
    return sizes.create_symintnode(create(example(number), source, DimDynamic.DYNAMIC), hint=example(number))


class _SymbolicRules(TorchDispatchMode):  # type: ignore[misc]
    """Switches on the shape rules that PyTorch has in Python, since many of those in C++ fix their sizes.

    Switched on around the code, rather than around each operator, they would also take operators apart in other ways
    than eager mode does.
    """

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        with enable_python_dispatcher():
            return operator(*arguments, **keywords or {})


def detach_numbers(graph: fx.Graph) -> None:
    """For a graph that is only to be lowered. A number is then known by its expression, and depends on no tensor."""
    for node in graph.nodes:
        if node.op == "call_function" and is_number(node):
            node.args, node.kwargs = (), {}
