"""What a part of a tensor needs from earlier statements, and how much work that is."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from polyevo.dsl.check.promotion import ARITHMETIC
from polyevo.dsl.expr import Apply, Expr, Index, Read, walk
from polyevo.dsl.reference.expressions import Block, Schedule, indices_of
from polyevo.dsl.reference.grid import Box, Grid, as_array, box_shape, distinct, independent_indices, writable_box
from polyevo.dsl.reference.products import ProductSum
from polyevo.dsl.reference.scans import scan_of
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.linear import spans

# For each statement to be run, by number and in order: the writable box of its target that is wanted.
Plan = Mapping[int, Box]

_MAX_IMAGE_POINTS = 1 << 20
# Work is counted in additions of one element, with their error bounds.
_BUILTIN_WORK = 6
_READ_WORK = 2
_STORE_WORK = 6
_CALL_WORK = 2000  # of one operation on however few elements
_DOUBLING_WORK = 2
_BLAS_SPEEDUP = 24


def whole_plan(sized: SizedProgram) -> Plan:
    return {number: (None,) * len(statement.subscripts) for number, statement in enumerate(sized.statements)}


def plan_for(sized: SizedProgram, output: str, box: Box) -> Plan:
    return plan_before(sized, len(sized.statements), {output: box})


def plan_before(sized: SizedProgram, end: int, wanted: Mapping[str, Box], ready: Collection[int] = ()) -> Plan:
    """Go backwards from statement `end`, and note what each must compute. Those that are `ready` need nothing."""
    wanted = dict(wanted)
    plan: dict[int, Box] = {}
    for number in reversed(range(end)):
        statement = sized.statements[number]
        box = wanted.pop(statement.target, None)
        if box is None or number in ready:
            continue
        plan[number] = writable_box(statement, box)
        if not statement.reset:
            wanted[statement.target] = plan[number]
        for name, part in reads_of(sized, statement, Grid.of(statement, plan[number])).items():
            wanted[name] = _union(wanted.get(name), part)
    return dict(reversed(plan.items()))


def reads_of(sized: SizedProgram, statement: Statement, grid: Grid) -> dict[str, Box]:
    """The parts of tensors other than inputs that these iterations read."""
    boxes: dict[str, Box] = {}
    for read in walk(*statement.subscripts, statement.value):
        if isinstance(read, Read) and read.tensor not in sized.inputs:
            dimensions = zip(read.subscripts, sized.tensors[read.tensor].shape, strict=True)
            part = tuple(_image(subscript, extent, grid) for subscript, extent in dimensions)
            boxes[read.tensor] = _union(boxes.get(read.tensor), part)
    return boxes


def elements_of(sized: SizedProgram, number: int, box: Box) -> int:
    return math.prod(box_shape(box, sized.tensors[sized.statements[number].target].shape))


def work_of(sized: SizedProgram, plan: Plan) -> int:
    total = 0
    for number, box in plan.items():
        statement = sized.statements[number]
        grid = Grid.of(statement, box)
        varies_with = indices_of(statement.value)
        total += _STORE_WORK * elements_of(sized, number, box)
        if scan := scan_of(statement, sized.tensors[statement.target].dtype):
            total += grid.points * (_DOUBLING_WORK * len(grid.axes[scan.index]).bit_length() + 2 * len(varies_with))
        elif statement.is_recurrence:
            free = independent_indices(statement)
            steps = sum(len(values) for index, values in grid.axes.items() if index not in free)
            total += _CALL_WORK * steps * len(varies_with)
            varies_with = dict.fromkeys(varies_with, frozenset(grid.axes))
        if ProductSum.of(statement, grid):
            total += grid.points // _BLAS_SPEEDUP
            del varies_with[statement.value]
        else:
            total += grid.points
        for node, indices in varies_with.items():
            if node.operands:
                is_builtin = isinstance(node, Apply) and node.op not in (ARITHMETIC | {"fabs", "select"}) - {"div"}
                weight = _BUILTIN_WORK if is_builtin else _READ_WORK if isinstance(node, Read) else 1
                total += weight * math.prod(len(grid.axes[index]) for index in indices)
    return total


def _union(one: Box | None, other: Box) -> Box:
    return tuple(
        a if a is b else None if a is None or b is None else distinct(np.concatenate([a, b]))
        for a, b in zip(one or other, other, strict=True)
    )


def _image(subscript: Expr, extent: int, grid: Grid) -> Array | None:
    """Positions among which are all that a subscript takes; None for the whole dimension."""
    nodes = list(walk(subscript))
    axes = {node.name: grid.axes[node.name] for node in nodes if isinstance(node, Index)}
    if any(isinstance(node, Read) or node.dtype.is_float for node in nodes):
        return None
    if isinstance(subscript, Index):
        positions = axes[subscript.name]
    elif math.prod(map(len, axes.values())) <= _MAX_IMAGE_POINTS:
        with np.errstate(all="ignore"):
            positions = distinct(Block(Grid((), axes).indices(), {}).evaluate(Schedule.of(subscript))[0].value)
    else:
        ends = {index: (int(values[0]), int(values[-1])) for index, values in axes.items()}
        low, high = dict(spans([subscript], ends)).get(subscript, (0, extent))
        positions = range(low, high + 1)
    if isinstance(positions, range):
        positions = range(max(positions.start, 0), min(positions.stop, extent))
    elif positions.size and (positions[0] < 0 or positions[-1] >= extent):
        positions = positions[slice(*np.searchsorted(positions, [0, extent]))]
    return as_array(positions) if len(positions) < extent else None
