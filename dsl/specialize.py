"""From a checked program and the sizes of a call to a sized program."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Shape, Workload
from polyevo.dsl.exact import Sizes
from polyevo.dsl.limits import MAX_ELEMENTS
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Program, Variable
from polyevo.dsl.shapes import bind_sizes, shapes_from_sizes
from polyevo.dsl.size_statement import size_statement
from polyevo.dsl.sized import Reduction, SizedProgram, Tensor
from polyevo.dsl.skipping import SkippedParts

__all__ = ["shapes_from_sizes", "specialize", "specialize_workload"]


def specialize(
    program: Program,
    shapes: Sequence[Sequence[int]],
    constants: Sequence[int] = (),
    layouts: Sequence[Sequence[int]] = (),
) -> SizedProgram:
    """The arguments are a `Workload`'s. Raises `ArgumentError` where they disagree, and `ProgramError` for ranges."""
    if program.refusal:
        raise ProgramError(*program.refusal.args)
    bound = bind_sizes(program, shapes, constants)
    layout_of = _layouts(program, layouts)
    known = dict(bound.shapes) | {parameter.name: () for parameter in program.parameters if not parameter.rank}
    sizes = Sizes(bound.values, known)
    for output in program.outputs:
        if output.dimensions is not None:
            known[output.name] = sizes.evaluate(output.dimensions, output.position)
    inputs = [parameter for parameter in program.parameters if not parameter.is_constant]
    variables = {variable.name: variable for variable in (*inputs, *program.outputs, *program.temporaries)}
    for variable in variables.values():
        _check_shape(variable, known.get(variable.name, ()))

    statements, skipped = [], SkippedParts()
    carried: dict[str, Reduction | None] = {}
    for comprehension in program.statements:
        name = comprehension.target
        statement, known[name] = size_statement(comprehension, sizes, skipped)
        _check_shape(variables[name], known[name])
        if name not in carried:
            carried[name] = statement.reduction if name in program.carried_warnings else None
            if statement.reduction and not carried[name]:
                statement = replace(statement, reset=True)
        statements.append(statement)
    return SizedProgram(
        name=program.name,
        tensors={
            name: Tensor(name, v.dtype, known[name], layout_of.get(name, tuple(range(v.rank))), carried.get(name))
            for name, v in variables.items()
        },
        inputs=tuple(parameter.name for parameter in inputs),
        outputs=tuple(output.name for output in program.outputs),
        statements=tuple(statements),
        warnings=program.warnings,
    )


@lru_cache(maxsize=64)
def specialize_workload(workload: Workload) -> SizedProgram:
    programs = list(load_programs(workload.program).values())
    if len(programs) != 1:
        raise ArgumentError(f"a workload holds one def, but this one holds {len(programs)}")
    return specialize(programs[0], workload.shapes, workload.constants, workload.layouts)


def _layouts(program: Program, layouts: Sequence[Sequence[int]]) -> dict[str, tuple[int, ...]]:
    tensors = [parameter for parameter in program.parameters if parameter.rank]
    if layouts and len(layouts) != len(tensors):
        names = ", ".join(tensor.name for tensor in tensors)
        raise ArgumentError(f"{program.name} needs a layout for each of ({names}), but got {len(layouts)}")
    for tensor, layout in zip(tensors, layouts, strict=False):
        if sorted(layout) != list(range(tensor.rank)):
            raise ArgumentError(
                f"the layout of {tensor.name} must list each of its dimensions 0 to {tensor.rank - 1} once, "
                f"but is {tuple(layout)}"
            )
    return {tensor.name: tuple(layout) for tensor, layout in zip(tensors, layouts, strict=False)}


def _check_shape(variable: Variable, shape: Shape) -> None:
    if min(shape, default=0) < 0:
        message = f"`{variable.name}` would have the shape {shape}, with a negative extent"
        raise ProgramError(message, variable.position, "Call it with larger sizes, or change the declaration.")
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        message = (
            f"`{variable.name}` has the shape {shape}, past the limit of 2**{MAX_ELEMENTS.bit_length() - 1} elements"
        )
        raise ProgramError(message, variable.position, "Use smaller sizes.")
