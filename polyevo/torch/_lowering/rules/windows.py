"""Which elements of a dimension each place of a pooling's or a convolution's result is made of, and the reverse."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.formula import ZERO
from polyevo.torch._lowering.subscripts import At, Subscript, limits, quotient_and_rest, spelled
from polyevo.torch._lowering.symbols.lengths import Length, Shape, exact, is_at_most, length, quotient
from polyevo.torch._lowering.terms import TRUE, apply, both, compare, literal, position, within

Reach = tuple[Subscript, Expr]  # a subscript, and whether it counts. One that does not may lie outside its tensor


@dataclass(frozen=True)
class RegularWindows:
    """`places` windows over `extent` elements."""

    extent: Length
    places: Length
    taps: Length
    stride: Length
    padding: Length = 0
    dilation: Length = 1
    counts_padding: bool = False

    def source(self, place: Subscript, tap: Subscript) -> Reach:
        subscript = place * exact(self.stride) + tap * exact(self.dilation) - exact(self.padding)
        return subscript, within(subscript, 0, self.extent)

    def place(self, source: Subscript, tap: Subscript) -> Reach:
        """The window that has this element at this tap."""
        place, rest = quotient_and_rest(source + exact(self.padding) - tap * exact(self.dilation), self.stride)
        return place, both(TRUE if rest == ZERO else compare("==", spelled(rest), 0), within(place, 0, self.places))

    @property
    def readers(self) -> Length:
        """The most windows that hold one element. This and the methods below are for windows without dilation."""
        return 1 if is_at_most(self.taps, self.stride) else _ceiling(self.taps, self.stride)

    def reader(self, source: Subscript, number: Subscript) -> Reach:
        last, tap = quotient_and_rest(source + exact(self.padding), self.stride)
        is_held = within(tap + number * exact(self.stride), None, self.taps)
        return last - number, both(is_held, within(last - number, 0, self.places))

    def count(self, place: Subscript) -> Expr:
        margin = self.padding if self.counts_padding else 0
        start = place * exact(self.stride) - exact(self.padding)
        count = literal(self.taps, torch.int64)
        for excess in (-start - exact(margin), start + exact(self.taps - self.extent - margin)):
            if not is_at_most(limits(excess)[1], 0):
                count = apply("-", count, apply("max", position(excess), 0))
        return count


@dataclass(frozen=True)
class AdaptiveWindows:
    """Each holds the elements that its share of the dimension touches. An element's readers are such a window too."""

    extent: int
    places: int

    @property
    def taps(self) -> Length:
        return max((end - start).constant for start, end in map(self._ends, map(exact, range(self.places))))

    def source(self, place: Subscript, tap: Subscript) -> Reach:
        start, end = self._ends(place)
        return start + tap, compare("<", spelled(start + tap), spelled(end))

    @property
    def readers(self) -> Length:
        return AdaptiveWindows(self.places, self.extent).taps

    def reader(self, source: Subscript, number: Subscript) -> Reach:
        return AdaptiveWindows(self.places, self.extent).source(source, number)

    def count(self, place: Subscript) -> Expr:
        start, end = self._ends(place)
        return position(end - start)

    def _ends(self, place: Subscript) -> tuple[Subscript, Subscript]:
        share = place * exact(self.extent)
        last = share + exact(self.extent + self.places - 1)
        return quotient_and_rest(share, self.places)[0], quotient_and_rest(last, self.places)[0]


Windows = RegularWindows | AdaptiveWindows


def adaptive_windows(extents: Shape, places: Shape) -> list[Windows]:
    """Windows of unequal lengths need fixed sizes."""
    return [
        RegularWindows(extent, count, taps, taps)
        if (taps := quotient(extent, count))
        else AdaptiveWindows(int(extent), int(count))
        for extent, count in zip(extents, places, strict=True)
    ]


def regular_windows(
    extents: Shape, places: Shape, *settings: Sequence[Length], counts_padding: bool = False
) -> list[RegularWindows]:
    """The settings are the taps, the stride, the padding and the dilation. One number serves every dimension."""
    spread = [[*each] * len(extents) if len(each) == 1 else each for each in settings]
    return [
        RegularWindows(*each, counts_padding=counts_padding)  # type: ignore[misc]
        for each in zip(extents, places, *spread, strict=True)
    ]


def joined(reaches: Iterable[Reach]) -> tuple[At, Expr]:
    subscripts, conditions = zip(*reaches, strict=True)
    return subscripts, both(*conditions)


def _ceiling(dividend: Length, divisor: Length) -> Length:
    return length(exact(dividend + divisor - 1) // exact(divisor))
