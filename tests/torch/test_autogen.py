import copy
import pickle
import random
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import polyevo
from polyevo.torch import autogen, autogen_loss
from tests.torch.comparison import check_traced, results_of

pytestmark = pytest.mark.filterwarnings("error:.*runs eagerly")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def tracked(*shape, dtype=None):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def swiglu(x, gate):
    return F.silu(gate) * x


def check_module(module, *inputs, **tolerances):
    traced = autogen(module)
    check_traced(traced, module, *inputs, parameters=list(module.parameters()), **tolerances)
    return traced


@autogen_loss
class FocalLoss(nn.Module):
    def __init__(self, gamma=2.0):
        super(FocalLoss, self).__init__()  # noqa: UP008 - this spelling needs the class to stay the same object
        self.gamma = gamma

    def forward(self, logits, target):
        loss = F.cross_entropy(logits, target, reduction="none")
        return ((1 - torch.exp(-loss)) ** self.gamma * loss).mean()


def test_the_source_is_a_program_with_the_users_names():
    traced, x, gate = autogen(swiglu), tracked(3, 5), tracked(3, 5)
    assert traced.source == ""
    check_traced(traced, swiglu, x, gate)
    ops = polyevo.define(traced.source)
    assert list(ops) == ["traced_swiglu", "traced_swiglu_backward"]
    assert torch.equal(ops.traced_swiglu(X=x.detach(), Gate=gate.detach()), traced(x, gate=gate))


def test_a_loss_class():
    inputs, loss = (tracked(4, 5), torch.tensor([0, 4, 2, 2])), FocalLoss(3.0)
    check_traced(loss, FocalLoss(3.0, use_autogen=False), *inputs)
    loss.gamma = 1.0
    check_traced(loss, FocalLoss(1.0, use_autogen=False), *inputs)
    assert pickle.loads(pickle.dumps(loss))(*inputs) == loss(*inputs)


def test_a_class_that_is_in_use_is_left_alone():
    inputs = tracked(3), torch.zeros(3)
    loss = pickle.loads(pickle.dumps(autogen_loss(nn.SoftMarginLoss)(reduction="sum")))
    check_traced(loss, nn.SoftMarginLoss(reduction="sum"), *inputs)
    assert not hasattr(nn.SoftMarginLoss(), "source")


def test_a_module_trains_its_originals_parameters():
    model = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    twin, x = copy.deepcopy(model), torch.randn(2, 3, 5)
    traced = check_module(model, x)
    for each in (traced, twin):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert list(traced.state_dict()) == list(model.state_dict())
    assert isinstance(copy.deepcopy(traced), nn.Sequential)


@pytest.mark.slow
def test_attention_has_the_right_gradients():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
    check_module(layer, tracked(2, 3, 8), rtol=1e-4, atol=1e-4)


def test_dropout_draws_as_eager_mode_does_and_follows_the_mode():
    module, x = nn.Dropout(0.4), tracked(40)
    traced, results = autogen(module), []
    for each in (traced, module):
        torch.manual_seed(1)
        results.append([results_of(each, [x]) for _ in range(2)])
    torch.testing.assert_close(*results)
    assert "def " in traced.source
    assert torch.equal(traced.eval()(x), x)


def test_structures_constants_and_work_in_place():
    def function(pair, *, unused=None):
        y = pair["x"] * torch.tensor([1.0, 2.0, 3.0])
        y[0] += 1
        y[:, 1:].mul_(3)
        y[y > 2] = 0.5
        return {"y": y.relu_(), "more": (y.argmax(1), y.detach() + 1, pair["x"].T, 3)}

    x = tracked(2, 3)
    traced = autogen(function)
    torch.testing.assert_close(traced({"x": x}, unused=tracked(1)), function({"x": x}))
    torch.testing.assert_close(*[results_of(lambda x, f=f: f({"x": x}), [x]) for f in (traced, function)])
    assert [each.requires_grad for each in traced({"x": x})["more"][:3]] == [False, False, True]


def test_a_constant_does_not_follow_the_array_that_it_was_made_from():
    traced, array = autogen(lambda x, array: x * torch.from_numpy(array)), np.ones(3, np.float32)
    traced(torch.ones(3), array)
    array[:] = 5
    assert traced(torch.ones(3), np.ones(3, np.float32)).tolist() == [1, 1, 1]


def test_an_unused_output_gives_no_gradient():
    def function(x, y):
        return x.square(), (x * y).sqrt(), torch.cat([x, y])

    traced, inputs = autogen(function), (torch.tensor([0.0, 1.0, 4.0], requires_grad=True), tracked(3))
    for part in (slice(1), slice(0, 3, 2)):
        torch.testing.assert_close(*[results_of(lambda *xs: f(*xs)[part], inputs) for f in (traced, function)])  # noqa: B023
    assert "sqrt" not in traced.source.partition("backward")[2]
    (slope,) = torch.autograd.grad(traced(*inputs)[0].sum(), inputs[0], create_graph=True)
    assert slope.tolist() == [0, 2, 8]


def test_a_tensor_that_is_only_within_reach_is_not_followed():
    module, x = nn.Tanh(), tracked(3)
    traced = autogen(module)
    module.last = x.exp()
    module.last.sum().backward()
    y = traced(x)
    module.last.detach().zero_()
    x.grad = None
    y.sum().backward()
    torch.testing.assert_close(x.grad, 1 - y.detach() ** 2)


def test_an_output_that_is_a_view_may_be_changed_in_place():
    layer, x = nn.Linear(3, 2), tracked(2, 2, 3)
    torch.testing.assert_close(*[results_of(lambda x, f=f: f(x).relu_(), [x]) for f in (autogen(layer), layer)])


def _seeding(x):
    torch.manual_seed(1)
    return x + torch.randn(40)


def _one_mask_twice(x):
    with torch.random.fork_rng([]):
        first = F.dropout(x)
    return first + F.dropout(x)


@pytest.mark.parametrize(
    "function", [_seeding, _one_mask_twice, lambda x: checkpoint(F.dropout, x, use_reentrant=False)]
)
def test_code_that_moves_the_generator_itself_draws_as_in_eager_mode(function):
    x, results = tracked(40), []
    with warnings.catch_warnings(action="ignore"):  # whether a checkpoint is traced depends on PyTorch's release
        for each in (autogen(function), function):
            torch.manual_seed(1)
            results.append([results_of(each, [x]) for _ in range(2)])
    torch.testing.assert_close(*results)


def test_code_that_changes_autograds_state_runs_eagerly():
    x = torch.ones(())
    with pytest.warns(UserWarning, match="requires_grad_"):
        assert autogen(lambda x: x.requires_grad_() * 2)(x).requires_grad
    assert x.requires_grad
    with pytest.warns(UserWarning, match="runs eagerly"), torch.enable_grad():
        autogen(lambda x: (torch.set_grad_enabled(False), x * 2)[1])(x)
        assert not torch.is_grad_enabled()


def test_one_tensor_twice_other_layouts_and_no_gradients():
    traced, x = autogen(swiglu), tracked(3, 5)
    check_traced(traced, swiglu, x, x)
    check_traced(traced, swiglu, tracked(3, 10)[:, ::2], tracked(5).expand(3, 5))
    with torch.inference_mode():
        check_traced(traced, swiglu, x, torch.randn(3, 5))
    assert "backward" not in traced.source


def test_the_output_may_be_changed_in_place_and_the_inputs_are_let_go():
    x = tracked(3, 1)
    hidden = x * 1
    y, reference = autogen(torch.sin)(hidden), weakref.ref(hidden)
    del hidden
    y /= 2
    y.sum().backward()
    torch.testing.assert_close(x.grad, x.detach().cos() / 2)
    assert reference() is None


def test_second_derivatives():
    weight = tracked(3, dtype=torch.float64)
    traced = autogen(lambda x, y: (x * y * weight).sin())
    assert torch.autograd.gradcheck(
        lambda x, _: traced(x, x.exp()), (tracked(3).double(), weight), check_batched_grad=True
    )
    assert torch.autograd.gradgradcheck(lambda x, _: traced(x, x.exp()), (tracked(3).double(), weight))


def test_under_checkpoint_autocast_and_torch_compile():
    traced, inputs = autogen(swiglu), (tracked(3, 5), tracked(3, 5))
    expected = results_of(swiglu, inputs)
    torch.testing.assert_close(results_of(lambda *xs: checkpoint(traced, *xs, use_reentrant=False), inputs), expected)
    torch.testing.assert_close(results_of(torch.compile(traced, backend="eager", fullgraph=True), inputs), expected)
    loss, inputs = FocalLoss(), (inputs[0], torch.tensor([0, 1, 2]))
    torch.testing.assert_close(torch.compile(loss, backend="eager", fullgraph=True)(*inputs), loss(*inputs))
    with torch.autocast("cpu"):
        check_module(nn.Linear(5, 2), inputs[0], rtol=0.02, atol=0.02)


def test_traced_code_inside_traced_code_is_one_kernel():
    inner = autogen(swiglu)
    check_traced(autogen(lambda x: inner(x, x).sum()), lambda x: swiglu(x, x).sum(), tracked(3, 5))
    assert inner.source == ""


class _Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: -gradient)


class _Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return gradient * 3 * context.saved_tensors[0] ** 2


class _Exp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


def curvature(function, x):
    (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
    return slope, torch.autograd.grad(slope.sum(), x)


def test_a_custom_backward_and_a_hook_are_followed():
    weight = tracked(3)

    def function(x):
        return _Reversed.apply(x) * _Reversed.apply(weight) + _Cube.apply(x) + _Exp.apply(x)

    check_traced(traced := autogen(function), function, x := tracked(3), parameters=[weight])
    torch.testing.assert_close(curvature(traced, x), curvature(function, x))

    def hooked(x):
        (y := x * 2).register_hook(lambda gradient: -gradient)
        return y.sin()

    with warnings.catch_warnings(action="ignore"):  # older releases of Dynamo stop at the hook
        torch.testing.assert_close(results_of(autogen(hooked), [x]), results_of(hooked, [x]))


def test_a_checkpoint_inside_and_numpys_numbers_are_traced():
    def function(x):
        return checkpoint(torch.sin, x, use_reentrant=False) / np.sqrt(x.shape[0]) * np.log(2)

    check_traced(autogen(function), function, tracked(3))


def test_a_tensor_from_inference_mode_is_taken_where_eager_mode_takes_it():
    with torch.inference_mode():
        teacher = torch.randn(3)
    check_traced(autogen(lambda x: (x - teacher).square()), lambda x: (x - teacher).square(), tracked(3))
    with pytest.raises(RuntimeError, match="Inference tensors"):
        autogen(torch.mul)(tracked(3), teacher)


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.4),
    "the GPU's dropout": lambda x: torch.native_dropout(x, 0.4, True)[0],
    "like": lambda x: x * torch.rand_like(x) + torch.randn_like(x) * torch.randint_like(x, 5),
    "in place": lambda x: x * torch.empty_like(x).uniform_().mul_(2) + torch.empty_like(x).normal_(1, 2),
    "others": lambda x: (
        F.dropout1d(x) * torch.bernoulli(x.detach(), 0.5) + torch.rand(6) * F.alpha_dropout(x, 0.2, True)
    ),
    "unused": lambda x: (torch.rand(3), x * torch.randn(()) + torch.normal(1, 2, (6,)))[1],
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize(
    "layout",
    [
        lambda: tracked(6, 5, 2).permute(2, 1, 0),
        pytest.param(lambda: tracked(12).expand(2, 5, 12)[..., ::2], marks=pytest.mark.slow),
    ],
)
def test_a_seed_draws_what_it_does_in_eager_mode(name, layout):
    x, traced, results = layout(), autogen(DRAWS[name]), []
    for each in (traced, DRAWS[name]):
        torch.manual_seed(1)
        results.append([results_of(each, [x]), results_of(each, [x]), curvature(each, x), torch.get_rng_state()])
    torch.testing.assert_close(*results)
    assert "def " in traced.source


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x.sort().values, "sort"),
        (lambda x: x.median(), "median"),
        (lambda x: x if x.sum() > 0 else -x, "if x.sum() > 0"),
        (lambda x: x / x.max().item(), "item"),
        (lambda x: x[x > 0], "data"),
        (lambda x: x.long() * np.float64(0.5), "NumPy"),
        (lambda x: (y := x * 2, y.retain_grad())[0], "retain_grad"),
        (lambda x: x * (random.random() < 2), "random"),
    ],
)
def test_what_cannot_be_traced_runs_eagerly_with_one_warning(function, named):
    traced = autogen(function)
    with pytest.warns(UserWarning, match="runs eagerly") as caught:
        for x in (tracked(4), tracked(4), tracked(2, 4)):
            torch.testing.assert_close(*[results_of(each, [x]) for each in (traced, function)])
    assert [named in str(each.message) for each in caught] == [True]
    assert caught[0].filename.endswith("comparison.py")
    assert traced.source == ""


def test_side_effects_happen_once_for_each_call():
    log, x = [], torch.randn(4, 3)
    normalisation, twin, hooked = nn.BatchNorm1d(3), nn.BatchNorm1d(3), nn.Sequential(nn.Tanh())
    hooked[0].register_forward_hook(lambda *_: log.append("hook"))
    cases = [
        (lambda x: log.append(x + 1), "changes a Python object"),
        (lambda x: x.add_(1), "in place"),
        (normalisation, "in place"),
        (hooked, "changes a Python object"),
    ]
    before = x.clone()
    for code, reason in cases:
        with pytest.warns(UserWarning, match=reason):
            autogen(code)(x)
    twin(x)
    torch.testing.assert_close((x, log[0], normalisation.state_dict()), (before + 1, before + 1, twin.state_dict()))
    assert log[1:] == ["hook"]


def test_code_that_counts_its_calls_is_given_up_on_with_one_warning():
    seen = []

    def function(x):
        seen.append(x.shape)
        return x + len(seen)

    traced = autogen(function)
    with pytest.warns(UserWarning, match="changes a Python object") as caught:
        assert [traced(torch.zeros(())).item() for _ in range(40)] == list(range(1, 41))
    assert len(caught) == 1


def test_batch_norm_is_traced_unless_it_updates_its_statistics():
    module, x = nn.BatchNorm1d(3), tracked(4, 3)
    with pytest.warns(UserWarning, match="in place"):
        autogen(F.batch_norm)(x, module.running_mean, module.running_var, training=True)
    torch.testing.assert_close(module.running_mean, 0.1 * x.mean(0))
    check_module(module.eval(), x)


@pytest.mark.skipif(not hasattr(torch._dynamo.config, "trace_autograd_ops"), reason="this Dynamo stops at it")
def test_code_that_takes_a_gradient_itself():
    def slope(x):
        return torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0]

    check_traced(autogen(slope), slope, tracked(3))


def test_a_number_that_keeps_changing_is_not_compiled_for_ever(monkeypatch):
    monkeypatch.setattr("polyevo.torch._autogen.tracer._MOST_VALUES", 2)
    traced, x = autogen(torch.mul), torch.ones(3)
    with pytest.warns(UserWarning, match="Make it a tensor"):
        assert [traced(x, n)[0].item() for n in (2, 3, 4, 2)] == [2, 3, 4, 2]
    assert "def " in traced.source


def test_torch_func_runs_eagerly():
    x = torch.randn(3)
    with pytest.warns(UserWarning, match="torch.func"):
        torch.testing.assert_close(torch.func.grad(autogen(lambda x: x.sin().sum()))(x), x.cos())


@pytest.mark.slow
@pytest.mark.usefixtures("home")
def test_tuning_covers_both_kernels():
    traced, inputs = autogen(swiglu), (tracked(8, 32), tracked(8, 32))
    with pytest.raises(polyevo.ArgumentError, match="has not been called"):
        traced.tune()
    assert [each.best.status for each in traced.tune(*inputs, trials=2, seconds=None)] == ["ok", "ok"]
    forward = polyevo.define(traced.source).traced_swiglu
    assert forward.compile(*[each.detach() for each in inputs]).origin == "tuned"
    check_traced(traced, swiglu, *inputs)


def test_what_is_no_code_is_refused():
    for wrap, wrong in ((autogen, 3), (autogen, nn.ReLU), (autogen_loss, swiglu), (autogen_loss, nn.ReLU())):
        with pytest.raises(polyevo.ArgumentError, match="takes a"):
            wrap(wrong)
