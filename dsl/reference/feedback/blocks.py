"""Blocks: the order of their statements, and the parts of their tensors that a sample needs.

Each tensor that a block writes is held on one box throughout. Along a dimension where a stencil reaches sideways, the
box is wider than what is wanted, by as much as all the steps together reach. Its rim goes wrong, but no step is left to
carry that inwards.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from polyevo.dsl.expr import Const, Expr, Index, Read, Step, indices_of, rewrite, walk
from polyevo.dsl.reference.expressions import Evaluation, Schedule
from polyevo.dsl.reference.grid import Box, Grid, as_array, distinct, independent_indices, is_constant
from polyevo.dsl.reference.piecewise import Groups
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import Range, SizedProgram, Statement, bounds_of
from polyevo.dsl.sizes.linear import integer

Axis = tuple[str, int]


def outermost_block(sized: SizedProgram, number: int) -> range:
    """The numbers of the statements in the block that holds this one."""
    block = sized.statements[number].blocks[0]
    numbers = [at for at, each in enumerate(sized.statements) if each.blocks and each.blocks[0].step is block.step]
    return range(numbers[0], numbers[-1] + 1)


def repeats(statement: Statement) -> int:
    """How often it runs, at most."""
    return math.prod(block.step.greatest - block.step.least + 1 for block in statement.blocks)


def unrolled(
    statements: Mapping[int, Statement], steps: Mapping[Expr, Expr], depth: int = 0
) -> Iterator[tuple[int, Statement]]:
    """Each run of each statement, by its number and with numbers for its steps. `steps` has those further out."""
    for inner, group in groupby(statements.items(), lambda each: each[1].blocks[depth : depth + 1]):
        members = dict(group)
        if not inner:
            yield from ((number, _at(statement, steps)) for number, statement in members.items())
            continue
        low, high = (_number(_fixed(bound, steps)) for bound in (inner[0].low, inner[0].high))
        for value in range(low, high):
            yield from unrolled(members, {**steps, inner[0].step: integer(value)}, depth + 1)


def written_part(statement: Statement, box: Box, shape: Sequence[int]) -> Box:
    """Of a box, for one run: along a dimension that a step selects, only that position."""
    return tuple(
        np.array([min(max(_number(subscript), 0), extent - 1)])
        if extent and not statement.reset and not any(isinstance(node, Index | Read) for node in walk(subscript))
        else positions
        for subscript, positions, extent in zip(statement.subscripts, box, shape, strict=True)
    )


def _at(statement: Statement, steps: Mapping[Expr, Expr]) -> Statement:
    def bound(root: Expr) -> Expr:
        root = _fixed(root, steps)
        return root if any(isinstance(node, Index | Read) for node in walk(root)) else integer(_number(root))

    return replace(
        statement,
        subscripts=tuple(_fixed(each, steps) for each in statement.subscripts),
        value=_fixed(statement.value, steps),
        ranges=tuple(r if is_constant(r) else Range(r.index, bound(r.low), bound(r.high)) for r in statement.ranges),
        blocks=(),
    )


def _fixed(root: Expr, steps: Mapping[Expr, Expr]) -> Expr:
    return rewrite(root, lambda node: steps.get(node, node)) if _has_steps(root) else root


@lru_cache(maxsize=256)
def _has_steps(root: Expr) -> bool:
    return any(isinstance(node, Step) for node in walk(root))


def _number(root: Expr) -> int:
    return int(root.value if isinstance(root, Const) else Evaluation({}, {}).evaluate(Schedule.of(root))[0].value)


def held_boxes(sized: SizedProgram, numbers: range, wanted: Mapping[str, Box]) -> dict[str, Box]:
    """For each tensor that a block writes, given the parts of them that are wanted after it."""
    found: dict[Axis, Array | None] = {}
    for coupling in _couplings(sized, numbers):
        parts = [wanted[name][axis] for name, axis in coupling.axes if name in wanted]
        seeds = [each for each in parts if each is not None]
        positions = coupling.around(np.concatenate([[], *seeds])) if len(seeds) == len(parts) else None
        for name, axis in coupling.axes:
            inside = None if positions is None else positions[positions < sized.tensors[name].shape[axis]]
            found[name, axis] = (
                None if inside is None or len(inside) in (0, sized.tensors[name].shape[axis]) else inside
            )
    names = {sized.statements[number].target for number in numbers}
    return {name: tuple(found[name, axis] for axis in range(len(sized.tensors[name].shape))) for name in names}


def has_stencil(sized: SizedProgram) -> bool:
    """Whether an element needs its neighbours' past, so that neighbours share most of their work."""
    blocks = {outermost_block(sized, number) for number, each in enumerate(sized.statements) if each.blocks}
    return any(0 < each.reach < each.extent for numbers in blocks for each in _couplings(sized, numbers))


@dataclass
class _Coupling:
    """Dimensions of a block's tensors, where an element needs others only near its own position, or at fixed ones."""

    axes: list[Axis]
    extent: int  # of the longest
    reach: int = 0  # over all steps; at least `extent` where an element may need any other
    wraps: bool = False  # whether the ends are neighbours
    fixed: set[int] = field(default_factory=set)

    def around(self, wanted: Array) -> Array | None:
        if self.reach >= self.extent:
            return None
        centres = distinct(np.concatenate([wanted, sorted(self.fixed)]).astype(np.int64))
        if not self.reach:
            return centres
        centres = np.concatenate([centres + turn * self.extent for turn in ((-1, 0, 1) if self.wraps else (0,))])
        starts, ends = (np.clip(centres + gap, 0, self.extent) for gap in (-self.reach, self.reach + 1))
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        return np.concatenate([np.zeros(0, np.int64), *map(np.arange, starts, ends)])


@lru_cache(maxsize=8)
def _couplings(sized: SizedProgram, numbers: range) -> list[_Coupling]:
    statements = [sized.statements[number] for number in numbers]
    shapes = {each.target: sized.tensors[each.target].shape for each in statements}
    uses, groups = [], Groups[Axis]()
    for statement in statements:
        free, left = independent_indices(statement), statement.subscripts
        own = {s.name: (statement.target, at) for at, s in enumerate(left) if isinstance(s, Index) and s.name in free}
        for axis in range(len(left)):
            groups.tie((statement.target, axis), (statement.target, axis))
        reads = (n for n in walk(*left, statement.value, *bounds_of(statement.ranges)) if isinstance(n, Read))
        used = [(read.tensor, read.subscripts) for read in reads if read.tensor in shapes]
        for name, subscripts in [*used, (statement.target, left)]:
            for axis, subscript in enumerate(subscripts):
                names = indices_of(subscript)
                is_plain = not any(isinstance(node, Read | Step) or node.dtype.is_float for node in walk(subscript))
                is_local = is_plain and len(names) == 1 and names[0] in own
                groups.tie((name, axis), own[names[0]] if is_local else (name, axis))
                is_read = subscripts is not left
                uses.append(
                    (statement, (name, axis), subscript if is_local or (is_plain and is_read and not names) else None)
                )
    couplings = [_Coupling([*axes], max(shapes[name][axis] for name, axis in axes)) for axes in groups]
    coupling_of = {axis: each for each in couplings for axis in each.axes}
    reaches: dict[tuple[int, int], int] = {}  # of each statement along each coupling
    for statement, where, local in uses:
        coupling, extent = coupling_of[where], shapes[where[0]][where[1]]
        if local is None:
            coupling.reach = coupling.extent
        elif not (names := indices_of(local)):
            coupling.fixed.add(_number(local) % max(extent, 1))
        elif not isinstance(local, Index):
            here = as_array(Grid.of(statement, (None,) * len(statement.subscripts)).axes[names[0]])
            there = Evaluation({names[0]: here}, {}).evaluate(Schedule.of(local))[0].value
            gaps = np.abs(there - here)[(there >= 0) & (there < extent)]
            coupling.wraps |= bool((2 * gaps > coupling.extent).any())
            gap, key = int(np.minimum(gaps, coupling.extent - gaps).max(initial=0)), (id(statement), id(coupling))
            coupling.reach += max(gap - reaches.get(key, 0), 0) * repeats(statement)
            reaches[key] = max(gap, reaches.get(key, 0))
    return couplings
