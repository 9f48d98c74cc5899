"""Splits dimensions into digits, so that a reshape needs no division, and a reader meets its producer's own indices.

Y(i) = X(i / 128, i % 128)      =>      Y(i, j) = X(i, j), which the caller sees as one dimension

An open size that multiplies or divides an index is not affine, so there the inputs are split too:

Y(i, j) = X(T * i + j)          =>      Y(i, j) = X(i, j), of a view that the caller makes
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise

from polyevo.dsl.sizes.formula import ZERO
from polyevo.torch._lowering.subscripts import Digit, Subscript, digit_of, largest_first, subscript_of
from polyevo.torch._lowering.symbols.lengths import Length, exact, quotient, typical


class Digits:
    """Where each dimension is cut. Statements that are written under it ask for the cuts that they would like."""

    def __init__(self) -> None:
        self._cuts: dict[Hashable, dict[Length, None]] = defaultdict(dict)
        self._wishes: list[tuple[Digit, Length]] = []
        self.uncut: set[Hashable] = set()  # dimensions

    def of(self, dimension: Hashable, extent: Length) -> list[Digit]:
        """Outermost first. A dimension of one element has none."""
        inside = sorted(self._cuts[dimension], key=typical, reverse=True)
        strides = dict.fromkeys([extent, *inside, 1])
        return [digit_of(dimension, inner, quotient(outer, inner) or 0) for outer, inner in pairwise(strides)]

    def avoid(self, dividend: Subscript, divisor: Length) -> None:
        """Cut the digits so that a division needs no operator."""
        for atom, factor in largest_first(dividend):
            if isinstance(atom, Digit) and (steps := quotient(divisor, _magnitude(factor))):
                self._wishes.append((atom, steps))

    def follow(self, digit: Digit, subscript: Subscript) -> None:
        """Cut a stored tensor's digit as a reader does that runs through it with several indices."""
        terms = largest_first(subscript)
        steps = [(atom.extent, factor) for atom, factor in terms if isinstance(atom, Digit)]
        ends = [digit.extent, *(factor for _, factor in steps)]
        if len(steps) == len(terms) and [extent * factor for extent, factor in steps] == ends[:-1]:
            self._wishes += [(digit, factor) for _, factor in steps]

    def keep_affine(self, digit: Digit, subscript: Subscript) -> None:
        """Cut a tensor's digit wherever an open size multiplies an index."""
        factors = (factor for _, factor in largest_first(subscript) if not isinstance(factor, int))
        self._wishes += [(digit, _magnitude(factor)) for factor in factors]

    def refine(self) -> bool:
        """Grant the wishes that fit together. Returns whether anything changed."""
        has_changed = False
        for digit, steps in self._wishes:
            cuts, cut = self._cuts[digit.dimension], digit.stride * steps
            is_inside = typical(steps) > 1 and quotient(digit.extent, steps) not in (None, 1)
            is_inside = is_inside and digit.dimension not in self.uncut
            if is_inside and cut not in cuts and all(quotient(cut, each) or quotient(each, cut) for each in cuts):
                cuts[cut] = None
                has_changed = True
        self._wishes.clear()
        return has_changed


def _magnitude(factor: Length) -> Length:
    return factor if typical(factor) > 0 else -factor


def number(digits: Sequence[Digit]) -> Subscript:
    return sum((subscript_of(digit) * exact(digit.stride) for digit in digits), ZERO)
