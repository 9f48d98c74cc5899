"""The iterations of a statement, cut into blocks that fit a cache."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.expr import Const, Index, Read, indices_of, walk
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import Range, Statement
from polyevo.dsl.sizes.linear import Interval, spans

# A part of a tensor: for each dimension its chosen positions in order, or None for all of them.
Box = tuple[Array | None, ...]
BLOCK_POINTS = 1 << 15


@dataclass(frozen=True, eq=False)
class Runs(Range):
    """A reduction's range that falls into runs of equal terms."""

    ends: Array  # the last position of each
    paired: frozenset[str]  # a term differs from its run where one of these indices equals this one


def is_constant(each: Range) -> bool:
    return isinstance(each.low, Const) and isinstance(each.high, Const)


def distinct(positions: Array) -> Array:
    """In ascending order. `np.unique` hashes, which takes a hundred times as long on a million sorted integers."""
    ordered = np.sort(positions, axis=None, kind="stable")  # which merges runs that are in order already
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def box_shape(box: Box, shape: Shape) -> Shape:
    return tuple(extent if positions is None else len(positions) for positions, extent in zip(box, shape, strict=True))


def writable_box(statement: Statement, box: Box) -> Box:
    """The least box around `box` that can be computed alone: a scatter may land anywhere along its dimension."""
    free = independent_indices(statement)
    return tuple(
        positions if isinstance(subscript, Index) and subscript.name in free else None
        for positions, subscript in zip(box, statement.subscripts, strict=True)
    )


def own_reads(statement: Statement) -> list[Read]:
    """Those by which a recurrence reads its target."""
    nodes = walk(statement.value) if statement.is_recurrence else ()
    return [node for node in nodes if isinstance(node, Read) and node.tensor == statement.target]


def independent_indices(statement: Statement) -> set[str]:
    """Those that each have a dimension of the target to themselves, along which no element needs another."""
    left = statement.subscripts
    free = {each.name for each in left if isinstance(each, Index) and left.count(each) == 1}
    for read in own_reads(statement):
        for written, wanted in zip(left, read.subscripts, strict=True):
            if wanted is not written:
                free.difference_update(indices_of(written, wanted))
    return free


@dataclass(frozen=True)
class Grid:
    """The values of each index, ascending. One whose range depends on others has every value that it ever takes.

    One whose bounds are data has no axis: `listing.py` finds its values.
    """

    ranges: tuple[Range, ...]
    axes: Mapping[str, range | Array]
    lengths: Mapping[str, Array] = field(default_factory=dict)  # of the runs that an index's values stand for

    @staticmethod
    def of(statement: Statement, box: Box) -> "Grid":
        """The iterations that write into a writable box."""
        left = zip(statement.subscripts, box, strict=True)
        axes = _within(statement.ranges, {s.name: p for s, p in left if isinstance(s, Index) and p is not None})
        waiting = {each.index: each for each in statement.ranges if isinstance(each, Runs)}
        lengths = {}
        for index, runs in list(waiting.items()):
            del waiting[index]
            singled_out = [as_array(axes[other]) for other in runs.paired if other not in waiting]
            ends = distinct(np.concatenate([runs.ends, *singled_out, *(each[each > 0] - 1 for each in singled_out)]))
            axes[index], lengths[index] = ends, np.diff(ends, prepend=-1)
        return Grid(statement.ranges, axes, lengths)

    @property
    def points(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def terms(self) -> int:
        """The points that these stand for."""
        return math.prod(int(self.lengths[i].sum()) if i in self.lengths else len(v) for i, v in self.axes.items())

    def steps(self, most: int, footprints: Sequence[Iterable[str]]) -> dict[str, int]:
        """The extents of a piece in which no set of indices in `footprints` takes more than `most` points."""
        steps = {index: max(len(values), 1) for index, values in self.axes.items()}
        while crowded := [i for each in footprints if math.prod(steps[i] for i in each) > most for i in each]:
            longest = max(crowded, key=steps.__getitem__)
            steps[longest] = (steps[longest] + 1) // 2
        return steps

    def pieces(self, steps: Mapping[str, int]) -> Iterator["Grid"]:
        """In each, the longest axis comes last, where NumPy is quickest."""
        if not self.points:
            return
        order = sorted(steps, key=steps.__getitem__)
        is_rectangular = all(map(is_constant, self.ranges))
        for starts in _lazy_product([range(0, len(self.axes[index]), steps[index]) for index in order]):
            parts = {index: slice(start, start + steps[index]) for index, start in zip(order, starts, strict=True)}
            axes = {index: self.axes[index][part] for index, part in parts.items()}
            lengths = {index: each[parts[index]] for index, each in self.lengths.items()}
            piece = Grid(self.ranges, axes if is_rectangular else _within(self.ranges, axes), lengths)
            if piece.points:
                yield piece

    def blocks(self, whole: Collection[str] = ()) -> Iterator["Grid"]:
        """The indices in `whole` are not cut."""
        kept = {index: max(len(self.axes[index]), 1) for index in whole}
        most = max(BLOCK_POINTS // math.prod(kept.values()), 1)
        return self.pieces(self.steps(most, [[index for index in self.axes if index not in kept]]) | kept)

    def indices(self) -> dict[str, Array]:
        """The values of each index along an axis of its own."""
        return {index: self._along(index, as_array(values)) for index, values in self.axes.items()}

    def weights(self) -> Array | None:
        """How many terms each point stands for, unless that is 1."""
        lengths = [self._along(index, each) for index, each in self.lengths.items()]
        return reduce(np.multiply, lengths) if lengths else None

    def _along(self, index: str, values: Array) -> Array:
        return values.reshape([-1 if each == index else 1 for each in self.axes])


def as_array(values: range | Array) -> Array:
    return np.arange(values.start, values.stop, dtype=np.int64) if isinstance(values, range) else values


def _within(ranges: Sequence[Range], chosen: Mapping[str, range | Array]) -> dict[str, range | Array]:
    """The values of each index that its range allows, out of those chosen for it, if any are."""
    axes = dict(chosen)
    known: dict[str, Interval] = {}
    for each in ranges:
        bounds = dict(spans([each.low, each.high], known))
        if each.low not in bounds or each.high not in bounds:
            continue
        low, high = bounds[each.low][0], bounds[each.high][1]
        values = axes.get(each.index, range(low, high))
        if isinstance(values, range):
            values = range(max(low, values.start), min(high, values.stop))
        else:
            values = values[slice(*np.searchsorted(values, [low, high]))]
        axes[each.index] = values
        known[each.index] = (int(values[0]), int(values[-1])) if len(values) else (low, low)
    return axes


def _lazy_product(ranges: list[range]) -> Iterator[tuple[int, ...]]:
    """`itertools.product` would first copy each range."""
    if not ranges:
        yield ()
        return
    for first in ranges[0]:
        for rest in _lazy_product(ranges[1:]):
            yield (first, *rest)
