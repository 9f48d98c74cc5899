"""`polyevo.einsum`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from sys import modules
from typing import Any

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo._kernel.binding.subscripts import (
    Equation,
    Factor,
    einsum_source,
    from_sublists,
    leading_sizes,
    parse_equation,
)
from polyevo._kernel.binding.unbound import Description, UnboundKernel, type_and_shape
from polyevo._kernel.definitions import define
from polyevo._kernel.kernel import Kernel
from polyevo.dsl.load import leading_count, type_named

_MOST_EQUATIONS = 1024


def einsum(*arguments: Any, out: Any = None) -> Any:
    """`einsum("ij,jk->ik", a, b)`, with NumPy's rules. Without operands it gives the kernel, to tune or to compile."""
    text, operands = (
        (arguments[0], arguments[1:]) if arguments and isinstance(arguments[0], str) else from_sublists(arguments)
    )
    if "torch._dynamo" in modules and modules["torch"].compiler.is_dynamo_compiling():
        from polyevo._kernel.binding.traced import found_in_graph

        kernel = found_in_graph(_find_kernel, text)
    else:
        kernel = _kernel_of(text)
    return kernel(*operands, out=out) if operands or out is not None else kernel


def _find_kernel(text: str) -> "Einsum":
    """Dynamo takes a plain function as a constant, but not a cached one."""
    return _kernel_of(text)


@lru_cache(maxsize=_MOST_EQUATIONS)
def _kernel_of(text: str) -> "Einsum":
    equation = parse_equation(text)
    return Einsum(equation) if text == str(equation) else _kernel_of(str(equation))


class Einsum(UnboundKernel):
    """One equation. Its operands are X0, X1 and so on, which `types=` names, and each letter is a size."""

    def __init__(self, equation: Equation) -> None:
        super().__init__({f"X{at}": None for at in range(len(equation.terms))})
        self._equation, self._count = equation, len(equation.terms)
        self._kernels: dict[str, Kernel] = {}  # by source

    @property
    def source(self) -> str:
        """For float32 operands, with no dimension for `...`."""
        return self._bind_named(None, ())[0].source

    def __call__(self, /, *operands: Any, out: Any = None, **named: Any) -> Any:
        return super().__call__(*map(_as_array, operands), out=out, **named)

    def reference(self, /, *operands: Any, **named: Any) -> Any:
        return super().reference(*map(_as_array, operands), **named)

    def __repr__(self) -> str:
        return f"<kernel einsum({str(self._equation)!r})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return einsum, (str(self._equation),)

    def _kernel_for(self, source: str) -> Kernel:
        if source not in self._kernels:
            self._kernels.setdefault(source, define(source, filename="<einsum>")["einsum"])
        return self._kernels[source]

    def _forward(self, method: str, arguments: Sequence[Any], *rest: Any) -> Any:
        return super()._forward(method, [*map(_as_array, arguments)], *rest)

    def _describe(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Description:
        if len(arguments) < self._count:
            raise ArgumentError(f"einsum's {self._equation} takes {self._count} operands, but got {len(arguments)}")
        described = map(type_and_shape, arguments[: self._count])
        return tuple([(dtype, tuple(map(_is_one, shape))) for dtype, shape in described])

    def _bind(self, description: Any) -> Kernel:
        factors = [
            Factor(type_named(dtype, f"operand {at} of einsum"), ones) for at, (dtype, ones) in enumerate(description)
        ]
        return self._kernel_for(einsum_source(self._equation, factors))

    def _bind_named(self, types: object, leading: Any) -> tuple[Kernel, dict[str, Any]]:
        terms, names = self._equation.terms, [f"X{at}" for at in range(self._count)]
        types = {} if types is None else types
        if not isinstance(types, Mapping) or not types.keys() <= set(names):
            raise ArgumentError(f'types must be a dict such as {{"X0": "float16"}}, of the operands {", ".join(names)}')
        count = leading_count(f"einsum's {self._equation}", "." in "".join(terms), leading)
        factors = [
            Factor(
                type_named(types.get(name, DType.FLOAT32), name), (False,) * (len(term) + (count - 1) * ("." in term))
            )
            for name, term in zip(names, terms, strict=True)
        ]
        sizes = zip(leading_sizes(count), leading or (), strict=True)
        return self._kernel_for(einsum_source(self._equation, factors)), dict(sizes)


def _is_one(extent: int) -> bool:
    return True if extent == 1 else False  # noqa: SIM210 (a symbolic extent must be decided here)


def _as_array(operand: Any) -> Any:
    """NumPy takes numbers and lists as arrays, so a Python float is a float64."""
    if isinstance(operand, int | float | list | tuple | np.generic):
        try:
            return np.asarray(operand)
        except ValueError as error:
            raise ArgumentError(f"an operand of einsum is not an array: {error}") from None
    return operand
