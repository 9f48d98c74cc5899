"""Running one statement on a box of its target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.reference.error_bounds import LARGEST, rounded_estimate
from polyevo.dsl.reference.expressions import Block, Schedule, first_fault
from polyevo.dsl.reference.grid import Box, Grid, box_shape, is_constant
from polyevo.dsl.reference.products import ProductSum
from polyevo.dsl.reference.recurrences import wavefronts
from polyevo.dsl.reference.reductions import Terms, start_fold
from polyevo.dsl.reference.scans import Scan, scan_of
from polyevo.dsl.reference.stored import Selection, Stored
from polyevo.dsl.reference.values import Array, Estimate, held, overflowed
from polyevo.dsl.sized import Statement, Tensor, identity

_MOST_STEPS = 1024


class Execution:
    """`earlier` is the target before the statement. Give `cover` all of `grid`, whole or in pieces.

    `chain` is the most additions in a row that the error bounds allow a float sum, or None for no bounds.
    """

    def __init__(
        self, statement: Statement, target: Tensor, box: Box, earlier: Stored | None, chain: float | None
    ) -> None:
        self.grid = Grid.of(statement, box)
        with_errors = chain is not None
        self._statement, self._target, self._with_errors = statement, target, with_errors
        start = _starting_values(statement, target, box, earlier)
        if with_errors and start.error is None:
            start = Estimate(start.value, np.zeros(start.value.shape))
        self._result = Stored(target.shape, box, start.value, start.error)
        self._left = {node.name for node in walk(*statement.subscripts) if isinstance(node, Index)}
        self._schedule = Schedule.of(*statement.subscripts, statement.value)
        self._lands_anywhere = False
        self._fold = None
        if statement.reduction:
            length = self.grid.terms // max(start.value.size, 1)
            if chain is None or not all(isinstance(subscript, Index) for subscript in statement.subscripts):
                length, chain = self.grid.terms, math.inf  # a scatter adds its terms one by one
            self._fold = start_fold(statement.reduction, target.dtype.computed, start, length, chain)

    def cover(self, grid: Grid, tensors: Mapping[str, Stored]) -> None:
        if self._statement.is_recurrence:
            self._recur(grid, {**tensors, self._target.name: self._result})
            return
        product = ProductSum.of(self._statement, grid)
        for piece in product.blocks(grid) if product else [grid]:
            if not (product and self._multiply(product, piece, tensors)):
                for block in piece.blocks():
                    self._compute(block, tensors)

    def result(self) -> Stored:
        value, dtype = self._result.value, self._target.dtype
        error = self._fold.error() if self._fold else self._result.error
        if self._lands_anywhere:
            error = np.full(value.shape, np.inf)
        final = Estimate(value, error if error is not None and error.any() else None)
        if dtype is dtype.computed:
            final = Estimate(overflowed(value, dtype), final.error)
        else:
            final = rounded_estimate(final, dtype)
        return Stored(self._target.shape, self._result.box, final.value, final.error)

    def _recur(self, grid: Grid, tensors: Mapping[str, Stored]) -> None:
        scan = scan_of(self._statement, self._target.dtype) if grid.points and self._result.value.size else None
        # A bound may give up on what follows an infinity, where the steps are too many to take one by one.
        is_final = scan is not None and self._with_errors and len(grid.axes[scan.index]) > _MOST_STEPS
        if not scan or not all(self._scan(scan, indices, tensors, is_final) for indices in scan.pieces(grid)):
            self._step_by_step(grid, tensors)

    def _scan(self, scan: Scan, indices: dict[str, Array], tensors: Mapping[str, Stored], is_final: bool) -> bool:
        """Whether composing the steps gave the block's values. An infinity or a NaN may need them one by one."""
        dtype, shape = self._target.dtype, np.broadcast_shapes(*(each.shape for each in indices.values()))
        tensors = {**tensors, self._target.name: replace(self._result, error=None)}
        block, roots = Block(indices, tensors, self._with_errors), self._schedule.roots
        region = self._region(block, block.evaluate(Schedule.of(*roots[:-1])), (), None)
        assert region
        self._write(region, Estimate(np.asarray(identity(scan.reduction, dtype), held(dtype))))
        *subscripts, rest, gain = block.evaluate(Schedule.of(*roots, scan.gain))
        self._region(block, subscripts, roots, None)
        rest = Estimate(np.array(np.broadcast_to(rest.value, shape)), rest.error)
        values = scan.values(gain.value, rest.value)
        self._write(region, Estimate(values))
        is_sound = not dtype.is_float or scan.reduction != "add" or bool((np.abs(values) < LARGEST[dtype] / 4).all())
        if self._with_errors and (is_sound or is_final):
            (step,) = Block(indices, tensors, True).evaluate(Schedule.of(roots[-1]))
            errors = scan.errors(gain, rest, step)
            self._write(region, Estimate(values, np.where(np.isnan(errors), np.inf, errors)))
        return is_sound or is_final

    def _step_by_step(self, grid: Grid, tensors: Mapping[str, Stored]) -> None:
        dtype = self._target.dtype
        for indices in wavefronts(self._statement, self._target.shape, grid):
            block = Block(indices, tensors, self._with_errors)
            *subscripts, terms = block.evaluate(self._schedule)
            if region := self._region(block, subscripts, self._schedule.roots, None):
                self._write(region, terms if dtype is dtype.computed else rounded_estimate(terms, dtype))

    def _write(self, region: Selection, terms: Estimate) -> None:
        region.write(self._result.value, terms.value)
        if self._result.error is not None:
            region.write(self._result.error, 0.0 if terms.error is None else terms.error)

    def _multiply(self, product: ProductSum, grid: Grid, tensors: Mapping[str, Stored]) -> bool:
        """Whether the block could be summed as a product of matrices."""
        block = Block(grid.indices(), tensors, self._with_errors)
        *subscripts, a, b = block.evaluate(Schedule.of(*self._statement.subscripts, *product.factors))
        region = self._region(block, subscripts, product.factors, None)
        sums = product.sums(grid, a, b, self._with_errors)
        if sums and region and self._fold:
            self._fold.add_sums(region, sums)
        return sums is not None

    def _compute(self, grid: Grid, tensors: Mapping[str, Stored]) -> None:
        block = Block(grid.indices(), tensors, self._with_errors)
        active = _active_points(self._statement, block)
        *subscripts, terms = block.evaluate(self._schedule)
        if not (region := self._region(block, subscripts, self._schedule.roots, active)):
            return
        self._lands_anywhere |= any(s.error is not None and bool(s.error.any()) for s in subscripts)
        value, error = terms.value, terms.error
        if self._fold is None:
            self._write(region, terms)
            return
        if active is not None and self._statement.reduction:
            neutral = np.asarray(identity(self._statement.reduction, self._target.dtype), value.dtype)
            value, error = np.where(active, value, neutral), None if error is None else np.where(active, error, 0.0)
        shape = tuple(map(len, grid.axes.values()))
        axes = tuple(axis for axis, index in enumerate(grid.axes) if index not in self._left)
        self._fold.add(region, Terms(np.broadcast_to(value, shape), error, axes, grid.weights()))

    def _region(
        self, block: Block, subscripts: Sequence[Estimate], roots: Sequence[Expr], active: Array | None
    ) -> Selection | None:
        """Where the block lands, if the target has elements. Raises BoundsError for a fault in it or under `roots`."""
        target, position = self._target, self._statement.position
        confined, outside = block.confine(target.name, target.shape, [s.value for s in subscripts], position)
        if (faults := first_fault([*map(block.faults.get, roots), outside])) is not None:
            block.raise_fault(faults if active is None else np.where(active, faults, 0))
        return self._result.region(confined) if self._result.value.size else None


def _starting_values(statement: Statement, target: Tensor, box: Box, earlier: Stored | None) -> Estimate:
    """The box before the statement's first iteration, in arrays of its own."""
    shape, dtype = box_shape(box, target.shape), held(target.dtype)
    if statement.reset or earlier is None or not math.prod(shape):
        fill = identity(statement.reduction, target.dtype) if statement.reduction else 0
        return Estimate(np.full(shape, fill, dtype))
    wanted = (np.arange(extent) if each is None else each for each, extent in zip(box, shape, strict=True))
    region = earlier.region(np.ix_(*wanted))
    error = None if earlier.error is None else np.array(region.read(earlier.error), order="C")
    return Estimate(np.array(region.read(earlier.value), dtype, order="C"), error)


def _active_points(statement: Statement, block: Block) -> Array | None:
    """Where the indices with varying bounds lie within them, unless that is everywhere."""
    active = np.ones((), np.bool_)
    for each in statement.ranges:
        if not is_constant(each):
            low, high = block.evaluate(Schedule.of(each.low, each.high))
            index = block.indices[each.index]
            if low.value.max() > index.min() or high.value.min() <= index.max():
                active = active & (low.value <= index) & (index < high.value)
    return active if active.ndim else None
