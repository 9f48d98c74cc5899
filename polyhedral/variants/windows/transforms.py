"""The matrices of Winograd's minimal filtering, from Toom and Cook's product of polynomials at a few points."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

Matrix = tuple[tuple[float, ...], ...]

# The first few of these, and infinity. Points of mixed sizes round less than 2 and -2 do.
_POINTS = (Fraction(0), Fraction(1), Fraction(-1), Fraction(2), Fraction(-1, 2))


@dataclass(frozen=True)
class Transforms:
    """The outputs of a tile are `result @ ((weights @ taps) * (image @ inputs))`."""

    image: Matrix
    weights: Matrix
    result: Matrix


@cache
def transforms_for(outputs: int, taps: int) -> Transforms:
    points = _POINTS[: outputs + taps - 2]
    others = [[each for each in points if each != point] for point in points]
    scales = [math.prod(point - each for each in rest) for point, rest in zip(points, others, strict=True)]
    image = [*([*_with_roots(rest), Fraction(0)] for rest in others), _with_roots(list(points))]
    weights = [[value / scale for value in row] for row, scale in zip(_powers(points, taps), [*scales, 1], strict=True)]
    result = zip(*_powers(points, outputs), strict=True)
    return Transforms(*(tuple(tuple(map(float, row)) for row in each) for each in (image, weights, result)))


def _powers(points: tuple[Fraction, ...], count: int) -> list[list[Fraction]]:
    """A row for each point. At infinity only the highest power counts."""
    finite = [[point**power for power in range(count)] for point in points]
    return [*finite, [Fraction(power == count - 1) for power in range(count)]]


def _with_roots(roots: list[Fraction]) -> list[Fraction]:
    """The coefficients of that polynomial, from the constant one up."""
    zero, coefficients = Fraction(0), [Fraction(1)]
    for root in roots:
        pairs = zip([zero, *coefficients], [*coefficients, zero], strict=True)
        coefficients = [lower - root * own for lower, own in pairs]
    return coefficients
