"""A whole def at given sizes: its tensors, and its statements in their blocks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError, ProgramError
from polyevo.dsl.expr import Const, Read, walk
from polyevo.dsl.limits import MAX_ELEMENTS
from polyevo.dsl.program import Comprehension, ForBlock, Program, Variable
from polyevo.dsl.sized import Block, Range, Reduction, SizedProgram, Statement, Tensor, bounds_of, identity
from polyevo.dsl.sizes import extents
from polyevo.dsl.sizes.exact import Substitution
from polyevo.dsl.sizes.extents import greatest
from polyevo.dsl.sizes.formula import formula
from polyevo.dsl.sizes.linear import index, integer
from polyevo.dsl.sizes.shapes import check_agreements
from polyevo.dsl.sizes.skipping import SkippedParts
from polyevo.dsl.sizes.statement import size_statement
from polyevo.dsl.sizes.steps import size_block


def size_program(
    program: Program, bound: Substitution, layouts: Sequence[Sequence[int]], skipped: SkippedParts
) -> SizedProgram:
    """`bound` has the shapes of the inputs."""
    layout_of, sizing = _layouts(program, layouts), _Sizing(program, bound, skipped)
    statements = sizing.statements()
    tensors = {
        name: Tensor(
            name,
            variable.dtype,
            tuple(map(greatest, sizing.shapes[name])),
            layout_of.get(name, tuple(range(variable.rank))),
            sizing.carried.get(name),
            tuple(map(extents.formula, sizing.shapes[name])) if bound.opening else None,
            variable.is_frozen,
        )
        for name, variable in sizing.variables.items()
        if name in sizing.shapes  # a block that never runs has no temporaries
    }
    inputs = tuple(parameter.name for parameter in program.parameters if not parameter.is_constant)
    outputs = tuple(output.name for output in program.outputs)
    return SizedProgram(
        program.name, tensors, inputs, outputs, tuple(statements), program.warnings, is_relaxed=program.is_relaxed
    )


class _Sizing:
    def __init__(self, program: Program, bound: Substitution, skipped: SkippedParts) -> None:
        self._program, self._skipped = program, skipped
        self.shapes = dict(bound.shapes) | {each.name: () for each in program.parameters if not each.rank}
        self._sizes = Substitution(bound.values, self.shapes, bound.opening)
        for output in program.outputs:
            if output.dimensions is not None:
                self.shapes[output.name] = self._sizes.dimensions(output.dimensions, output.position)
        inputs = [parameter for parameter in program.parameters if not parameter.is_constant]
        self.variables = {variable.name: variable for variable in (*inputs, *program.outputs, *program.temporaries)}
        for variable in self.variables.values():
            self._check_shape(variable)
        self._first = {each.target: each for each in reversed(program.statements)}
        self.carried: dict[str, Reduction | None] = {n: self._first[n].reduction for n in program.carried_warnings}
        self._unfilled = [
            output.name
            for output in program.outputs
            if self._first[output.name].blocks and output.name not in self.carried
        ]
        self._blocks: dict[int, Block | None] = {}

    def statements(self) -> list[Statement]:
        found: list[Statement] = []
        numbered = enumerate(self._program.statements)
        for _, group in groupby(numbered, lambda each: each[1].blocks[0].number if each[1].blocks else -1 - each[0]):
            together = list(group)
            for name in [name for name in self._unfilled if name in _names([each for _, each in together])]:
                self._unfilled.remove(name)
                found.append(self._fill(name))
            found += filter(None, [self._sized(*each) for each in together])
        return found

    def _sized(self, number: int, written: Comprehension) -> Statement | None:
        if (blocks := self._blocks_of(written.blocks)) is None:
            return None
        target, sizes = self.variables[written.target], self._inside(written.blocks)
        # A declared output that a block writes first has been filled before it.
        is_new = written is self._first[target.name] and not (blocks and target.dimensions is not None)
        check_agreements(written, sizes)
        statement, self.shapes[target.name] = size_statement(written, target.dtype, blocks, sizes, self._skipped)
        self._check_shape(target)
        resets = is_new and statement.reduction is not None and target.name not in self.carried
        return replace(statement, reset=statement.reset or resets, origin=number)

    def _blocks_of(self, loops: Sequence[ForBlock]) -> tuple[Block, ...] | None:
        """None if one of them never runs."""
        blocks = []
        for depth, loop in enumerate(loops):
            if loop.number not in self._blocks:
                self._blocks[loop.number] = size_block(loop, self._inside(loops[:depth]))
            if (block := self._blocks[loop.number]) is None:
                return None
            blocks.append(block)
        return tuple(blocks)

    def _inside(self, loops: Sequence[ForBlock]) -> Substitution:
        steps = {loop.number: block.step for loop in loops if (block := self._blocks[loop.number])}
        return replace(self._sizes, steps=steps)

    def _fill(self, name: str) -> Statement:
        first, dtype = self._first[name], self.variables[name].dtype.computed
        number = identity(first.reduction or "add", dtype)
        value = Const(dtype, bool(number) if dtype is DType.BOOL else number)
        shape = map(extents.formula, self.shapes[name])
        ranges = tuple(Range(f"i{axis}", integer(0), extent) for axis, extent in enumerate(shape))
        return Statement(name, tuple(index(each.index) for each in ranges), None, False, value, ranges, first.position)

    def _check_shape(self, variable: Variable) -> None:
        name, sizes, opening = variable.name, self.shapes.get(variable.name, ()), self._sizes.opening
        if opening:
            for axis, size in enumerate(sizes):
                opening.presume_positive(formula(size), f"dimension {axis} of `{name}`", variable.position)
        shape = tuple(map(greatest, sizes))
        if min(shape, default=0) < 0:
            message = f"`{name}` would have the shape {shape}, with a negative extent"
            raise ProgramError(message, variable.position, "Call it with larger sizes, or change the declaration.")
        if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
            message = f"`{name}` has the shape {shape}, past the limit of 2**{MAX_ELEMENTS.bit_length() - 1} elements"
            fault = ProgramError(message, variable.position, "Use smaller sizes.")
            raise opening.too_wide(map(extents.formula, sizes), fault) if opening else fault


def _names(statements: Sequence[Comprehension]) -> set[str]:
    roots = (root for each in statements for root in (*each.subscripts, each.value, *bounds_of(each.ranges)))
    return {each.target for each in statements} | {node.tensor for node in walk(*roots) if isinstance(node, Read)}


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
