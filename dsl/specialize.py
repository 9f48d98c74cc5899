"""From a checked program and the sizes of a call to a sized program."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Integral

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError, InternalError, ProgramError
from polyevo._core.records import Shape, Workload
from polyevo.dsl.expr import Expr, OpenSize
from polyevo.dsl.limits import MAX_ELEMENTS
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Comprehension, Program, Variable
from polyevo.dsl.sized import Reduction, SizedProgram, Tensor
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.extents import Size, greatest
from polyevo.dsl.sizes.formula import Formula, formula
from polyevo.dsl.sizes.opening import OpenNames
from polyevo.dsl.sizes.shapes import bind_sizes, shapes_from_sizes, size_values
from polyevo.dsl.sizes.skipping import SkippedParts
from polyevo.dsl.sizes.statement import no_formula, size_statement

__all__ = [
    "OpenProgram",
    "open_size_values",
    "shapes_from_sizes",
    "specialize",
    "specialize_open",
    "specialize_workload",
]

SizeRange = int | tuple[int, int]  # both ends included


@dataclass(frozen=True, eq=False, kw_only=True)
class OpenProgram(SizedProgram):
    """With what is needed to check a call against it."""

    checked: Program
    fixed_sizes: Mapping[str, int]  # and constants
    refused: Formula  # at least 0 at the sizes that `specialize` refuses since they would skip part of a tensor


def specialize(
    program: Program,
    shapes: Sequence[Sequence[int]],
    constants: Sequence[int] = (),
    layouts: Sequence[Sequence[int]] = (),
) -> SizedProgram:
    """The arguments are a `Workload`'s. Raises `ArgumentError` where they disagree, and `ProgramError` for ranges."""
    _check_accepted(program)
    return _sized(program, Substitution(*bind_sizes(program, shapes, constants)), layouts, SkippedParts())


def specialize_open(
    program: Program,
    sizes: Mapping[str, SizeRange],
    constants: Mapping[str, SizeRange] | None = None,
    layouts: Sequence[Sequence[int]] = (),
    typical: Mapping[str, int] | None = None,
) -> OpenProgram:
    """A program for every size in the ranges. A constant may also be given among the sizes.

    Heuristics plan at the `typical` sizes, or else at the middle of each range.

    Raises `ProgramError` where one kernel cannot serve them. Each call's sizes must still pass `open_size_values`.
    """
    _check_accepted(program)
    lows, highs = (size_values(program, _ends(sizes, end), _ends(constants or {}, end)) for end in (0, 1))
    names = [name for name in lows if lows[name] != highs[name]]
    opened = {
        name: OpenSize(DType.INT64, number, lows[name], highs[name], (typical or {}).get(name))
        for number, name in enumerate(names)
    }
    skipped = SkippedParts(is_open=True)
    if opened:
        known: dict[str, tuple[Size, ...]] = {}
        bound = Substitution({**lows, **opened}, known, OpenNames(names))
        for tensor in program.parameters:
            known[tensor.name] = bound.dimensions(tensor.dimensions or (), tensor.position)
        sized = _sized(program, bound, layouts, skipped)
    else:
        sized = specialize(program, *shapes_from_sizes(program, lows, {}), layouts)
    fixed = {name: value for name, value in lows.items() if name not in opened}
    sized = replace(sized, open_sizes=tuple(opened.items()))
    result = OpenProgram(**vars(sized), checked=program, fixed_sizes=fixed, refused=skipped.refused)
    _check_corners(result)
    return result


def open_size_values(opened: OpenProgram, shapes: Sequence[Sequence[int]], constants: Sequence[int] = ()) -> Shape:
    """The values of the open sizes in a call, in their order. It refuses whatever `specialize` does."""
    given, _ = bind_sizes(opened.checked, shapes, constants)
    ranges = {name: (value, value) for name, value in opened.fixed_sizes.items()}
    for name, (low, high) in (ranges | {name: (s.least, s.greatest) for name, s in opened.open_sizes}).items():
        if not low <= given[name] <= high:
            served = f"{name} = {low}" if low == high else f"{name} from {low} to {high}"
            raise ArgumentError(f"this {opened.name} is compiled for {served}, but the call has {name} = {given[name]}")
    values = tuple(given[name] for name, _ in opened.open_sizes)
    if fault := _disagreement(opened, values, specialize(opened.checked, shapes, constants)):
        raise InternalError(f"the formulas of {opened.name} give `{fault[1]}` another range than the sizes {given} do")
    return values


def _check_accepted(program: Program) -> None:
    if program.refusal:
        raise ProgramError(*program.refusal.args)


def _ends(ranges: Mapping[str, SizeRange], end: int) -> dict[str, int]:
    for name, each in ranges.items():
        if isinstance(each, tuple | list) and not (
            len(each) == 2 and all(isinstance(value, Integral) for value in each) and each[0] <= each[1]
        ):
            raise ArgumentError(f"the range of {name} must be two integers, the least first, but is {each!r}")
    return {name: each[end] if isinstance(each, tuple | list) else each for name, each in ranges.items()}


def _check_corners(opened: OpenProgram) -> None:
    """Inference notes where it knows a formula to be in doubt. The corners of the ranges show other faults early."""
    program, names = opened.checked, [name for name, _ in opened.open_sizes]
    ends = [(size.least, size.greatest) for _, size in opened.open_sizes]
    corners = (
        tuple(pair[end ^ (at == odd)] for at, pair in enumerate(ends)) for end in (0, 1) for odd in range(-1, len(ends))
    )
    for values in dict.fromkeys(corners) if names else ():
        sizes = {**opened.fixed_sizes, **dict(zip(names, values, strict=True))}
        try:
            fixed = specialize(program, *shapes_from_sizes(program, sizes, {}))
        except ProgramError:
            continue  # a call at these sizes is refused too
        if fault := _disagreement(opened, values, fixed):
            raise no_formula(*fault, OpenNames(names))


def _disagreement(opened: OpenProgram, values: Shape, fixed: SizedProgram) -> tuple[Comprehension, str] | None:
    """The first index whose formulas do not give its range in `fixed`. All shapes follow from those ranges."""
    numbers: dict[Expr, Formula] = {
        size: formula(value) for (_, size), value in zip(opened.open_sizes, values, strict=True)
    }
    for written, own, other in zip(opened.checked.statements, opened.statements, fixed.statements, strict=True):
        wanted = {each.index: [formula(bound).floored for bound in (each.low, each.high)] for each in other.ranges}
        for each in own.ranges:
            if [formula(bound).substituted(numbers).floored for bound in (each.low, each.high)] != wanted[each.index]:
                return written, each.index
    return None


def _sized(
    program: Program, bound: Substitution, layouts: Sequence[Sequence[int]], skipped: SkippedParts
) -> SizedProgram:
    layout_of = _layouts(program, layouts)
    known = dict(bound.shapes) | {parameter.name: () for parameter in program.parameters if not parameter.rank}
    sizes = Substitution(bound.values, known, bound.opening)
    for output in program.outputs:
        if output.dimensions is not None:
            known[output.name] = sizes.dimensions(output.dimensions, output.position)
    inputs = [parameter for parameter in program.parameters if not parameter.is_constant]
    variables = {variable.name: variable for variable in (*inputs, *program.outputs, *program.temporaries)}
    for variable in variables.values():
        _check_shape(variable, known.get(variable.name, ()), sizes.opening)

    statements = []
    carried: dict[str, Reduction | None] = {}
    for comprehension in program.statements:
        name = comprehension.target
        statement, known[name] = size_statement(comprehension, sizes, skipped)
        _check_shape(variables[name], known[name], sizes.opening)
        if name not in carried:
            carried[name] = statement.reduction if name in program.carried_warnings else None
            if statement.reduction and not carried[name]:
                statement = replace(statement, reset=True)
        statements.append(statement)
    return SizedProgram(
        name=program.name,
        tensors={
            name: Tensor(
                name,
                v.dtype,
                tuple(map(greatest, known[name])),
                layout_of.get(name, tuple(range(v.rank))),
                carried.get(name),
                tuple(map(extents.formula, known[name])) if sizes.opening else None,
            )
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


def _check_shape(variable: Variable, sizes: Sequence[Size], opening: OpenNames | None) -> None:
    if opening:
        for axis, size in enumerate(sizes):
            opening.require_positive(formula(size), f"dimension {axis} of `{variable.name}`", variable.position)
    shape = tuple(map(greatest, sizes))
    if min(shape, default=0) < 0:
        message = f"`{variable.name}` would have the shape {shape}, with a negative extent"
        raise ProgramError(message, variable.position, "Call it with larger sizes, or change the declaration.")
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        message = (
            f"`{variable.name}` has the shape {shape}, past the limit of 2**{MAX_ELEMENTS.bit_length() - 1} elements"
        )
        raise ProgramError(message, variable.position, "Narrow the ranges." if opening else "Use smaller sizes.")
