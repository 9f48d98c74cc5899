"""`interpolate` to the nearest element, as operators that tracing leaves whole.

PyTorch's kernels round a place in different ways, and the sizes decide which one runs. So at symbolic sizes no formula
gives eager mode's element at every tie.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from polyevo.torch._lowering.rules.primitives import has_channels_last

aten = torch.ops.aten

_SCHEMA = "(Tensor x, str name, SymInt[] shape, SymInt[] new, float[] factors) -> Tensor"


@torch.library.custom_op("polyevo::nearest", mutates_args=(), schema=_SCHEMA)  # type: ignore[untyped-decorator]
def nearest(x: Tensor, name: str, shape: Sequence[int], new: Sequence[int], factors: Sequence[float]) -> Tensor:
    """`name` is that of ATen's operator, forward or backward, and `shape` that of its result."""
    sizes = (new, shape) if name.endswith("backward") else (new,)
    return _laid_out(x, shape).copy_(getattr(aten, name).default(x, *sizes, *factors))


@nearest.register_fake  # type: ignore[untyped-decorator]
def _fake(x: Tensor, name: str, shape: Sequence[int], new: Sequence[int], factors: Sequence[float]) -> Tensor:
    return _laid_out(x, shape)


def _laid_out(x: Tensor, shape: Sequence[int]) -> Tensor:
    order = [0, *range(2, x.dim()), 1] if x.dim() > 3 and has_channels_last(x) else [*range(x.dim())]
    return torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)


def _remember(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    x, name, _, new, factors = inputs
    ctx.arguments = f"{name}_backward", x.shape, new, factors


nearest.register_autograd(
    lambda ctx, gradient: (nearest(gradient, *ctx.arguments), *[None] * 4), setup_context=_remember
)
