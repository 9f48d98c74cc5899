"""Splits dimensions into digits, so that a reshape needs no division, and a reader meets its producer's own indices.

Y(i) = X(i / 128, i % 128)      =>      Y(i, j) = X(i, j), which the caller sees as one dimension
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise

from polyevo.torch._lowering.subscripts import Digit, Subscript, digit_of, largest_first


class Digits:
    """Where each dimension is cut. Statements that are written under it ask for the cuts that they would like."""

    def __init__(self) -> None:
        self._cuts: dict[Hashable, set[int]] = defaultdict(set)
        self._wishes: list[tuple[Digit, int]] = []

    def of(self, dimension: Hashable, extent: int) -> list[Digit]:
        """Outermost first. A dimension of one element has none."""
        strides = sorted({1, extent, *self._cuts[dimension]}, reverse=True)
        return [digit_of(dimension, inner, outer // inner) for outer, inner in pairwise(strides)]

    def avoid(self, dividend: Subscript, divisor: int) -> None:
        """Cut the digits so that a division needs no operator."""
        for atom, factor in largest_first(dividend):
            if isinstance(atom, Digit) and divisor % factor == 0:
                self._wishes.append((atom, divisor // abs(factor)))

    def follow(self, digit: Digit, subscript: Subscript) -> None:
        """Cut a stored tensor's digit as a reader does that runs through it with several indices."""
        steps = [(atom.extent, factor) for atom, factor in largest_first(subscript) if isinstance(atom, Digit)]
        ends = [digit.extent, *(factor for _, factor in steps)]
        if len(steps) == len(subscript.terms) and [extent * factor for extent, factor in steps] == ends[:-1]:
            self._wishes += [(digit, factor) for _, factor in steps]

    def refine(self) -> bool:
        """Grant the wishes that fit together. Returns whether anything changed."""
        has_changed = False
        for digit, steps in self._wishes:
            cuts, cut = self._cuts[digit.dimension], digit.stride * steps
            is_inside = 1 < steps < digit.extent and digit.extent % steps == 0
            if is_inside and cut not in cuts and all(max(cut, each) % min(cut, each) == 0 for each in cuts):
                cuts.add(cut)
                has_changed = True
        self._wishes.clear()
        return has_changed


def number(digits: Sequence[Digit]) -> Subscript:
    return Subscript(tuple((digit, digit.stride) for digit in digits))
