"""Operators whose kernels may well be slower than PyTorch's own until they are tuned: see `benchmarks/operators.py`.

The policies treat each as a product: it starts a region, which takes in the pointwise operators that follow it.
The default policy takes none of them but the convolutions that `products.py` names.
"""

import torch
from torch import fx

from polyevo.torch._lowering import OperatorKind
from polyevo.torch._lowering.decomposing.grids import GRIDS
from polyevo.torch._lowering.decomposing.kernels import KERNELS
from polyevo.torch._lowering.decomposing.resizing import RESIZING
from polyevo.torch._lowering.rules.primitives import has_channels_last
from polyevo.torch._lowering.symbols.values import example

aten = torch.ops.aten

_SEARCHES = aten.bucketize, aten.searchsorted
_HEAVY = {
    *(aten.convolution, aten.convolution_backward, aten.mkldnn_rnn_layer, *_SEARCHES),
    *(aten.avg_pool2d_backward, aten._adaptive_avg_pool2d_backward, aten.max_pool2d_with_indices_backward),
    *(aten.avg_pool3d_backward, aten._adaptive_avg_pool3d_backward, aten.max_pool3d_with_indices_backward),
    *(aten.adaptive_max_pool2d_backward, aten.fractional_max_pool2d_backward, aten.fractional_max_pool2d),
    *(aten.adaptive_max_pool3d_backward, aten.fractional_max_pool3d_backward, aten.fractional_max_pool3d),
    *(aten.scatter, aten.scatter_reduce, aten.index_copy, aten.index_fill, aten.index_reduce, aten.put),
    *(aten.masked_scatter, aten.masked_scatter_backward, aten.max_unpool2d, aten.max_unpool3d, aten.cumprod),
    # A copy of a user's kernel does not have what was tuned for it.
    *(each.overloadpacket for each in (*GRIDS, *RESIZING, *KERNELS)),
}
# Their places take a second pass. PyTorch has vector code only for channels that lie innermost.
_WITH_PLACES = {
    *(aten.max_pool2d_with_indices, aten.adaptive_max_pool2d),
    *(aten.max_pool3d_with_indices, aten.adaptive_max_pool3d),
}
# These were timed on a CPU only.
_HEAVY_ON_A_GPU = {
    *(aten.cumsum, aten.cummax, aten.cummin, aten.logcumsumexp, aten.topk, aten.native_batch_norm_backward),
    *(aten.avg_pool2d, aten.avg_pool3d, aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d, *_WITH_PLACES),
    *(aten.upsample_bilinear2d, aten.upsample_bilinear2d_backward),
}
_BATCH_NORMS = aten.native_batch_norm, aten._native_batch_norm_legit, aten._native_batch_norm_legit_functional
_FEW = 4  # of the largest elements, each of which takes two passes


def needs_a_timing(node: fx.Node, kind: OperatorKind = OperatorKind.CONTRACTION) -> bool:
    """`kind` is that of its heaviest step."""
    family = getattr(node.target, "overloadpacket", None)
    if kind <= OperatorKind.POINTWISE:  # as a scatter is by a mask, or with one index to a line
        return family in _SEARCHES
    if family in _HEAVY_ON_A_GPU and node.args[0].meta["val"].device.type != "cpu":
        return True
    if family in _WITH_PLACES:
        return _gives_places(node) and has_channels_last(node.args[0].meta["val"])
    if family is aten.topk:  # of equal elements, it may pick another than PyTorch does
        return _gives_places(node) or node.args[1] > _FEW
    if family is aten.native_batch_norm_backward:
        return node.args[1].meta["val"].dim() > 2 and has_channels_last(node.args[1].meta["val"])
    if family in _BATCH_NORMS and any(each is True for each in node.args):  # it takes the batch's statistics
        return node.args[0].meta["val"].dim() > 2 and has_channels_last(node.args[0].meta["val"])
    if family in (aten.index_put, aten._unsafe_index_put):
        return not (len(node.args) > 3 and node.args[3])  # a sum is a single pass
    if family in (aten.upsample_bilinear2d, aten.upsample_bilinear2d_backward):
        images = node.args[0].meta["val"], node.meta["val"]
        old, new = images if family is aten.upsample_bilinear2d else images[::-1]
        return has_channels_last(images[0]) or example(new.numel()) < example(old.numel())
    return family in _HEAVY


def _gives_places(node: fx.Node) -> bool:
    return any(pick.args[1] == 1 and pick.users for pick in node.users)
