"""Choosing the elements to check when all would take too long, and finding what they need from earlier statements.

Samples are boxes, that is, products of a few positions along each dimension. The elements of a box share most of their
work, and the boxes that they need from temporaries are again small.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Expr, Index, Read, walk
from polyevo.dsl.promotion import ARITHMETIC
from polyevo.dsl.reference.expressions import Block, Schedule
from polyevo.dsl.reference.grid import Box, Grid, as_array, is_constant, writable_box
from polyevo.dsl.reference.run import Plan, box_shape
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import SizedProgram, Statement

_MAX_IMAGE_POINTS = 1 << 20
# Work is counted in additions of one element, with their error bounds.
_BUILTIN_WORK = 6
_READ_WORK = 2
_STORE_WORK = 6


def distinct(positions: Array) -> Array:
    """In ascending order. `np.unique` hashes, which takes a hundred times as long on a million sorted integers."""
    ordered = np.sort(positions, axis=None, kind="stable")  # which merges runs that are in order already
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def plan_for(sized: SizedProgram, output: str, box: Box) -> Plan:
    """Go backwards through the statements, and note what each must compute for `box` of `output`."""
    wanted = {output: box}
    plan: dict[int, Box] = {}

    def want(name: str, part: Box) -> None:
        wanted[name] = tuple(
            None if a is None or b is None else distinct(np.concatenate([a, b]))
            for a, b in zip(wanted.get(name, part), part, strict=True)
        )

    for number, statement in reversed(list(enumerate(sized.statements))):
        if statement.target not in wanted:
            continue
        plan[number] = writable_box(statement, wanted.pop(statement.target))
        if not statement.reset:
            want(statement.target, plan[number])
        grid = Grid.of(statement, plan[number])
        for read in walk(*statement.subscripts, statement.value):
            if isinstance(read, Read) and read.tensor not in sized.inputs:
                dimensions = zip(read.subscripts, sized.tensors[read.tensor].shape, strict=True)
                want(read.tensor, tuple(_image(subscript, extent, statement, grid) for subscript, extent in dimensions))
    return dict(reversed(plan.items()))


def _image(subscript: Expr, extent: int, statement: Statement, grid: Grid) -> Array | None:
    """The positions that a subscript takes; None for all, and where they depend on data or are too many to list."""
    nodes = list(walk(subscript))
    names = [node.name for node in nodes if isinstance(node, Index)]
    if (
        any(isinstance(node, Read) or node.dtype.is_float for node in nodes)
        or any(each.index in names and not is_constant(each) for each in statement.ranges)
        or math.prod(len(grid.axes[name]) for name in names) > _MAX_IMAGE_POINTS
    ):
        return None
    indices = dict(zip(names, np.ix_(*(as_array(grid.axes[name]) for name in names)), strict=True))
    with np.errstate(all="ignore"):
        positions = distinct(Block(indices, {}).evaluate(Schedule.of(subscript))[0].value)
    positions = positions[(positions >= 0) & (positions < extent)]
    return positions if len(positions) < extent else None


def work_of(sized: SizedProgram, plan: Plan) -> int:
    total = 0
    for number, box in plan.items():
        statement = sized.statements[number]
        grid = Grid.of(statement, box)
        total += grid.points + _STORE_WORK * math.prod(box_shape(box, sized.tensors[statement.target].shape))
        varies_with: dict[Expr, frozenset[str]] = {}
        dependent = {each.index for each in statement.ranges if not is_constant(each)}
        for node in walk(statement.value):
            varies_with[node] = frozenset().union(*(varies_with[operand] for operand in node.operands))
            if isinstance(node, Index):
                varies_with[node] = frozenset(grid.axes if node.name in dependent else [node.name])
            elif node.operands:
                is_builtin = isinstance(node, Apply) and node.op not in (ARITHMETIC | {"fabs", "select"}) - {"div"}
                weight = _BUILTIN_WORK if is_builtin else _READ_WORK if isinstance(node, Read) else 1
                total += weight * math.prod(len(grid.axes[index]) for index in varies_with[node])
    return total


def sample_plans(sized: SizedProgram, output: str, work: int, rng: np.random.Generator) -> list[Plan]:
    """One box that holds the corners, and then a thin one along each dimension, so that every position is seen."""
    shape = sized.tensors[output].shape
    if 0 in shape:
        return []
    orders = [_positions_by_interest(extent, rng) for extent in shape]

    def plan(counts: Sequence[int], candidates: Sequence[Array]) -> Plan:
        return plan_for(sized, output, _box(shape, counts, candidates))

    def grow(counts: list[int], candidates: Sequence[Array], axes: Sequence[int], allowed: int) -> list[int]:
        return _grown(counts, shape, axes, lambda larger: work_of(sized, plan(larger, candidates)) <= allowed)

    everywhere = range(len(shape))
    # The work that even one element needs, such as a mean over everything, has to be paid.
    floor = work_of(sized, plan([1] * len(shape), orders))
    counts = grow([1] * len(shape), orders, everywhere, max(work * 2 // 3, 2 * floor))
    plans = [plan(counts, orders)]
    unseen = [axis for axis in everywhere if counts[axis] < shape[axis]]
    share = (work - work_of(sized, plans[0])) // max(len(unseen), 1)
    for axis in unseen if share > floor else ():
        line = [rng.integers(extent, size=1) for extent in shape]
        line[axis] = np.roll(orders[axis], -counts[axis])
        plans.append(plan(grow([1] * len(shape), line, [axis], share), line))
    return plans


def _positions_by_interest(extent: int, rng: np.random.Generator) -> Array:
    """The two ends come first, since tiles go wrong there. Then come their neighbours, among random positions."""
    scattered = rng.choice(extent, min(extent, _MAX_IMAGE_POINTS), replace=False)
    ends = np.array([extent - 1, 0, extent - 2, 1, extent - 3, 2])
    order = np.concatenate([ends[:2], scattered[:1], ends[2:3], scattered[1:4], ends[3:], scattered[4:]])
    order = order[(order >= 0) & (order < extent)]
    return order[np.sort(np.unique(order, return_index=True)[1])]


def _box(shape: Shape, counts: Sequence[int], candidates: Sequence[Array]) -> Box:
    dimensions = zip(shape, counts, candidates, strict=True)
    return tuple(None if count >= extent else np.sort(positions[:count]) for extent, count, positions in dimensions)


def _grown(counts: list[int], shape: Shape, axes: Sequence[int], affordable: Callable[[list[int]], bool]) -> list[int]:
    """Double the dimensions in turn, for as long as any can be."""
    growing = [axis for axis in axes if counts[axis] < shape[axis]]
    while growing:
        axis = growing.pop(0)
        larger = [*counts[:axis], min(2 * counts[axis], shape[axis]), *counts[axis + 1 :]]
        if affordable(larger):
            counts = larger
            growing += [axis] if counts[axis] < shape[axis] else []
    return counts
