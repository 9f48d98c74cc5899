"""The order of a recurrence's elements.

An element is ready once all that it reads is done. The ready ones are computed together, as one wavefront: a column of
a moving average, or a diagonal of an edit distance. Reads at constant distances give the fronts at once. Otherwise
they are found by listing what each element reads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import ProgramError
from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Expr, Index, Read, walk
from polyevo.dsl.reference.expressions import Evaluation, Schedule
from polyevo.dsl.reference.grid import BLOCK_POINTS, Grid, as_array, distinct, independent_indices, own_reads
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import Statement
from polyevo.dsl.sizes.linear import linear

_YES = np.ones((), np.bool_)
_SLOPES = range(-3, 4)  # of a front, along each index
_MOST_SLOPED_INDICES = 3
_LEAST_CHUNK, _LEAST_CHUNKS = 256, 8
_CHUNKED_POINTS = 1 << 13  # of a front through all chunks


@dataclass(frozen=True)
class Stretches:
    """One long sequence, cut into chunks that take their steps side by side, round after round.

    At first each chunk starts from zeros, and then from where the one before it has ended. Most recurrences forget how
    they started. So soon `lag` steps in a row change nothing, and then every element satisfies the equation.
    """

    index: str
    length: int
    lag: int  # the farthest back that a read reaches; negative where the sequence runs downwards

    @staticmethod
    def of(statement: Statement, grid: Grid) -> "Stretches | None":
        indices, distances = _distances(statement)
        if len(indices) != 1 or not distances or not grid.points:
            return None
        lags, length = [each for (each,) in distances], max(_LEAST_CHUNK, grid.points // _CHUNKED_POINTS)
        is_one_way = 0 < min(lags) <= max(lags) <= length or -length <= min(lags) <= max(lags) < 0
        is_long = len(grid.axes[indices[0]]) >= _LEAST_CHUNKS * length
        return Stretches(indices[0], length, max(lags, key=abs)) if is_one_way and is_long else None

    def fronts(self, grid: Grid) -> Iterator[dict[str, Array]]:
        """The values of the indices, until single steps would hardly be slower."""
        along = as_array(grid.axes[self.index])[:: 1 if self.lag > 0 else -1]
        across = Grid((), {index: values for index, values in grid.axes.items() if index != self.index})
        indices = {index: values[np.newaxis] for index, values in across.indices().items()}
        for step in range(max(len(along) // _LEAST_CHUNKS, 3 * self.length)):
            yield {self.index: along[step % self.length :: self.length].reshape(-1, *[1] * len(indices)), **indices}


def usual_fronts(statement: Statement, grid: Grid) -> int:
    if chunks := Stretches.of(statement, grid):
        return 2 * chunks.length
    free = independent_indices(statement)
    return sum(len(values) for index, values in grid.axes.items() if index not in free)


def wavefronts(statement: Statement, shape: Shape, grid: Grid) -> Iterator[dict[str, Array]]:
    """The values of the indices in each block, in order. Only independent indices may be cut short in `grid`."""
    if not grid.points or 0 in shape:
        return
    order, ends = _order(statement, shape)
    free = independent_indices(statement)
    ordered = {each.index: grid.axes[each.index] for each in statement.ranges if each.index not in free}
    lengths = tuple(map(len, ordered.values()))
    across = Grid((), {index: values for index, values in grid.axes.items() if index in free})
    most = max(BLOCK_POINTS * len(ends) // len(order), 1)
    for piece in across.pieces(across.steps(most, [free])):
        indices = {index: values[np.newaxis] for index, values in piece.indices().items()}
        for start, end in zip([0, *ends], ends, strict=False):
            places = np.unravel_index(order[start:end].reshape(-1, *[1] * len(free)), lengths) if lengths else ()
            yield indices | {i: values[0] + at for (i, values), at in zip(ordered.items(), places, strict=True)}


@lru_cache(maxsize=2)
def _order(statement: Statement, shape: Shape) -> tuple[Array, list[int]]:
    """The points of the dependent indices, by their flat numbers, and where each wavefront ends among them."""
    if (levels := _levels(statement, shape)) is not None:
        return np.argsort(levels, kind="stable"), np.cumsum((counts := np.bincount(levels))[counts > 0]).tolist()
    graph = _Graph(statement, shape)
    sources, readers = graph.edges()
    by_source = np.argsort(sources, kind="stable")
    followers = readers[by_source]
    starts = np.concatenate([[0], np.cumsum(np.bincount(sources, minlength=graph.points.size))])
    waiting = np.bincount(readers, minlength=graph.points.size)
    fronts = [np.flatnonzero(waiting == 0)]
    while (front := fronts[-1]).size:
        counts = starts[front + 1] - starts[front]
        last = np.cumsum(counts)
        reached = followers[np.repeat(starts[front + 1] - last, counts) + np.arange(last[-1])]
        np.subtract.at(waiting, reached, 1)
        fronts.append(distinct(reached[waiting[reached] == 0]))
    if waiting.any():
        stuck = waiting[sources] > 0
        needs = np.zeros_like(waiting)
        needs[readers[stuck]] = sources[stuck]
        raise _circle(statement, graph, needs, int(np.argmax(waiting > 0)))
    return np.concatenate(fronts), np.cumsum([front.size for front in fronts[:-1]]).tolist()


def _distances(statement: Statement) -> tuple[list[str], list[tuple[int, ...]]]:
    """The dependent indices, and how far back along them each read of the target is, if all that is constant."""
    free, left = independent_indices(statement), statement.subscripts
    indices = [each.index for each in statement.ranges if each.index not in free]
    axes = {each.name: axis for axis, each in enumerate(left) if isinstance(each, Index) and left.count(each) == 1}
    gaps = [
        [linear(a) - linear(b) for a, b in zip(left, each.subscripts, strict=True)] for each in own_reads(statement)
    ]
    if not axes.keys() >= set(indices) or any(gap.terms for each in gaps for gap in each):
        return indices, []
    return indices, [tuple(each[axes[index]].constant for index in indices) for each in gaps]


def _levels(statement: Statement, shape: Shape) -> Array | None:
    """For each point of the dependent indices the number of its front, if parallel planes can be the fronts."""
    indices, distances = _distances(statement)
    if not distances or not 0 < len(indices) <= _MOST_SLOPED_INDICES:
        return None
    lengths = [len(Grid.of(statement, (None,) * len(shape)).axes[index]) for index in indices]
    valid = (s for s in product(_SLOPES, repeat=len(indices)) if all(np.dot(s, each) > 0 for each in distances))
    if not (slopes := min(valid, key=lambda each: np.abs(each) @ lengths, default=None)):
        return None
    levels = sum(np.ix_(*(slope * np.arange(n) for slope, n in zip(slopes, lengths, strict=True))), np.zeros((), int))
    levels = levels.ravel() - levels.min()
    return np.asarray(levels, np.uint16 if levels.max() < 1 << 16 else np.int64)  # which sorts in one pass


class _Graph:
    """Which points may read which others' elements, for any values of the independent indices and of the data."""

    def __init__(self, statement: Statement, shape: Shape) -> None:
        self._statement, self._shape = statement, shape
        grid, free = Grid.of(statement, (None,) * len(shape)), independent_indices(statement)
        self._block = Evaluation(grid.indices(), {})
        self._across = tuple(axis for axis, index in enumerate(grid.axes) if index in free)
        lengths = [1 if index in free else len(values) for index, values in grid.axes.items()]
        self.points = np.arange(np.prod(lengths, dtype=np.int64)).reshape(lengths)
        left = statement.subscripts
        self._axes = [axis for axis, each in enumerate(left) if not (isinstance(each, Index) and each.name in free)]

    def edges(self) -> tuple[Array, Array]:
        """The point that writes an element, and the point that reads it."""
        writers = np.full([self._shape[axis] for axis in self._axes], -1)
        places, inside = self._places(self._statement.subscripts)
        writers[tuple(each[inside] for each in places)] = self.points[inside]
        reached, sources, readers = self._reached(), [], []
        for read in own_reads(self._statement):
            places, inside = self._places(read.subscripts)
            inside = inside & (reached[read].any(self._across, keepdims=True) if reached[read].ndim else reached[read])
            found = writers[tuple(each[inside] for each in places)]
            sources.append(found[found >= 0])
            readers.append(self.points[inside][found >= 0])
        return np.concatenate(sources), np.concatenate(readers)

    def element(self, point: int) -> str:
        at = np.unravel_index(point, self.points.shape)
        values = (np.asarray(self._value(each)) for each in self._statement.subscripts)
        numbers = (each[tuple(np.minimum(at, np.array(each.shape) - 1))] if each.ndim else each for each in values)
        return f"{self._statement.target}({', '.join(map(str, numbers))})"

    def _value(self, node: Expr) -> Array:
        return self._block.evaluate(Schedule.of(node))[0].value

    def _places(self, subscripts: tuple[Expr, ...]) -> tuple[list[Array], Array]:
        places = [np.broadcast_to(self._value(subscripts[axis]), self.points.shape) for axis in self._axes]
        inside = np.ones(self.points.shape, np.bool_)
        for place, axis in zip(places, self._axes, strict=True):
            inside &= (place >= 0) & (place < self._shape[axis])
        return places, inside

    def _reached(self) -> Mapping[Expr, Array]:
        """Where each node that leads to a read of the target may be evaluated."""
        nodes, leading = list(walk(self._statement.value)), set[Expr](own_reads(self._statement))
        for node in nodes:
            if not leading.isdisjoint(node.operands):
                leading.add(node)
        outcomes, reached = self._outcomes(nodes), {self._statement.value: _YES}
        for node in filter(leading.__contains__, reversed(nodes)):
            masks = [_YES] * len(node.operands)
            if isinstance(node, Apply) and node.op in ("select", "and", "or"):
                holds, fails = outcomes[node.operands[0]]
                masks[1:] = {"select": (holds, fails), "and": (holds,), "or": (fails,)}[node.op]
            for operand, mask in zip(node.operands, masks, strict=True):
                if operand in leading:
                    reached[operand] = np.asarray(reached.get(operand, ~_YES) | (reached[node] & mask))
        return reached

    def _outcomes(self, nodes: list[Expr]) -> Mapping[Expr, tuple[Array, Array]]:
        """Where each condition may hold, and where it may fail."""
        with_data, outcomes = set[Expr](), dict[Expr, tuple[Array, Array]]()
        for node in nodes:
            if isinstance(node, Read) or not with_data.isdisjoint(node.operands):
                with_data.add(node)
            match node:
                case Apply(op="not", arguments=(a,)):
                    outcomes[node] = outcomes[a][::-1]
                case Apply(op="and", arguments=(a, b)):
                    outcomes[node] = outcomes[a][0] & outcomes[b][0], outcomes[a][1] | outcomes[b][1]
                case Apply(op="or", arguments=(a, b)):
                    outcomes[node] = outcomes[a][0] | outcomes[b][0], outcomes[a][1] & outcomes[b][1]
                case Expr(DType.BOOL) if node in with_data:
                    outcomes[node] = _YES, _YES
                case Expr(DType.BOOL):
                    outcomes[node] = (holds := self._value(node)), ~holds
        return outcomes


def _circle(statement: Statement, graph: _Graph, needs: Array, point: int) -> ProgramError:
    seen = set()
    while point not in seen:
        seen.add(point)
        point = int(needs[point])
    return ProgramError(
        f"this recurrence has no order: {graph.element(int(needs[point]))} is needed for {graph.element(point)} "
        "before it can be made",
        statement.position,
        f"Let each index run one way, and read only the elements of `{statement.target}` that lie behind it.",
    )
