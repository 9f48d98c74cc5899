"""Losses and compiled models never wait for a value, so a CUDA graph can capture them."""

from unittest import mock

import pytest
import torch
from torch import nn

import polyevo
from benchmarks.loss_inputs import INPUTS
from polyevo.torch import losses
from polyevo.torch._lowering import Lowered

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean'")
on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Classifier(nn.Module):
    """It has an index to check, and probabilities that PyTorch may refuse."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 8)

    def forward(self, tokens, wanted):
        return nn.functional.binary_cross_entropy(self.table(tokens).sum(1).sigmoid(), wanted)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(model, backend="polyevo", options={"autogen_policy": "aggressive", **options})


def batch(device):
    return torch.randint(10, (6,), device=device), torch.rand(6, device=device)


def values_read(work):
    """How often it brings one to the host. An assertion does so only on a CPU."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()

    def is_asserted(event):
        return event is not None and (event.name == "aten::_assert_async" or is_asserted(event.cpu_parent))

    return sum(each.name == "aten::_local_scalar_dense" and not is_asserted(each) for each in profile.events())


@pytest.mark.parametrize(
    "name", [each if each == "BCELoss" else pytest.param(each, marks=pytest.mark.slow) for each in INPUTS]
)
def test_a_loss_reads_no_value_on_the_host(name):
    loss, inputs = getattr(losses, name)(), INPUTS[name](6, 19)
    loss(*inputs).backward()
    if name == "BCELoss":
        assert values_read(lambda: loss(*inputs))
    with mock.patch.object(Lowered, "_may_wait_for", return_value=False):  # as in a capture
        assert not values_read(lambda: loss(*inputs).backward())


def test_the_backend_gives_its_option_to_its_kernels():
    model, inputs, seen = Classifier(), batch("cpu"), set()
    call = Lowered.__call__

    def noted(lowered, *arguments):
        on_gpu = mock.Mock(is_cuda=True)
        with mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=False):
            seen.add((lowered.kernel._defers_checks, lowered._may_wait_for(on_gpu)))
        return call(lowered, *arguments)

    for defers in True, False:
        seen.clear()
        torch.compiler.reset()
        with mock.patch.object(Lowered, "__call__", noted):
            torch.testing.assert_close(compiled(model, defer_checks=defers)(*inputs), model(*inputs))
        assert seen == {(defers, not defers)}
    with pytest.raises(polyevo.BoundsError):  # a CPU has nothing to wait for
        compiled(model, defer_checks=True)(inputs[0] + 10, inputs[1])


@on_a_gpu
def test_a_training_step_is_captured_on_a_gpu():
    model, inputs = Classifier().cuda(), batch("cuda")
    ours = compiled(model)

    def step(function):
        return (loss := function(*inputs)).detach(), *torch.autograd.grad(loss, model.table.weight)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step(ours)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        results = step(ours)
    for each, new in zip(inputs, batch("cuda"), strict=True):
        each.copy_(new)
    graph.replay()
    torch.testing.assert_close(results, step(model))


@on_a_gpu
def test_a_later_call_reports_a_bad_index_on_a_gpu():
    ours, (tokens, wanted) = compiled(Classifier().cuda(), defer_checks=True), batch("cuda")
    ours(tokens + 10, wanted)
    torch.cuda.synchronize()
    with pytest.raises(polyevo.BoundsError, match="in an earlier call"):
        ours(tokens, wanted)
