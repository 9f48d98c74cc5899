"""What a part of a tensor needs from earlier statements, and how much work that is."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from polyevo.dsl.check.promotion import ARITHMETIC
from polyevo.dsl.expr import Apply, Expr, Index, Read, walk
from polyevo.dsl.reference.expressions import Evaluation, Schedule, indices_of
from polyevo.dsl.reference.feedback.blocks import held_boxes, outermost_block, repeats
from polyevo.dsl.reference.feedback.recurrences import usual_fronts
from polyevo.dsl.reference.feedback.scans import scan_of
from polyevo.dsl.reference.grid import Box, Grid, as_array, box_shape, distinct, writable_box
from polyevo.dsl.reference.listing import listed_ranges, usual_lengths
from polyevo.dsl.reference.products import ProductSum
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import SizedProgram, Statement, bounds_of
from polyevo.dsl.sizes.linear import has_steps, spans

# For each statement to be run, by number and in order: the writable box of its target that is wanted.
Plan = Mapping[int, Box]

_MAX_IMAGE_POINTS = 1 << 20
# Work is counted in additions of one element, with their error bounds.
_BUILTIN_WORK = 6
_READ_WORK = 2
_STORE_WORK = 6
_CALL_WORK = 2000  # of one operation on however few elements
_SCAN_WORK = 12
_LISTING_WORK = 12
_RUN_WORK = 30_000  # of starting a statement in a block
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
        if statement.blocks:
            numbers = outermost_block(sized, number)
            if number == numbers[-1]:
                plan |= _block_plan(sized, numbers, wanted, number in ready)
            continue
        box = wanted.pop(statement.target, None)
        if box is None or number in ready:
            continue
        plan[number] = writable_box(statement, box)
        if not statement.reset:
            wanted[statement.target] = plan[number]
        for name, part in reads_of(sized, statement, Grid.of(statement, plan[number])).items():
            wanted[name] = _union(wanted.get(name), part)
    return dict(reversed(plan.items()))


def _block_plan(sized: SizedProgram, numbers: range, wanted: dict[str, Box], is_ready: bool) -> Plan:
    """Backwards too. It changes `wanted` into what is wanted before the block."""
    statements = {number: sized.statements[number] for number in reversed(numbers)}
    after = {each.target: wanted.pop(each.target) for each in statements.values() if each.target in wanted}
    if is_ready or not after:
        return {}
    boxes = held_boxes(sized, numbers, after)
    for statement in statements.values():
        for name, part in reads_of(sized, statement, Grid.of(statement, boxes[statement.target])).items():
            wanted[name] = _union(wanted.get(name), part)
    wanted |= boxes
    return {number: boxes[statement.target] for number, statement in statements.items()}


def reads_of(sized: SizedProgram, statement: Statement, grid: Grid) -> dict[str, Box]:
    """The parts of tensors other than inputs that these iterations read."""
    boxes: dict[str, Box] = {}
    for read in walk(*statement.subscripts, statement.value, *bounds_of(statement.ranges)):
        if isinstance(read, Read) and read.tensor not in sized.inputs:
            dimensions = zip(read.subscripts, sized.tensors[read.tensor].shape, strict=True)
            part = tuple(_image(subscript, extent, grid) for subscript, extent in dimensions)
            boxes[read.tensor] = _union(boxes.get(read.tensor), part)
    return boxes


def elements_of(sized: SizedProgram, number: int, box: Box) -> int:
    return math.prod(box_shape(box, sized.tensors[sized.statements[number].target].shape))


def work_of(sized: SizedProgram, plan: Plan) -> int:
    return sum(repeats(sized.statements[number]) * _work_of_one_run(sized, number, box) for number, box in plan.items())


def _work_of_one_run(sized: SizedProgram, number: int, box: Box) -> int:
    statement = sized.statements[number]
    grid, varies_with = Grid.of(statement, box), indices_of(statement.value)
    lengths = usual_lengths(sized, statement, grid)
    points, elements = math.prod(lengths.values()), elements_of(sized, number, box)
    total = _STORE_WORK * elements
    if statement.blocks:
        total = _STORE_WORK * min(elements, points) + _RUN_WORK + _CALL_WORK * len(varies_with)
    if scan_of(statement, sized.tensors[statement.target].dtype):
        total += points * (_SCAN_WORK + 2 * len(varies_with))
    elif statement.is_recurrence:
        total += _CALL_WORK * usual_fronts(statement, grid) * len(varies_with)
        varies_with = dict.fromkeys(varies_with, frozenset(grid.axes))
    if ProductSum.of(statement, grid):
        total += points // _BLAS_SPEEDUP
        del varies_with[statement.value]
    else:
        total += points
    if listed := {each.index for each in listed_ranges(grid)}:
        total += _LISTING_WORK * points
        varies_with = {node: each if listed.isdisjoint(each) else each | listed for node, each in varies_with.items()}
    for node, indices in varies_with.items():
        if node.operands:
            is_builtin = isinstance(node, Apply) and node.op not in (ARITHMETIC | {"fabs", "select"}) - {"div"}
            weight = _BUILTIN_WORK if is_builtin else _READ_WORK if isinstance(node, Read) else 1
            total += weight * math.prod(lengths[index] for index in indices)
    return total


def _union(one: Box | None, other: Box) -> Box:
    return tuple(
        a if a is b else None if a is None or b is None else distinct(np.concatenate([a, b]))
        for a, b in zip(one or other, other, strict=True)
    )


def _image(subscript: Expr, extent: int, grid: Grid) -> Array | None:
    """Positions among which are all that a subscript takes; None for the whole dimension."""
    nodes = list(walk(subscript))
    names = [node.name for node in nodes if isinstance(node, Index)]
    if any(isinstance(node, Read) or node.dtype.is_float for node in nodes) or not grid.axes.keys() >= set(names):
        return None
    axes = {name: grid.axes[name] for name in names}
    if isinstance(subscript, Index):
        positions = axes[subscript.name]
    elif not (points := math.prod(map(len, axes.values()))):
        positions = range(0)
    elif points <= _MAX_IMAGE_POINTS and not has_steps(subscript):
        with np.errstate(all="ignore"):
            positions = distinct(Evaluation(Grid((), axes).indices(), {}).evaluate(Schedule.of(subscript))[0].value)
    else:
        ends = {index: (int(values[0]), int(values[-1])) for index, values in axes.items()}
        low, high = dict(spans([subscript], ends)).get(subscript, (0, extent))
        positions = range(low, high + 1)
    if isinstance(positions, range):
        positions = range(max(positions.start, 0), min(positions.stop, extent))
    elif positions.size and (positions[0] < 0 or positions[-1] >= extent):
        positions = positions[slice(*np.searchsorted(positions, [0, extent]))]
    return as_array(positions) if len(positions) < extent else None
