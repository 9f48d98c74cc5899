"""Operators that find places by comparing: extremes, running extremes, the few largest, and searches."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyevo.torch._lowering.rules.scans import running_extreme
from polyevo.torch._lowering.symbols.values import example, is_symbolic

aten = torch.ops.aten

_FEW = 8  # each of the largest takes two passes
_SHORT = 1 << 30  # twice that fits into 32 bits


def positions_along(x: Tensor, dim: int, dtype: torch.dtype = torch.int64) -> Tensor:
    """They broadcast against `x`."""
    return torch.arange(x.shape[dim], dtype=dtype, device=x.device).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))


def _narrowest(extent: int) -> torch.dtype:
    return torch.int32 if extent < _SHORT else torch.int64


def _extreme_and_place(
    reduce: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The place is the first one that holds the extreme, which NaN is if it occurs."""
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    extreme, extent = reduce(x, dim, keepdim=True), x.shape[dim]
    place = torch.where((x == extreme) | x.isnan(), positions_along(x, dim), extent).amin(dim, keepdim=keepdim)
    return extreme.reshape(place.shape), place


def _place(reduce: Callable[..., Tensor], x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return _extreme_and_place(reduce, x.flatten(), 0)[1].reshape([1] * x.dim() if keepdim else [])
    return _extreme_and_place(reduce, x, dim, keepdim)[1]


def _running_extreme(op: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Here the place is the last one."""
    if x.dim() == 0 or not x.numel():
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    extremes = running_extreme(x, dim, op)
    places = torch.where((x == extremes) | x.isnan(), positions_along(x, dim, _narrowest(x.shape[dim])), 0)
    return extremes, running_extreme(places, dim, "max").long()


def _top(x: Tensor, count: int, dim: int = -1, is_largest: bool = True, is_sorted: bool = True) -> Any:
    """NaN is the largest of all. Of equals the first comes first, where PyTorch promises no order."""
    if is_symbolic(count) or not 0 < count <= _FEW or not (is_sorted or count == 1) or not x.dim() or not x.numel():
        return NotImplemented
    extent = x.shape[dim]
    if x.dtype is torch.bool or count > extent:
        return NotImplemented
    positions, is_nan = positions_along(x, dim, _narrowest(extent)), x.isnan()
    if x.is_floating_point():
        last = -torch.inf if is_largest else torch.inf
    else:
        last = torch.iinfo(x.dtype).min if is_largest else torch.iinfo(x.dtype).max
    places: list[Tensor] = []
    is_left = torch.ones_like(is_nan)
    for _ in range(count):
        if is_largest:
            is_best = is_nan | (x == torch.where(is_left, x, last).amax(dim, keepdim=True))
            ranks = torch.where(is_left & is_best, positions, extent)
        else:  # a NaN is chosen only once no number is left
            is_best = x == torch.where(is_left & ~is_nan, x, last).amin(dim, keepdim=True)
            ranks = torch.where(
                is_left & (is_best | is_nan), torch.where(is_nan, positions + extent, positions), extent * 2
            )
        place = ranks.amin(dim, keepdim=True)
        places.append(place if is_largest else torch.where(place >= extent, place - extent, place))
        is_left = is_left & (positions != places[-1])
    found = torch.cat(places, dim).long().contiguous()
    return x.gather(dim, found), found


def _search(
    boundaries: Tensor,
    values: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Any:
    """It halves the range as PyTorch does, so NaN and boundaries that are not sorted give the same places."""
    if sorter is not None or not boundaries.dim() or not boundaries.numel():
        return NotImplemented
    dtype, extent = torch.result_type(boundaries, values), boundaries.shape[-1]
    values = values.to(dtype) if isinstance(values, Tensor) else boundaries.new_full((), values, dtype=dtype)
    steps = example(extent).bit_length()
    if extent >= 1 << steps:  # never so, but a size that changes is held to it from here on
        return NotImplemented
    start = values.new_zeros(values.shape, dtype=_narrowest(extent))
    end = start + extent
    for _ in range(steps):
        middle = (start + end) >> 1
        place = middle.clamp(max=extent - 1)
        if boundaries.dim() == 1:
            probe = boundaries.index_select(0, place.flatten()).view(place.shape).to(dtype)
        else:
            probe = boundaries.gather(-1, place.long()).to(dtype)
        is_beyond = (start < end) & ~(probe > values if right or side == "right" else probe >= values)
        start, end = torch.where(is_beyond, middle + 1, start), torch.where(is_beyond, end, middle)
    return start.to(torch.int32 if out_int32 else torch.int64).contiguous()


def _bucketize(values: Tensor | float, boundaries: Tensor, **keywords: bool) -> Any:
    return _search(boundaries, values, **keywords) if boundaries.dim() == 1 else NotImplemented  # type: ignore[arg-type]


ORDERS: dict[Any, Callable[..., Any]] = {
    aten.max.dim: partial(_extreme_and_place, torch.amax),
    aten.min.dim: partial(_extreme_and_place, torch.amin),
    aten.argmax.default: partial(_place, torch.amax),
    aten.argmin.default: partial(_place, torch.amin),
    aten.cummax.default: partial(_running_extreme, "max"),
    aten.cummin.default: partial(_running_extreme, "min"),
    aten.topk.default: _top,
    **dict.fromkeys((aten.searchsorted.Tensor, aten.searchsorted.Scalar), _search),
    **dict.fromkeys((aten.bucketize.Tensor, aten.bucketize.Scalar), _bucketize),
}
