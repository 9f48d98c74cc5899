"""Rewrites operators that have no rule into those that have one."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from polyevo.torch._lowering.loss_decompositions import LOSSES
from polyevo.torch._lowering.operators import has_rule
from polyevo.torch._lowering.terms import computed

aten = torch.ops.aten

_FURTHER = (
    *(aten._log_softmax, aten._softmax, aten.native_layer_norm, aten.native_group_norm, aten.linalg_vector_norm),
    *(aten.gelu, aten.leaky_relu, aten.elu, aten.hardtanh),
    *(
        aten.native_batch_norm,
        aten._native_batch_norm_legit_no_training,
        aten.hardshrink_backward,
        aten.softshrink_backward,
    ),
)
# Attention's forward has a decomposition and its backward none, and the two together give wrong gradients.
# A random operator would draw other numbers than in eager mode.
_KEPT_WHOLE = ("attention", "bernoulli")


def decompositions() -> dict[Any, Callable[..., Any]]:
    """A new table for make_fx or AOTAutograd."""
    table = {**core_aten_decompositions(), **get_decompositions(_FURTHER)}
    kept = {op for op in table if has_rule(op) or any(word in str(op) for word in _KEPT_WHOLE)}
    return {op: rewrite for op, rewrite in table.items() if op not in kept} | _OWN | LOSSES


def _variance_and_mean(
    x: Tensor, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """In two passes, which is accurate and needs only plain sums."""
    wide = x.to(computed(x.dtype))
    mean = wide.mean(dim, keepdim=True)
    squares = (wide - mean).square().sum(dim, keepdim=keepdim)
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    return (squares / max(count, 0)).to(x.dtype), mean.reshape(squares.shape).to(x.dtype)


def _extreme_and_place(
    reduce: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """The place is the first one that holds the extreme, which NaN is if it occurs."""
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    extreme, extent = reduce(x, dim, keepdim=True), x.shape[dim]
    places = torch.arange(extent, device=x.device).view(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    place = torch.where((x == extreme) | x.isnan(), places, extent).amin(dim, keepdim=keepdim)
    return extreme.reshape(place.shape), place


def _place(reduce: Callable[..., Tensor], x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is None:
        return _extreme_and_place(reduce, x.flatten(), 0)[1].reshape([1] * x.dim() if keepdim else [])
    return _extreme_and_place(reduce, x, dim, keepdim)[1]


def _over_each(
    reduce: Callable[..., Tensor], x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False
) -> Tensor:
    result = x.bool()
    for d in sorted((d % max(x.dim(), 1) for d in (range(x.dim()) if dim is None else dim)), reverse=True):
        result = reduce(result, d, keepdim)
    return result.to(x.dtype) if x.dtype is torch.uint8 else result


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


def _masked_put(x: Tensor, indices: Sequence[Tensor | None], value: Tensor, accumulate: bool = False) -> Any:
    """As in `x[mask] = 0`."""
    mask, *others = indices
    if others or mask is None or mask.dtype is not torch.bool or value.dim():
        return NotImplemented
    return torch.where(mask.view(*mask.shape, *[1] * (x.dim() - mask.dim())), x + value if accumulate else value, x)


_OWN: dict[Any, Callable[..., Any]] = {
    aten.index_put.default: _masked_put,
    aten.split_with_sizes.default: _split,
    aten.native_dropout.default: _dropout,
    aten.var_mean.correction: _variance_and_mean,
    aten.var.correction: lambda *arguments, **keywords: _variance_and_mean(*arguments, **keywords)[0],
    aten.max.dim: partial(_extreme_and_place, torch.amax),
    aten.min.dim: partial(_extreme_and_place, torch.amin),
    aten.argmax.default: partial(_place, torch.amax),
    aten.argmin.default: partial(_place, torch.amin),
    aten.any.dims: partial(_over_each, torch.any),
    aten.all.dims: partial(_over_each, torch.all),
}
