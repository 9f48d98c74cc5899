"""Activations with a bound. Whether PyTorch rounds that to 16 bits decides on which side of it an element lies."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from polyevo.runtime.torch_private import decomposition_table
from polyevo.torch._lowering.terms import computed, nearest

aten = torch.ops.aten


def _is_below(x: Tensor, threshold: float) -> Tensor:
    """The CPU's kernel compares in float32, and CUDA's in the tensor's type. Both truncate it for integers."""
    if not x.is_floating_point():
        return x <= int(threshold)
    return (x.to(computed(x.dtype)) if x.is_cpu else x) <= threshold


def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    return torch.where(_is_below(x, threshold), x.new_full((), value), x)


def _hardtanh_backward(gradient: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    x = x.to(computed(x.dtype))
    return torch.where((x <= low) | (x >= high), 0, gradient)


def softshrink(x: Tensor, bound: float = 0.5) -> Tensor:
    """The CPU's kernel takes the bound as a float32, and CUDA's in the tensor's type."""
    wide = x.to(computed(x.dtype))
    bound = bound if x.is_cpu else nearest(bound, x.dtype)
    return torch.where(wide > bound, wide - bound, torch.where(wide < -bound, wide + bound, wide * 0)).to(x.dtype)


def _shrink_backward(gradient: Tensor, x: Tensor, bound: float) -> Tensor:
    return torch.where(x.abs() <= bound, 0, gradient)


def _logit(operator: Any) -> Callable[..., Any]:
    """In 16 bits, PyTorch rounds its bounds and its steps differently for each device and type."""
    stock = decomposition_table[operator]
    return lambda x, *given, **named: stock(x, *given, **named) if computed(x.dtype) is x.dtype else NotImplemented


ACTIVATIONS: dict[Any, Callable[..., Any]] = {
    aten.threshold.default: _threshold,
    aten.threshold_backward.default: lambda gradient, x, threshold: torch.where(_is_below(x, threshold), 0, gradient),
    aten.softshrink.default: softshrink,
    aten.hardtanh_backward.default: _hardtanh_backward,
    **dict.fromkeys((aten.hardshrink_backward.default, aten.softshrink_backward.default), _shrink_backward),
    **{operator: _logit(operator) for operator in (aten.logit.default, aten.logit_backward.default)},
}
