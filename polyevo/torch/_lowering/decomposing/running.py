"""`cumprod`, with a gradient of a few scans. Under a tracer, PyTorch's own has a step for each element of a line."""

from typing import Any

import torch
from torch import Tensor

from polyevo.runtime.torch_private import are_functorch_transforms_active, is_in_forward_ad
from polyevo.torch._lowering.decomposing.orders import positions_along


def cumprod(input: Tensor, dim: Any = None, dtype: torch.dtype | None = None, **others: Any) -> Any:
    """NotImplemented where no gradient is recorded."""
    is_recorded = torch.is_grad_enabled() and input.requires_grad and not input.is_complex()
    if not is_recorded or others or type(dim) is not int or not input.dim() or not input.numel():
        return NotImplemented
    if are_functorch_transforms_active() or is_in_forward_ad() or torch.is_autocast_enabled(input.device.type):
        return NotImplemented
    return _RunningProduct.apply(input.to(dtype or input.dtype), dim)


class _RunningProduct(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Tensor, dim: int) -> Tensor:
        products = x.cumprod(dim)
        context.save_for_backward(x, products)
        context.dim = dim
        return products

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Eager mode's formula. What follows a line's first zero gets nothing."""
        (x, products), dim = context.saved_tensors, context.dim
        zeros = (x == 0).cumsum(dim, dtype=torch.int32)
        first = (zeros == 0).sum(dim, keepdim=True)
        is_first = positions_along(x, dim) == first
        before = torch.where(zeros == 0, products * gradient, 0).flip(dim).cumsum(dim).flip(dim) / x
        head = torch.where(first == 0, 1, products.gather(dim, (first - 1).clamp(min=0)))
        tail = torch.where((zeros == 1) & ~is_first, x, 1).cumprod(dim) * torch.where(zeros == 1, gradient, 0)
        return torch.where(zeros == 0, before, torch.where(is_first, head * tail.sum(dim, keepdim=True), 0)), None
