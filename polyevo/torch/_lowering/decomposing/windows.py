"""Convolutions and poolings that give several results, or that scatter one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from polyevo.torch._lowering.rules.convolutions import correlated, gathered, spread
from polyevo.torch._lowering.rules.pooling import pooled, pooled_place
from polyevo.torch._lowering.rules.primitives import has_channels_last

aten = torch.ops.aten
Setting = Sequence[int]


def _convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Setting | None,
    stride: Setting,
    padding: Setting,
    dilation: Setting,
    is_transposed: bool,
    output_padding: Setting,
    groups: int,
    is_wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    settings = groups, stride, padding, dilation
    of_input = gathered if is_transposed else _spread
    images, others = (gradient, x) if is_transposed else (x, gradient)
    return (
        of_input(gradient, weight, *settings, x.shape) if is_wanted[0] else None,
        correlated(images, others, *settings, weight.shape) if is_wanted[1] else None,
        gradient.sum([0, *range(2, x.dim())]) if is_wanted[2] else None,
    )


def _spread(
    gradient: Tensor, weight: Tensor, groups: int, stride: Setting, padding: Setting, dilation: Setting, shape: Setting
) -> Tensor:
    """Where a single tap strides over elements, those get zeros, and no products."""
    if any(padding) or not statically_known_true(math.prod(weight.shape[2:]) == 1):
        return spread(gradient, weight, groups, stride, padding, dilation, shape)
    result = spread(gradient, weight, groups, [1], padding, dilation, [*shape[:2], *gradient.shape[2:]])
    for d, step in enumerate(_for_each(stride, len(shape) - 2), 2):
        if step != 1:
            zeros = result.new_zeros([*shape[: d + 1], *result.shape[d + 1 :]])
            result = aten.slice_scatter(zeros, result, d, None, None, step)
    return result


def _for_each(setting: Setting, rank: int) -> list[int]:
    return [*setting] * rank if len(setting) == 1 else [*setting]


def _max_pool(
    rank: int,
    x: Tensor,
    taps: Setting,
    stride: Setting = (),
    padding: Setting = (0,),
    dilation: Setting = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    settings = [_for_each(each, rank) for each in (taps, stride or taps, padding, dilation)]
    places = list(map(partial(_places, ceil_mode), x.shape[-rank:], *settings))
    top = pooled(x, rank, *settings, places)
    return top, pooled_place(x, top, rank, *settings)


def _places(ceil_mode: bool, extent: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    """The last window must start before the padding that follows the elements."""
    last = (extent + 2 * padding - dilation * (taps - 1) - 1 + (stride - 1 if ceil_mode else 0)) // stride
    return last if ceil_mode and last * stride >= extent + padding else last + 1


def _adaptive_max_pool(rank: int, x: Tensor, places: Setting) -> tuple[Tensor, Tensor]:
    top = pooled(x, rank, [], [], [], [], places)
    return top, pooled_place(x, top, rank, [], [], [], [])


def _fractional_max_pool(rank: int, x: Tensor, taps: Setting, places: Setting, samples: Tensor) -> Any:
    """Each plane has a random sample for each dimension, which shifts its windows."""
    if x.dtype not in (torch.float32, torch.float64) or not x.numel():
        return NotImplemented
    leading = x.shape[:-rank]
    samples = samples[: leading[0] if len(leading) > 1 else 1].reshape(*leading, rank)
    sources = x.new_zeros((), dtype=torch.int64)
    for d, (extent, width, count) in enumerate(zip(x.shape[-rank:], taps, places, strict=True)):
        sample = samples[..., 1 - d if rank == 2 else d, None]
        step = (extent - width) / (count - 1) if count > 1 else 0.0
        numbers = torch.arange(count, device=x.device)
        starts = ((numbers + sample) * step).long() - (sample * step).long()
        starts = torch.where(numbers == count - 1, extent - width, starts)
        starts = starts.view(*leading, *[1] * d, count, *[1] * (2 * rank - 1 - d))
        sources = sources * extent + starts + torch.arange(width, device=x.device).view(-1, *[1] * (rank - 1 - d))
    values = x.flatten(-rank).gather(-1, sources.flatten(len(leading))).view(sources.shape)
    dims = list(range(-rank, 0))
    top = values.amax(dims, keepdim=True)
    # The last NaN, or else the first of equals.
    ranks = torch.where(values == top, ~sources, -torch.iinfo(torch.int64).max)
    best = torch.where(values.isnan(), sources, ranks).amax(dims)
    return top.view(best.shape), torch.maximum(best, ~best)


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *others: Any) -> Tensor:
    places = others[-1]
    if x.dim() < rank + 2 or not has_channels_last(x):
        planes = x.new_zeros([*x.shape[:-rank], math.prod(x.shape[-rank:])])
        return planes.scatter_add(-1, places.flatten(-rank), gradient.flatten(-rank)).view(x.shape)
    places, gradient = (each.movedim(1, -1).flatten(1, -2) for each in (places, gradient))
    pixels = x.new_zeros([x.shape[0], math.prod(x.shape[2:]), x.shape[1]])
    return pixels.scatter_add(1, places, gradient).view(x.movedim(1, -1).shape).movedim(-1, 1)


_MAXIMA: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _max_pool_backward,
    "fractional_max_pool{}d": _fractional_max_pool,
    "fractional_max_pool{}d_backward": _max_pool_backward,
}
WINDOWS: dict[Any, Callable[..., Any]] = {
    aten.convolution_backward.default: _convolution_backward,
    **{getattr(aten, name.format(n)).default: partial(each, n) for name, each in _MAXIMA.items() for n in (2, 3)},
}
