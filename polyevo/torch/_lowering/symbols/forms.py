"""A graph's tensors and numbers, with formulas of open sizes for PyTorch's symbols."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import sympy
import torch
from torch import fx

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import OpenSize
from polyevo.dsl.limits import MAX_ELEMENTS
from polyevo.dsl.sizes.formula import ZERO, Formula, formula, maximum, minimum
from polyevo.dsl.sizes.linear import Intervals
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.symbols.lengths import Length, Shape, SymbolicFloat, SymbolicSize, divided, length
from polyevo.torch._lowering.symbols.values import SYMBOLIC, examples, expression_of, is_symbolic, numbers_in

_TYPICAL_SIZE = 128
_MOST_SPARSE = 8  # times its elements, that an input's span may be. A search has to make up all of it
_RESHAPES = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
_QUOTIENTS, _RESTS = ("FloorDiv", "CleanDiv"), ("Mod", "PythonMod")


@dataclass(frozen=True)
class TensorForm:
    shape: Shape
    strides: Shape
    dtype: torch.dtype
    device: torch.device
    order: tuple[int, ...]  # its dimensions in memory, outermost first
    span: int | None = None  # of an input with gaps that is read where it lies: its elements from the first to the last


def memory_order(value: torch.Tensor) -> tuple[int, ...]:
    strides = examples(value.stride())
    return tuple(sorted(range(value.dim()), key=lambda d: -strides[d]))


def is_dense(value: torch.Tensor) -> bool:
    step, shape = 1, examples(value.shape)
    for stride, extent in sorted(zip(examples(value.stride()), shape, strict=True)):
        if extent > 1 and stride != step:
            return 0 in shape  # with no elements, any strides will do
        step *= extent
    return True


def is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


class GraphForms:
    """Most symbols become one open size each. The formulas hold in the calls that pass `premises` and `conditions`."""

    def __init__(self, nodes: Iterable[fx.Node]) -> None:
        nodes = list(nodes)
        values = [node.meta.get("val") for node in nodes]
        self.sizes: dict[OpenSize, Any] = {}  # each with its expression in the symbols
        self.floats: dict[Any, SymbolicFloat] = {}  # by their expressions
        self.conditions: list[Any] = []  # in the symbols
        self.premises: dict[Length, None] = {}  # at least 0
        self._known: dict[Any, Formula] = {}
        self._forms: dict[fx.Node, TensorForm] = {}
        self._scope = next((each.node.shape_env for each in numbers_in(values)), None)
        shapes = [each.shape for each in values if isinstance(each, torch.Tensor) and not each.is_nested]
        self._extents = {expression_of(each): each for each in numbers_in([list(shape) for shape in shapes])}
        self.is_open = is_symbolic(
            [list(self._extents.values()), [each for each in values if isinstance(each, SYMBOLIC)]]
        )
        if self.is_open:
            self._name_factors(nodes)
            self._name_inputs(nodes)
            self.premises = {length(self._formula(each)) - 1: None for each in self._extents if each.free_symbols}

    def __getitem__(self, node: fx.Node) -> TensorForm:
        if node not in self._forms:
            value = node.meta["val"]
            shape, strides = (tuple(map(self.length, each)) for each in (value.shape, value.stride()))
            self._forms[node] = TensorForm(shape, strides, value.dtype, value.device, memory_order(value))
        return self._forms[node]

    def read_in_place(self, node: fx.Node) -> None:
        """An input with gaps between its rows, such as a third of a product's columns, then needs no copy."""
        value = node.meta["val"]
        if self.is_open or not value.is_cpu or is_dense(value) or 0 in value.stride():
            return
        steps = [(stride, extent) for stride, extent in zip(value.stride(), value.shape, strict=True) if extent > 1]
        span = 1 + sum(stride * (extent - 1) for stride, extent in steps)
        steps.sort()
        overlaps = any(inner * extent > outer for (inner, extent), (outer, _) in pairwise(steps))
        if steps[0][0] == 1 and not overlaps and span <= _MOST_SPARSE * value.numel():
            self._forms[node] = replace(self[node], span=int(span))

    @staticmethod
    def bounds(size: SymbolicSize) -> tuple[int, int]:
        return Intervals({}).of(size.form.expr)

    def length(self, number: Any) -> Length:
        return number if isinstance(number, int) else length(self._formula(expression_of(number)))

    def number(self, value: Any) -> "Length | float | SymbolicFloat":
        """What a rule is given for an operand that is no tensor."""
        if isinstance(value, torch.SymBool):
            raise Unsupported("it takes a comparison of sizes")
        if not isinstance(value, torch.SymFloat):
            return value if isinstance(value, float) else self.length(value)
        if not (expression := expression_of(value)).free_symbols:
            return float(expression)
        return self.floats.setdefault(expression, SymbolicFloat(f"Number.{len(self.floats)}"))

    def _name_factors(self, nodes: list[fx.Node]) -> None:
        """Where a reshape cuts `N` into `4` and `N // 4`, the latter gets the name, and `N` is four times that."""
        for node in nodes:
            if node.target not in _RESHAPES:
                continue
            old, new = (list(map(expression_of, each.meta["val"].shape)) for each in (node.args[0], node))
            for part in (*new, *old) if sympy.expand(sympy.prod(old) - sympy.prod(new)) != 0 else ():
                is_factor = type(part).__name__ in _QUOTIENTS and part.args[0].is_Symbol
                if is_factor and part.args[0] not in self._known and part.args[0] not in part.args[1].free_symbols:
                    whole, divisor = part.args
                    self._known[part] = self._new_size(part)
                    self._known[whole] = self._known[part] * self._formula(divisor)
                    self.conditions.append(sympy.Eq(whole, part * divisor))

    def _name_inputs(self, nodes: list[fx.Node]) -> None:
        """An input's extent such as `(H - 1) // 2 + 1` gets a name itself, unless `H` is an extent too."""
        for node in nodes:
            value = node.meta.get("val")
            for extent in value.shape if node.op == "placeholder" and isinstance(value, torch.Tensor) else ():
                offset, rest = (whole := expression_of(extent)).as_coeff_Add()
                is_atom = rest.free_symbols and not (rest.is_Add or rest.is_Mul or rest.is_Pow)
                is_apart = not any(each in self._known or each in self._extents for each in rest.free_symbols)
                if is_atom and rest not in self._known and (is_apart or whole.is_Symbol):
                    self._known[rest] = self._new_size(whole) - int(offset)

    def _new_size(self, expression: Any) -> Formula:
        assert self._scope
        bounds = self._scope.bound_sympy(expression)
        least = int(max(bounds.lower, 1 if expression in self._extents else -MAX_ELEMENTS))
        greatest = int(min(bounds.upper, MAX_ELEMENTS))
        size = OpenSize(DType.INT64, len(self.sizes), least, greatest, min(max(_TYPICAL_SIZE, least), greatest))
        self.sizes[size] = expression
        return formula(size)

    def _formula(self, expression: Any) -> Formula:
        if expression.is_Integer:
            return formula(int(expression))
        if expression not in self._known:
            self._known[expression] = self._expanded(expression) or self._new_size(expression)
        return self._known[expression]

    def _expanded(self, expression: Any) -> Formula | None:
        """None for a symbol, and for a function that the language lacks: Python computes that."""
        name, operands = type(expression).__name__, expression.args
        if not all(each.is_integer for each in operands):
            return None
        if name in ("Pow", "PowByNatural") and operands[1].is_Integer and operands[1] > 0:
            name, operands = "Mul", operands[:1] * int(operands[1])
        if name == "Max" and len(operands) == 2 and operands[0] == 1 and operands[1] in self._extents:
            return self._formula(operands[1])  # as strides have it
        if name not in ("Add", "Mul", "Min", "Max", *_QUOTIENTS, *_RESTS):
            return None
        parts = list(map(self._formula, operands))
        if name in ("Add", "Mul"):
            return reduce(Formula.__add__ if name == "Add" else Formula.__mul__, parts)
        if name in ("Min", "Max"):
            return minimum(parts) if name == "Min" else maximum(parts)
        whole, rest = divided(parts[0], length(parts[1]))
        if rest == ZERO:
            return whole if name in _QUOTIENTS else ZERO
        return parts[0] // parts[1] if name in _QUOTIENTS else parts[0] % parts[1]
