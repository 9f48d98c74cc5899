"""Operators that only move elements. They become subscripts, and guards on them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.formula import ZERO
from polyevo.torch._lowering.arrays import Element, LazyArray, ResultNode, Rules, operand
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.rules.primitives import primitive
from polyevo.torch._lowering.subscripts import At, flattened, quotient_and_rest, replaced, unflattened
from polyevo.torch._lowering.symbols.lengths import Length, Shape, exact, is_at_most, larger, product, typical
from polyevo.torch._lowering.terms import both, literal, select, within

aten = torch.ops.aten


def _same(result: ResultNode, array: LazyArray, *_: Any, **__: Any) -> Element:
    return array.broadcast


def _reshape(result: ResultNode, array: LazyArray, *_: Any) -> Element:
    def element(at: At) -> Expr:
        source = [ZERO] * len(array.shape)
        for old, new in _matching_runs(array.shape, result.shape):
            offset = flattened([at[d] for d in new], [result.shape[d] for d in new])
            for d, subscript in zip(old, unflattened(offset, [array.shape[d] for d in old]), strict=True):
                source[d] = subscript
        return array.element(tuple(source))

    return element


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions that hold the same elements in both shapes."""
    olds, news = ([d for d, extent in enumerate(shape) if extent != 1] for shape in (old, new))
    runs = []
    while olds and news:
        left, right = [olds.pop(0)], [news.pop(0)]
        # Formulas can differ where sizes are equal. The run then takes all that is left.
        while (excess := product(old[d] for d in left) - product(new[d] for d in right)) and (olds or news):
            shorter, rest = (right, news) if news and (typical(excess) > 0 or not olds) else (left, olds)
            shorter.append(rest.pop(0))
        runs.append((left, right))
    return runs


def _permute(result: ResultNode, array: LazyArray, dims: Sequence[int]) -> Element:
    order = [d % len(dims) for d in dims]
    return lambda at: array.element(tuple(at[order.index(d)] for d in range(len(at))))


def _transpose(result: ResultNode, array: LazyArray, first: int = 0, second: int = -1) -> Element:
    order = list(range(len(array.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(result, array, order)


def _position(result: ResultNode, index: Length, extent: Length) -> Length:
    """An index from the start. One that may have either sign is taken to count from there already."""
    if is_at_most(index, -1):
        return larger(extent + index, 0)
    result.premises.append(index)
    return index


def _slice(
    result: ResultNode,
    array: LazyArray,
    dim: int = 0,
    start: "Length | None" = None,
    end: object = None,
    step: Length = 1,
) -> Element:
    dim %= len(array.shape)
    first = _position(result, start or 0, array.shape[dim])
    return lambda at: array.element(replaced(at, dim, at[dim] * exact(step) + exact(first)))


def _select(result: ResultNode, array: LazyArray, dim: int, index: Length) -> Element:
    dim %= len(array.shape)
    chosen = exact(_position(result, index, array.shape[dim]))
    return lambda at: array.element((*at[:dim], chosen, *at[dim:]))


def _flip(result: ResultNode, array: LazyArray, dims: Sequence[int]) -> Element:
    flipped = {d % max(len(array.shape), 1) for d in dims}
    return lambda at: array.element(
        tuple(-each + exact(array.shape[d] - 1) if d in flipped else each for d, each in enumerate(at))
    )


def _repeat(result: ResultNode, array: LazyArray, repeats: Sequence[int]) -> Element:
    added = len(result.shape) - len(array.shape)
    return lambda at: array.element(
        tuple(quotient_and_rest(at[added + d], extent)[1] for d, extent in enumerate(array.shape))
    )


def _diagonal(result: ResultNode, array: LazyArray, offset: Length = 0, first: int = 0, second: int = 1) -> Element:
    rank, below, above = len(array.shape), exact(larger(-offset, 0)), exact(larger(offset, 0))

    def element(at: At) -> Expr:
        along, others = {first % rank: at[-1] + below, second % rank: at[-1] + above}, iter(at)
        return array.element(tuple(along[d] if d in along else next(others) for d in range(rank)))

    return element


def _diagonal_scatter(
    result: ResultNode, base: LazyArray, part: LazyArray, offset: Length = 0, first: int = 0, second: int = 1
) -> Element:
    first, second = first % len(base.shape), second % len(base.shape)

    def element(at: At) -> Expr:
        inner = (
            *(each for d, each in enumerate(at) if d not in (first, second)),
            at[first] - exact(larger(-offset, 0)),
        )
        is_on_it = both(within(at[second] + at[first] * -1, offset, offset + 1), within(inner[-1], 0, part.shape[-1]))
        return select(is_on_it, operand(part, inner, result.dtype), base.element(at))

    return element


def _cat(result: ResultNode, arrays: Sequence[LazyArray], dim: int = 0) -> Element:
    dim %= len(result.shape)

    def element(parts: Sequence[LazyArray], at: At) -> Expr:
        first, *others = parts
        value = operand(first, at, result.dtype)
        if not others:
            return value
        length = first.shape[dim]
        return select(within(at[dim], None, length), value, element(others, replaced(at, dim, at[dim] - exact(length))))

    return partial(element, [each for each in arrays if 0 not in each.shape])


def _pad(result: ResultNode, array: LazyArray, pad: Sequence[Length], value: float = 0) -> Element:
    before = dict(zip(reversed(range(len(array.shape))), pad[::2], strict=False))

    def element(at: At) -> Expr:
        source = tuple(each - exact(before.get(d, 0)) for d, each in enumerate(at))
        is_inside = both(*(within(source[d], 0, array.shape[d]) for d in sorted(before)))
        return select(is_inside, array.element(source), literal(value, result.dtype))

    return element


def _slice_scatter(
    result: ResultNode,
    base: LazyArray,
    part: LazyArray,
    dim: int = 0,
    start: "Length | None" = None,
    end: object = None,
    step: Length = 1,
) -> Element:
    dim %= len(base.shape)
    first = _position(result, start or 0, base.shape[dim])

    def element(at: At) -> Expr:
        inner, between = quotient_and_rest(at[dim] - exact(first), step)
        is_inside = both(within(inner, 0, part.shape[dim]), within(between, 0, 1))
        return select(is_inside, operand(part, replaced(at, dim, inner), result.dtype), base.element(at))

    return element


def _select_scatter(result: ResultNode, base: LazyArray, part: LazyArray, dim: int, index: Length) -> Element:
    dim %= len(base.shape)
    index = _position(result, index, base.shape[dim])
    return lambda at: select(
        within(at[dim], index, index + 1), operand(part, at[:dim] + at[dim + 1 :], result.dtype), base.element(at)
    )


def _in_memory(
    array: LazyArray, shape: Shape, strides: Shape, offset: "Length | None"
) -> tuple[tuple[int, ...], Shape]:
    """The order and the extents of an array's dimensions, if a window with these strides lies inside it."""
    last = (offset or 0) + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    if array.memory_order is None or not is_at_most(last + 1, product(array.shape)):
        raise Unsupported("it depends on where in memory a tensor lies")
    return array.memory_order, tuple(array.shape[d] for d in array.memory_order)


def _window(
    result: ResultNode, array: LazyArray, shape: Shape, strides: Shape, offset: "Length | None" = None
) -> Element:
    """Autograd describes a change to a view in these terms."""
    order, extents = _in_memory(array, shape, strides, offset)

    def element(at: At) -> Expr:
        place = sum((each * exact(stride) for each, stride in zip(at, strides, strict=True)), exact(offset or 0))
        source = unflattened(place, extents)
        return array.element(tuple(source[order.index(d)] for d in range(len(order))))

    return element


def _window_scatter(
    result: ResultNode,
    base: LazyArray,
    part: LazyArray,
    shape: Shape,
    strides: Shape,
    offset: "Length | None" = None,
) -> Element:
    order, extents = _in_memory(base, shape, strides, offset)
    moving = sorted((d for d, extent in enumerate(shape) if extent != 1), key=lambda d: -typical(strides[d]))
    spans = [sum((shape[d] - 1) * strides[d] for d in moving[position + 1 :]) for position in range(len(moving))]
    if not all(is_at_most(span + 1, strides[d]) for d, span in zip(moving, spans, strict=True)):
        raise Unsupported("its window may overlap itself")

    def element(at: At) -> Expr:
        rest, inner = flattened([at[d] for d in order], extents) - exact(offset or 0), [ZERO] * len(shape)
        for d in moving:
            inner[d], rest = quotient_and_rest(rest, strides[d])
        is_inside = both(within(rest, 0, 1), *(within(inner[d], 0, shape[d]) for d in moving))
        return select(is_inside, operand(part, tuple(inner), result.dtype), base.element(at))

    return element


def _causal(result: ResultNode, scores: LazyArray, filling: float) -> Element:
    """A guard on indices, and not a mask of data, lets the optimizer skip what lies above the diagonal."""
    return lambda at: select(within(at[-1] - at[-2], None, 1), scores.element(at), filling)


causal = primitive("causal(Tensor scores, float filling)", lambda scores, _: torch.empty_like(scores))

VIEWS: Rules = {
    aten.as_strided.default: _window,
    **dict.fromkeys((aten.alias, aten.detach, aten.expand), _same),
    **dict.fromkeys((aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze), _reshape),
    aten.diagonal.default: _diagonal,
    aten.permute: _permute,
    aten.t: _transpose,
    aten.transpose.int: _transpose,
    aten.slice.Tensor: _slice,
    aten.select.int: _select,
}
COPIES: Rules = {
    **dict.fromkeys((aten.clone, aten.lift_fresh_copy), _same),
    aten.as_strided_scatter.default: _window_scatter,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.repeat.default: _repeat,
    causal: _causal,
    aten.flip: _flip,
    aten.cat.default: _cat,
    aten.constant_pad_nd: _pad,
    aten.slice_scatter: _slice_scatter,
    aten.select_scatter: _select_scatter,
}
