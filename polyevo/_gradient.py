"""The kernel that `Kernel.gradient` gives."""

from collections.abc import Sequence
from typing import Any

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Workload
from polyevo._kernel import Kernel
from polyevo.dsl.gradient import derive
from polyevo.dsl.program import Program, Variable
from polyevo.dsl.sized import SizedProgram
from polyevo.runtime.call.dispatch import Dispatcher
from polyevo.runtime.executable import Executable


class Gradient(Kernel):
    """A kernel like any other, which also makes sure that its derivation holds at each new size."""

    def __init__(self, forward: Kernel, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> None:
        self._derivation = derive(forward._program, inputs, outputs)
        self._origin = forward, inputs, outputs
        self._on_targets: dict[str, Dispatcher] = {}
        super().__init__(self._derivation.backward, forward._definitions)

    def __reduce__(self) -> tuple[Any, ...]:
        # Users' pickles name this method, so it must keep its name and parameters.
        forward, inputs, outputs = self._origin
        return forward._gradient_for, (inputs, outputs)

    def _specialize(self, workload: Workload) -> SizedProgram:
        self._derivation.check(workload.shapes, workload.constants)
        return super()._specialize(workload)

    def _forget_launchers(self) -> None:
        super()._forget_launchers()
        self._on_targets = {}


class _OnTarget(Dispatcher):
    def __init__(self, kernel: Kernel, target: str) -> None:
        super().__init__(kernel._program)
        self._kernel, self._target = kernel, target

    def _gradient_for(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Dispatcher:
        return on_target(self._kernel._gradient_for(inputs, outputs), self._target)

    def _executable_for(self, workload: Workload, gpu: int | None) -> Executable:
        return self._kernel._compiled_for(workload, self._target, gpu)._executable


def on_target(gradient: Kernel, target: str) -> Dispatcher:
    """The backward pass of a call that was compiled for a target runs there too, wherever its tensors are."""
    assert isinstance(gradient, Gradient)
    if target == "cpu":
        return gradient
    return gradient._on_targets.get(target) or gradient._on_targets.setdefault(target, _OnTarget(gradient, target))


def chosen_positions(
    program: Program, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """In the order of the signature, which is what autograd asks for."""
    return _positions(program, program.parameters, inputs, "input"), _positions(
        program, program.outputs, outputs, "output"
    )


def _positions(
    program: Program, variables: Sequence[Variable], names: Sequence[str] | None, role: str
) -> tuple[int, ...]:
    floats = {variable.name: position for position, variable in enumerate(variables) if variable.dtype.is_float}
    if names is None:
        return tuple(floats.values())
    known = f"its float {role}s are: {', '.join(floats) or 'none'}"
    if not isinstance(names, list | tuple) or not names:
        raise ArgumentError(
            f"{role}s must be a list of one or more names of {program.name}, but it is {names!r}; {known}"
        )
    for name in names:
        if not isinstance(name, str) or name not in floats:
            raise ArgumentError(f"{program.name} has no float {role} {name!r}; {known}")
    positions = tuple(floats[name] for name in names)
    if list(positions) != sorted(set(positions)):
        raise ArgumentError(f"{role}s must name each {role} of {program.name} at most once, and in order; {known}")
    return positions
