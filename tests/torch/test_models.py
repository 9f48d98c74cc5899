"""Whole models: the example's GPT, and a small BERT."""

import copy
import sys

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from examples.small_gpt import GPT, batches_of, train
from polyevo.torch import extract_tasks
from polyevo.torch._backend.kernels import kernel_for
from polyevo.torch._backend.partition import Partitioner
from tests.torch.models import compiled, kernel_calls

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:polyevo")]

TEXT = "the quick brown fox jumps over the lazy dog. " * 4


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def small_gpt(layers=2):
    return GPT(context=8, width=16, heads=2, layers=layers)


def small_bert(layers=2, **settings):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=layers, **sizes, **settings))
    return model.eval(), (torch.randint(50, (2, 6)), (torch.arange(6) < torch.tensor([[4], [6]])).long())


@pytest.mark.parametrize("policy", ["medium", "aggressive"])
def test_a_gpt_trains_as_in_eager_mode(policy):
    model, batches = small_gpt(), batches_of(TEXT, 30, size=3, context=8)
    expected = train(copy.deepcopy(model), batches)
    with kernel_calls() as calls:
        losses = train(compiled(model, policy), batches)
    assert losses == pytest.approx(expected, abs=1e-4)
    assert losses[-1] < losses[0] - 0.3
    for name in ("leaky_relu", "leaky_relu_backward"):
        assert sum(count for operators, count in calls.items() if name in operators.split()) == 2 * 30


def test_bert_runs_on_generated_kernels_alone():
    model, inputs = small_bert()
    run = compiled(model, "aggressive")
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(run(*inputs).to_tuple(), model(*inputs).to_tuple())
        with torch.profiler.profile() as profile:
            run(*inputs)
    names = {event.name for event in profile.events() if event.name.startswith("aten::")}
    assert all(name.startswith(("aten::empty", "aten::as_strided")) for name in names), names


@pytest.mark.long
def test_more_layers_add_no_workloads():
    few, many = (extract_tasks(*small_bert(layers)) for layers in (2, 4))
    assert [task.source for task in few] == [task.source for task in many]
    assert [task.count for task in many if task.operators == ("addmm", "gelu")] == [4]


@pytest.mark.parametrize("case", ["bert in float16", "gpt in training"])
def test_programs_pass_on_the_simulated_gpu(case):
    if case == "bert in float16":
        model, inputs = small_bert(1)
        tasks, tolerance = extract_tasks(model.half(), inputs), 1e-2
    else:
        tasks, tolerance = extract_tasks(small_gpt(1), batches_of(TEXT, 1, size=3, context=8)[0]), 1e-4
    tasks = [task for task in tasks if "aggressive" in task.policies]  # these hold every operator
    assert len(tasks) >= 8
    for task in tasks:
        got, expected = (
            task.kernel.compile(*task.inputs, target="cuda-sim")(*task.inputs),
            task.kernel.reference(*task.inputs),
        )
        for ours, theirs in zip(*(x if isinstance(x, tuple) else [x] for x in (got, expected)), strict=True):
            torch.testing.assert_close(ours.double(), torch.tensor(theirs).double(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("variant", ["flash", "efficient", "cudnn"])
def test_the_attention_operators_of_gpus(variant):
    """Traced on tensors that only claim to be on a GPU."""
    operator = getattr(torch.ops.aten, f"_scaled_dot_product_{variant}_attention")
    inputs = [torch.randn(2, 8, 3, 8).half().transpose(1, 2) for _ in range(3)]
    inputs += [] if variant == "flash" else [torch.randn(2, 3, 8, 8).half()]
    with FakeTensorMode():
        fakes = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda") for x in inputs]
    rest = () if variant == "flash" else (False,)

    def regions(result, dropout):
        module = make_fx(lambda *xs: operator(*xs, *rest, dropout, scale=0.3)[result], tracing_mode="fake")(*fakes)
        return Partitioner(module.graph).regions("aggressive")

    assert not regions(result=0, dropout=0.1) + regions(result=1, dropout=0.0)
    (region,) = regions(result=0, dropout=0.0)
    lowered = kernel_for(region).lowered
    arguments = lowered.arguments(*inputs)
    (got,) = lowered.outputs(lowered.kernel.compile(*arguments, target="cuda-sim")(*arguments), inputs)
    expected = torch.nn.functional.scaled_dot_product_attention(*(x.float() for x in inputs), scale=0.3)
    torch.testing.assert_close(got.float(), expected, rtol=2e-3, atol=2e-3)


def test_the_benchmark_prints_its_table(monkeypatch, capsys):
    pytest.importorskip("transformers")
    from benchmarks import bert

    compile_with = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda model, backend="eager", **rest: compile_with(model, backend=backend, **rest)
    )
    monkeypatch.setattr(bert, "model_and_inputs", lambda _: small_bert())
    monkeypatch.setattr(sys, "argv", ["bert", "--seconds", "0", "--rounds", "1"])
    bert.main()
    rows = [line.split(" | ")[0] for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert rows[2:] == ["| eager", "| `torch.compile`", "| generated kernels only", "| tuned mixture"]
