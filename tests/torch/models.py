"""Small models, and what the backend makes of them."""

import copy
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn

from polyevo.torch._backend import rewriting


def compiled(model, policy=None, **keywords):
    return torch.compile(model, backend="polyevo", options={"autogen_policy": policy}, **keywords)


@contextmanager
def kernel_calls():
    """Counts the calls of kernels, by their operators, in the graphs that are planned inside."""
    counts = Counter()

    class CountedRun(rewriting.KernelRun):
        def run(self, *inputs):
            counts.update(" ".join(region.operators) for region in self.kernels)
            return super().run(*inputs)

    with mock.patch.object(rewriting, "KernelRun", CountedRun):
        yield counts


def spying(kind, method):
    return mock.patch.object(kind, method, autospec=True, side_effect=getattr(kind, method))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(nn.functional.gelu(self.linear(x)) + x)


def blocks(count=3, width=16):
    torch.manual_seed(0)
    return nn.Sequential(*(Block(width) for _ in range(count)))


def result_and_gradients(model, *inputs):
    torch.manual_seed(1)
    result = model(*inputs)
    leaves = [value for value in (*inputs, *getattr(model, "parameters", tuple)()) if value.requires_grad]
    return result, torch.autograd.grad(result, leaves, torch.randn_like(result))


def check_training(model, inputs, policy, **tolerances):
    """Gives the kernels that ran."""
    expected = result_and_gradients(copy.deepcopy(model), *inputs)
    with kernel_calls() as calls:
        got = result_and_gradients(compiled(model, policy), *inputs)
    torch.testing.assert_close(got, expected, **{"rtol": 1e-4, "atol": 1e-4, **tolerances})
    return calls
