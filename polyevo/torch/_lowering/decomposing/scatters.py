"""Operators that write at places that data gives.

The language scatters only in reductions. So a plain write first finds the last index that names each element, and then
gathers. That is the value which PyTorch's loop on a CPU leaves there.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from polyevo.torch._lowering.decomposing.losses import require
from polyevo.torch._lowering.decomposing.orders import positions_along

aten = torch.ops.aten


def _last_writers(index: Tensor, dim: int, extent: int) -> Tensor:
    """Their positions along `dim`, or -1."""
    shape = [extent if d == dim else each for d, each in enumerate(index.shape)]
    return index.new_full(shape, -1).scatter_reduce(dim, index, positions_along(index, dim).expand(index.shape), "amax")


def _scatter(x: Tensor, dim: int, index: Tensor, source: Tensor | float) -> Any:
    if not index.numel():
        return x.clone()
    if not (x.dim() and index.dim() and x.numel()) or (isinstance(source, Tensor) and not source.dim()):
        return NotImplemented
    dim %= x.dim()
    if index.shape == (*x.shape[:dim], 1, *x.shape[dim + 1 :]):  # it has a rule
        return NotImplemented
    writers = _last_writers(index.long(), dim, x.shape[dim])
    margins = [each for d in reversed(range(x.dim())) for each in (0, x.shape[d] - writers.shape[d])]
    if isinstance(source, Tensor):
        values = pad(source.gather(dim, writers.clamp(min=0)), margins)
    else:
        values = x.new_full((), source)
    return torch.where(pad(writers, margins, value=-1) < 0, x, values)


def _index_put(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Any:
    given = {d: index for d, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        return _masked_put(x, indices, values, accumulate)
    if accumulate:
        return NotImplemented
    return _put(x, {d: torch.where(index < 0, index + x.shape[d], index) for d, index in given.items()}, values)


def _masked_put(x: Tensor, indices: Sequence[Tensor | None], value: Tensor, accumulate: bool) -> Any:
    """As in `x[mask] = 0`."""
    mask, *others = indices
    if others or mask is None or mask.dtype is not torch.bool or value.dim():
        return NotImplemented
    return torch.where(mask.view(*mask.shape, *[1] * (x.dim() - mask.dim())), x + value if accumulate else value, x)


def _put(x: Tensor, given: dict[int, Tensor], values: Tensor) -> Any:
    """`given` has the indices of some dimensions, none of them negative."""
    dims, indices = list(given), torch.broadcast_tensors(*(each.long() for each in given.values()))
    if not x.numel() or not indices[0].numel():
        return NotImplemented
    extents, common = [x.shape[d] for d in dims], indices[0].shape
    offset, is_inside = torch.zeros_like(indices[0]), torch.ones_like(indices[0], dtype=torch.bool)
    for index, extent in zip(indices, extents, strict=True):
        offset, is_inside = offset * extent + index, is_inside & (index >= 0) & (index < extent)
    writers = _last_writers(torch.where(is_inside, offset, -1).flatten(), 0, math.prod(extents))
    if values.numel() > 1:
        start = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        plain = [extent for d, extent in enumerate(x.shape) if d not in given]
        shape = [*plain[:start], *common, *plain[start:]]
        rows = values.reshape(values.shape[-len(shape) :]).expand(shape).reshape(*plain[:start], -1, *plain[start:])
        chosen = rows.index_select(start, writers.clamp(min=0)).unflatten(start, extents)
        values = chosen.movedim(list(range(start, start + len(dims))), dims)
    else:
        values = values.reshape(())
    is_kept = (writers < 0).view([extent if d in given else 1 for d, extent in enumerate(x.shape)])
    return torch.where(is_kept, x, values)


def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return _put(x, {dim % x.dim(): index.view(-1)}, source) if x.dim() == source.dim() > 0 else NotImplemented


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Any:
    if not x.dim():
        return NotImplemented
    filling = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    return _index_put(x, [*[None] * (dim % x.dim()), index.view(-1)], filling)


def _flat_put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, op: str, *, include_self: bool = True) -> Any:
    if (include_self and op != "mean") or x.dtype is torch.bool:  # the first has a rule
        return NotImplemented
    counts = x.new_zeros(x.shape, dtype=torch.int32).scatter_add(dim, index, torch.ones_like(index, dtype=torch.int32))
    if not include_self:
        limits = None if x.is_floating_point() else torch.iinfo(x.dtype)
        least, greatest = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        x = x.masked_fill(counts > 0, {"prod": 1, "amax": least, "amin": greatest}.get(op, 0))
    if op != "mean":
        return x.scatter_reduce(dim, index, source, op)
    counts = (counts + int(include_self)).clamp(min=1).to(x.dtype)
    return x.scatter_add(dim, index, source).div(counts, rounding_mode=None if x.is_floating_point() else "floor")


def _scatter_with(x: Tensor, dim: int, index: Tensor, source: Tensor | float, *, reduce: str) -> Tensor:
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return x.scatter_reduce(dim, index, source, {"add": "sum", "multiply": "prod"}[reduce])


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, op: str, *, include_self: bool = True) -> Any:
    if not x.dim() == source.dim() > 0:
        return NotImplemented
    spread = index.long().view(-1, *[1] * (x.dim() - 1 - dim % x.dim())).expand(source.shape)
    return x.scatter_reduce(dim, spread, source, op, include_self=include_self)


def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Any:
    if not source.numel() or not x.numel() or not mask.numel():
        return NotImplemented
    x, mask = torch.broadcast_tensors(x, mask)
    counts = mask.flatten().cumsum(0)
    require(counts[-1] <= source.numel(), "the source has fewer elements than the mask has ones")
    chosen = source.flatten().index_select(0, (counts - 1).clamp(0, source.numel() - 1))
    return torch.where(mask, chosen.view(x.shape), x).contiguous()


def _masked_scatter_backward(gradient: Tensor, mask: Tensor, shape: Sequence[int]) -> Any:
    if not math.prod(shape):
        return NotImplemented
    gradient, mask = (each.flatten() for each in torch.broadcast_tensors(gradient, mask))
    places = (mask.cumsum(0) - 1).clamp(min=0)
    return gradient.new_zeros(math.prod(shape)).index_add(0, places, torch.where(mask, gradient, 0)).view(shape)


def _unpool(x: Tensor, places: Tensor, shape: Sequence[int], *_: Sequence[int]) -> Tensor:
    rank = len(shape)
    planes = x.new_zeros([*x.shape[:-rank], math.prod(shape)])
    return planes.scatter(-1, places.flatten(-rank), x.flatten(-rank)).unflatten(-1, shape)


SCATTERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((aten.scatter.src, aten.scatter.value), _scatter),
    **dict.fromkeys((aten.scatter.reduce, aten.scatter.value_reduce), _scatter_with),
    **dict.fromkeys((aten.index_put.default, aten._unsafe_index_put.default), _index_put),
    **dict.fromkeys((aten.index_fill.int_Scalar, aten.index_fill.int_Tensor), _index_fill),
    **dict.fromkeys((aten.max_unpool2d.default, aten.max_unpool3d.default), _unpool),
    aten.index_copy.default: _index_copy,
    aten.put.default: _flat_put,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.index_reduce.default: _index_reduce,
    aten.masked_scatter.default: _masked_scatter,
    aten.masked_scatter_backward.default: _masked_scatter_backward,
}
