"""Between a workload, which goes by positions, and the names of a program's sizes. Any of them may be a range."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Shape, SizeLimits, Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.shapes import bind_sizes, places_of, range_ends, shapes_from_sizes
from polyevo.dsl.specialize import SizeRange, specialize, specialize_open


def workload_of(
    program: Program,
    sizes: Mapping[str, SizeRange],
    constants: Mapping[str, SizeRange] | None = None,
    layouts: Sequence[Sequence[int]] = (),
) -> Workload:
    """A constant may also be given among the sizes. A range of one value is that value. Raises ArgumentError."""
    lows, highs = range_ends(program, sizes, constants or {})
    greatest = Workload(program.canonical, *shapes_from_sizes(program, highs, {}), tuple(map(tuple, layouts)))
    if lows == highs:
        return greatest
    places = places_of(program)
    ranges = tuple(SizeLimits(places[name], lows[name], highs[name]) for name in lows)
    return replace(greatest, ranges=ranges, least_numbers=_numbers(program, lows))


def sizes_of(program: Program, workload: Workload) -> dict[str, SizeRange]:
    """Each size and then each constant, by name."""
    values, _ = bind_sizes(program, workload.shapes, workload.constants)
    opened = {each.place: (each.least, each.greatest) for each in workload.open_sizes}
    return {name: opened.get(place, values[name]) for name, place in places_of(program).items()}


def open_names(program: Program, workload: Workload) -> list[str]:
    """The names of `workload.open_sizes`."""
    names = {place: name for name, place in places_of(program).items()}
    return [names[each.place] for each in workload.open_sizes]


def workload_at(program: Program, workload: Workload, values: Sequence[int]) -> Workload:
    """The call within a range whose open sizes have these values."""
    sizes = sizes_of(program, workload) | dict(zip(open_names(program, workload), values, strict=True))
    return workload_of(program, sizes, layouts=workload.layouts)


def sized_for(program: Program, workload: Workload) -> SizedProgram:
    """In the program's own names. For a range it is an `OpenProgram`."""
    if workload.ranges:
        return specialize_open(program, sizes_of(program, workload), layouts=workload.layouts)
    return specialize(program, workload.shapes, workload.constants, workload.layouts)


@lru_cache(maxsize=64)
def canonical_program(text: str) -> Program:
    """The def that a workload's `program` holds."""
    programs = list(load_programs(text).values())
    if len(programs) != 1:
        raise ArgumentError(f"a workload holds one def, but this one holds {len(programs)}")
    return programs[0]


@lru_cache(maxsize=64)
def specialize_workload(workload: Workload) -> SizedProgram:
    """In the canonical names."""
    return sized_for(canonical_program(workload.program), workload)


def _numbers(program: Program, values: Mapping[str, int]) -> tuple[int, ...]:
    """An extent that would be negative at these sizes, which calls then cannot have, is given as 0."""
    shapes: dict[str, Shape] = {}
    for tensor in program.parameters:
        if tensor.dimensions:
            shape = Substitution(values, shapes).evaluate(tensor.dimensions, tensor.position)
            shapes[tensor.name] = tuple(max(extent, 0) for extent in shape)
    constants = (values[each.name] for each in program.parameters if each.is_constant)
    return (*(extent for shape in shapes.values() for extent in shape), *constants)
