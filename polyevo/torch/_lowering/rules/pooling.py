"""Maxima and means of windows, over the last two or three dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from polyevo.dsl.expr import Expr
from polyevo.torch._lowering.arrays import FoldedArray, LazyArray, ResultNode, Rule, Rules
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.rules.primitives import has_channels_last, primitive
from polyevo.torch._lowering.rules.windows import Windows, adaptive_windows, joined, regular_windows
from polyevo.torch._lowering.subscripts import At, flattened
from polyevo.torch._lowering.symbols.lengths import Length, Shape, is_at_most, product
from polyevo.torch._lowering.terms import apply, cast, compare, computed, is_nan, literal, position, select

aten = torch.ops.aten
Setting = Sequence[Length]
_INT32 = torch.iinfo(torch.int32)


def _over_windows(
    op: str, dtype: torch.dtype, windows: Sequence[Windows], value: Callable[[At, At], Expr], outside: float
) -> FoldedArray:
    """`value` takes the subscripts of an element, and those of its window."""

    def term(at: At, taps: At) -> Expr:
        leading, places = at[: -len(windows)], at[-len(windows) :]
        sources, is_inside = joined(each.source(*own) for each, *own in zip(windows, places, taps, strict=True))
        return select(is_inside, value((*leading, *sources), at), outside)

    return FoldedArray(op, dtype, tuple(each.taps for each in windows), term)


def _windows_of_maxima(images: Shape, result: Shape, rank: int, *settings: Setting) -> Sequence[Windows]:
    if not settings[0]:
        return adaptive_windows(images[-rank:], result[-rank:])
    return regular_windows(images[-rank:], result[-rank:], *settings)


def _maximum(result: ResultNode, images: LazyArray, *settings: Any) -> FoldedArray:
    if result.dtype is torch.bool:
        raise Unsupported("PyTorch does not pool bools")
    windows = _windows_of_maxima(images.shape, result.shape, *settings[:-1])
    least = -math.inf if result.dtype.is_floating_point else torch.iinfo(result.dtype).min
    return _over_windows("max", computed(result.dtype), windows, lambda source, at: images.element(source), least)


def _place_of_maximum(result: ResultNode, images: LazyArray, top: LazyArray, *settings: Any) -> FoldedArray:
    """PyTorch gives the last NaN, or else the first of equals. So the places of numbers are counted down from -1."""
    windows = _windows_of_maxima(images.shape, result.shape, *settings)
    plane = images.shape[-len(windows) :]
    dtype = torch.int32 if is_at_most(product(plane), _INT32.max) else torch.int64
    least = -torch.iinfo(dtype).max

    def rank(source: At, at: At) -> Expr:
        value, place = images.element(source), cast(position(flattened(source[-len(plane) :], plane)), dtype)
        return select(is_nan(value), place, select(compare("==", value, top.element(at)), apply("~", place), least))

    def finish(best: Expr, at: At) -> Expr:
        return cast(apply("max", best, apply("~", best)), torch.int64)

    fold = _over_windows("max", dtype, windows, rank, least)
    return FoldedArray("max", dtype, fold.extents, fold.term, finish)


def _divisor(windows: Sequence[Windows], at: At, dtype: torch.dtype, override: int | None) -> Expr:
    if override is not None:
        return literal(override, computed(dtype))
    counts = [
        cast(each.count(place), computed(dtype)) for each, place in zip(windows, at[-len(windows) :], strict=True)
    ]
    return reduce(partial(apply, "*"), counts)


def _mean(result: ResultNode, images: LazyArray, windows: Sequence[Windows], override: int | None) -> FoldedArray:
    def finish(total: Expr, at: At) -> Expr:
        return apply("/", total, _divisor(windows, at, result.dtype, override))

    fold = _over_windows("+", computed(result.dtype), windows, lambda source, at: images.element(source), 0)
    return FoldedArray("+", fold.dtype, fold.extents, fold.term, finish)


def _shares(result: ResultNode, gradient: LazyArray, windows: Sequence[Windows], override: int | None) -> FoldedArray:
    """The gradient of the means."""

    def term(at: At, numbers: At) -> Expr:
        leading, sources = at[: -len(windows)], at[-len(windows) :]
        places, is_held = joined(each.reader(*own) for each, *own in zip(windows, sources, numbers, strict=True))
        share = apply("/", gradient.element((*leading, *places)), _divisor(windows, places, result.dtype, override))
        return select(is_held, share, 0)

    return FoldedArray("+", computed(result.dtype), tuple(each.readers for each in windows), term)


def _windows_of_means(
    images: Shape,
    means: Shape,
    taps: Setting,
    stride: Setting = (),
    padding: Setting = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    override: int | None = None,
) -> tuple[Sequence[Windows], int | None]:
    return regular_windows(images, means, taps, stride or taps, padding, counts_padding=counts_padding), override


def _average(rank: int, result: ResultNode, images: LazyArray, *settings: Any) -> FoldedArray:
    if not result.dtype.is_floating_point:
        raise Unsupported("the language does not round a quotient of integers towards 0")
    return _mean(result, images, *_windows_of_means(images.shape[-rank:], result.shape[-rank:], *settings))


def _average_backward(rank: int, result: ResultNode, gradient: LazyArray, _: LazyArray, *settings: Any) -> FoldedArray:
    return _shares(result, gradient, *_windows_of_means(result.shape[-rank:], gradient.shape[-rank:], *settings))


def _adaptive(rank: int, result: ResultNode, images: LazyArray, _: Shape) -> FoldedArray:
    return _mean(result, images, adaptive_windows(images.shape[-rank:], result.shape[-rank:]), None)


def _adaptive_backward(rank: int, result: ResultNode, gradient: LazyArray, _: LazyArray) -> FoldedArray:
    return _shares(result, gradient, adaptive_windows(result.shape[-rank:], gradient.shape[-rank:]), None)


def _allocated(images: Tensor, rank: int, *settings: Sequence[int]) -> Tensor:
    shape = [*images.shape[:-rank], *settings[-1]]
    is_last = images.dim() == rank + 2 and has_channels_last(images)
    order = [0, *range(2, rank + 2), 1] if is_last else list(range(images.dim()))
    return torch.empty_permuted(shape, order, dtype=images.dtype, device=images.device)


# Windows without taps are adaptive.
_SETTINGS = "int rank, int[] taps, int[] stride, int[] padding, int[] dilation"
pooled = primitive(f"pooled(Tensor images, {_SETTINGS}, SymInt[] places)", _allocated)
pooled_place = primitive(
    f"pooled_place(Tensor images, Tensor top, {_SETTINGS})",
    lambda images, top, *_: torch.empty_like(top, dtype=torch.int64),
)

_MEANS: dict[str, Rule] = {
    "avg_pool{}d": _average,
    "avg_pool{}d_backward": _average_backward,
    "_adaptive_avg_pool{}d": _adaptive,
    "_adaptive_avg_pool{}d_backward": _adaptive_backward,
}
POOLING: Rules = {
    pooled: _maximum,
    pooled_place: _place_of_maximum,
    **{getattr(aten, name.format(n)).default: partial(rule, n) for name, rule in _MEANS.items() for n in (2, 3)},
}
