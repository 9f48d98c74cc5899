"""PyTorch's fused attention operators, spelled out for kernels.

Their backward operators stay with PyTorch, and read the forward's second result. So that must be the true log-sum-exp
of each row: PyTorch's own decomposition returns something else there, which gives wrong gradients without a word.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten

_ON_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default
_ON_GPU = (
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)


def attention_decompositions() -> dict[Any, Callable[..., Any]]:
    return {operator: partial(_decompose, operator) for operator in (_ON_CPU, *_ON_GPU)}


def _decompose(operator: Any, *arguments: Any, **named: Any) -> Any:
    """A result that is None cannot be given: if the graph reads it, the operator is left to PyTorch."""
    schema = operator._schema
    given = dict(zip((parameter.name for parameter in schema.arguments), arguments, strict=False)) | named
    query, key, value = given["query"], given["key"], given["value"]
    is_causal = given.get("is_causal", False)
    # The GPU's operators do not agree on the corner that the triangle of a mask that is not square starts from.
    is_ambiguous = is_causal and operator is not _ON_CPU and query.shape[-2] != key.shape[-2]
    if given.get("dropout_p") or is_ambiguous:
        return NotImplemented
    if (group := query.shape[1] // key.shape[1]) > 1:  # several heads of queries share their keys and values
        key, value = (each[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for each in (key, value))
    bias = given.get("attn_mask", given.get("attn_bias"))
    result, log_sum = _attend(query, key, value, bias, is_causal, given.get("scale"))
    if operator is _ON_CPU:
        return result, log_sum
    return result, *(None if isinstance(other.type, torch.TensorType) else 0 for other in schema.returns[1:])


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    bias: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if bias is not None:
        scores = scores + bias
    if is_causal:
        rows, columns = (torch.arange(extent, device=query.device) for extent in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -math.inf)
    # As in PyTorch, a row that is masked throughout gives zeros.
    peak = scores.amax(-1, keepdim=True)
    peak = torch.where(peak == -math.inf, 0.0, peak)
    weights = (scores - peak).exp().to(query.dtype).to(wide)  # rounded as in PyTorch, so tensor cores can take them
    total = weights.sum(-1, keepdim=True)
    total = torch.where(total == 0, 1.0, total)
    return (weights @ value.to(wide) / total).to(query.dtype), (peak + total.log()).squeeze(-1)
