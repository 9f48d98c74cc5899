"""From the values of PyTorch's symbols in a call to those of a graph's formulas. It is a few microseconds of Python."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from polyevo.dsl.display import expr_text
from polyevo.dsl.sizes.formula import formula
from polyevo.torch._lowering.symbols.forms import GraphForms
from polyevo.torch._lowering.symbols.lengths import SymbolicSize, is_at_most
from polyevo.torch._lowering.symbols.values import example, function_of, symbol_of


class CallSizes:
    """For a tree of containers, plain numbers, and the lengths and floats of `forms`, once those are complete."""

    def __init__(self, forms: GraphForms, inputs: Sequence[fx.Node], tree: object) -> None:
        values = [node.meta["val"] for node in inputs]
        self._positions = [at for at, value in enumerate(values) if symbol_of(value) is not None]
        self.symbols = symbols = [symbol_of(values[at]) for at in self._positions]
        self.examples = [example(values[at]) for at in self._positions]
        scope = values[self._positions[0]].node.shape_env if symbols else None
        guards = [guard.expr for guard in scope.guards] if scope else []
        self._bounds = (
            [(float(each.lower), float(each.upper)) for each in map(scope.var_to_range.get, symbols)] if scope else []
        )
        self._passes = function_of(symbols, [*guards, *forms.conditions])
        self._measure = function_of(symbols, [*forms.sizes.values(), *forms.floats])

        sizes = [SymbolicSize(formula(size)) for size in forms.sizes]
        self._bounds += map(forms.bounds, sizes)
        premises = [each for each in forms.premises if not is_at_most(0, each)]
        names = ", ".join([*map(expr_text, forms.sizes), *map(repr, forms.floats.values())])
        # The text is made of numbers and of our own names. The extremes take PyTorch's symbols too.
        self._formulas: Callable[..., Any] = eval(
            f"lambda {names}: ({premises!r}, {tree!r})", {"min": torch.sym_min, "max": torch.sym_max}
        )

    def symbols_in(self, inputs: Sequence[Any]) -> list[Any]:
        return [inputs[at] for at in self._positions]

    def at(self, *symbols: Any) -> Any:
        """The tree with numbers, or None where tracing or lowering has assumed what does not hold for these.

        Given another tracer's symbols, it adds the guards that it needs to that tracer's.
        """
        with contextlib.suppress(ZeroDivisionError):
            if self._are_within(symbols) and all(self._passes(*symbols)):
                measured = self._measure(*symbols)
                premises, tree = self._formulas(*measured)
                if self._are_within([*symbols, *measured]) and all(each >= 0 for each in premises):
                    return tree
        return None

    def _are_within(self, numbers: Sequence[Any]) -> bool:
        return all(low <= example(each) <= high for each, (low, high) in zip(numbers, self._bounds, strict=False))
