"""Running one statement on a box of its target."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from polyevo._core.errors import BoundsError
from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.reference.error_bounds import LARGEST, distance, rounded_estimate
from polyevo.dsl.reference.expressions import Evaluation, Schedule, first_fault
from polyevo.dsl.reference.feedback.noise import Noise
from polyevo.dsl.reference.feedback.recurrences import Stretches, wavefronts
from polyevo.dsl.reference.feedback.scans import Scan, scan_of
from polyevo.dsl.reference.grid import Box, Grid, box_shape, independent_indices, is_constant
from polyevo.dsl.reference.listing import listed_blocks, listed_ranges
from polyevo.dsl.reference.places import Places
from polyevo.dsl.reference.products import ProductSum
from polyevo.dsl.reference.reductions import Terms, start_fold
from polyevo.dsl.reference.stored import Selection, Stored
from polyevo.dsl.reference.values import Array, Estimate, held, overflowed
from polyevo.dsl.sized import PLACES, Range, Statement, Tensor, identity

_MOST_STEPS = 1024
_USUAL_LISTED_TERMS = 1024
# What counts as no change, as a share of a value and of its bound.
_SAME_VALUE, _SAME_ERROR = 2.0**-50, 2.0**-10


class Execution:
    """`earlier` is the target before the statement. Give `cover` all of `grid`, whole or in pieces.

    `chain` is the most additions in a row that the error bounds allow a float sum, or None for no bounds.
    """

    def __init__(
        self,
        statement: Statement,
        target: Tensor,
        box: Box,
        earlier: Stored | None,
        chain: float | None,
        noise: Noise | None = None,
        loss: float = 0.0,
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
        self._listed = listed_ranges(self.grid)
        length = self.grid.terms // max(start.value.size, 1)
        terms = _USUAL_LISTED_TERMS if self._listed else length
        self._shares = noise.shares(statement, target.dtype, terms, loss, start.value.shape) if noise else None
        self._fold = self._places = None
        if statement.reduction in PLACES:
            self._places = Places(statement.reduction, statement.value.dtype, start.value)
        elif statement.reduction:
            if chain is None or not all(isinstance(subscript, Index) for subscript in statement.subscripts):
                length, chain = self.grid.terms, math.inf  # a scatter adds its terms one by one
            if self._listed:
                length, chain = 0, math.inf  # the bound does without partial sums, which a list does not show
            self._fold = start_fold(statement.reduction, target.dtype.computed, start, length, chain, loss)

    def cover(self, grid: Grid, tensors: Mapping[str, Stored]) -> None:
        if self._statement.is_recurrence:
            self._recur(grid, {**tensors, self._target.name: self._result})
            return
        if self._listed:
            bounds_at = partial(self._bounds, tensors)
            for indices, weights in listed_blocks(grid, self._listed, bounds_at, keeps_rows=bool(self._places)):
                self._compute(indices, weights, tensors)
            return
        product = ProductSum.of(self._statement, grid)
        for piece in product.blocks(grid) if product else [grid]:
            if not (product and self._multiply(product, piece, tensors)):
                for block in piece.blocks(unsplit_indices(self._statement)):
                    self._compute(block.indices(), block.weights(), tensors)

    def result(self) -> Stored:
        value, dtype = self._result.value, self._target.dtype
        reducer = self._fold or self._places
        error = reducer.error() if reducer else self._result.error
        if self._lands_anywhere:
            error = np.full(value.shape, np.inf)
        final = Estimate(value, error if error is not None and error.any() else None)
        if dtype is dtype.computed:
            final = Estimate(overflowed(value, dtype), final.error)
        else:
            final = rounded_estimate(final, dtype)
        value = final.value if self._shares is None else np.asarray(final.value * (1 + self._shares))
        rivals = self._places.rivals() if self._places and not self._lands_anywhere else None
        return Stored(self._target.shape, self._result.box, value, final.error, rivals)

    def _recur(self, grid: Grid, tensors: Mapping[str, Stored]) -> None:
        scan = scan_of(self._statement, self._target.dtype) if grid.points and self._result.value.size else None
        # A bound may give up on what follows an infinity, where the steps are too many to take one by one.
        is_final = scan is not None and self._with_errors and len(grid.axes[scan.index]) > _MOST_STEPS
        if scan and all(self._scan(scan, indices, tensors, is_final) for indices in scan.pieces(grid)):
            return
        if not (chunks := Stretches.of(self._statement, grid)) or not self._settle(chunks, grid, tensors):
            for indices in wavefronts(self._statement, self._target.shape, grid):
                if step := self._step(indices, tensors):
                    self._write(*step)

    def _scan(self, scan: Scan, indices: dict[str, Array], tensors: Mapping[str, Stored], is_final: bool) -> bool:
        """Whether composing the steps gave the block's values. An infinity or a NaN may need them one by one."""
        dtype, shape = self._target.dtype, np.broadcast_shapes(*(each.shape for each in indices.values()))
        tensors = {**tensors, self._target.name: replace(self._result, error=None)}
        block, roots = Evaluation(indices, tensors, self._with_errors), self._schedule.roots
        region = self._region(block, block.evaluate(Schedule.of(*roots[:-1])), (), None)
        assert region
        self._write(region, Estimate(np.asarray(identity(scan.reduction, dtype), held(dtype))))
        *subscripts, rest, gain = block.evaluate(Schedule.of(*roots, scan.gain))
        self._region(block, subscripts, roots, None)
        rest = Estimate(np.array(np.broadcast_to(rest.value, shape)), rest.error)
        values = scan.values(gain.value, rest.value)
        if self._shares is not None and scan.reduction == "add":
            values = scan.values(gain.value, rest.value + values * region.read(self._shares))
        self._write(region, Estimate(values))
        is_sound = not dtype.is_float or scan.reduction != "add" or bool((np.abs(values) < LARGEST[dtype] / 4).all())
        if self._with_errors and (is_sound or is_final):
            (step,) = Evaluation(indices, tensors, True).evaluate(Schedule.of(roots[-1]))
            errors = scan.errors(gain, rest, step)
            self._write(region, Estimate(values, np.where(np.isnan(errors), np.inf, errors)))
        return is_sound or is_final

    def _settle(self, chunks: Stretches, grid: Grid, tensors: Mapping[str, Stored]) -> bool:
        """Whether the chunks have come to rest, and so hold the answer."""
        result, quiet = self._result, 0
        with suppress(BoundsError):  # which a wrong start may have caused
            for number, indices in enumerate(chunks.fronts(grid)):
                if not (step := self._step(indices, tensors)):
                    break
                region, terms = step
                is_same = number >= chunks.length and _is_same(region.read(result.value), terms.value, _SAME_VALUE)
                if is_same and result.error is not None and terms.error is not None:
                    is_same = _is_same(region.read(result.error), terms.error, _SAME_ERROR)
                self._write(region, terms)
                if (quiet := quiet + 1 if is_same else 0) == abs(chunks.lag):
                    return True
        return False

    def _step(self, indices: dict[str, Array], tensors: Mapping[str, Stored]) -> tuple[Selection, Estimate] | None:
        """Elements of a recurrence that are ready."""
        block, dtype = Evaluation(indices, tensors, self._with_errors), self._target.dtype
        *subscripts, terms = block.evaluate(self._schedule)
        if not (region := self._region(block, subscripts, self._schedule.roots, None)):
            return None
        terms = terms if dtype is dtype.computed else rounded_estimate(terms, dtype)
        return region, terms if self._shares is None else Estimate(terms.value * (1 + region.read(self._shares)))

    def _write(self, region: Selection, terms: Estimate) -> None:
        region.write(self._result.value, terms.value)
        if self._result.error is not None:
            region.write(self._result.error, 0.0 if terms.error is None else terms.error)

    def _multiply(self, product: ProductSum, grid: Grid, tensors: Mapping[str, Stored]) -> bool:
        """Whether the block could be summed as a product of matrices."""
        block = Evaluation(grid.indices(), tensors, self._with_errors)
        *subscripts, a, b = block.evaluate(Schedule.of(*self._statement.subscripts, *product.factors))
        region = self._region(block, subscripts, product.factors, None)
        sums = product.sums(grid, a, b, self._with_errors)
        if sums and region and self._fold:
            self._fold.add_sums(region, sums)
        return sums is not None

    def _bounds(self, tensors: Mapping[str, Stored], each: Range, indices: dict[str, Array]) -> list[Array]:
        block = Evaluation(indices, tensors, self._with_errors)
        bounds = block.evaluate(Schedule.of(each.low, each.high))
        if (faults := first_fault([block.faults.get(each.low), block.faults.get(each.high)])) is not None:
            block.raise_fault(faults)
        self._lands_anywhere |= any(bound.error is not None and bool(bound.error.any()) for bound in bounds)
        return [bound.value for bound in bounds]

    def _compute(self, indices: dict[str, Array], weights: Array | None, tensors: Mapping[str, Stored]) -> None:
        block = Evaluation(indices, tensors, self._with_errors)
        active = _active_points([each for each in self._statement.ranges if each not in self._listed], block)
        *subscripts, terms = block.evaluate(self._schedule)
        if not (region := self._region(block, subscripts, self._schedule.roots, active)):
            return
        self._lands_anywhere |= any(s.error is not None and bool(s.error.any()) for s in subscripts)
        shape = np.broadcast_shapes(*(each.shape for each in indices.values()))
        written = np.broadcast_shapes((1,) * len(shape), *(indices[index].shape for index in self._left))
        axes = tuple(axis for axis, length in enumerate(shape) if length > written[axis])
        if self._places:
            compared = self._statement.value.dtype
            terms = rounded_estimate(terms, compared) if compared.is_float else terms
            place, active = indices[self._statement.ranges[-1].index], np.asarray(True if active is None else active)
            self._places.add(region, Terms(np.broadcast_to(terms.value, shape), terms.error, axes, None), place, active)
            return
        value, error = terms.value, terms.error
        if self._fold is None:
            self._write(region, terms)
            return
        if active is not None and self._statement.reduction:
            neutral = np.asarray(identity(self._statement.reduction, self._target.dtype), value.dtype)
            value, error = np.where(active, value, neutral), None if error is None else np.where(active, error, 0.0)
        self._fold.add(region, Terms(np.broadcast_to(value, shape), error, axes, weights))

    def _region(
        self, block: Evaluation, subscripts: Sequence[Estimate], roots: Sequence[Expr], active: Array | None
    ) -> Selection | None:
        """Where the block lands, if the target has elements. Raises BoundsError for a fault in it or under `roots`."""
        target, position = self._target, self._statement.position
        confined, outside = block.confine(target.name, target.shape, [s.value for s in subscripts], position)
        if (faults := first_fault([*map(block.faults.get, roots), outside])) is not None:
            block.raise_fault(faults if active is None else np.where(active, faults, 0))
        return self._result.region(confined) if self._result.value.size else None


def _is_same(old: Array, new: Array, share: float) -> bool:
    leeway = np.where(np.isfinite(old), share * np.abs(old), 0.0) if old.dtype.kind == "f" else 0.0
    return bool((distance(old, new) <= leeway).all())


def unsplit_indices(statement: Statement) -> set[str]:
    """Those whose values must all come in one piece."""
    indices = [each.index for each in statement.ranges]
    if statement.is_recurrence:
        return set(indices) - independent_indices(statement)
    return set(indices[-1:] if statement.reduction in PLACES else ())


def _starting_values(statement: Statement, target: Tensor, box: Box, earlier: Stored | None) -> Estimate:
    """The box before the statement's first iteration, in arrays of its own."""
    shape, dtype = box_shape(box, target.shape), held(target.dtype)
    if statement.reset or earlier is None or not math.prod(shape):
        fill = identity(statement.reduction, target.dtype) if statement.reduction else 0
        return Estimate(np.full(shape, fill, dtype))
    part = earlier.part(box)
    return Estimate(part.value.astype(dtype, copy=False), part.error)


def _active_points(ranges: Sequence[Range], block: Evaluation) -> Array | None:
    """Where the indices with varying bounds lie within them, unless that is everywhere."""
    active = np.ones((), np.bool_)
    for each in ranges:
        if not is_constant(each):
            low, high = block.evaluate(Schedule.of(each.low, each.high))
            index = block.indices[each.index]
            if low.value.max() > index.min() or high.value.min() <= index.max():
                active = active & (low.value <= index) & (index < high.value)
    return active if active.ndim else None
