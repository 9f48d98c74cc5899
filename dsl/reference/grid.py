"""The iterations of a statement, cut into blocks that fit a cache."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from polyevo.dsl.exact import Span, spans
from polyevo.dsl.expr import Const, Index
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import Range, Statement

# A part of a tensor: for each dimension its chosen positions in order, or None for all of them.
Box = tuple[Array | None, ...]
_BLOCK_POINTS = 1 << 16


def is_constant(each: Range) -> bool:
    return isinstance(each.low, Const) and isinstance(each.high, Const)


def writable_box(statement: Statement, box: Box) -> Box:
    """The least box around `box` that can be computed alone: a scatter may land anywhere along its dimension."""
    subscripts = statement.subscripts
    return tuple(
        positions if isinstance(subscript, Index) and subscripts.count(subscript) == 1 else None
        for positions, subscript in zip(box, subscripts, strict=True)
    )


@dataclass(frozen=True)
class Grid:
    """The values of each index. One whose range depends on others counts from its low bound, up to its longest."""

    axes: Mapping[str, range | Array]

    @staticmethod
    def of(statement: Statement, box: Box) -> "Grid":
        """The iterations that write into a writable box."""
        chosen = {s.name: p for s, p in zip(statement.subscripts, box, strict=True) if isinstance(s, Index)}
        axes: dict[str, range | Array] = {}
        known: dict[str, Span] = {}
        for each in statement.ranges:
            bounds = dict(spans([each.low, each.high], known))
            low, high = bounds[each.low][0], bounds[each.high][1]
            known[each.index] = (low, high - 1)
            positions = chosen.get(each.index)
            if positions is not None:
                axes[each.index] = positions[(low <= positions) & (positions < high)]
            else:
                axes[each.index] = range(low, high) if is_constant(each) else range(high - low)
        return Grid(axes)

    @property
    def points(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def blocks(self) -> Iterator[dict[str, Array]]:
        """For each block, the values of each index along an axis of its own."""
        if not self.points:
            return
        steps = {index: len(values) for index, values in self.axes.items()}
        while math.prod(steps.values()) > _BLOCK_POINTS:
            longest = max(steps, key=steps.__getitem__)
            steps[longest] = (steps[longest] + 1) // 2
        order = sorted(steps, key=steps.__getitem__)  # NumPy is quickest with the longest axis innermost
        for starts in _lazy_product([range(0, len(self.axes[index]), steps[index]) for index in order]):
            parts = [self.axes[index][start : start + steps[index]] for index, start in zip(order, starts, strict=True)]
            yield dict(zip(order, np.ix_(*map(as_array, parts)), strict=True))


def as_array(values: range | Array) -> Array:
    return np.arange(values.start, values.stop, dtype=np.int64) if isinstance(values, range) else values


def _lazy_product(ranges: list[range]) -> Iterator[tuple[int, ...]]:
    """`itertools.product` would first copy each range."""
    if not ranges:
        yield ()
        return
    for first in ranges[0]:
        for rest in _lazy_product(ranges[1:]):
            yield (first, *rest)
