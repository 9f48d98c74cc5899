"""`torch.compile(backend="polyevo")` against eager mode."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from polyevo._core.errors import InternalError
from polyevo._kernel import Kernel
from tests.torch.models import blocks, check_training, compiled, kernel_calls

pytestmark = pytest.mark.filterwarnings("error:polyevo")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    yield
    torch.set_default_dtype(torch.float32)


def check(function, *inputs, policy=None):
    """Gives the kernels that ran."""
    with kernel_calls() as calls, torch.no_grad():
        got, expected = compiled(function, policy)(*inputs), function(*inputs)
    torch.testing.assert_close(got, expected, check_stride=True, equal_nan=True)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "kernels"),
    [
        ("disabled", {}),
        ("mild", {"gelu add": 3}),
        ("medium", {"gelu add native_layer_norm": 3}),
        (None, {"gelu add native_layer_norm": 3}),
        ("aggressive", {"addmm gelu add": 3, "native_layer_norm": 3}),
    ],
)
def test_each_policy_takes_its_kinds_of_work(policy, kernels, home):
    assert check(blocks(), torch.randn(2, 5, 16), policy=policy) == kernels


def test_a_kernel_follows_the_default_type():
    for dtype in (torch.float64, torch.float32):
        torch.set_default_dtype(dtype)
        assert check(lambda steps: (steps * 0.1).exp(), torch.arange(4)) == {"mul exp": 1}


def test_what_is_left_to_pytorch_is_not_decomposed():
    model, x = compiled(blocks(1), "mild"), torch.randn(2, 5, 16)
    with torch.no_grad():
        model(x)
        with torch.profiler.profile() as profile:
            model(x)
    names = {event.name for event in profile.events()}
    assert {"aten::addmm", "aten::native_layer_norm"} <= names
    assert not names & {"aten::gelu", "aten::erf", "aten::rsqrt"}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"options": {"autogen_policy": "wild"}}, "must be one of 'disabled', 'mild', 'medium', 'aggressive'"),
        ({"options": {"autogen_policy": ["mild"]}}, "must be one of"),
        ({"options": {"policy": "mild"}}, "no option 'policy'"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_bad_options_are_refused(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="polyevo", **keywords)(torch.ones(2))


@pytest.mark.parametrize("policy", ["medium", pytest.param("aggressive", marks=pytest.mark.slow)])
def test_gradients(policy):
    calls = check_training(blocks(2), [torch.randn(2, 5, 16, requires_grad=True)], policy)
    assert any("native_layer_norm_backward" in operators for operators in calls)


@pytest.mark.parametrize("case", ["causal", "masked row", pytest.param("grouped", marks=pytest.mark.slow)])
def test_attention_gives_the_backward_operator_what_it_expects(case):
    mask = torch.rand(5, 7) < 0.7
    mask[2] = False
    keywords = {
        "causal": {"is_causal": True},
        "masked row": {"attn_mask": mask, "scale": 0.7},
        "grouped": {"enable_gqa": True},
    }[case]

    def attend(query, key, value):
        return functional.scaled_dot_product_attention(query, key, value, **keywords)

    heads = 2 if case == "grouped" else 4
    inputs = [torch.randn(2, *sizes, 8, requires_grad=True) for sizes in [(4, 5), (heads, 7), (heads, 7)]]
    assert check_training(attend, inputs, "aggressive")["_scaled_dot_product_flash_attention_for_cpu"] == 1


def test_dropout_draws_as_in_eager_mode():
    model = nn.Sequential(nn.Tanh(), nn.Dropout(0.5), nn.Tanh(), nn.Dropout(0.25))
    assert check_training(model, [torch.randn(6, 7, requires_grad=True)], "medium")["tanh mul mul tanh mul mul"] == 1
    run, x = compiled(model), torch.randn(6, 7)
    assert not torch.equal(run(x), run(x))


def test_a_region_does_not_reach_around_an_operator_of_pytorch():
    def function(x):
        y = x.exp()
        return y.sort().values * y + 1

    assert check(function, torch.randn(4, 6)) == {"exp": 1, "mul add": 1}


def test_changes_to_inputs_reach_the_caller_and_their_aliases():
    def function(x, part):
        x.mul_(2).add_(1)
        return part.sin() + 1

    ours = torch.randn(4, 6)
    theirs = ours.clone()
    with kernel_calls() as calls:
        torch.testing.assert_close(compiled(function)(ours, ours[1:3]), function(theirs, theirs[1:3]))
    torch.testing.assert_close(ours, theirs)
    assert calls


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_alias_as_in_eager_mode(dynamic):
    def function(x):
        y = x.cos() * 2
        return y, y.t(), y.clone(), x[1], x.clone().t()[1:], functional.dropout(x, training=False) * 1

    x = torch.randn(4, 6)
    results = compiled(function, dynamic=dynamic)(x)
    torch.testing.assert_close(results, function(x))
    storages = [value.untyped_storage().data_ptr() for value in (x, *results)]
    assert [storages.index(storage) for storage in storages] == [0, 1, 1, 3, 0, 5, 6]


def test_an_output_may_be_changed_in_place_while_training():
    x = torch.randn(4, 6, requires_grad=True)
    compiled(lambda x: x.t() * 2 + 1)(x).mul_(3).sum().backward()
    assert torch.equal(x.grad, torch.full((4, 6), 6.0))


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        lambda: torch.randn(2, 3, 9, 11)[:, :, 1::2, 1::2],
        lambda: torch.randn(5).expand(2, 3, 4, 5),
    ],
    ids=["channels last", "sliced", "broadcast"],
)
def test_outputs_have_the_strides_of_eager_mode(make):
    assert check(lambda x: (x.tanh() + 1, (x * 2).softmax(1)), make())


def test_a_number_that_changes_between_calls():
    def function(x, rate):
        return x.sin() * rate + rate**2

    run, x = compiled(function), torch.randn(4, 6)
    for rate in (0.5, 0.25, 0.125, 3.0):
        torch.testing.assert_close(run(x, rate), function(x, rate))


def test_dynamic_sizes_while_training():
    def function(x):
        return x.sin().flatten().mean()

    run = compiled(function, dynamic=True)
    with kernel_calls() as calls:
        for rows in (3, 5):
            x = torch.randn(rows, 4, requires_grad=True)
            torch.testing.assert_close(*(torch.autograd.grad(each(x), x) for each in (run, function)))
    assert sum(count for operators, count in calls.items() if "cos" in operators) == 2


def test_sizes_that_depend_on_data_are_left_to_pytorch():
    def function(x):
        y = x.sin()
        return y[y > 0].exp() * 2

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert check(function, torch.randn(20)) == {"sin gt": 1}


def test_types_and_sizes_that_kernels_do_not_take():
    assert not check(lambda x, y: (x * x + 1, y.exp().sum()), torch.randn(4, dtype=torch.complex64), torch.ones(0, 3))


def test_a_bad_index_is_refused():
    run = compiled(nn.Sequential(nn.Embedding(5, 4), nn.Tanh()))
    for index in (5, -1):
        with pytest.raises(IndexError), torch.no_grad():
            run(torch.tensor([0, index]))


def test_a_region_that_does_not_build_is_left_to_pytorch(monkeypatch):
    def refuse(*_):
        raise InternalError("no schedule")

    monkeypatch.setattr(Kernel, "_prepare", refuse)
    with pytest.warns(UserWarning, match="leaves a region of cosh, add to PyTorch: no schedule"):
        assert not check(lambda x: x.cosh() + math.pi, torch.randn(13))


def test_inference_mode_and_autocast():
    model, x = blocks(1), torch.randn(2, 5, 16)
    with kernel_calls() as calls, torch.inference_mode(), torch.autocast("cpu"):
        torch.testing.assert_close(compiled(model)(x), model(x), rtol=3e-2, atol=3e-2)
    assert calls


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.bfloat16, 0.1), (torch.float16, 0.02)])
def test_training_in_other_types(dtype, tolerance):
    x = torch.randn(2, 5, 16, dtype=dtype, requires_grad=True)
    assert check_training(blocks(1).to(dtype), [x], "medium", rtol=tolerance, atol=tolerance)


@pytest.mark.slow
def test_a_convolutional_network_and_its_running_statistics():
    def network():
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(36, 5)).to(memory_format=torch.channels_last)

    ours, theirs, x = network(), network(), torch.randn(2, 3, 8, 8)
    assert check_training(ours, [x], "aggressive")
    theirs(x)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert check(ours.eval(), x)


@pytest.mark.slow
def test_a_transformer_layer_of_torch_nn():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    assert check_training(layer, [torch.randn(2, 5, 16, requires_grad=True)], "aggressive")


@pytest.mark.slow
def test_checkpoints_branches_and_graph_breaks():
    def function(x):
        y = torch.utils.checkpoint.checkpoint(lambda x: functional.dropout(x.sin()).exp(), x, use_reentrant=False)
        torch._dynamo.graph_break()
        return torch.cond(y.sum() > 0, lambda y: y.cos(), lambda y: y.sin(), (y * 2,)).tanh()

    assert check_training(function, [torch.randn(4, 6, requires_grad=True)], "medium")
