"""`interpolate`, one dimension at a time. Each new element is a weighted sum of a few old ones, its taps.

PyTorch's own decomposition adds a share of a difference, which is NaN beside an infinity.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from polyevo.torch._lowering.decomposing.eager import real, unobserved
from polyevo.torch._lowering.rules.primitives import has_channels_last
from polyevo.torch._lowering.symbols.values import is_symbolic
from polyevo.torch._lowering.terms import computed, nearest

aten = torch.ops.aten

_NEAREST = "nearest", "nearest-exact"
_REPEATS = 1, 2, 4, 8, 16  # for other whole factors, PyTorch's rounded reciprocal may give another place
_ROUNDINGS = "single", "double", "fused"  # the ways in which PyTorch's kernels compute the nearest place
CUBIC = -0.75
_SMOOTH_CUBIC = -0.5


class _Taps(NamedTuple):
    """Each has a row for each tap, and a column for each new element."""

    places: Tensor
    weights: Tensor | None = None
    is_counted: Tensor | None = None


class _Resizing(NamedTuple):
    """Of one dimension."""

    mode: str
    is_smooth: bool
    aligns_corners: bool
    old: int
    new: int
    factor: float | None
    rounding: str = "single"

    @property
    def repeats(self) -> int | None:
        """Of each element, if that is all that happens."""
        counts = _REPEATS if self.mode in _NEAREST else (1,) if self.is_smooth else ()
        found = (each for each in counts if statically_known_true(self.new == self.old * each))
        return next((each for each in found if self.factor in (None, each) or self.is_smooth), None)

    @property
    def is_ambiguous(self) -> bool:
        """Some of PyTorch's kernels ignore the factor where it leaves the size as it is, or doubles it."""
        is_whole = self.factor is None or self.factor == int(self.factor)
        return not is_whole and (self.new == self.old or (self.mode == "nearest" and self.new == 2 * self.old))

    def taps(self, like: Tensor) -> _Taps:
        steps = torch.arange(self.new, device=like.device)[None]
        if self.aligns_corners:
            scale = (self.old - 1) / (self.new - 1) if self.new > 1 else 0.0
        else:
            scale = 1 / self.factor if self.factor else self.old / self.new
        if self.mode in _NEAREST:
            return _Taps(self._nearest(steps, scale).long().clamp(max=self.old - 1))
        steps = steps.to(computed(like.dtype))
        if self.is_smooth:
            return self._smooth_taps((steps + 0.5) * scale, max(scale, 1.0))
        sources = steps * scale if self.aligns_corners else (steps + 0.5) * scale - 0.5
        is_cubic = self.mode == "bicubic"
        sources = sources if is_cubic else sources.clamp(min=0)
        first = sources.floor().clamp(max=self.old - 1)
        offsets = torch.arange(-1, 3, device=like.device) if is_cubic else torch.arange(2, device=like.device)
        weights = tap_weights(offsets[:, None], (sources - first).clamp(0, 1), is_cubic)
        is_moved = is_cubic or self.new != self.old
        return _Taps((first.long() + offsets[:, None] * int(is_moved)).clamp(0, self.old - 1), weights)

    def _nearest(self, steps: Tensor, scale: float) -> Tensor:
        steps = steps.float() if self.rounding == "single" else steps.double()
        if self.mode == "nearest":
            return (steps * scale).float()
        if self.rounding == "fused":
            return (((steps + 0.5) * nearest(scale, torch.float32) - 0.5).float().double() + 0.5).float()
        return ((steps + 0.5) * scale).float()

    def _smooth_taps(self, centres: Tensor, width: float) -> _Taps:
        reach = width * (2 if self.mode == "bicubic" else 1)
        first = (centres - reach + 0.5).long().clamp(min=0)
        places = first + torch.arange(2 * math.ceil(reach) + 1, device=centres.device)[:, None]
        is_counted = places < (centres + reach + 0.5).long().clamp(max=self.old)
        distance = ((places - centres + 0.5) / width).abs()
        weights = _cubic(distance, distance < 1, _SMOOTH_CUBIC) if self.mode == "bicubic" else 1 - distance
        weights = torch.where(is_counted & (distance < reach / width), weights, 0)
        total = weights.sum(0, keepdim=True)
        return _Taps(places.clamp(max=self.old - 1), torch.where(total == 0, weights, weights / total), is_counted)


def tap_weights(offsets: Tensor, fraction: Tensor, is_cubic: bool) -> Tensor:
    """Of the elements at these offsets from the one before a place, which lies `fraction` beyond that one."""
    if not is_cubic:
        return torch.where(offsets == 0, 1 - fraction, fraction)
    return _cubic((offsets - fraction).abs(), (offsets == 0) | (offsets == 1), CUBIC)


def _cubic(distance: Tensor, is_near: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return torch.where(is_near, near, ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a)


def _weighted(values: Tensor, dim: int, taps: _Taps) -> Tensor:
    """`values` has the taps at `dim`, and then the new elements."""
    shape = (*taps.places.shape, *[1] * (values.dim() - dim - 2))
    values = values if taps.weights is None else values * taps.weights.view(shape)
    return values if taps.is_counted is None else torch.where(taps.is_counted.view(shape), values, 0)


def _forwards(x: Tensor, dim: int, resizing: _Resizing) -> Tensor:
    if repeats := resizing.repeats:
        return x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :]).flatten(dim, dim + 1)
    taps = resizing.taps(x)
    picked = x.index_select(dim, taps.places.flatten())
    return picked if taps.weights is None else _weighted(picked.unflatten(dim, taps.places.shape), dim, taps).sum(dim)


def _backwards(gradient: Tensor, dim: int, resizing: _Resizing) -> Tensor:
    if repeats := resizing.repeats:
        return gradient.unflatten(dim, (resizing.old, repeats)).sum(dim + 1)
    taps = resizing.taps(gradient)
    shares = _weighted(gradient.unsqueeze(dim), dim, taps).flatten(dim, dim + 1)
    zeros = gradient.new_zeros([resizing.old if d == dim else each for d, each in enumerate(gradient.shape)])
    return zeros.index_add(dim, taps.places.flatten(), shares)


def _rounded_as_eager(x: Tensor, resizings: Sequence[_Resizing], dim: int) -> _Resizing:
    """Which kernel PyTorch picks depends on the type, the layout and the sizes. Where that matters, it is asked."""
    with unobserved():
        ways = [resizings[dim - 2]._replace(rounding=each) for each in _ROUNDINGS]
        places = [each.taps(torch.empty(0, device="cpu")).places[0] % 2 for each in ways]
        if all(each.equal(places[0]) for each in places):
            return ways[0]
        probe = torch.empty_like(real(x))
        probe.movedim(dim, -1).copy_(torch.arange(x.shape[dim]) % 2)
        operator = getattr(aten, _OPERATORS[ways[0].mode, x.dim() - 2, False]).default
        found = operator(probe, [each.new for each in resizings], *(each.factor for each in resizings))
        line = found.movedim(dim, -1)[(0,) * (x.dim() - 1)].long()
        return next((way for way, own in zip(ways, places, strict=True) if own.equal(line)), ways[0])


def _resized(
    step: Callable[[Tensor, int, _Resizing], Tensor],
    mode: str,
    is_smooth: bool,
    x: Tensor,
    old: Sequence[int],
    new: Sequence[int],
    *settings: Any,
) -> Any:
    """The settings are whether corners are aligned, in the modes that have that, and then the factors."""
    aligns_corners, *factors = (False, *settings) if mode in _NEAREST else settings
    factors += [None] * (len(old) - len(factors))
    resizings = list(map(partial(_Resizing, mode, is_smooth, aligns_corners), old, new, factors))
    is_exact = mode in _NEAREST and step is _forwards
    if not (x.is_floating_point() or is_exact) or not x.numel() or any(each.is_ambiguous for each in resizings):
        return NotImplemented
    if is_smooth and is_symbolic([*old, *new]):
        return NotImplemented
    if is_exact and x.is_cpu and not is_symbolic([x, *new]):
        resizings = [_rounded_as_eager(x, resizings, dim) for dim in range(2, x.dim())]
    is_last = x.dim() > 3 and has_channels_last(x)
    wide = x if is_exact else x.to(computed(x.dtype))
    wide = wide.movedim(1, -1) if is_last else wide
    # The innermost dimension needs a gather or a scatter for each element, so it takes its turn at the old sizes.
    steps = list(enumerate(resizings, 1 if is_last else 2))
    for dim, resizing in reversed(steps) if step is _forwards else steps:
        wide = step(wide, dim, resizing)
    result = wide.to(x.dtype).clone(memory_format=torch.contiguous_format)
    return result.movedim(-1, 1) if is_last else result


def _upsample(mode: str, is_smooth: bool, x: Tensor, new: Sequence[int], *settings: Any) -> Any:
    return _resized(_forwards, mode, is_smooth, x, x.shape[2:], new, *settings)


def _upsample_backward(
    mode: str, is_smooth: bool, gradient: Tensor, new: Sequence[int], shape: Sequence[int], *settings: Any
) -> Any:
    return _resized(_backwards, mode, is_smooth, gradient, shape[2:], new, *settings)


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    whole: Callable[..., Tensor],
    opaque: Callable[..., Tensor] | None = None,
) -> Any:
    """That of `torch.nn.functional`, for arguments that it takes, or NotImplemented.

    At symbolic sizes this is the formula, from which autograd derives the gradient: PyTorch's backward operators
    would fix those sizes. Elsewhere `whole` gets ATen's operator and its arguments. `opaque` takes the cases in which
    only eager mode can tell the nearest element.
    """
    rank = input.dim() - 2
    if (name := _OPERATORS.get((mode, rank, antialias))) is None or is_symbolic(scale_factor):
        return NotImplemented
    new, factors = (list(each) if isinstance(each, list | tuple) else [each] * rank for each in (size, scale_factor))
    if size is None:
        pairs = zip(input.shape[2:], factors, strict=True)
        new = [old * int(each) if each == int(each) else torch.sym_int(old * each) for old, each in pairs]
        factors = [None if recompute_scale_factor else float(each) for each in factors]
    settings = *[bool(align_corners)] * (mode not in _NEAREST), *factors
    if opaque and mode in _NEAREST and input.is_cpu and input.numel() and is_symbolic([input, new]):
        resizings = map(partial(_Resizing, mode, False, False), input.shape[2:], new, factors)
        if not all(each.repeats for each in resizings):
            return opaque(input, name, [*input.shape[:2], *new], new, [each for each in factors if each])
    if mode in _NEAREST or is_symbolic([input, new]):  # tracing takes the first kind apart in any case
        is_cast = torch.is_autocast_enabled(input.device.type)  # on a GPU, that widens the operator's result
        return NotImplemented if is_cast else _upsample(mode, antialias, input, new, *settings)
    return whole(getattr(aten, name).default, input, new, *settings)


def _replication_backward(gradient: Tensor, x: Tensor, margins: Sequence[int]) -> Tensor:
    for dim, before in zip(reversed(range(x.dim())), margins[::2], strict=False):
        places = (torch.arange(gradient.shape[dim], device=x.device) - before).clamp(0, x.shape[dim] - 1)
        zeros = gradient.new_zeros([x.shape[d] if d == dim else each for d, each in enumerate(gradient.shape)])
        gradient = zeros.index_add(dim, places, gradient)
    return gradient


# By the mode, the number of dimensions, and whether it smooths.
_OPERATORS = {
    **{("nearest", rank, False): f"upsample_nearest{rank}d" for rank in (1, 2, 3)},
    **{("nearest-exact", rank, False): f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)},
    **{
        (mode, rank, False): f"upsample_{mode}{rank}d"
        for rank, mode in enumerate(("linear", "bilinear", "trilinear"), 1)
    },
    **{(mode, 2, True): f"_upsample_{mode}2d_aa" for mode in ("bilinear", "bicubic")},
    ("bicubic", 2, False): "upsample_bicubic2d",
}
RESIZING: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, name).default: partial(_upsample, *key[::2]) for key, name in _OPERATORS.items()},
    **{
        getattr(aten, f"{name}_backward").default: partial(_upsample_backward, *key[::2])
        for key, name in _OPERATORS.items()
    },
    **{getattr(aten, f"replication_pad{rank}d_backward").default: _replication_backward for rank in (1, 2, 3)},
}
