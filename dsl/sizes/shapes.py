"""The sizes of a call: from shapes to size names, and back."""

from collections.abc import Mapping, Sequence
from numbers import Integral

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.display import expr_text
from polyevo.dsl.expr import Const, Step, walk
from polyevo.dsl.folding import fits
from polyevo.dsl.program import Comprehension, Program, Size, Variable
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.formula import formula
from polyevo.dsl.syntax.near_misses import suggestion

SizeRange = int | tuple[int, int]  # both ends included


def bind_sizes(
    program: Program, shapes: Sequence[Sequence[int]], constants: Sequence[int]
) -> tuple[dict[str, int], dict[str, Shape]]:
    """The values of the sizes and constants, and the shapes, by name. Raises `ArgumentError` for a misfit."""
    tensors = [parameter for parameter in program.parameters if parameter.rank]
    scalars = [parameter for parameter in program.parameters if parameter.is_constant]
    for what, parameters, given in (("shape", tensors, shapes), ("constant", scalars, constants)):
        if len(given) != len(parameters):
            names = ", ".join(parameter.name for parameter in parameters) or "none"
            raise ArgumentError(f"{program.name} needs a {what} for each of ({names}), but got {len(given)}")
    values = {scalar.name: _constant(scalar, value) for scalar, value in zip(scalars, constants, strict=True)}
    origins = dict.fromkeys(values, "given as an argument")
    known: dict[str, Shape] = {}
    for tensor, shape in zip(tensors, shapes, strict=True):
        if len(shape) != tensor.rank:
            raise ArgumentError(
                f"{tensor.name} must have rank {tensor.rank}, as in `{_declared(tensor)}`, "
                f"but has rank {len(shape)} and shape {tuple(shape)}"
            )
        known[tensor.name] = tuple(_extent(f"each extent of {tensor.name}", extent) for extent in shape)
        for axis, dimension in enumerate(tensor.dimensions or ()):
            if isinstance(dimension, Size) and dimension.name not in values:
                values[dimension.name] = known[tensor.name][axis]
                origins[dimension.name] = f"from dimension {axis} of {tensor.name}"
    sizes = Substitution(values, known)
    for tensor in tensors:
        dimensions, shape = tensor.dimensions or (), known[tensor.name]
        for axis, expected in enumerate(sizes.evaluate(dimensions, tensor.position)):
            if shape[axis] != expected:
                text = expr_text(dimensions[axis])
                wanted = text if text == str(expected) else f"{text} = {expected}"
                origin = f" ({origins[text]})" if text in origins else ""
                raise ArgumentError(
                    f"dimension {axis} of {tensor.name} must be {wanted}{origin}, but is {shape[axis]}: "
                    f"`{_declared(tensor)}` got the shape {shape}"
                )
    return values, known


def shapes_from_sizes(
    program: Program, sizes: Mapping[str, int], constants: Mapping[str, int]
) -> tuple[tuple[Shape, ...], tuple[int, ...]]:
    """The shapes and constants of a `Workload`. A constant may also be given among the sizes."""
    values = size_values(program, sizes, constants)
    shapes: dict[str, Shape] = {}
    for tensor in program.parameters:
        if tensor.dimensions:
            shape = Substitution(values, shapes).evaluate(tensor.dimensions, tensor.position)
            shapes[tensor.name] = tuple(_extent(f"each extent of `{_declared(tensor)}`", extent) for extent in shape)
    return tuple(shapes.values()), tuple(values[each.name] for each in program.parameters if each.is_constant)


def size_values(program: Program, sizes: Mapping[str, int], constants: Mapping[str, int]) -> dict[str, int]:
    """Of each size name, and then of each constant. Raises `ArgumentError` for one missing, unknown or unfit."""
    scalars = [parameter for parameter in program.parameters if parameter.is_constant]
    constant_names = [scalar.name for scalar in scalars]
    needed = [*program.size_names, *constant_names]
    # Whether an integer scalar is a constant depends on its uses, so giving one that is not is no fault.
    integers = [p.name for p in program.parameters if not p.rank and p.dtype.is_integer]
    for what, given, allowed in (("size", sizes, [*needed, *integers]), ("constant", constants, integers)):
        for name in given:
            if name not in allowed:
                listed = ", ".join(program.size_names if what == "size" else constant_names) or "none"
                hint = suggestion(str(name), allowed) or ""
                raise ArgumentError(f"{program.name} has no {what} {name}; its {what}s are: {listed}. {hint}".strip())
    for name in sizes.keys() & constants.keys():
        if sizes[name] != constants[name]:
            raise ArgumentError(f"{name} is given twice, as {sizes[name]} and as {constants[name]}")
    given = {**sizes, **constants}
    if missing := [f"the {'constant' if n in constant_names else 'size'} {n}" for n in needed if n not in given]:
        raise ArgumentError(f"{program.name} needs a value for {', '.join(missing)}")
    values = {name: _extent(f"the size {name}", given[name]) for name in program.size_names}
    return values | {scalar.name: _constant(scalar, given[scalar.name]) for scalar in scalars}


def range_ends(
    program: Program, sizes: Mapping[str, SizeRange], constants: Mapping[str, SizeRange]
) -> tuple[dict[str, int], dict[str, int]]:
    """`size_values` at the low ends of the ranges, and at the high ends."""
    for name, each in (*sizes.items(), *constants.items()):
        if isinstance(each, tuple | list) and not (
            len(each) == 2 and all(isinstance(value, Integral) for value in each) and each[0] <= each[1]
        ):
            raise ArgumentError(f"the range of {name} must be two integers, the least first, but is {each!r}")

    def at(end: int, ranges: Mapping[str, SizeRange]) -> dict[str, int]:
        return {name: each[end] if isinstance(each, tuple | list) else each for name, each in ranges.items()}

    lows, highs = (size_values(program, at(end, sizes), at(end, constants)) for end in (0, 1))
    return lows, highs


def places_of(program: Program) -> dict[str, int]:
    """Where among a call's extents and constants each size, and then each constant, first stands alone."""
    dimensions = [each for tensor in program.parameters if tensor.rank for each in tensor.dimensions or ()]
    first = {each.name: at for at, each in reversed(list(enumerate(dimensions))) if isinstance(each, Size)}
    constants = [each.name for each in program.parameters if each.is_constant]
    places = {name: first[name] for name in program.size_names}
    return places | {name: len(dimensions) + at for at, name in enumerate(constants)}


def _declared(tensor: Variable) -> str:
    return f"{tensor.dtype}({', '.join(map(expr_text, tensor.dimensions or ()))}) {tensor.name}"


def _extent(what: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
        raise ArgumentError(f"{what} must be an integer from 0 to 2**63 - 1, but is {value!r}")
    return int(value)


def _constant(scalar: Variable, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not fits(int(value), scalar.dtype):
        raise ArgumentError(f"{scalar.name} must be an integer that fits {scalar.dtype}, but is {value!r}")
    return int(value)


def check_agreements(statement: Comprehension, sizes: Substitution) -> None:
    """The sizes that an expanded call needs to be equal. Where they are open, that becomes a premise."""
    for each in statement.agreements:
        actual, wanted = sizes.substitute([each.actual, each.wanted], each.position)
        gap = formula(actual) - formula(wanted)
        if gap.number == 0:
            continue
        if any(isinstance(node, Step) for node in walk(actual, wanted)):
            fault = f"{each.subject} cannot match {each.origin}, which depends on a step"
        elif isinstance(actual, Const) and isinstance(wanted, Const):
            fault = f"{each.subject} is {actual.value}, but {each.origin} has {wanted.value} there"
        elif sizes.opening and sizes.opening.presume(gap) and sizes.opening.presume(-gap):
            continue
        else:
            fault = f"{each.subject} does not match {each.origin} at any of these sizes"
        raise ProgramError(fault, each.position, "A call's tensors must match the def's in type, rank and sizes.")
