"""Loss operators whose stock decompositions are missing, drop a check on the data, or differ from ATen at an edge."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyevo.runtime.torch_private import decomposition_table
from polyevo.torch._lowering.terms import computed

aten = torch.ops.aten
_NONE, _MEAN = 0, 1  # ATen's reductions; the third is the sum


def require(condition: Tensor, message: str) -> None:
    """In a traced graph, refuse data for which this does not hold everywhere."""
    aten._assert_async.msg(condition.all(), message)


def _binary_cross_entropy(x: Tensor, target: Tensor, *arguments: Any) -> Tensor:
    loss = decomposition_table[aten.binary_cross_entropy.default](x, target, *arguments)
    require((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1), "input and target must be between 0 and 1")
    return loss


def _of_elements(operator: Any, gradient: Tensor, x: Tensor, target: Tensor, *arguments: Any) -> Tensor:
    """The stock ones divide by the number of elements in Python, and there may be none."""
    return decomposition_table[operator](gradient, x, target, *arguments) if x.numel() else x - target


def _smooth_l1_backward(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    """The stock one gives 0 for NaN."""
    gap, count = x.to(computed(x.dtype)) - target, max(x.numel(), 1) if reduction == _MEAN else 1
    slope = (gap / beta).clamp(-1, 1) if beta else gap.sign()
    return (slope * (gradient.to(gap.dtype) / count)).to(torch.result_type(x, target))


def _nll_forward(operator: Any, x: Tensor, target: Tensor, *arguments: Any) -> Any:
    """ATen also takes bytes, and a target of shape [1] for input without a batch."""
    return decomposition_table[operator](x, (target.reshape(()) if x.dim() == 1 else target).long(), *arguments)


def _nll_backward(
    gradient: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    """Chooses where the stock one multiplies by a mask, which would spread an infinite gradient as NaN."""
    if x.dim() == 1:
        target = target.reshape(-1)[:1]
        return _nll_backward(gradient.reshape(1), x[None], target, weight, reduction, ignored, total)[0]
    target = target.long().unsqueeze(1)
    is_counted = target != ignored
    value = -(gradient.reshape(target.shape) if reduction == _NONE else gradient).to(computed(x.dtype))
    if reduction == _MEAN:
        value = value / total
    if weight is not None:
        value = value * weight[torch.where(is_counted, target, 0)]
    classes = torch.arange(x.shape[1], device=x.device).view(-1, *[1] * (x.dim() - 2))
    return torch.where(classes == torch.where(is_counted, target, -1), value, 0).to(x.dtype)


def _margins(x: Tensor, target: Tensor, margin: float, weight: Tensor | None) -> tuple[Tensor, Tensor, Tensor | float]:
    """How far each class is inside the margin, which class is the target, and each row's weight."""
    x, target = x.reshape(-1, x.shape[-1] if x.dim() else 1).to(computed(x.dtype)), target.reshape(-1, 1)
    is_target = torch.arange(x.shape[1], device=x.device) == target
    scale = 1.0 if weight is None else weight.reshape(-1).index_select(0, target[:, 0])[:, None]
    return margin - x.gather(1, target) + x, is_target, scale


def _multi_margin(
    x: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    inside, is_target, scale = _margins(x, target, margin, weight)
    terms = torch.where((inside > 0) & ~is_target, inside**p * scale, 0)
    losses = terms.sum(1) / inside.shape[1]
    if reduction == _NONE:
        return losses.reshape(target.shape).to(x.dtype)
    return (losses.mean() if reduction == _MEAN else losses.sum()).to(x.dtype)


def _multi_margin_backward(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    p: int,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    inside, is_target, scale = _margins(x, target, margin, weight)
    share = 1 / max(inside.numel() if reduction == _MEAN else inside.shape[1], 1)
    slope = share * scale if p == 1 else inside * (2 * share * scale)
    slopes = torch.where((inside > 0) & ~is_target, slope, inside.new_zeros(()))
    slopes = torch.where(is_target, -slopes.sum(1, keepdim=True), slopes)
    return (slopes * gradient.reshape(-1, 1)).reshape(x.shape).to(x.dtype)


LOSSES: dict[Any, Callable[..., Any]] = {
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    **{op: partial(_of_elements, op) for op in (aten.mse_loss_backward.default, aten.huber_loss_backward.default)},
    aten.smooth_l1_loss_backward.default: _smooth_l1_backward,
    **{op: partial(_nll_forward, op) for op in (aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)},
    aten.nll_loss_backward.default: _nll_backward,
    aten.nll_loss2d_backward.default: _nll_backward,
    aten.multi_margin_loss.default: _multi_margin,
    aten.multi_margin_loss_backward.default: _multi_margin_backward,
}
