"""Holds traced code to what PyTorch computes."""

import warnings

import torch
from torch.utils._pytree import tree_leaves


def results_of(function, inputs, parameters=()):
    """The outputs, and the gradients under tangents that differ from element to element."""
    outputs = tree_leaves(function(*inputs))
    roots = [each for each in outputs if isinstance(each, torch.Tensor) and each.requires_grad]
    tracked = [each for each in (*inputs, *parameters) if isinstance(each, torch.Tensor) and each.requires_grad]
    tangents = [torch.linspace(0.5, 1.5, each.numel()).view(each.shape).to(each) for each in roots]
    return outputs, torch.autograd.grad(roots, tracked, tangents, allow_unused=True) if roots else ()


def check_traced(traced, eager, *inputs, parameters=(), **tolerances):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*runs eagerly")
        actual = results_of(traced, inputs, parameters)
    expected = results_of(eager, inputs, parameters)
    torch.testing.assert_close(actual, expected, equal_nan=True, msg=lambda text: traced.source + text, **tolerances)
    assert "def " in traced.source
