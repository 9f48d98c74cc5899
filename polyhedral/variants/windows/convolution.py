"""Finds a convolution by its structure: one factor sees an index of the target and a reduced one only as their sum."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Apply, Expr, Read, rewrite, walk
from polyevo.dsl.sized import Range, Statement
from polyevo.dsl.sizes.extents import Size, formula, least, size_of, typical
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, is_affine, is_size, linear
from polyevo.polyhedral.ir.nodes import indices_of, substitute
from polyevo.polyhedral.variants.editing import reads_of, without_positions

Span = tuple[Linear[Expr], Linear[Expr]]  # the first value, and the end


@dataclass(frozen=True)
class SlidingWindow:
    place: str  # an index of the target
    tap: str  # a reduced one
    stride: int
    dilation: int  # negative where the taps run backwards
    shift: int = 0

    @property
    def position(self) -> Linear[Expr]:
        return linear(index(self.place)) * self.stride + linear(index(self.tap)) * self.dilation + self.shift


@dataclass(frozen=True, eq=False)
class Convolution:
    """`statement` sums `image * weights`, and its ranges start at 0.

    In `image`, each window's `place` stands for its whole `position`.
    """

    statement: Statement
    image: Expr
    weights: Expr
    windows: tuple[SlidingWindow, ...]
    sizes: Mapping[str, Size]
    batch: tuple[str, ...]  # the image's other indices of the target. Those that the weights have too are groups
    channels: tuple[str, ...]  # its other reduced indices
    filters: tuple[str, ...]  # the indices of the target that it lacks

    def span(self, window: SlidingWindow) -> Span:
        """Of the window's positions."""
        places, taps = (linear(formula(self.sizes[name])) - 1 for name in (window.place, window.tap))
        reach = taps * window.dilation
        low, high = (Linear[Expr](), reach) if window.dilation > 0 else (reach, Linear[Expr]())
        return low + window.shift, high + places * window.stride + (window.shift + 1)

    def count(self, names: Iterable[str]) -> int:
        """At typical sizes."""
        return math.prod(typical(self.sizes[name]) for name in names)


def convolution_of(statement: Statement) -> Convolution | None:
    is_product = isinstance(statement.value, Apply) and statement.value.op == "mul" and statement.value.dtype.is_float
    if statement.reduction != "add" or not is_product or statement.blocks or statement.is_recurrence:
        return None
    if not all(is_size(each.low) and is_size(each.high) for each in statement.ranges):
        return None
    sizes = {each.index: size_of(linear(each.high) - linear(each.low)) for each in statement.ranges}
    if any(least(size) < 1 for size in sizes.values()) or not all(map(is_affine, statement.subscripts)):
        return None
    if any(read.tensor == statement.target for read in reads_of(statement)):
        return None
    starts = {each.index: expression(linear(index(each.index)) + linear(each.low)) for each in statement.ranges}
    statement = replace(
        statement,
        subscripts=tuple(_normal(substitute(each, starts)) for each in statement.subscripts),
        value=_normal(substitute(statement.value, starts)),
        ranges=tuple(Range(name, integer(0), formula(size)) for name, size in sizes.items()),
    )
    factors = statement.value.operands
    return _with_factors(statement, sizes, *factors) or _with_factors(statement, sizes, *factors[::-1])


def _with_factors(statement: Statement, sizes: Mapping[str, Size], image: Expr, weights: Expr) -> Convolution | None:
    left = frozenset().union(*map(indices_of, statement.subscripts))
    image, windows = without_positions(image), list[SlidingWindow]()
    for window in list(_candidates(image, left - indices_of(weights), indices_of(weights) - left)):
        is_new = all(window.place != each.place and window.tap != each.tap for each in windows)
        if is_new and (found := _by_position(image, window)):
            image, window = found
            windows.append(window)
    if not windows:
        return None
    others = [name for name in sizes if name in indices_of(image) and all(name != each.place for each in windows)]
    return Convolution(
        statement,
        image,
        weights,
        tuple(windows),
        sizes,
        batch=tuple(name for name in others if name in left),
        channels=tuple(name for name in others if name not in left),
        filters=tuple(name for name in sizes if name in left and name not in indices_of(image)),
    )


def _candidates(image: Expr, places: frozenset[str], taps: frozenset[str]) -> Iterator[SlidingWindow]:
    """In the order of the image's dimensions."""
    subscripts = (each for node in walk(image) if isinstance(node, Read) for each in node.subscripts)
    for node in (node for subscript in subscripts for node in walk(subscript) if is_affine(node)):
        slopes = dict(linear(node).terms)
        for place, tap in ((place, tap) for place in sorted(places) for tap in sorted(taps)):
            stride, dilation = slopes.get(index(place), 0), slopes.get(index(tap), 0)
            if stride and dilation:
                unit = math.gcd(stride, dilation) * (1 if stride > 0 else -1)
                yield SlidingWindow(place, tap, stride // unit, dilation // unit)


def _by_position(image: Expr, window: SlidingWindow) -> tuple[Expr, SlidingWindow] | None:
    """None unless the image is a function of the position. That is shifted to match a subscript, where it can be."""
    own = linear(index(window.place))
    taps = pow(window.dilation, -1, window.stride)  # with these places, they move the position by 1
    places = (1 - taps * window.dilation) // window.stride
    moved = _at(image, {window.place: own * places, window.tap: own * taps})
    if _at(moved, {window.place: window.position}) is not image:
        return None
    subscripts = (linear(each) for node in walk(moved) if isinstance(node, Read) for each in node.subscripts)
    shift = next((each.constant for each in subscripts if each.terms == own.terms), 0)
    return _at(moved, {window.place: own - shift}), replace(window, shift=shift)


def _at(root: Expr, values: Mapping[str, Linear[Expr]]) -> Expr:
    return _normal(substitute(root, {name: expression(value) for name, value in values.items()}))


def _normal(root: Expr) -> Expr:
    """Equal sums of indices become one object."""
    return rewrite(root, lambda node: formula(size_of(node)) if is_affine(node) else node)
