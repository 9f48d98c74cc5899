"""Scans, bits, scatters, searches, resizing, attention, recurrent layers and calls of kernels, against eager mode."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

import polyevo
from polyevo.torch import autogen
from polyevo.torch._lowering import lower
from polyevo.torch._lowering.decomposing.resizing import interpolate
from tests.torch.comparison import check_traced, results_of
from tests.torch.graphs import (
    by_reference,
    check_lowered,
    graph_of,
    symbolic_graph_of,
    with_gradients,
    with_own_functions,
)
from tests.torch.models import compiled, kernel_calls

pytestmark = pytest.mark.filterwarnings("error:polyevo", "error:.*runs eagerly")
r = torch.randn
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def tracked(*shape):
    return r(shape, requires_grad=True)


def places(x, *shape):
    return (torch.arange(math.prod(shape)).view(shape) * 7 + 1) % x.shape[-1]


def attention(x, **keywords):
    return F.scaled_dot_product_attention(x, x[:, :2].flip(2), x[:, 2:].cos(), enable_gqa=True, **keywords)


# Each takes images of four channels.
PARTS = {
    "sums": lambda x: (x.cumsum(-1), x.logcumsumexp(1), (x > 0).cumsum(2)),
    "products": lambda x: torch.where(x < -1, 0, x).cumprod(-1),
    "extremes": lambda x: (*x.cummax(-1), *x.cummin(0)),
    "power means": lambda x: F.lp_pool2d(x.abs(), 3, 2),
    "scatter": lambda x: x.scatter(-1, places(x, *x.shape[:-1], 2), x[..., :2].sin()),
    "scattered means": lambda x: x.scatter_reduce(-1, places(x, *x.shape) // 2, x.sin(), "mean", include_self=False),
    "index_put": lambda x: x.permute(3, 0, 1, 2).index_put((-1 - places(x, 2),), x[..., 0].sin()),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x.sin()),
    "topk": lambda x: (*x.topk(3), *x.topk(2, 1, largest=False)),
    "bucketize": lambda x: x * torch.bucketize(x, torch.arange(-3, 4) / 2),
    "nearest": lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (7, 5), mode="nearest-exact")),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x, (7, 5), mode="bicubic", align_corners=True),
    "grid_sample": lambda x: F.grid_sample(x, x[:, :2].movedim(1, -1), padding_mode="reflection", align_corners=False),
    "causal attention": lambda x: attention(x, is_causal=True),
    "masked attention": lambda x: attention(x, attn_mask=x[:, :1, :, :1] * x[:, :1, None, :, 0] > 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PARTS if name != "scattered means"])  # its gradient works in place
def test_one_text_serves_other_sizes(name):
    function = with_gradients(with_own_functions(PARTS[name]))
    lowered = lower(symbolic_graph_of(function, lambda b, h, w: [r(b, 4, h, w)], (2, 9, 11)))
    x = r(3, 4, 10, 13)
    expected = with_gradients(PARTS[name])(x)
    torch.testing.assert_close(by_reference(lowered, 3, 10, 13, x), expected, check_dtype=False, **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARTS)
def test_under_the_backend(name):
    function, x = PARTS[name], r(2, 4, 6, 19).contiguous(memory_format=torch.channels_last).requires_grad_()
    x = x.detach().contiguous().requires_grad_() if "attention" in name else x
    with kernel_calls() as calls:
        actual = results_of(compiled(function, "aggressive"), [x])
    torch.testing.assert_close(actual, results_of(function, [x]), **CLOSE)
    assert calls
    assert "attention" not in name or any("for_cpu_backward" in each for each in calls)


def test_the_default_takes_no_operator_that_may_be_slower_on_any_processor(monkeypatch):
    def function(x, w):
        y = F.grid_sample(F.conv2d(x, w), x[:, :2].movedim(1, -1), align_corners=False).cumprod(1)
        y = F.interpolate(y.scatter(-1, y.topk(2).indices, 1.0), (3, 3), mode="bicubic")
        return torch.bucketize(y, w[0, :, 0, 0]), OWN.scaled(y, w[0, 0, 0, 0]), w.flatten(1) @ w.flatten(1).T

    monkeypatch.setattr("polyevo.torch._backend.products.library_is_away_from_home", lambda: True)
    inputs = r(1, 128, 4, 4), r(128, 128, 1, 1) / 16
    with kernel_calls() as calls, torch.no_grad():
        compiled(function)(*inputs)
    assert list(calls) == ["mm"]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_bits_and_shifts_by_any_count(dtype):
    def function(x, n):
        return x << n, x >> n, (x & n | ~x) ^ 5, x << 3, x >> 70, 1 << n

    limits = torch.iinfo(dtype)
    x = torch.tensor([0, 1, -1, 77, limits.min, limits.max]).to(dtype)
    check_lowered(function, x[:, None], torch.tensor([0, 1, 7, 8, 15, 16, 31, 32, 63, 64, -1, 127]).to(dtype))


def test_the_last_of_repeated_indices_is_written():
    def function(x, i):
        return x.scatter(1, i, x * 2), x.index_put((i[0],), x[:3] * 2), x.index_copy(1, i[1], x[:, :3])

    lowered = check_lowered(function, x := r(4, 4), torch.tensor([[1, 3, 1], [2, 2, 2]]))
    for bad in (4, -1):
        with pytest.raises(polyevo.BoundsError):
            lowered(x, torch.tensor([[1, 3, 1], [2, bad, 2]]))


@pytest.mark.parametrize("largest", [True, False])
def test_of_equals_topk_gives_the_first(largest):
    x = torch.tensor([[1, math.nan, 1, -math.inf, math.nan], [math.inf, 2, 2, -math.inf, -math.inf]])
    actual = by_reference(lower(graph_of(lambda x: x.topk(4, largest=largest), x)), x)
    expected = [each[:, :4] for each in x.sort(stable=True, descending=largest)]
    torch.testing.assert_close(actual, expected, equal_nan=True, check_dtype=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_element_is_eager_modes_where_rounding_decides(mode, dtype):
    for old, new in itertools.product((2, 6, 14, 26, 30), (11, 22, 41, 46, 74, 141)):
        x = torch.arange(old, dtype=dtype).view(1, 1, 1, old)
        for image, size in (x[0], (new,)), (x, (1, new)):
            assert interpolate(image, size, mode=mode, whole=None).equal(F.interpolate(image, size, mode=mode))


def test_the_gradient_of_a_long_product_is_short():
    x = (1 + r(3, 300) / 50).index_put((torch.tensor([0, 1, 1]), torch.tensor([0, 7, 200])), torch.zeros(()))
    traced = autogen(lambda x: x.cumprod(1))
    check_traced(traced, lambda x: x.cumprod(1), x.requires_grad_(), **CLOSE)
    assert traced.source.count("\n") < 40


def test_fractional_pooling_at_ties_and_infinities():
    def pool(x, samples):
        return F.fractional_max_pool2d(x, (3, 2), (4, 5), return_indices=True, _random_samples=samples.detach())

    x, samples = r(2, 3, 9, 11).round(), torch.rand(2, 3, 2)
    x[0, 0], x[1, 1, 2:4, 2] = -math.inf, math.nan
    check_lowered(with_gradients(pool), x, samples)


NETWORKS = {
    "tanh": lambda: nn.RNN(5, 6, 2, dropout=0.5),
    "relu": lambda: nn.RNN(5, 6, nonlinearity="relu", bias=False),
    "gru": lambda: nn.GRU(5, 6, bidirectional=True),
    "both ways": lambda: nn.LSTM(5, 6, 2, bias=False, dropout=0.5, bidirectional=True),
    "lstm": lambda: nn.LSTM(5, 6, batch_first=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_a_recurrent_layer_is_one_kernel_each_way(name):
    layer = NETWORKS[name]()
    traced, x, results = autogen(layer), r(7, 3, 5).index_fill(0, torch.tensor([0]), 0).requires_grad_(), []
    for each in traced, layer:
        torch.manual_seed(1)
        results.append(results_of(each, [x], list(layer.parameters())))
    torch.testing.assert_close(*results, **CLOSE)
    assert "for t in" in traced.source


@pytest.mark.slow
def test_one_recurrent_kernel_serves_any_length():
    layer = NETWORKS["relu"]()
    traced, sources = autogen(layer, dynamic=True), set()
    with torch.no_grad():
        for x in r(7, 3, 5), r(12, 4, 5):
            check_traced(traced, layer, x, **CLOSE)
            sources.add(traced.source)
    assert len(sources) == 1


@pytest.mark.long
@pytest.mark.slow
def test_recurrent_layers_on_pytorchs_samples():
    from torch.testing._internal.common_modules import module_db

    from tests.torch.test_operator_samples import check_values, lowered_or_none

    count = 0
    for info in (each for each in module_db if each.module_cls in (nn.RNN, nn.GRU, nn.LSTM)):
        made = info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False)
        for sample in made[:: len(made) // 7]:
            layer = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            if isinstance(sample.forward_input.args[0], nn.utils.rnn.PackedSequence) or layer.proj_size:
                continue
            names, inputs = [name for name, _ in layer.named_parameters()], tree_leaves(sample.forward_input.args)

            def function(*given, layer=layer, names=names):
                (x, *states), weights = given[len(names) :], dict(zip(names, given, strict=False))
                state = None if not states else states[0] if len(states) == 1 else tuple(states)
                return torch.func.functional_call(layer, weights, (x, state))

            inputs = [each.detach() for each in (*layer.parameters(), *inputs)]
            check_values(lowered_or_none(with_gradients(function), inputs), with_gradients(function), inputs)
            count += 1
    assert count > 12


@pytest.mark.slow
def test_the_backend_takes_an_lstm_where_dynamo_hands_it_over():
    layer, x = nn.LSTM(5, 6, bidirectional=True).eval(), r(7, 3, 5)
    with torch._dynamo.config.patch(allow_rnn=True), torch.no_grad(), kernel_calls() as calls:
        torch.testing.assert_close(compiled(layer, "aggressive")(x), layer(x), **CLOSE)
    assert any("mkldnn_rnn_layer" in each for each in calls) or not torch.backends.mkldnn.is_available()


OWN = polyevo.define("""
# A def in a comment.
def scaled<T>(T(..., N) X, T factor) -> (Y) { Y(..., i) = X(..., i) * factor }

def pool(float(B, N) X, int size, float factor, bool squares) -> (Top, Sum) {
    Z = scaled(X, factor)
    Top(b, i) max=! Z(b, size * i + k) where k in 0:size
    Sum(b) +=! squares ? X(b, i) * X(b, i) : X(b, i)
}
""")


def with_own_kernels(x):
    top, total = OWN.pool(x.sin().T, 2, 0.5, True)
    return OWN.scaled(top, 3.0).tanh() + polyevo.einsum("i,ij->ij", total, top), OWN.pool(x, 3, -1.0, False)[0]


def test_calls_of_kernels_join_the_traced_kernel():
    check_traced(autogen(with_own_kernels), with_own_kernels, tracked(6, 9), **CLOSE)


@pytest.mark.slow
def test_the_backend_fuses_a_call_of_a_kernel_only_when_it_is_told_to():
    x = tracked(6, 9)
    for policy in "aggressive", None:
        with kernel_calls() as calls:
            actual = results_of(compiled(with_own_kernels, policy, fullgraph=True), [x])
        torch.testing.assert_close(actual, results_of(with_own_kernels, [x]), **CLOSE)
        assert any("call" in each.split() for each in calls) is bool(policy)
