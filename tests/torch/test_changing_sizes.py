"""The backend, `autogen` and the losses at changing sizes: eager mode's results, and no work for a new size."""

import copy
import math
import pickle
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.loss_inputs import INPUTS
from polyevo.runtime.building import toolchain
from polyevo.torch import autogen, losses
from polyevo.torch._autogen.dynamo import DynamoFrame
from polyevo.torch._lowering import Lowered
from tests.torch.comparison import check_traced, results_of
from tests.torch.models import blocks, compiled, kernel_calls, result_and_gradients

pytestmark = pytest.mark.filterwarnings("error:polyevo", "error:.*runs eagerly", "ignore:reduction. 'mean'")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


@contextmanager
def nothing_new():
    """No capture, no lowering and no run of the compiler."""
    with (
        mock.patch.object(DynamoFrame, "capture", side_effect=AssertionError("captured")) as captures,
        mock.patch.object(Lowered, "__init__", side_effect=AssertionError("lowered")) as lowerings,
        mock.patch.object(toolchain.Toolchain, "compile", side_effect=AssertionError("compiled")) as builds,
        torch._dynamo.config.patch(error_on_recompile=True),
    ):
        yield
    assert not captures.called + lowerings.called + builds.called


def tracked(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("policy", "dynamic", "kernels"),
    [
        (None, True, ["gelu add native_layer_norm"]),
        pytest.param("aggressive", None, ["addmm gelu add", "native_layer_norm"], marks=pytest.mark.slow),
    ],
)
def test_the_backend_serves_new_sizes_with_the_kernels_that_it_has(policy, dynamic, kernels):
    model = blocks(2).eval()
    run = compiled(model, policy, dynamic=dynamic)
    with kernel_calls() as calls, torch.no_grad():
        for sizes in [(2, 5), (3, 4)]:
            run(torch.randn(*sizes, 16))
        calls.clear()
        with nothing_new():
            for sizes in [(5, 2), (7, 7), (2, 131)]:
                x = torch.randn(*sizes, 16)
                torch.testing.assert_close(run(x), model(x), check_stride=True, **CLOSE)
    assert calls == dict.fromkeys(kernels, 6)


def test_sizes_in_arithmetic_and_a_number_that_changes():
    def function(x, scale):
        y = x.view(x.shape[0] * 2, -1) * scale
        return y.softmax(-1) / y.shape[0] + torch.arange(y.shape[1]) / math.sqrt(x.numel())

    run = compiled(function, dynamic=True)
    with kernel_calls() as calls:
        run(torch.randn(3, 8), 5)
        with nothing_new():
            for rows, columns, scale in [(5, 6, 3), (4, 20, 7)]:
                x = torch.randn(rows, columns)
                torch.testing.assert_close(run(x, scale), function(x, scale))
    assert list(calls.values()) == [3]


@pytest.mark.slow
@pytest.mark.long
def test_training_through_the_backend():
    model = nn.TransformerEncoderLayer(16, 2, 24, dropout=0.1, batch_first=True)
    run = compiled(copy.deepcopy(model), "aggressive", dynamic=True)
    with kernel_calls() as calls:
        result_and_gradients(run, tracked(3, 5, 16))
        with nothing_new():
            for x in (tracked(4, 9, 16), tracked(2, 18, 16)):
                torch.testing.assert_close(result_and_gradients(run, x), result_and_gradients(model, x), **CLOSE)
    assert any("native_layer_norm_backward" in operators for operators in calls)


def test_a_size_that_a_kernel_was_not_written_for_goes_to_pytorch():
    def function(x, count):
        return torch.cat([x, x.new_ones(count)]).exp() + 1

    run, x = compiled(function, dynamic=True), torch.randn(5)
    with kernel_calls() as calls:
        for count in (3, 4, 0, 1, 6):
            torch.testing.assert_close(run(x, count), function(x, count))
    assert sum(calls.values()) >= 5


@pytest.mark.slow
def test_the_extents_after_a_convolution():
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.GroupNorm(2, 4), nn.ReLU(), nn.Conv2d(4, 2, 3, 2), nn.Tanh()).eval()
    run = compiled(model, dynamic=True)
    with kernel_calls() as calls, torch.no_grad():
        run(torch.randn(2, 3, 21, 17))
        with nothing_new():
            x = torch.randn(5, 3, 18, 32)
            torch.testing.assert_close(run(x), model(x), **CLOSE)
    assert calls == {"native_group_norm relu": 2, "tanh": 2}


@pytest.mark.slow
@pytest.mark.parametrize(("cache", "dynamic"), [("dynamic", None), ("dynamic", True), ("static", True)])
def test_generation(cache, dynamic):
    transformers = pytest.importorskip("transformers")
    sizes = {"n_layer": 2, "n_embd": 16, "n_head": 2, "vocab_size": 50, "initializer_range": 0.5}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()
    twin = copy.deepcopy(model)
    model.forward = compiled(model.forward, dynamic=dynamic)

    def logits(model, prompt):
        settings = {"max_new_tokens": 5, "min_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(prompt, attention_mask=prompt > 0, cache_implementation=cache, **settings).logits

    prompts = [torch.randint(1, 50, (1, length)) for length in (4, 7, 12, 3)]
    with kernel_calls() as calls:
        for prompt in prompts[:2]:
            logits(model, prompt)
        calls.clear()
        with nothing_new():
            for prompt in prompts[2:]:
                torch.testing.assert_close(logits(model, prompt), logits(twin, prompt), **CLOSE)
    assert sum(count for operators, count in calls.items() if "native_layer_norm" in operators) == 2 * 5 * 5


def test_autogen_opens_the_sizes_that_keep_changing():
    def function(x, weight):
        return F.dropout(x * weight, 0.5).softmax(1).sum(0) / x.shape[0], x.shape[0] + 1

    def check(rows):
        inputs, results = (tracked(rows, 6), tracked(6)), []
        for each in (traced, function):
            torch.manual_seed(rows)
            results.append(results_of(each, inputs))
        torch.testing.assert_close(*results)
        assert not vars(inputs[0])

    traced = autogen(function)
    for rows in (3, 4, 5):
        check(rows)
    assert "(float(N, 6) X, float(6) Weight" in traced.source
    with nothing_new():
        for rows in (2, 6, 37, 3):
            check(rows)
    assert "float(3, 6) X" in traced.source


@pytest.mark.slow
def test_autogen_with_dynamic_given():
    module = nn.Sequential(nn.Linear(4, 3), nn.Tanh())
    traced = pickle.loads(pickle.dumps(autogen(module, dynamic=True)))
    twin = nn.Sequential(*traced)
    check_traced(traced, twin, tracked(5, 7, 4), parameters=list(twin.parameters()))
    with nothing_new():
        check_traced(traced, twin, tracked(2, 9, 4), parameters=list(twin.parameters()))


@pytest.mark.slow
def test_autogen_follows_branches_on_sizes_and_sizes_of_one_or_none():
    def function(x):
        return x.sin() if x.shape[0] > 5 else x[1:].cos() * x.shape[0]

    traced = autogen(function, dynamic=True)
    for size in (8, 4, 9, 3, 2, 1, 0, 6):
        x = tracked(size)
        torch.testing.assert_close(results_of(traced, [x]), results_of(function, [x]))


@pytest.mark.slow
def test_code_that_needs_fixed_sizes_gets_them():
    def function(x):
        return x * sum(each for each in x) / np.sqrt(x.shape[0])

    traced = autogen(function, dynamic=True)
    for size in (3, 4):
        check_traced(traced, function, tracked(size))


def test_code_without_kernels_is_not_traced_at_each_size():
    traced = autogen(lambda x: x.sort().values, dynamic=True)
    with pytest.warns(UserWarning, match="sort"):
        traced(torch.randn(3))
    with nothing_new():
        assert traced(torch.tensor([2.0, 1.0])).tolist() == [1, 2]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "CrossEntropyLoss")) for n in INPUTS]
)
def test_a_loss_at_changing_sizes(name):
    ours, theirs = autogen(getattr(nn, name)(), dynamic=True), getattr(nn, name)()
    check_traced(ours, theirs, *INPUTS[name](6, 19))
    with nothing_new():
        for sizes in [(2, 3), (33, 8)]:
            check_traced(ours, theirs, *INPUTS[name](*sizes))


@pytest.mark.slow
def test_the_losses_open_their_batch_and_still_refuse_bad_targets():
    def inputs(rows):
        return tracked(rows, 11), torch.randint(11, (rows,))

    loss = losses.CrossEntropyLoss(label_smoothing=0.15)
    for rows in (3, 4, 5):
        loss(*inputs(rows)).backward()
    with nothing_new():
        check_traced(loss, nn.CrossEntropyLoss(label_smoothing=0.15), *inputs(50))
        with pytest.raises(IndexError, match="Target 11 is out of bounds"):
            loss(tracked(2, 11), torch.tensor([0, 11]))


def test_a_cache_is_written_in_place_and_a_swap_still_swaps():
    def function(cache, position, new, a, b):
        cache.index_copy_(0, position, new.tanh())
        old = a.clone()
        a.copy_(b)
        b.copy_(old)
        return (cache * 2).sum(0)

    ours = [torch.randn(9, 4), torch.tensor([2, 5]), torch.randn(2, 4), torch.randn(3), torch.randn(3)]
    theirs, run = copy.deepcopy(ours), compiled(function)
    with kernel_calls() as calls, torch.no_grad():
        run(*copy.deepcopy(ours))
        with torch.profiler.profile() as profile:
            result = run(*ours)
        torch.testing.assert_close((result, ours), (function(*theirs), theirs))
    assert {event.name for event in profile.events() if "index_copy" in event.name} == {"aten::index_copy_"}
    assert calls["mul sum"] == 2
