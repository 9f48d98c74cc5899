"""Ranges that fill little of the rectangle around them, such as windows and the rows of a sparse matrix.

Their points are listed along one axis, so that the work is proportional to their real lengths.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from polyevo.dsl.expr import Read, indices_of, walk
from polyevo.dsl.reference.grid import BLOCK_POINTS, Grid
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import Range, SizedProgram, Statement
from polyevo.dsl.sizes.linear import spans

Indices = dict[str, Array]
BoundsAt = Callable[[Range, Indices], Sequence[Array]]

_SPARSE = 8  # times fewer values than its rectangle has, from which a window is listed
_LONGEST = 1 << 40  # of one range, so that their sum cannot wrap
_UNKNOWN_LENGTH = 16


def listed_ranges(grid: Grid) -> list[Range]:
    """Those to list, with those that their bounds name, in the statement's order."""
    lengths = _window_lengths(grid)
    names = {each.index for each in grid.ranges if each.index not in grid.axes}
    names |= {index for index, length in lengths.items() if _SPARSE * length <= len(grid.axes[index])}
    for each in reversed(grid.ranges):
        if each.index in names:
            names.update(indices_of(each.low, each.high))
    return [each for each in grid.ranges if each.index in names]


def listed_blocks(
    grid: Grid, listed: Sequence[Range], bounds_at: BoundsAt, keeps_rows: bool
) -> Iterator[tuple[Indices, Array | None]]:
    """The indices of each block, and its weights. With `keeps_rows`, the last range is never cut."""
    names = {each.index for each in listed}
    across = Grid((), {index: values for index, values in grid.axes.items() if index not in names}, grid.lengths)

    def points(depth: int, outer: Indices, most: int) -> Iterator[Indices]:
        if depth == len(listed):
            yield outer
            return
        each, count = listed[depth], max(map(len, outer.values()), default=1)
        values = grid.axes.get(each.index)
        if values is not None and not indices_of(each.low, each.high):
            low, high = np.zeros(count, np.int64), np.full(count, len(values))
        else:
            low, high = (np.broadcast_to(bound, count) for bound in bounds_at(each, outer))
            if values is not None:
                low, high = np.maximum(low, values[0]), np.minimum(high, values[-1] + 1)
            values = None
        is_last = depth == len(listed) - 1
        for rows, own in _runs(low, high, most if is_last else BLOCK_POINTS, keeps_rows and is_last):
            own = own if values is None else own + values.start if isinstance(values, range) else values[own]
            yield from points(depth + 1, {**{index: at[rows] for index, at in outer.items()}, each.index: own}, most)

    for piece in across.blocks() if grid.points else ():
        others = {index: values[np.newaxis] for index, values in piece.indices().items()}
        for flat in points(0, {}, max(BLOCK_POINTS // piece.points, 1)):
            yield {index: at.reshape(-1, *[1] * len(others)) for index, at in flat.items()} | others, piece.weights()


def usual_lengths(sized: SizedProgram, statement: Statement, grid: Grid) -> dict[str, int]:
    """An estimate of how many values each index takes, given those before it."""
    lengths = {index: len(values) for index, values in grid.axes.items()}
    if not (listed := listed_ranges(grid)):
        return lengths
    lengths |= {index: min(length, lengths[index]) for index, length in _window_lengths(grid).items()}
    whole = Grid.of(statement, (None,) * len(statement.subscripts)).axes
    element = Read(sized.tensors[statement.target].dtype, statement.target, statement.subscripts, statement.position)
    uses = [
        (set(indices_of(subscript)), set(indices_of(read)), extent)
        for read in walk(element, statement.value)
        if isinstance(read, Read)
        for subscript, extent in zip(read.subscripts, sized.tensors[read.tensor].shape, strict=True)
        if not any(isinstance(node, Read) for node in walk(subscript))
    ]
    for each in listed:
        if each.index not in grid.axes:
            # The rows share out a dimension that it runs along, unless each has its own part of the tensor.
            rows = [index for index in indices_of(each.low, each.high) if index in whole]
            shares = (
                extent // max(math.prod(len(whole[index]) for index in rows if index not in all_indices), 1)
                for own, all_indices, extent in uses
                if each.index in own
            )
            lengths[each.index] = max(min(shares, default=_UNKNOWN_LENGTH), 1)
    return lengths


def _window_lengths(grid: Grid) -> dict[str, int]:
    """Of each range whose bounds are formulas of other indices, with those at their middles."""
    middles: dict[str, tuple[int, int]] = {}
    lengths = {}
    for each in grid.ranges if grid.points else ():
        if each.index in grid.axes:
            values = grid.axes[each.index]
            middle = int(values[len(values) // 2])
            if indices_of(each.low, each.high):
                bounds = dict(spans([each.low, each.high], middles))
                low, high = bounds[each.low][0], bounds[each.high][1]
                middle, lengths[each.index] = (low + high) // 2, max(high - low, 1)
            middles[each.index] = middle, middle
    return lengths


def _runs(low: Array, high: Array, most: int, keeps_rows: bool) -> Iterator[tuple[Array, Array]]:
    """The values in all the ranges, about `most` at a time, each with the number of its range."""
    lengths = np.where(high > low, np.minimum((high - low).astype(np.uint64), _LONGEST), 0).astype(np.int64)
    ends, start = np.cumsum(lengths), 0
    while start < ends[-1]:
        stop = min(start + most, int(ends[-1]))
        first, last = np.searchsorted(ends, [start, stop - 1], "right")
        stop = int(ends[last]) if keeps_rows else stop
        rows = np.repeat(np.arange(first, last + 1), np.diff(np.minimum(ends[first : last + 1], stop), prepend=start))
        yield rows, low[rows] + (np.arange(start, stop) - (ends[rows] - lengths[rows]))
        start = stop
