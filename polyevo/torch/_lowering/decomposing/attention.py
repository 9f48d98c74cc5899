"""PyTorch's fused attention operators, spelled out for kernels.

A backward operator reads the forward's second result, and either may stay with PyTorch. So that must be the true
log-sum-exp of each row: PyTorch's own decomposition returns something else there.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from polyevo.torch._lowering.decomposing.layouts import laid_out_as_eager
from polyevo.torch._lowering.rules.views import causal
from polyevo.torch._lowering.terms import computed

aten = torch.ops.aten

_ON_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default
_BACKWARD_ON_CPU = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_ON_GPU = (
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)


def _decompose(operator: Any, *arguments: Any, **named: Any) -> Any:
    """A result that is None cannot be given: if the graph reads it, the operator is left to PyTorch."""
    schema = operator._schema
    given = dict(zip((parameter.name for parameter in schema.arguments), arguments, strict=False)) | named
    query, key, value = given["query"], given["key"], given["value"]
    is_causal = given.get("is_causal", False)
    # The GPU's operators do not agree on the corner that the triangle of a mask that is not square starts from.
    is_ambiguous = is_causal and operator in _ON_GPU and query.shape[-2] != key.shape[-2]
    if given.get("dropout_p") or is_ambiguous:
        return NotImplemented
    if (group := query.shape[1] // key.shape[1]) > 1:  # several heads of queries share their keys and values
        key, value = (each[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for each in (key, value))
    dtype, scale = query.dtype, query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
    query, key, value = (each.to(computed(dtype)) for each in (query, key, value))
    scores = query @ key.mT * scale
    if (bias := given.get("attn_mask", given.get("attn_bias"))) is not None:
        scores = scores + bias
    if is_causal:
        scores = causal(scores, -math.inf)
    if operator is _BACKWARD_ON_CPU:
        gradient, result = (given[name].to(scores.dtype) for name in ("grad_out", "out"))
        weights = (scores - given["logsumexp"][..., None]).exp()
        pulls = weights * (gradient @ value.mT - (gradient * result).sum(-1, keepdim=True))
        shared = [pulls.mT @ query * scale, weights.mT @ gradient]
        shared = [each.unflatten(1, (-1, group)).sum(2) if group > 1 else each for each in shared]
        return tuple(_with_heads_inside(each.to(dtype)) for each in (pulls @ key * scale, *shared))
    result, log_sum = _attend(scores, value, dtype)
    if operator is _ON_CPU:
        return laid_out_as_eager(operator, arguments, named, (result, log_sum))
    return result, *(None if isinstance(other.type, torch.TensorType) else 0 for other in schema.returns[1:])


def _with_heads_inside(x: Tensor) -> Tensor:
    return x.transpose(1, 2).clone(memory_format=torch.contiguous_format).transpose(1, 2)


def _attend(scores: Tensor, value: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    # As in PyTorch, a row that is masked throughout gives zeros.
    peak = scores.amax(-1, keepdim=True)
    peak = torch.where(peak == -math.inf, 0.0, peak)
    weights = (scores - peak).exp().to(dtype).to(scores.dtype)  # rounded as in PyTorch, so tensor cores can take them
    total = weights.sum(-1, keepdim=True)
    total = torch.where(total == 0, 1.0, total)
    return (weights @ value / total).to(dtype), (peak + total.log()).squeeze(-1)


ATTENTION: dict[Any, Callable[..., Any]] = {
    operator: partial(_decompose, operator) for operator in (_ON_CPU, _BACKWARD_ON_CPU, *_ON_GPU)
}
