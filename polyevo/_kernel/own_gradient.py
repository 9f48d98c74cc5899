"""The signature that `Kernel.with_gradient` asks of a backward kernel."""

from collections.abc import Sequence
from dataclasses import replace

from polyevo._core.errors import ArgumentError
from polyevo.dsl.program import Program, Variable


def backward_parameters(forward: Program) -> list[Variable]:
    return [*forward.parameters, *_gradients_of([each for each in forward.outputs if each.dtype.is_float])]


def check_backward(forward: Program, backward: Program, inputs: Sequence[int]) -> None:
    """Types and ranks. Each call checks the shapes."""
    parameters, outputs = backward_parameters(forward), _gradients_of([forward.parameters[at] for at in inputs])
    if not outputs or len(parameters) == len(forward.parameters):
        raise ArgumentError(f"{forward.name} has no float {'output' if outputs else 'input'}, so it has no gradient")
    usage = f"A gradient of {forward.name} is ({_names(parameters)}) -> ({_names(outputs)})."
    for role, wanted, found in (("parameter", parameters, backward.parameters), ("output", outputs, backward.outputs)):
        if len(found) != len(wanted):
            cure = " `inputs=` names fewer inputs." if role == "output" and len(found) < len(wanted) else ""
            count = f"{len(found)} {role}{'s' * (len(found) != 1)}"
            raise ArgumentError(f"{backward.name} has {count}, but needs {len(wanted)}. {usage}{cure}")
        for expected, actual in zip(wanted, found, strict=True):
            if (actual.dtype, actual.rank) != (expected.dtype, expected.rank):
                raise ArgumentError(
                    f"the {role} `{actual.name}` of {backward.name} is {actual.dtype} of rank {actual.rank}, but "
                    f"stands for `{expected.name}`, which is {expected.dtype} of rank {expected.rank}. {usage}"
                )


def _gradients_of(variables: Sequence[Variable]) -> list[Variable]:
    return [replace(each, name=f"d{each.name}") for each in variables]


def _names(variables: Sequence[Variable]) -> str:
    return ", ".join(each.name for each in variables)
