"""The sizes at which a range is timed, and those at which its finalists are only checked."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Box, Workload
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.specialize import OpenProgram, open_size_values
from polyevo.dsl.workloads import canonical_program, sized_for, workload_at
from polyevo.tuner.trials import Point, Timing, Weighted

_FEWEST, _MOST_ALONG_ONE, _MOST = 4, 10, 16
_MOST_WEIGHTED = 8
_UNSEEN_SHARE = 0.15  # of the weight, for the parts of a range that its user has not named
_LARGE = 0.9  # of the way up each of several sizes: their common corner would take most of the search's time
_MOST_FLIPPED = 4  # open sizes that get corners of their own
_DENSITIES = (1, 4, 16)  # a program may refuse most of its range, as where a position must lie within a length


@dataclass(frozen=True)
class Samples:
    """Fixed sizes have none."""

    timed: tuple[Weighted, ...] = ()
    edges: tuple[Point, ...] = ()

    def mean(self, timings: Iterable[Timing]) -> float:
        """Geometric, so that a small size counts as much as a large one of its weight."""
        weights = dict(self.timed)
        terms = [(weights[each.sizes], math.log(each.seconds)) for each in timings if each.sizes in weights]
        return math.exp(math.fsum(weight * term for weight, term in terms) / math.fsum(weight for weight, _ in terms))


def samples_of(workload: Workload, weights: Sequence[Weighted] = (), program: Program | None = None) -> Samples:
    """The same for the same. Raises, in the names of `program`, if it refuses a weighted size or all of the others."""
    if not workload.ranges:
        return Samples()
    program = program or canonical_program(workload.program)
    opened = cast(OpenProgram, sized_for(program, workload))
    box = tuple((size.least, size.greatest) for _, size in opened.open_sizes)  # without the ends that it cannot serve
    refusals: list[Exception] = []

    def is_accepted(point: Point) -> bool:
        try:
            sized_at(workload, point, program)
            call = workload_at(program, workload, point)
            open_size_values(opened, call.shapes, call.constants)
        except (ArgumentError, ProgramError) as error:
            refusals.append(error)
            return False
        return True

    seen = _clustered(weights, tuple((each.least, each.greatest) for each in workload.open_sizes))
    if not all(is_accepted(each.sizes) for each in seen):
        raise refusals[0]
    count = max(_count(box) - len(seen) // 2, _FEWEST)
    for density in _DENSITIES:
        drawn = _spread(box, count * density)
        spread = list(filter(is_accepted, drawn))
        if len(spread) >= min(len(drawn), count) * 2 // 3:
            break
    if not (spread or seen):
        raise refusals[-1]
    spread = farthest_first(spread, box)[: count + 1]
    timed = dict.fromkeys(spread, (_UNSEEN_SHARE if seen else 1) / max(len(spread), 1))
    for point, weight in seen:
        timed[point] = timed.get(point, 0) + weight * (1 - _UNSEEN_SHARE)
    edges = [point for point in dict.fromkeys(_edges(box)) if point not in timed and is_accepted(point)]
    return Samples(tuple(Weighted(point, timed[point]) for point in sorted(timed)), tuple(edges))


def largest_call(program: Program, workload: Workload) -> Workload:
    """At the greatest sizes of a range, or else at the largest sample that the program accepts."""
    if not workload.ranges:
        return workload
    box = tuple((each.least, each.greatest) for each in workload.open_sizes)
    with suppress(ArgumentError, ProgramError):
        sized_at(workload, tuple(greatest for _, greatest in box), program)
        return replace(workload, ranges=(), least_numbers=())
    samples = samples_of(workload, program=program)
    return workload_at(program, workload, farthest_first([*dict(samples.timed), *samples.edges], box)[0])


def sized_at(workload: Workload, point: Point, program: Program | None = None) -> SizedProgram:
    """Raises what a call at these sizes would."""
    from polyevo.polyhedral.analysis.bounds import prove_bounds

    program = program or canonical_program(workload.program)
    sized = sized_for(program, workload_at(program, workload, point))
    prove_bounds(sized)
    return sized


def farthest_first(points: Sequence[Point], box: Box) -> list[Point]:
    """From the largest, and then always the one that is the least like those before it."""
    ordered, rest = [], sorted(points, key=lambda point: sum(octaves(point, box)))
    while rest:
        ordered.append(rest.pop())
        rest.sort(key=lambda point: min(_distance(point, other, box) for other in ordered))
    return ordered


def octaves(point: Point, box: Box) -> list[float]:
    """Sizes are compared by their ratios. A constant that may be 0 or less counts from its least value."""
    return [math.log2(value + _shift(least)) for value, (least, _) in zip(point, box, strict=True)]


def between(low: int, high: int, share: float, least: int) -> float:
    """The value that lies this share of the way from `low` to `high`, by ratio, in a range that begins at `least`."""
    shift = _shift(least)
    return float((low + shift) * ((high + shift) / (low + shift)) ** share - shift)


def _shift(least: int) -> int:
    return max(1 - least, 0)


def _distance(one: Point, other: Point, box: Box) -> float:
    return math.dist(octaves(one, box), octaves(other, box))


def _count(box: Box) -> int:
    """One to an octave, within what a search can afford."""
    spans = (math.log2((greatest + _shift(least)) / (least + _shift(least))) for least, greatest in box)
    return min(math.ceil(sum(spans)) + 1, _MOST_ALONG_ONE if len(box) == 1 else _MOST)


def _spread(box: Box, count: int) -> list[Point]:
    """A lattice that has `count` values of each size, in an order of its own. There is no work at a size of 0."""
    strides = [stride for stride in range(1, count) if math.gcd(stride, count) == 1]
    steps = [min(strides, key=lambda stride: abs(stride / count - axis * 0.382 % 1)) for axis in range(len(box))]
    shares = [[number * step % count / (count - 1) for step in steps] for number in range(count)]
    if len(box) > 1:
        shares.append([_LARGE] * len(box))
    points = (
        tuple(
            _size(least or 1, greatest, share, least, is_round=(number + axis) % 3 == 2)
            for axis, (share, (least, greatest)) in enumerate(zip(row, box, strict=True))
        )
        for number, row in enumerate(shares)
    )
    return list(dict.fromkeys(points))


def _size(low: int, high: int, share: float, least: int, is_round: bool) -> int:
    """A round size fills its vectors and tiles. An odd one leaves a tail in all of them."""
    if share in (0, 1):
        return high if share else low
    value = round(between(low, high, share, least))
    if value > 4:
        unit = 1 << (value.bit_length() - 2)
        nearby = round(value / unit) * unit
        value = nearby if is_round and low < nearby < high else value | 1
    return min(max(value, low), high)


def _edges(box: Box) -> Iterator[Point]:
    for end, inward in (0, 1), (1, -1):
        corner = tuple(ends[end] for ends in box)
        yield corner
        yield tuple(value + inward for value in corner)
        for axis in range(min(len(box), _MOST_FLIPPED)):
            yield (*corner[:axis], box[axis][1 - end], *corner[axis + 1 :])


def _clustered(weights: Sequence[Weighted], box: Box) -> list[Weighted]:
    """A few of the user's sizes, with shares that sum to 1. Each of the others adds its own to the nearest."""
    total = math.fsum(each.weight for each in weights)
    centres = [max(weights, key=lambda each: each.weight).sizes] if weights else []

    def nearest(point: Point) -> Point:
        return min(centres, key=lambda centre: _distance(point, centre, box))

    while len(centres) < min(len(weights), _MOST_WEIGHTED):
        rest = (each for each in weights if each.sizes not in centres)
        centres.append(max(rest, key=lambda each: each.weight * _distance(each.sizes, nearest(each.sizes), box)).sizes)
    served = sorted((nearest(each.sizes), each.weight / total) for each in weights)
    groups = itertools.groupby(served, key=lambda pair: pair[0])
    return [Weighted(centre, math.fsum(share for _, share in group)) for centre, group in groups]
