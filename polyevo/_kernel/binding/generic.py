"""A def with type parameters or `...`, as a kernel."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._kernel.binding.unbound import Description, UnboundKernel, type_and_shape
from polyevo._kernel.kernel import Kernel
from polyevo._lookup.shipped import ShippedResults
from polyevo.dsl.calls.generics import Actual, TypeBinding, binding_for
from polyevo.dsl.load import GenericDef, type_binding, type_named
from polyevo.dsl.syntax.near_misses import suggestion

# Python's numbers count as the language's literals. So do PyTorch's symbolic ones.
_NUMBERS = {
    **dict.fromkeys(("bool", "SymBool"), Actual(DType.BOOL, 0)),
    **dict.fromkeys(("int", "SymInt"), Actual(DType.INT32, 0, is_literal=True)),
    **dict.fromkeys(("float", "SymFloat"), Actual(DType.FLOAT32, 0, is_literal=True)),
}


class GenericKernel(UnboundKernel):
    """A generic def. Each binding of its types and its leading dimensions is an ordinary kernel."""

    def __init__(
        self, definition: GenericDef, definitions: object, shipped: ShippedResults | None, defers_checks: bool
    ) -> None:
        """`definitions` holds it by name, and is what a pickle stores."""
        super().__init__({each.name: each.dtype and each.dtype.value for each in definition.definition.parameters})
        self._definition, self._definitions, self._shipped = definition, definitions, shipped
        self._parameter_names, self._defers_checks = definition.parameter_names, defers_checks
        self._kernels: dict[TypeBinding, Kernel] = {}

    @property
    def source(self) -> str:
        return self._definition.source

    def __repr__(self) -> str:
        each = self._definition
        types = f"<{', '.join(each.type_parameters)}>" * bool(each.type_parameters)
        return f"<kernel {each.name}{types}({', '.join(each.parameter_names)}) -> ({', '.join(each.output_names)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._definitions, self._definition.name)

    def _describe(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Description:
        if len(arguments) != len(self._parameter_names):
            arguments = self._in_order(arguments, named)
        return tuple([(dtype, len(shape)) for dtype, shape in map(type_and_shape, arguments)])

    def _in_order(self, arguments: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        names = self._parameter_names
        for name in names[len(arguments) :]:
            if name not in named:
                near = next((f", but got `{each}`" for each in named if suggestion(each, [name])), "")
                raise ArgumentError(f"{self._definition.name}({', '.join(names)}) needs the argument `{name}`{near}")
        return [*arguments[: len(names)], *(named[name] for name in names[len(arguments) :])]

    def _bind(self, description: Any) -> Kernel:
        actuals = [self._actual(name, *each) for name, each in zip(self._parameter_names, description, strict=True)]
        try:
            binding = binding_for(
                self._definition.definition, actuals, lambda _, fault: ArgumentError(f"argument {fault}")
            )
        except ProgramError as error:
            raise ArgumentError(f"among the scalars of {self._definition.name}, {error.message}") from None
        return self._kernel_at(binding)

    def _actual(self, name: str, dtype: Any, rank: int) -> Actual:
        subject = f"argument `{name}` of {self._definition.name}"
        if not isinstance(dtype, type):
            return Actual(type_named(dtype, subject), rank)
        if number := next((_NUMBERS[kind.__name__] for kind in dtype.__mro__ if kind.__name__ in _NUMBERS), None):
            return number
        raise ArgumentError(
            f"{subject} must be an array (NumPy, PyTorch or DLPack) or a number, but it is a {dtype.__name__}"
        )

    def _bind_named(self, types: object, leading: Any) -> tuple[Kernel, dict[str, Any]]:
        binding = type_binding(self._definition, types, leading)
        sizes = zip(self._definition.bound(binding).leading_sizes, leading or (), strict=True)
        return self._kernel_at(binding), dict(sizes)

    def _kernel_at(self, binding: TypeBinding) -> Kernel:
        if binding not in self._kernels:
            home = AtBinding(self, tuple(map(str, binding.types)), binding.leading)
            program = self._definition.bound(binding).program
            self._kernels.setdefault(binding, Kernel(program, home, self._shipped, self._defers_checks))
        return self._kernels[binding]


@dataclass(frozen=True)
class AtBinding:
    """Holds one binding's kernel, for its pickles. They name this class and its fields."""

    generic: GenericKernel
    types: tuple[str, ...]
    leading: int

    def __getitem__(self, name: str) -> Kernel:
        return self.generic._kernel_at(TypeBinding(tuple(map(DType, self.types)), self.leading))
