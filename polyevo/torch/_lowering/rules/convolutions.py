"""Convolutions and their gradients, as sums of products in which a guard pads the image.

The optimizer's variants know that form. The gradient of a convolution's input is a transposed convolution, and the
reverse.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from polyevo.dsl.expr import Expr
from polyevo.torch._lowering.arrays import FoldedArray, LazyArray, ResultNode, Rules, operand
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.rules.primitives import has_channels_last, primitive
from polyevo.torch._lowering.rules.windows import RegularWindows, joined, regular_windows
from polyevo.torch._lowering.subscripts import At, Subscript, quotient_and_rest
from polyevo.torch._lowering.symbols.lengths import Length, exact, quotient
from polyevo.torch._lowering.terms import apply, computed, select

aten = torch.ops.aten
Setting = Sequence[Length]


def _gathered(
    result: ResultNode, images: LazyArray, weights: LazyArray, groups: Length, *settings: Setting
) -> FoldedArray:
    windows = regular_windows(images.shape[2:], result.shape[2:], weights.shape[2:], *settings)
    channels, filters = weights.shape[1], _share(result.shape[1], groups)

    def term(at: At, inner: At) -> Expr:
        (sample, filter_, *places), (channel, *taps) = at, inner
        first = quotient_and_rest(filter_, filters)[0] * exact(channels)
        pixel = _padded_pixel(images, (sample, first + channel), windows, places, taps)
        return apply("*", pixel, weights.element((filter_, *inner)))

    return FoldedArray("+", computed(result.dtype), weights.shape[1:], term)


def _spread(
    result: ResultNode, images: LazyArray, weights: LazyArray, groups: Length, *settings: Setting
) -> FoldedArray:
    """Where the windows tile a dimension, an element has one tap there, and needs no guard."""
    windows = regular_windows(result.shape[2:], images.shape[2:], weights.shape[2:], *settings)
    channels, filters = _share(weights.shape[0], groups), weights.shape[1]
    is_tiled = [
        (each.stride, each.padding, each.dilation, each.extent) == (each.taps, 0, 1, each.places * each.taps)
        for each in windows
    ]
    # The `residues` variant splits the others by the remainder that their guard tests.
    for d in (d for d, each in enumerate(windows) if each.stride != 1 and not is_tiled[d]):
        result.uncut.update((2 + d, len(result.shape) + 1 + d))

    def term(at: At, inner: At) -> Expr:
        (sample, filter_, *sources), (channel, *taps) = at, inner
        for d in (d for d, flag in enumerate(is_tiled) if flag):
            taps[d] = quotient_and_rest(sources[d], windows[d].stride)[1]
        group, own = quotient_and_rest(filter_, filters)
        channel += group * exact(channels)
        places, is_inside = joined(map(RegularWindows.place, windows, sources, taps))
        pixel = select(is_inside, images.element((sample, channel, *places)), 0)
        return apply("*", pixel, weights.element((channel, own, *taps)))

    extents = (1 if flag else each.taps for each, flag in zip(windows, is_tiled, strict=True))
    return FoldedArray("+", computed(result.dtype), (channels, *extents), term)


def _correlated(
    result: ResultNode, images: LazyArray, gradient: LazyArray, groups: Length, *settings: Setting
) -> FoldedArray:
    """The gradient of the weights."""
    windows = regular_windows(images.shape[2:], gradient.shape[2:], result.shape[2:], *settings)
    channels, filters = result.shape[1], _share(result.shape[0], groups)

    def term(at: At, inner: At) -> Expr:
        (filter_, channel, *taps), (sample, *places) = at, inner
        first = quotient_and_rest(filter_, filters)[0] * exact(channels)
        pixel = _padded_pixel(images, (sample, first + channel), windows, places, taps)
        return apply("*", pixel, gradient.element((sample, filter_, *places)))

    return FoldedArray("+", computed(result.dtype), (gradient.shape[0], *gradient.shape[2:]), term)


def _padded_pixel(
    images: LazyArray,
    plane: At,
    windows: Sequence[RegularWindows],
    places: Sequence[Subscript],
    taps: Sequence[Subscript],
) -> Expr:
    """What these taps of the windows at these places meet, in one channel of one sample."""
    sources, is_inside = joined(map(RegularWindows.source, windows, places, taps))
    return select(is_inside, images.element((*plane, *sources)), 0)


def _share(channels: Length, groups: Length) -> Length:
    if (share := quotient(channels, groups)) is None:
        raise Unsupported("its groups may not divide its channels")
    return share


def _convolution(
    result: ResultNode,
    images: LazyArray,
    weights: LazyArray,
    bias: LazyArray | None,
    stride: Setting,
    padding: Setting,
    dilation: Setting,
    is_transposed: bool,
    output_padding: Setting,
    groups: Length,
) -> FoldedArray:
    fold = (_spread if is_transposed else _gathered)(result, images, weights, groups, stride, padding, dilation)
    if bias is None:
        return fold
    return replace(fold, finish=lambda total, at: apply("+", total, operand(bias, at[1:2], fold.dtype)))


def _allocated(first: Tensor, second: Tensor, *settings: Sequence[int]) -> Tensor:
    rank = first.dim()
    is_last = rank > 3 and (has_channels_last(first) or has_channels_last(second))
    order = [0, *range(2, rank), 1] if is_last else list(range(rank))
    return torch.empty_permuted(settings[-1], order, dtype=first.dtype, device=first.device)


_SETTINGS = "SymInt groups, SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt[] shape"
gathered = primitive(f"gathered(Tensor images, Tensor weights, {_SETTINGS})", _allocated)
spread = primitive(f"spread(Tensor images, Tensor weights, {_SETTINGS})", _allocated)
correlated = primitive(f"correlated(Tensor images, Tensor gradient, {_SETTINGS})", _allocated)

CONVOLUTIONS: Rules = {
    aten.convolution.default: _convolution,
    gathered: lambda *given: _gathered(*given[:-1]),
    spread: lambda *given: _spread(*given[:-1]),
    correlated: lambda *given: _correlated(*given[:-1]),
}
