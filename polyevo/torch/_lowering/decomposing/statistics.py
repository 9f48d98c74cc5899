"""Variances and normalizations. PyTorch uses Welford's method, which a mean from one plain sum cannot match."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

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


def _functional_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """The result, the statistics for the backward pass, and the new running ones."""
    if not x.numel():
        return NotImplemented
    wide, shape, running = x.to(computed(x.dtype)), (-1, *[1] * (x.dim() - 2)), [running_mean, running_variance]
    if is_training or running_mean is None or running_variance is None:
        variance, mean = _moments(wide, [0, *range(2, x.dim())])
        count = x.numel() // x.shape[1]
        latest = mean, variance * (count / (count - 1) if count > 1 else math.nan)
        running = [
            old if old is None else (momentum * new.view(-1) + (1 - momentum) * old.to(new.dtype)).to(old.dtype)
            for old, new in zip(running, latest, strict=True)
        ]
    else:
        variance, mean = (each.to(wide.dtype, copy=True).view(shape) for each in (running_variance, running_mean))
        running = [running_mean.clone(), running_variance.clone()]
    scale, saved = (variance + eps).rsqrt(), _saved_type(x, weight, bias, running_mean)
    is_saved = is_training or not x.is_cpu
    statistics = [each.to(saved).view(-1) if is_saved else each.new_zeros(0, dtype=saved) for each in (mean, scale)]
    return _scaled((wide - mean) * scale, weight, bias, shape).to(x.dtype), *statistics, *running


def _batch_norm(*given: Any) -> Any:
    if (results := _functional_batch_norm(*given)) is NotImplemented:
        return results
    *running, is_training = given[3:6]
    for old, new in zip(running, results[3:], strict=True):
        if is_training and old is not None:
            old.copy_(new)
    return results[:3]


def _batch_norm_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    scale: Tensor,
    is_training: bool,
    eps: float,
    is_wanted: Sequence[bool],
) -> Any:
    if not x.numel():
        return NotImplemented
    wide, shape, dims = computed(x.dtype), (-1, *[1] * (x.dim() - 2)), [0, *range(2, x.dim())]
    saved = _saved_type(x, weight, running_mean) if weight is None else weight.dtype
    if not is_training:
        mean, scale = running_mean, (running_variance.to(wide) + eps).rsqrt()
    mean, scale = (each.to(wide).view(shape) for each in (mean, scale))
    gradient, gaps = gradient.to(wide), x.to(wide) - mean
    slope, level = (gradient * gaps).sum(dims, keepdim=True) * scale, gradient.sum(dims, keepdim=True)
    if is_training:
        count = x.numel() // x.shape[1]
        gradient = gradient - level / count - gaps * (slope * scale / count)
    results = [
        (gradient * _scaled(scale, weight, None, shape)).to(x.dtype),
        *(each.view(-1).to(saved) for each in (slope, level)),
    ]
    return tuple(each if flag else None for each, flag in zip(results, is_wanted, strict=True))


def _weight_norm(direction: Tensor, size: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    wide = direction.to(computed(direction.dtype))
    norm = _summed_across(wide * wide, dim).sqrt()
    return (wide * (size.view(norm.shape) / norm)).to(direction.dtype), norm.view(size.shape)


def _weight_norm_backward(
    gradient: Tensor, direction: Tensor, size: Tensor, norm: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    wide, gradient = direction.to(norm.dtype), gradient.to(norm.dtype)
    along = _summed_across(gradient * wide, dim)
    norm = norm.view(along.shape)
    of_size, factor = along / norm, size.view(along.shape) / norm
    of_direction = factor * gradient - (factor * of_size / norm) * wide
    return of_direction.to(direction.dtype), of_size.view(size.shape).to(size.dtype)


def _summed_across(x: Tensor, dim: int) -> Tensor:
    others = [d for d in range(x.dim()) if d != dim]
    return x.sum(others, keepdim=True) if others else x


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
    aten._native_batch_norm_legit.default: _batch_norm,
    aten._native_batch_norm_legit.no_stats: lambda *given: _batch_norm(*(*given[:3], None, None, *given[3:])),
    aten._native_batch_norm_legit_functional.default: _functional_batch_norm,
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten._weight_norm_interface.default: _weight_norm,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
}
