"""Small ATen graphs, and their comparison with PyTorch."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from polyevo.torch._lowering import decompositions, lower


def graph_of(function, *inputs):
    return make_fx(lambda *xs: tree_leaves(function(*xs)), decompositions(), tracing_mode="fake")(*inputs).graph


def check_lowered(function, *inputs, **tolerances):
    lowered = lower(graph_of(function, *inputs))
    actual, expected = lowered(*inputs), tree_leaves(function(*inputs))
    torch.testing.assert_close(actual, expected, equal_nan=True, msg=lambda text: lowered.source + text, **tolerances)
    return lowered
