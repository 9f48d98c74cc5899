"""`grid_sample`. Between the channels and the grid, its steps have a dimension of taps for each of the image's."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from polyevo.torch._lowering.decomposing.resizing import CUBIC, tap_weights
from polyevo.torch._lowering.rules.sampling import sampled, splatted
from polyevo.torch._lowering.terms import computed

aten = torch.ops.aten
_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


class _GridAxis(NamedTuple):
    places: Tensor
    weights: Tensor
    slopes: Tensor  # of the weights, in pixels
    speed: Tensor  # pixels for each unit of the grid


def _padded(place: Tensor, extent: int, padding: int, aligns_corners: bool) -> tuple[Tensor, Tensor]:
    """The place that stands for it, and the derivative of that."""
    slope = torch.ones_like(place)
    if padding == _ZEROS:
        return place, slope
    if padding == _REFLECTION and (span := extent - int(aligns_corners)):
        low = 0.0 if aligns_corners else -0.5
        rest = (place - low).abs().fmod(2 * span)
        slope = torch.where((place < low) != (rest > span), -slope, slope)
        place = torch.minimum(rest, 2 * span - rest) + low
    return torch.where(place > 0, place, 0).clamp(max=extent - 1), torch.where(
        (place > 0) & (place < extent - 1), slope, 0
    )


def _axes(x: Tensor, grid: Tensor, mode: int, padding: int, aligns_corners: bool) -> list[_GridAxis]:
    rank, axes = x.dim() - 2, []
    for d, extent in enumerate(x.shape[2:]):
        given = grid[..., rank - 1 - d].to(computed(x.dtype))[(slice(None), *[None] * (rank + 1))]
        half = (extent - int(aligns_corners)) / 2
        place = (given + 1) * half - (0 if aligns_corners else 0.5)
        place, slope = _padded(place, extent, _ZEROS if mode == _CUBIC else padding, aligns_corners)
        ends = {_LINEAR: (0, 2), _NEAREST: (0, 1), _CUBIC: (-1, 3)}[mode]
        offsets = torch.arange(*ends, device=x.device).view(-1, *[1] * (2 * rank - 1 - d))
        first = place.round() if mode == _NEAREST else place.floor()
        places, fraction = first + offsets, (place - first).clamp(0, 1)
        if mode == _CUBIC:
            places = _padded(places, extent, padding, aligns_corners)[0]
        weights, slopes = tap_weights(offsets, fraction, mode == _CUBIC), _slopes(offsets, fraction, mode == _CUBIC)
        places = torch.where(places >= 0, places, -1).clamp(max=extent).int()
        axes.append(_GridAxis(places, torch.ones_like(place) if mode == _NEAREST else weights, slopes, slope * half))
    return axes


def _slopes(offsets: Tensor, fraction: Tensor, is_cubic: bool) -> Tensor:
    signs = torch.where(offsets > 0, 1, -1).to(fraction.dtype)
    if not is_cubic:
        return signs
    distance = (offsets - fraction).abs()
    near = (3 * (CUBIC + 2) * distance - 2 * (CUBIC + 3)) * distance
    far = (3 * CUBIC * distance - 10 * CUBIC) * distance + 8 * CUBIC
    return -signs * torch.where((offsets == 0) | (offsets == 1), near, far)


def _grid_sample(x: Tensor, grid: Tensor, *settings: Any) -> Any:
    if not x.numel() or not grid.numel() or x.dtype is not grid.dtype:
        return NotImplemented
    axes = _axes(x, grid, *settings)
    values = sampled(x, [each.places for each in axes]).to(computed(x.dtype))
    return (values * _product([each.weights for each in axes])).sum(list(range(2, x.dim()))).to(x.dtype)


def _grid_sample_backward(gradient: Tensor, x: Tensor, grid: Tensor, *settings: Any) -> Any:
    if not x.numel() or not grid.numel():
        return NotImplemented
    *settings, is_wanted = settings  # type: ignore[assignment]
    axes, wide = _axes(x, grid, *settings), computed(x.dtype)
    places, weights = [each.places for each in axes], [each.weights for each in axes]
    gradient = gradient.to(wide)[(slice(None), slice(None), *[None] * len(axes))]
    of_image = splatted(gradient * _product(weights), places, x.shape).to(x.dtype) if is_wanted[0] else None
    if settings[0] == _NEAREST:
        return of_image, grid.new_zeros(grid.shape)
    pulls = (sampled(x, places).to(wide) * gradient).sum(1, keepdim=True)
    dims, parts = list(range(1, x.dim())), []
    for d, axis in enumerate(axes):
        total = (pulls * _product([*weights[:d], axis.slopes, *weights[d + 1 :]])).sum(dims, keepdim=True)
        parts.append((total * axis.speed).view(grid.shape[:-1]))
    return of_image, torch.stack(parts[::-1], -1).to(grid.dtype)


def _product(factors: Sequence[Tensor]) -> Tensor:
    return reduce(torch.mul, factors)


GRIDS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.grid_sampler_2d.default, aten.grid_sampler_3d.default), _grid_sample),
    **dict.fromkeys(
        (aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default), _grid_sample_backward
    ),
}
