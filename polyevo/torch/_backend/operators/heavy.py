"""Operators whose kernels may well be slower than PyTorch's own until they are tuned.

The policies treat each as a product: it starts a region, which takes in the pointwise operators that follow it.
"""

import torch
from torch import fx

import polyevo.runtime.call.custom_operator  # noqa: F401 - it defines polyevo::call
from polyevo.torch._lowering.rules.primitives import has_channels_last

aten = torch.ops.aten

_HEAVY = {
    *(aten.convolution, aten.convolution_backward, aten.mkldnn_rnn_layer),
    *(aten.avg_pool2d_backward, aten._adaptive_avg_pool2d_backward, aten.max_pool2d_with_indices_backward),
    *(aten.avg_pool3d_backward, aten._adaptive_avg_pool3d_backward, aten.max_pool3d_with_indices_backward),
    *(aten.adaptive_max_pool2d_backward, aten.fractional_max_pool2d_backward, aten.fractional_max_pool2d),
    *(aten.adaptive_max_pool3d_backward, aten.fractional_max_pool3d_backward, aten.fractional_max_pool3d),
    *(aten.scatter, aten.scatter_reduce, aten.index_copy, aten.index_fill, aten.index_reduce, aten.put),
    *(aten.masked_scatter, aten.masked_scatter_backward, aten.max_unpool2d, aten.max_unpool3d),
    torch.ops.polyevo.call,  # a copy of a user's kernel does not have what was tuned for it
}
# Their places take a second pass. PyTorch has vector code only for channels that lie innermost.
_WITH_PLACES = {
    *(aten.max_pool2d_with_indices, aten.adaptive_max_pool2d),
    *(aten.max_pool3d_with_indices, aten.adaptive_max_pool3d),
}


def needs_a_timing(node: fx.Node) -> bool:
    family = getattr(node.target, "overloadpacket", None)
    if family in _WITH_PLACES:
        has_places = any(pick.args[1] == 1 and pick.users for pick in node.users)
        return has_places and has_channels_last(node.args[0].meta["val"])
    if family in (aten.index_put, aten._unsafe_index_put):
        return not (len(node.args) > 3 and node.args[3])  # a sum is a single pass
    return family in _HEAVY
