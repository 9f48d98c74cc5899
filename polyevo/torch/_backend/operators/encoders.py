"""The operators behind `nn.TransformerEncoderLayer` and `nn.MultiheadAttention` in inference, as their usual parts.

Each is one library call, which would hide a whole layer from the kernels. These have the arguments of those calls.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten

_DEFAULTS: list[Any] = [None, True, True, None]  # of attention's last arguments
_OF_PADDING = 1  # the type of a mask that has a row for each sample


def encoder_layer(x: Tensor, width: int, heads: int, *others: Any) -> Tensor:
    mask, mask_type = (*others[15:], None, None)[:2]
    if not (_is_plain(x) and _fits(mask, mask_type, x, heads)):
        return aten._transformer_encoder_layer_fwd(x, width, heads, *others)
    projections, (has_gelu, norms_first, epsilon), norms, feeds = others[:4], others[4:7], others[7:11], others[11:15]

    def attended(x: Tensor) -> Tensor:
        return attention(x, x, x, width, heads, *projections, mask, False, True, mask_type)[0]

    def fed(x: Tensor) -> Tensor:
        activation = functional.gelu if has_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *feeds[:2])), *feeds[2:])

    for step, norm in (attended, (*norms[:2], epsilon)), (fed, (*norms[2:], epsilon)):
        if norms_first:
            x = step(functional.layer_norm(x, [width], *norm)) + x
        else:
            x = functional.layer_norm(step(x) + x, [width], *norm)
    return x


def attention(query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *others: Any) -> tuple[Tensor, Any]:
    """As in that operator, whatever is not 0 in a mask rules a key out, and a row with no key left is NaN."""
    mask, gives_weights, averages, mask_type = [*others[4:], *_DEFAULTS[len(others) - 4 :]]
    if not (query is key is value and _is_plain(query) and _fits(mask, mask_type, query, heads)):
        return tuple(aten._native_multi_head_attention(query, key, value, width, heads, *others))
    query, key, value = functional.linear(query, *others[:2]).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == _OF_PADDING else mask) != 0
    if gives_weights:
        scores = query @ key.mT / math.sqrt(width // heads)
        weights = (scores if mask is None else scores.masked_fill(mask, -math.inf)).softmax(-1)
        mixed, weights = weights @ value, weights.mean(1) if averages else weights
    else:
        mixed, weights = (
            functional.scaled_dot_product_attention(query, key, value, mask if mask is None else ~mask),
            None,
        )
        mixed = mixed if mask is None else mixed.masked_fill(mask.all(-1, keepdim=True), math.nan)
    return functional.linear(mixed.transpose(1, 2).flatten(2), *others[2:4]), weights


def _fits(mask: Tensor | None, mask_type: int | None, x: Tensor, heads: int) -> bool:
    """The operators refuse a mask that would broadcast."""
    samples, length, _ = x.shape
    shape = (samples, length) if mask_type == _OF_PADDING else (samples, heads, length, length)
    return mask is None or mask.shape == shape


def _is_plain(x: Tensor) -> bool:
    """A GPU's operators treat masks in other ways."""
    return x.is_cpu and not x.is_nested and x.numel() > 0 and not torch.is_autocast_enabled("cpu")
