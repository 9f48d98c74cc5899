"""Rewrites operators that have no rule into those that have one."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from polyevo.runtime.torch_private import core_aten_decompositions, decomposition_table, get_decompositions
from polyevo.torch._lowering.decomposing.activations import ACTIVATIONS
from polyevo.torch._lowering.decomposing.attention import ATTENTION
from polyevo.torch._lowering.decomposing.eager import real, unobserved
from polyevo.torch._lowering.decomposing.grids import GRIDS
from polyevo.torch._lowering.decomposing.kernels import KERNELS
from polyevo.torch._lowering.decomposing.layouts import layout_corrections, with_eager_layout
from polyevo.torch._lowering.decomposing.losses import LOSSES
from polyevo.torch._lowering.decomposing.orders import ORDERS
from polyevo.torch._lowering.decomposing.recurrent import LIBRARY_LAYERS
from polyevo.torch._lowering.decomposing.resizing import RESIZING
from polyevo.torch._lowering.decomposing.scatters import SCATTERS
from polyevo.torch._lowering.decomposing.statistics import STATISTICS
from polyevo.torch._lowering.decomposing.windows import WINDOWS
from polyevo.torch._lowering.operators import has_rule
from polyevo.torch._lowering.symbols.values import is_symbolic
from polyevo.torch._lowering.terms import computed, nearest

aten = torch.ops.aten

_FURTHER = (
    aten._log_softmax,
    aten._softmax,
    aten.linalg_vector_norm,
    aten.gelu,
    aten.leaky_relu,
    aten.elu,
    aten.hardtanh,
)
# The stock decomposition of attention does not give what its backward operator takes.
# A random operator would draw other numbers than in eager mode.
_KEPT_WHOLE = ("attention", "bernoulli")


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """The table for make_fx."""
    stock = {**core_aten_decompositions(), **get_decompositions(_FURTHER)}
    kept = {op for op in stock if has_rule(op) or any(word in str(op) for word in _KEPT_WHOLE)}
    table = {op: rewrite for op, rewrite in stock.items() if op not in kept}
    table |= _OWN | ACTIVATIONS | LOSSES | STATISTICS | WINDOWS | ORDERS | SCATTERS | RESIZING | GRIDS
    table |= ATTENTION | LIBRARY_LAYERS | KERNELS
    return layout_corrections() | {op: partial(with_eager_layout, op, rewrite) for op, rewrite in table.items()}


def _biased_product(operator: Any, bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    """Whether `alpha=0` hides a NaN in the factors depends on the routine that PyTorch picks for them."""
    if not left.is_floating_point() or nearest(alpha, computed(left.dtype)):
        return NotImplemented
    with unobserved():
        if operator(*real((bias,), 0), *real((left, right), math.nan), beta=beta, alpha=alpha).isnan().any():
            return NotImplemented
    shape = (*left.shape[:-1], right.shape[-1])
    return bias.expand(shape).contiguous() * beta if nearest(beta, computed(left.dtype)) else bias.new_zeros(shape)


def _biased_outer(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    beta = 0 if bias.is_floating_point() and not nearest(beta, bias.dtype) else beta
    return decomposition_table[aten.addr.default](bias, left, right, beta=beta, alpha=alpha)


def _spaced(operator: Any, *arguments: Any, **keywords: Any) -> Any:
    """In 16 bits, PyTorch rounds the step and each element differently for each device."""
    dtype = keywords.get("dtype") or torch.get_default_dtype()
    return decomposition_table[operator](*arguments, **keywords) if computed(dtype) is dtype else NotImplemented


def _over_each(
    reduce: Callable[..., Tensor], x: Tensor, dim: Sequence[int] | None = None, keepdim: bool = False
) -> Tensor:
    result = x.bool()
    for d in sorted((d % max(x.dim(), 1) for d in (range(x.dim()) if dim is None else dim)), reverse=True):
        result = reduce(result, d, keepdim)
    return result.to(x.dtype) if x.dtype is torch.uint8 else result


def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The stock one joins them along `dim` and then cuts it, after which an open size would multiply an index."""
    if is_symbolic(list(tensors)):
        return torch.cat([each.unsqueeze(dim) for each in tensors], dim)
    return decomposition_table[aten.stack.default](tensors, dim)


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    is_kept = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


_OWN: dict[Any, Callable[..., Any]] = {
    **{op: partial(_biased_product, op) for op in (aten.addmm.default, aten.baddbmm.default)},
    aten.addr.default: _biased_outer,
    **{op: partial(_spaced, op) for op in (aten.linspace.default, aten.logspace.default)},
    aten.split_with_sizes.default: _split,
    aten.stack.default: _stack,
    aten.native_dropout.default: _dropout,
    aten.any.dims: partial(_over_each, torch.any),
    aten.all.dims: partial(_over_each, torch.all),
}
