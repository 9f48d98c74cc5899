"""Which candidate serves which part of a range: a small decision tree, fitted to their times at the samples."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo._core.records import Box
from polyevo.tuner.samples import between
from polyevo.tuner.trials import Point

MOST_CONFIGURATIONS = 4  # each is a binary that every process must build

_CUT_COST = 0.005  # a cut must gain this share of the whole, or it may only follow the noise

# By candidate, and then by sample: its time over the best of all there. Unlike a mean of logarithms, their sum keeps
# a candidate from serving a size at which it is very slow.
Slowdowns = Sequence[Mapping[Point, float]]


@dataclass(frozen=True)
class Part:
    candidate: int
    box: Box
    points: tuple[Point, ...]


@dataclass(frozen=True)
class _Tree:
    cost: float
    candidate: int  # the best one for all of its points
    points: tuple[Point, ...]
    axis: int = 0
    sides: tuple["_Tree", ...] = ()  # the lower and the upper

    def candidate_at(self, point: Point) -> int:
        return next((side.candidate_at(point) for side in self.sides if point in side.points), self.candidate)


def fit(slowdowns: Slowdowns, weights: Mapping[Point, float], box: Box) -> list[Part]:
    """Parts that tile the box. Of equal candidates, the earlier is taken."""
    total = math.fsum(weights.values())
    costs = [{point: row[point] * weight / total for point, weight in weights.items()} for row in slowdowns]
    teams = itertools.combinations(range(len(costs)), min(len(costs), MOST_CONFIGURATIONS))
    trees = (_grown({member: costs[member] for member in team}, tuple(weights)) for team in teams)
    return list(_parts(min(trees, key=lambda tree: tree.cost), box, box, slowdowns))


def _grown(costs: Mapping[int, Mapping[Point, float]], points: tuple[Point, ...]) -> _Tree:
    """It is grown in full and then pruned, since a cut may gain nothing until the next is made."""

    def leaf(some: tuple[Point, ...]) -> _Tree:
        cost, candidate = min((math.fsum(row[point] for point in some), member) for member, row in costs.items())
        return _Tree(cost, candidate, some)

    whole = leaf(points)
    if whole.cost - math.fsum(min(row[point] for row in costs.values()) for point in points) < _CUT_COST:
        return whole
    cuts = [
        (axis, tuple(p for p in points if p[axis] <= value), tuple(p for p in points if p[axis] > value))
        for axis in range(len(points[0]))
        for value in sorted({point[axis] for point in points})[:-1]
    ]
    axis, *halves = min(cuts, key=lambda cut: leaf(cut[1]).cost + leaf(cut[2]).cost)
    sides = tuple(_grown(costs, half) for half in halves)
    cost = sides[0].cost + sides[1].cost + _CUT_COST
    return _Tree(cost, whole.candidate, points, axis, sides) if cost < whole.cost else whole


def _parts(tree: _Tree, box: Box, whole: Box, slowdowns: Slowdowns) -> Iterator[Part]:
    if not tree.sides:
        yield Part(tree.candidate, box, tree.points)
        return
    axis, (lower, upper) = tree.axis, tree.sides
    below, above = max(lower.points, key=lambda p: p[axis]), min(upper.points, key=lambda p: p[axis])
    # Between the two nearest samples, the cut goes where their candidates' times would cross.
    left, right = slowdowns[lower.candidate_at(below)], slowdowns[upper.candidate_at(above)]
    leads = [max(math.log(ratio), 1e-3) for ratio in (right[below] / left[below], left[above] / right[above])]
    crossing = between(below[axis], above[axis], leads[0] / sum(leads), whole[axis][0])
    last = min(max(math.floor(crossing), below[axis]), above[axis] - 1)
    for side, ends in (lower, (box[axis][0], last)), (upper, (last + 1, box[axis][1])):
        yield from _parts(side, (*box[:axis], ends, *box[axis + 1 :]), whole, slowdowns)
