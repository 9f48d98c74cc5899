"""Traced kernels under `torch.export`."""

import pytest
import torch
from torch import nn

from polyevo.torch import autogen, losses
from tests.api.programs import run_script
from tests.torch.models import blocks, result_and_gradients

pytestmark = [pytest.mark.slow, pytest.mark.skipif(torch.__version__ < "2.7", reason="it cannot tell an export")]
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def operators(program):
    return [str(node.target).removesuffix(".default") for node in program.graph.nodes if node.op == "call_function"]


def test_a_saved_program_runs_its_kernel_at_other_sizes_in_another_process(home):
    model = nn.Sequential(blocks(1), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(0, 1)).eval()
    sizes = [{0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}]
    program = torch.export.export(autogen(model), (torch.randn(3, 5, 16),), dynamic_shapes=sizes)
    views = ("aten.sym_size", "aten.view", "aten.as_strided", "<")
    assert [name for name in operators(program) if not name.startswith(views)] == ["polyevo.call"]
    x = torch.randn(4, 2, 16, requires_grad=True)
    torch.testing.assert_close(result_and_gradients(program.module(), x), result_and_gradients(model, x), **CLOSE)
    torch.export.save(program, home / "model.pt2")
    inputs = [torch.randn(*each, 16) for each in [(7, 3), (1, 9)]]
    torch.save([(each, model(each).detach()) for each in inputs], home / "cases.pt")
    script = f"""
        import torch
        module = torch.export.load({str(home / "model.pt2")!r}).module()
        print([torch.allclose(module(x), y, atol=1e-4) for x, y in torch.load({str(home / "cases.pt")!r})])
    """
    assert run_script(script) == "[True, True]"


def test_a_loss_still_refuses_bad_data():
    x, target = torch.rand(4, 3), torch.rand(4, 3)
    program = torch.export.export(Calling(losses.BCELoss()), (x, target))
    assert "polyevo.call" in operators(program)
    torch.testing.assert_close(program.module()(x, target), nn.BCELoss()(x, target))
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        program.module()(x + 1, target)


def test_a_value_that_the_code_stores_stays_in_the_graph():
    kept = []

    @autogen
    def function(x):
        kept.append(x.exp())
        return kept[-1] * torch.tensor([1.0, 2.0])

    x = torch.randn(2)
    program = torch.export.export(Calling(lambda x: function(x) + kept.pop()), (x,))
    torch.testing.assert_close(program.module()(x), x.exp() * torch.tensor([2.0, 3.0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sort().values,
        lambda x: x * x.detach(),
        nn.Dropout(0.5),
        lambda x: torch.max_pool2d(x.view(1, 2, 3), 2),
    ],
)
def test_what_a_kernel_would_change_is_exported_as_it_is(function):
    x = torch.randn(6, requires_grad=True)
    program = torch.export.export(Calling(autogen(function)), (x,))
    assert "polyevo.call" not in operators(program)
    torch.testing.assert_close(result_and_gradients(program.module(), x), result_and_gradients(function, x))
