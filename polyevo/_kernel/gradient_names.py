"""The inputs and outputs that `Kernel.gradient` is asked for, as positions."""

from collections.abc import Sequence

from polyevo._core.errors import ArgumentError
from polyevo.dsl.program import Program, Variable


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
