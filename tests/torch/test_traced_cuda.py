"""Traced programs as CUDA: on the simulator, and on a GPU where there is one."""

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

from benchmarks.loss_inputs import INPUTS
from polyevo.torch import autogen, losses
from polyevo.torch._lowering import Lowered, lower
from tests.torch.comparison import check_traced
from tests.torch.graphs import check_lowered, graph_of
from tests.torch.test_losses import EDGES
from tests.torch.test_lowering import CASES

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean'")
QUICK = ("CrossEntropyLoss", "BCELoss", "gathers")


@pytest.fixture(params=["cuda-sim", "cuda"])
def device(request, monkeypatch):
    """Where the tensors go."""
    torch.manual_seed(0)
    if request.param == "cuda":
        return "cuda" if torch.cuda.is_available() else pytest.skip("there is no GPU")

    def simulated(lowered, *inputs):
        arguments = [each.detach() for each in lowered.arguments(*inputs)]
        compiled = lowered.kernel.compile(*arguments, target="cuda-sim")
        assert "__global__" in compiled.source
        return lowered.outputs(compiled(*arguments), inputs)

    monkeypatch.setattr(Lowered, "__call__", simulated)
    return "cpu"


def some_quick(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in names]


def moved(tensors, device):
    return [each.detach().to(device).requires_grad_(each.requires_grad) for each in tensors]


@pytest.mark.parametrize("name", some_quick(INPUTS))
def test_losses(name, device):
    check_traced(getattr(losses, name)(), getattr(nn, name)(), *moved(INPUTS[name](6, 19), device))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", INPUTS)
def test_a_loss_can_be_captured(name):
    ours, inputs = getattr(losses, name)(), [each.detach().cuda() for each in INPUTS[name](6, 19)]
    ours(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = ours(*inputs)
    for each, new in zip(inputs, INPUTS[name](6, 19), strict=True):
        each.copy_(new.detach())
    graph.replay()
    torch.testing.assert_close(loss, getattr(nn, name)()(*inputs))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PoissonNLLLoss", "BCELoss", "CrossEntropyLoss"])
def test_edges(name, device):
    pair = [getattr(module, name)(reduction="none") for module in (losses, nn)]
    check_traced(*pair, *moved(EDGES[name](), device))


@pytest.mark.parametrize("name", some_quick(CASES))
def test_operators(name, device):
    function, *inputs = CASES[name]
    with torch.device(device):
        check_lowered(function, *moved(inputs, device))


@pytest.mark.slow
def test_a_module(device):
    model = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2)).to(device)
    check_traced(autogen(model), model, torch.randn(2, 3, 5, device=device), parameters=list(model.parameters()))


def test_a_program_is_the_same_for_cuda_tensors():
    def source(device):
        with FakeTensorMode():
            inputs = torch.empty(3, 5, device=device), torch.empty(())
        return lower(graph_of(lambda x, scale: (x * scale).softmax(1), *inputs)).source

    assert source("cuda") == source("cpu")
