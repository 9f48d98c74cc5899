"""Variances and normalizations. PyTorch uses Welford's method, which a mean from one plain sum cannot match."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.terms import computed

aten = torch.ops.aten


def _moments(x: Tensor, dims: Sequence[int], rough: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The biased variance and the mean, in two passes. The second also measures the error of the first's mean."""
    if rough is None:
        rough = x.mean(dims, keepdim=True)
    gaps = x - rough
    error, square = gaps.mean(dims, keepdim=True), (gaps * gaps).mean(dims, keepdim=True)
    variance = torch.where(square == math.inf, square, (square - error * error).clamp(min=0))
    return variance, rough + error


def _spread_and_mean(
    is_deviation: bool,
    x: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Any:
    if not x.numel() or not x.is_floating_point():
        return NotImplemented
    dims = [d % x.dim() for d in dim or range(x.dim())] if x.dim() else []
    if x.dtype is torch.float32 and x.is_cpu:  # PyTorch sums in double, so the deviation of 1e30 or 1e-30 is right
        mean = (wide := x.double()).mean(dims, keepdim=True)
        variance = (wide - mean).square().mean(dims, keepdim=True)
    else:  # counted from one of the elements, equal ones give 0 however large they are
        first = wide = x.to(computed(x.dtype))
        for d in dims:
            first = first.narrow(d, 0, 1)
        variance, mean = _moments(wide, dims, first + (wide - first).mean(dims, keepdim=True))
    count = x.numel() // mean.numel()
    freedom = count - (1 if correction is None else correction)
    variance = variance * (count / freedom if freedom > 0 else math.inf)
    shape = [extent for d, extent in enumerate(mean.shape) if keepdim or d not in dims]
    return tuple(each.to(x.dtype).reshape(shape) for each in (variance.sqrt() if is_deviation else variance, mean))


def _spread(*arguments: Any, **keywords: Any) -> Any:
    both = _spread_and_mean(*arguments, **keywords)
    return both if both is NotImplemented else both[0]


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sequence[int]) -> Tensor:
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def _saved_type(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """That of the statistics for the backward pass. On the CPU it is the parameters', which may be wider."""
    if not x.is_cpu:
        return computed(x.dtype)
    return next((each.dtype for each in parameters if each is not None), x.dtype)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    if not x.numel():
        return NotImplemented
    wide = x.contiguous().to(computed(x.dtype))
    variance, mean = _moments(wide, list(range(x.dim() - len(shape), x.dim())))
    scale, saved = (variance + eps).rsqrt(), _saved_type(x, weight, bias)
    return _scaled((wide - mean) * scale, weight, bias, shape).to(x.dtype), mean.to(saved), scale.to(saved)


def _group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, batch: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    if not x.numel():
        return NotImplemented
    wide = x.to(computed(x.dtype)).view(batch, groups, channels // groups, *x.shape[2:])
    variance, mean = _moments(wide, list(range(2, wide.dim())))
    scale, saved = (variance + eps).rsqrt(), _saved_type(x, weight, bias) if x.is_cpu else x.dtype
    result = _scaled((wide - mean) * scale, weight, bias, (*wide.shape[1:3], *[1] * (x.dim() - 2)))
    return result.to(x.dtype).reshape(x.shape), *(each.to(saved).view(batch, groups) for each in (mean, scale))


def _group_norm_backward(
    gradient: Tensor,
    x: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    is_wanted: Sequence[bool],
) -> Any:
    """The stock one subtracts the mean after it has summed, which cancels where the data lies far from 0."""
    if not x.numel():
        return NotImplemented
    wide, shape = computed(x.dtype), (batch, groups, channels // groups, area)
    mean, scale = (each.to(wide).view(batch, groups, 1, 1) for each in (mean, scale))
    gradient, normal = gradient.to(wide).reshape(shape), (x.to(wide).reshape(shape) - mean) * scale
    totals = (gradient * normal).sum(3, keepdim=True), gradient.sum(3, keepdim=True)  # by sample and channel
    weighted = partial(_scaled, weight=weight, bias=None, shape=(groups, -1, 1))
    slope, level = (weighted(each).mean(2, keepdim=True) / area for each in totals)
    results = [
        ((weighted(gradient) - level - normal * slope) * scale).to(x.dtype).reshape(x.shape),
        *(each.sum(0).view(channels).to((x if weight is None else weight).dtype) for each in totals),
    ]
    return tuple(each if flag else None for each, flag in zip(results, is_wanted, strict=True))


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not x.numel():
        return NotImplemented
    if is_training and (running_mean is not None or running_variance is not None):
        raise Unsupported("batch_norm: it changes its running statistics in place")
    wide, shape = x.to(computed(x.dtype)), (-1, *[1] * (x.dim() - 2))
    if running_mean is None or running_variance is None:
        variance, mean = _moments(wide, [0, *range(2, x.dim())])
    else:
        variance, mean = (each.to(wide.dtype, copy=True).view(shape) for each in (running_variance, running_mean))
    scale, saved = (variance + eps).rsqrt(), _saved_type(x, weight, bias, running_mean)
    is_saved = is_training or not x.is_cpu
    statistics = [each.to(saved).view(-1) if is_saved else each.new_zeros(0, dtype=saved) for each in (mean, scale)]
    return _scaled((wide - mean) * scale, weight, bias, shape).to(x.dtype), *statistics


STATISTICS: dict[Any, Callable[..., Any]] = {
    aten.var.correction: partial(_spread, False),
    aten.std.correction: partial(_spread, True),
    aten.var_mean.correction: partial(_spread_and_mean, False),
    aten.std_mean.correction: partial(_spread_and_mean, True),
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten.native_group_norm_backward.default: _group_norm_backward,
    aten.native_batch_norm.default: _batch_norm,
    aten._native_batch_norm_legit_no_training.default: lambda *given: _batch_norm(*(*given[:5], False, *given[5:])),
}
