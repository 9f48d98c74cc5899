"""Winograd's minimal filtering: 6 products give 4 outputs of a window of 3 taps, and 36 give 16 in two dimensions.

    Y(f, h) +=! X(c, h + p) * K(f, c, p)      =>      Image(a, t, c) +=! ToImage(a, i) * X(c, 4 * t + i)
                                                      Weights(a, c, f) +=! ToWeights(a, p) * K(f, c, p)
                                                      Products(a, t, f) +=! Image(a, t, c) * Weights(a, c, f)
                                                      Y(f, h) +=! ToResult(h % 4, a) * Products(a, h / 4, f)

That costs accuracy, so only a `relaxed def` has it; `dsl/leeway.py` says how much. An infinity or a NaN would
spread through its tile, so unless the result is finite the statement runs again as written.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo._core.records import Device
from polyevo.dsl.expr import Apply, Expr, Read, walk
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import Size, formula, size_of, tiles_in, typical
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import compared, constant, indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor, unused_index
from polyevo.polyhedral.variants.variant import Variant
from polyevo.polyhedral.variants.windows.building import (
    Dense,
    Dimensions,
    copy_of,
    cost_as_written,
    cost_of,
    gain_of,
    stored,
)
from polyevo.polyhedral.variants.windows.convolution import Convolution, SlidingWindow, convolution_of
from polyevo.polyhedral.variants.windows.transforms import Matrix, transforms_for

_POINTS = {"winograd": 6, "winograd_small": 4}  # of a transformed tile, along each dimension
_MOST_DIMENSIONS = 2  # each multiplies the error
_WORTH_A_TRIAL = 2  # times the cost as written
_CACHED_WEIGHTS, _TRIP_TO_MEMORY = 1 << 21, 160  # elements; and additions for each further one
_OVERHEAD = {"cpu": 1.15, "cuda": 2.0}


def by_winograd(program: SizedProgram, device: Device) -> Iterator[Variant]:
    for name, points in _POINTS.items() if program.is_relaxed else ():
        editor, statements, changed, cost = Editor(program), list[Statement](), list[Convolution](), 0.0
        for written in program.statements:
            # The reference allows the error only to statements that the user wrote.
            found = convolution_of(written) if written.origin is not None else None
            builder = _Builder(editor, found, points) if found else None
            if found and builder and builder.build() and builder.cost < _WORTH_A_TRIAL * cost_as_written(found):
                statements += _guarded(editor, found, builder.made)
                changed, cost = [*changed, found], cost + _OVERHEAD[device.kind] * builder.cost
            else:
                statements.append(written)
        if changed:
            yield Variant(name, editor.finished(statements), gain_of(program, changed, cost))


def _guarded(editor: Editor, convolution: Convolution, made: list[Statement]) -> list[Statement]:
    """The last of `made` fills a new tensor. The target takes its place, if it has just those elements."""
    written, (*earlier, last) = convolution.statement, made
    target, result = editor.tensors[written.target], editor.tensors[last.target]
    is_same = (written.subscripts, sizes_of(target), target.dtype) == (last.subscripts, sizes_of(result), result.dtype)
    if is_same and written.reset:
        result, after = target, []
    else:
        left = last.ranges[: len(last.subscripts)]
        after = [replace(written, value=editor.read(written, result, last.subscripts), ranges=left)]
    flag, lowering = editor.flag(written)
    again = replace(written, target=result.name, subscripts=last.subscripts, reset=True)
    test = editor.raising_unless_finite(written, flag, result)
    return [lowering, *earlier, replace(last, target=result.name), test, *editor.otherwise(flag, [again]), *after]


class _Builder:
    def __init__(self, editor: Editor, convolution: Convolution, points: int) -> None:
        self.editor, self.convolution, self.points = editor, convolution, points
        self.like, self.sizes = convolution.statement, convolution.sizes
        dense = (each for each in convolution.windows if each.stride == abs(each.dilation) == 1)
        small = [(each, taps) for each in dense if isinstance(taps := self.sizes[each.tap], int) and 1 < taps < points]
        self.taps = dict(small[-_MOST_DIMENSIONS:])
        self.made: list[Statement] = []
        self.once: list[Statement] = []  # those of `made` that only the first call runs
        self.cost = 0.0
        self.matrices: dict[Matrix, Dense] = {}

    def build(self) -> bool:
        if not self.taps or not (image := self.padded()):
            return False
        weights = self.weights()
        for window in self.taps:
            image, weights = self.image_step(image, window), self.weights_step(weights, window)
        result = self.products(image, weights)
        for window in self.taps:
            result = self.result_step(result, window)
        uncached = max(math.prod(map(typical, weights.dimensions.values())) - _CACHED_WEIGHTS, 0)
        self.cost = cost_of(each for each in self.made if each not in self.once) + _TRIP_TO_MEMORY * uncached
        return True

    def outputs(self, window: SlidingWindow) -> int:
        """Of one tile."""
        return self.points - self.taps[window] + 1

    def tiles(self, window: SlidingWindow) -> Size:
        return tiles_in(self.sizes[window.place], self.outputs(window))

    def name(self, window: SlidingWindow, role: str) -> str:
        return unused_index(self.editor.program, f"{window.place}_{role}")

    def store(self, stem: str, value: Expr, dimensions: Dimensions, summed: Dimensions | None = None) -> Dense:
        statement, dense = stored(self.editor, self.like, stem, value, dimensions, summed)
        self.made.append(statement)
        return dense

    def times(self, stem: str, matrix: Matrix, row: Expr, column: str, value: Expr) -> Expr:
        dtype, names = value.dtype, [unused_index(self.editor.program, each) for each in ("row", "column")]
        if matrix not in self.matrices:
            rows = [_chosen(names[1], [constant(dtype, entry) for entry in each]) for each in matrix]
            sizes = dict(zip(names, (len(matrix), len(matrix[0])), strict=True))
            self.matrices[matrix] = self.store(stem, _chosen(names[0], rows), sizes)
        return Apply(dtype, "mul", (self.matrices[matrix].at({names[0]: row, names[1]: index(column)}), value))

    def padded(self) -> Dense | None:
        """With zeros to the end of the last tile."""
        convolution, image = self.convolution, self.convolution.image
        spans = {each.place: convolution.span(each) for each in convolution.windows}
        for window, taps in self.taps.items():
            low, high = spans[window.place]
            end = low + linear(formula(self.tiles(window))) * self.outputs(window) + (taps - 1)
            if size_of(end) != size_of(high):
                is_inside = compared("lt", index(window.place), expression(high))
                image = Apply(image.dtype, "select", (is_inside, image, constant(image.dtype, 0)))
            spans[window.place] = low, end
        order = (*convolution.batch, *spans, *convolution.channels)
        if not (made := copy_of(self.editor, convolution, image, spans, order)):
            return None
        self.made.append(made[0])
        return made[1]

    def weights(self) -> Dense:
        """With the taps in the order of the positions, and the filters innermost."""
        value, filters = self.convolution.weights, self.convolution.filters
        for window in (each for each in self.taps if each.dilation < 0):
            value = substitute(value, {window.tap: expression(-linear(index(window.tap)) + (self.taps[window] - 1))})
        taps = [each.tap for each in self.convolution.windows]
        names = sorted(self.sizes, key=lambda name: (name in filters, name in self.convolution.channels, name in taps))
        return Dense(value, {name: self.sizes[name] for name in names if name in indices_of(value)})

    def image_step(self, image: Dense, window: SlidingWindow) -> Dense:
        point, tile, inner = (self.name(window, role) for role in ("point", "tile", "within"))
        position = linear(index(tile)) * self.outputs(window) + linear(index(inner))
        matrix = transforms_for(self.outputs(window), self.taps[window]).image
        value = self.times("ToImage", matrix, index(point), inner, image.at({window.place: expression(position)}))
        dimensions = {point: self.points, **_replaced(image.dimensions, window.place, {tile: self.tiles(window)})}
        return self.store("Image", value, dimensions, {inner: self.points})

    def weights_step(self, weights: Dense, window: SlidingWindow) -> Dense:
        point, matrix = self.name(window, "point"), transforms_for(self.outputs(window), self.taps[window]).weights
        value = self.times("ToWeights", matrix, index(point), window.tap, weights.element)
        dimensions = {point: self.points, **_replaced(weights.dimensions, window.tap, {})}
        transformed = self.store("Weights", value, dimensions, {window.tap: self.taps[window]})
        reads = (each for each in walk(self.convolution.weights) if isinstance(each, Read))
        if all(self.editor.tensors[each.tensor].is_frozen for each in reads):
            self.once.append(self.made[-1])
        return transformed

    def products(self, image: Dense, weights: Dense) -> Dense:
        """The windows that are not transformed slide here as written."""
        convolution = self.convolution
        plain = [each for each in convolution.windows if each not in self.taps]
        element = image.at({w.place: expression(w.position - convolution.span(w)[0]) for w in plain})
        kept = {name: self.sizes.get(name, size) for name, size in image.dimensions.items()}
        dimensions = {name: size for name, size in kept.items() if name not in convolution.channels}
        dimensions |= {name: self.sizes[name] for name in convolution.filters}
        gone = {*dimensions, *(name for each in self.taps for name in (each.place, each.tap))}
        summed = {name: size for name, size in self.sizes.items() if name not in gone}
        return self.store("Products", Apply(element.dtype, "mul", (element, weights.element)), dimensions, summed)

    def result_step(self, result: Dense, window: SlidingWindow) -> Dense:
        """The last one gives the elements in the target's order, and none past its edges."""
        point, tile, inner = (self.name(window, role) for role in ("point", "tile", "within"))
        outputs = self.outputs(window)
        matrix = transforms_for(outputs, self.taps[window]).result
        value = self.times("ToResult", matrix, index(inner), point, result.element)
        if window != [*self.taps][-1]:
            dimensions = _replaced(
                _replaced(result.dimensions, point, {}), tile, {tile: self.tiles(window), inner: outputs}
            )
            return self.store("Results", value, dimensions, {point: self.points})
        for each in self.taps:
            parts = (Apply(DType.INT64, op, (index(each.place), integer(self.outputs(each)))) for op in ("div", "mod"))
            value = substitute(
                value, dict(zip((self.name(each, "tile"), self.name(each, "within")), parts, strict=True))
            )
        left = (name for each in self.like.subscripts for name in sorted(indices_of(each)))
        return self.store("Sums", value, {name: self.sizes[name] for name in left}, {point: self.points})


def _replaced(dimensions: Dimensions, old: str, new: Dimensions) -> dict[str, Size]:
    parts = (new if name == old else {name: size} for name, size in dimensions.items())
    return {name: size for part in parts for name, size in part.items()}


def _chosen(name: str, values: Sequence[Expr]) -> Expr:
    """The one that the index numbers."""
    *earlier, chosen = values
    for number, value in reversed(list(enumerate(earlier))):
        if value is not chosen:
            chosen = Apply(value.dtype, "select", (compared("eq", index(name), integer(number)), value, chosen))
    return chosen
