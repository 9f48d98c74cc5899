"""Running statements, in order, on all of their targets or on chosen parts."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.dsl.expr import Index, walk
from polyevo.dsl.reference.error_bounds import rounded_estimate
from polyevo.dsl.reference.expressions import Block, Schedule, Stored, first_fault
from polyevo.dsl.reference.grid import Box, Grid, is_constant
from polyevo.dsl.reference.reductions import Fold
from polyevo.dsl.reference.values import Array, Estimate, held, overflowed
from polyevo.dsl.sized import SizedProgram, Statement, Tensor, identity

# For each statement to be run, by number and in order: the writable box of its target that is wanted.
Plan = Mapping[int, Box]


def evaluate(
    sized: SizedProgram, inputs: Sequence[Array], carried: Mapping[str, Array] | None = None
) -> tuple[Array, ...]:
    """The outputs, floats as float64. `carried` holds the caller's `out=` for the outputs that start from it."""
    tensors = run(sized, inputs, carried or {}, whole_plan(sized), with_errors=False)
    return tuple(tensors[name].value for name in sized.outputs)


def whole_plan(sized: SizedProgram) -> Plan:
    return {number: (None,) * len(statement.subscripts) for number, statement in enumerate(sized.statements)}


def run(
    sized: SizedProgram, inputs: Sequence[Array], carried: Mapping[str, Array], plan: Plan, with_errors: bool
) -> dict[str, Stored]:
    given = dict(zip(sized.inputs, inputs, strict=True))
    given |= {name: array for name, array in carried.items() if sized.tensors[name].carried}
    tensors = {}
    for name, array in given.items():
        tensor = sized.tensors[name]
        array = np.asarray(array) if tensor.shape else np.asarray(array, tensor.dtype.numpy)
        tensors[name] = Stored(tensor.shape, (None,) * array.ndim, array)
    with np.errstate(all="ignore"):
        for number, box in plan.items():
            statement = sized.statements[number]
            target = sized.tensors[statement.target]
            tensors[target.name] = _run_statement(statement, target, box, tensors, with_errors)
    return tensors


def box_shape(box: Box, shape: Shape) -> Shape:
    return tuple(extent if positions is None else len(positions) for positions, extent in zip(box, shape, strict=True))


def _starting_values(statement: Statement, target: Tensor, box: Box, earlier: Stored | None) -> Estimate:
    """The box before the statement's first iteration, in arrays of its own."""
    shape, dtype = box_shape(box, target.shape), held(target.dtype)
    if statement.reset or earlier is None or not math.prod(shape):
        fill = identity(statement.reduction, target.dtype) if statement.reduction else 0
        return Estimate(np.full(shape, fill, dtype))
    value, error = earlier.value, earlier.error
    for axis, (wanted, present) in enumerate(zip(box, earlier.box, strict=True)):
        if wanted is not None:
            places = wanted if present is None else np.searchsorted(present, wanted)
            value, error = value.take(places, axis), None if error is None else error.take(places, axis)
    return Estimate(np.array(value, dtype, order="C"), None if error is None else np.array(error, order="C"))


def _run_statement(
    statement: Statement, target: Tensor, box: Box, tensors: Mapping[str, Stored], with_errors: bool
) -> Stored:
    start = _starting_values(statement, target, box, tensors.get(target.name))
    result = Stored(target.shape, box, start.value)
    value = start.value.reshape(-1)
    error = np.zeros(value.size if with_errors else 0) if start.error is None else start.error.reshape(-1)
    fold = None
    if statement.reduction:
        fold = Fold.start(statement.reduction, target.dtype.computed, Estimate(value, error), with_errors)
    left = {node.name for node in walk(*statement.subscripts) if isinstance(node, Index)}
    schedule = Schedule.of(*statement.subscripts, statement.value)
    lands_anywhere = False
    for indices in Grid.of(statement, box).blocks():
        shape = tuple(values.size for values in indices.values())
        axes = tuple(axis for axis, index in enumerate(indices) if index not in left)
        block = Block(indices, tensors, with_errors)
        active = _place_dependent_indices(statement, block)
        *subscripts, terms = block.evaluate(schedule)
        confined, outside = block.confine(target.name, target.shape, [s.value for s in subscripts], statement.position)
        if (faults := first_fault([*map(block.faults.get, schedule.roots), outside])) is not None:
            block.raise_fault(faults if active is None else np.where(active, faults, 0))
        if not value.size:
            continue
        lands_anywhere |= any(s.error is not None and bool(s.error.any()) for s in subscripts)
        left_shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
        places = np.broadcast_to(_flattened(result.places(confined), start.value.shape), left_shape).reshape(-1)
        if fold is None:
            value[places] = np.broadcast_to(terms.value, shape).reshape(-1)
            if with_errors:
                error[places] = 0 if terms.error is None else np.broadcast_to(terms.error, shape).reshape(-1)
            continue
        if active is not None:
            neutral = np.asarray(identity(fold.reduction, target.dtype), value.dtype)
            masked = None if terms.error is None else np.where(active, terms.error, 0.0)
            terms = Estimate(np.where(active, terms.value, neutral), masked)
        fold.add(places, Estimate(np.broadcast_to(terms.value, shape), terms.error), axes)
    if with_errors:
        error = np.full(value.size, np.inf) if lands_anywhere else fold.error() if fold else error
    final = _stored(Estimate(value, error if error.any() else None), target.dtype)
    shape = start.value.shape
    return Stored(
        target.shape, box, final.value.reshape(shape), None if final.error is None else final.error.reshape(shape)
    )


def _place_dependent_indices(statement: Statement, block: Block) -> Array | None:
    """Move each index that counts from a varying bound to its values. Returns where all lie below their high bounds."""
    active = None
    for each in statement.ranges:
        if not is_constant(each):
            low, high = block.evaluate(Schedule.of(each.low, each.high))
            block.indices[each.index] = block.indices[each.index] + low.value
            below = block.indices[each.index] < high.value
            active = below if active is None else active & below
    return active


def _flattened(places: Sequence[Array], shape: Shape) -> Array:
    flat = np.zeros((), np.int64)
    for place, extent in zip(places, shape, strict=True):
        flat = np.asarray(flat * extent + place)
    return flat


def _stored(result: Estimate, dtype: DType) -> Estimate:
    if dtype is not dtype.computed:
        return rounded_estimate(result, dtype)
    return Estimate(overflowed(result.value, dtype), result.error)
