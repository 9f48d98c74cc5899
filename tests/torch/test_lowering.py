import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import polyevo
from polyevo.torch._lowering import OperatorKind, Refused, Unsupported, kind_of, lower
from polyevo.torch._lowering.operators import sketch
from polyevo.torch._lowering.symbols.forms import GraphForms
from tests.torch.graphs import by_reference, check_lowered, graph_of

pytestmark = pytest.mark.filterwarnings("error:<traced")
aten = torch.ops.aten
SPECIAL = torch.tensor([-math.inf, -100, -2.5, -1, -0.5, -0.0, 0, 0.3, 0.5, 1, 1.5, 2.5, 100, math.inf, math.nan])
r = torch.randn


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def check_text(function, *inputs):
    """By the reference evaluator, which needs no compiler."""
    lowered = lower(graph_of(function, *inputs))
    actual, expected = by_reference(lowered, *inputs), tree_leaves(function(*inputs))
    torch.testing.assert_close(
        actual,
        expected,
        equal_nan=True,
        check_dtype=False,
        rtol=1e-4,
        atol=1e-4,
        msg=lambda text: lowered.source + text,
    )
    return lowered


UNARY = """abs neg sign ceil floor trunc round frac reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos
tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv sigmoid relu square isnan isinf isfinite logical_not
nan_to_num"""
BINARY = "add sub mul div pow atan2 hypot copysign minimum maximum fmin fmax eq ne lt le gt ge xlogy logical_xor"
ACTIVATIONS = "leaky_relu elu selu silu mish softplus softsign hardtanh hardsigmoid logsigmoid relu6 tanhshrink"


def test_any_and_all_of_bytes_are_zero_or_one():
    x = torch.tensor([[2, 3], [0, 7]], dtype=torch.uint8)
    check_lowered(lambda x: (x.any(), x.all(1), x.any((0, 1))), x)


def test_sums_and_products_of_narrow_integers_wrap_before_they_are_read():
    def function(x, i):
        totals = x.sum(0, dtype=x.dtype), x.prod(1, dtype=x.dtype), x @ x, x.index_add(0, i, x), x.addmm(x, x, alpha=3)
        return [each.float() for each in totals]

    for dtype in (torch.uint8, torch.int8):
        check_text(function, torch.tensor([[100, 127], [90, 120]], dtype=dtype), torch.tensor([1, 1]))


def test_pointwise_operators_at_special_values():
    check_lowered(lambda x: [getattr(torch, name)(x) for name in UNARY.split()], SPECIAL)
    check_lowered(lambda x: [getattr(torch, name)(x[:, None], x) for name in BINARY.split()], SPECIAL)
    check_lowered(lambda x: [getattr(F, name)(x) for name in ACTIVATIONS.split()], SPECIAL)
    check_lowered(lambda x: [x**p for p in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.7)], SPECIAL)


def test_types_promote_round_and_wrap_as_in_pytorch():
    def function(x, half, byte, long, mask):
        return [
            *(byte + byte, (byte * 3).float(), -byte, byte > 100, byte.sum(), torch.where(mask, byte, 7) // 2),
            *(
                long / 4,
                long // -3,
                long % 5,
                long.fmod(4),
                long.fmod(-3),
                long**2,
                long * 0.5,
                long > 0.5,
                long.clamp(-1, 2),
                long.sign(),
            ),
            *(mask + mask, mask * mask, mask.sum(), mask * x, ~mask, mask.any(), mask.all(), mask == (long > 0)),
            *(half == 0.1, half * 2, x.half().float(), x.double() * 0.1, x.int(), x.bool(), x * 1e39),
            *(torch.where(mask, 0.1, 0.2).double(), torch.full_like(x, 0.1).double(), torch.ones_like(mask)),
            torch.arange(0.5, 2.5, 0.5) + torch.arange(7, -1, -2),
        ]

    x = torch.tensor([0.1, -7.9, 0, 3.3])
    inputs = x, x.half(), torch.tensor([0, 99, 200, 255], dtype=torch.uint8), torch.tensor([-7, 0, 3, 2**31]), x > 0
    lowered = check_lowered(function, *inputs, rtol=0, atol=0)
    assert "half(4)" in lowered.source


CASES = {
    "broadcast reductions": (lambda x: [f(x.expand(3, 4, 5)) for f in (torch.sum, torch.prod, torch.amax)], r(4, 1)),
    "dimensions": (lambda x: (x.sum((0, 2), keepdim=True), x.mean(-1), x.amin(1), x.var((0, 1)), x.std()), r(3, 4, 5)),
    "places": (lambda x: (*x.max(1), *x.min(0, True), x.argmax(), x.argmin(-1, True)), r(4, 5).round()),
    "places of nan": (lambda x: (*x.max(0), x.argmin()), SPECIAL),
    "logic": (lambda x: ((x > 1).any((0, 2)), (x > -1).all(1, True), x.any()), r(3, 4, 5)),
    "nothing": (lambda x: (x.sum(1), x.prod(1), x.mean(1), x.all(1), x + 1, x @ x.T, F.pad(x, (1, 1))), r(3, 0)),
    "rank 0": (lambda x: (x.sum(), x.sum(0), x.softmax(0), x.amax(), x[None] * 2), r(())),
    "norms": (lambda x, w: (F.layer_norm(x, (5,), w, w), F.group_norm(x, 2), F.normalize(x)), r(3, 4, 5), r(5)),
    "products": (
        lambda a, b, c: (a @ b, c @ c, b.T @ c, torch.addmm(c[:2], a[0], b, beta=2, alpha=3)),
        r(2, 3, 4),
        r(4, 2),
        r(4),
    ),
    "pieces": (lambda x: (torch.cat([x[:, 1::2], x[:, :0], x.flip(0)], 1), *x.split(3, 1), x.roll(2, 1)), r(3, 7)),
    "padding": (lambda x: (F.pad(x, (1, -2, 2, 0), value=3.0).sum(0), x.tril(1), torch.stack([x, -x], 1)), r(3, 7)),
    "assignments": (
        lambda x, y: (x.slice_scatter(y[:, :3], 1, 1, 6, 2), x.select_scatter(y[0], 0, -1)),
        r(3, 7),
        r(3, 7),
    ),
    "windows": (
        lambda x, y: (
            (x.T * 2).as_strided((2, 3), (7, 2), 3) + 1,
            (x.T * 2).as_strided_scatter(y, (2, 3), (1, 5), 4),
        ),
        *(r(3, 7), r(2, 3)),
    ),
    "diagonals": (
        lambda x: (
            x.diagonal(1, 2, 0) * 2,
            x.diagonal_scatter(x[:, :2, 0].T[:, :2].repeat(2, 1), -1, 0, 2),
            x.repeat(2, 1, 3, 2),
        ),
        r(3, 4, 5),
    ),
    "a negated index in a division": (lambda x: x.view(20)[4:9].flip(0) * 2, r(5, 4)),
    "awkward reshape": (lambda x: x.T.reshape(4, 6).exp().T.reshape(3, 8).sum(0), r(4, 6)),
    "gathers": (
        lambda x, i: (x.gather(1, i), x[i - 2], x[:, i[0]], x[i, i], F.embedding(i, x), x.index_select(1, i[1])),
        *(r(4, 5), torch.tensor([[0, 3, 3], [2, 1, 0]])),
    ),
    "split indices": (lambda x, i: x[i, :, i] * 2, r(3, 4, 5), torch.tensor([[0, -1], [2, 1]])),
    "index of rank 0": (lambda x, i: x.gather(0, i[None]), r(5), torch.tensor(3)),
    "scatters": (
        lambda x, i: (
            *(x.scatter_add(1, i, x), x.index_add(0, i[0], x[:3], alpha=2), x[:2].scatter(1, i[:, :1], -1.0)),
            *(x.index_put((i[0],), x[0], True), x.index_put((i[0, :1].expand(3),), x[0], True)),
        ),
        *(r(4, 5), torch.tensor([[0, 3, 3], [2, 1, 0]])),
    ),
    "embedding backward": (
        lambda g, i: aten.embedding_dense_backward(g, i, 4, 2, False),
        r(3, 5),
        torch.tensor([1, 2, 1]),
    ),
    "no inputs read": (lambda x: torch.zeros_like(x) + 2, r(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_the_text_means_what_the_graph_does(name):
    check_text(*CASES[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_computes_what_the_graph_does(name):
    check_lowered(*CASES[name])


def _random_step(rng, shape):
    d, count = rng.randrange(len(shape)), math.prod(shape)
    first = rng.choice([n for n in range(1, count + 1) if count % n == 0])
    second = rng.choice([n for n in range(1, count // first + 1) if count // first % n == 0])
    order, start, step = rng.sample(range(len(shape)), len(shape)), rng.randrange(shape[d] // 2 + 1), rng.randint(1, 2)
    index = [rng.randrange(shape[d]) for _ in range(3)]
    return rng.choice(
        [
            *[lambda x: x.reshape(first, second, -1), lambda x: x.reshape(first, -1), lambda x: x.permute(order)] * 2,
            lambda x: x[(slice(None),) * d + (slice(start, None, step),)],
            lambda x: x.flip(d),
            lambda x: torch.cat([x, x.sin()], d),
            lambda x: F.pad(x, (start, 1)),
            lambda x: x - x.mean(d, keepdim=True),
            lambda x: x.softmax(d),
            lambda x: x.unsqueeze(d).expand(*shape[:d], 2, *shape[d:]),
            lambda x: x.index_select(d, (torch.arange(3) * index[0] + index[1]) % shape[d]),
            lambda x: x.index_add(d, (torch.arange(shape[d]) * index[2]) % shape[d], x),
            lambda x: x @ x.mT / shape[-1],
        ]
    )


@pytest.mark.parametrize("seed", [*range(10), *[pytest.param(n, marks=pytest.mark.slow) for n in range(10, 50)]])
def test_random_chains_of_views_and_reductions_with_their_gradients(seed):
    rng, steps = random.Random(seed), []
    x = value = r(4, 3, 6).permute(rng.sample(range(3), 3))
    while len(steps) < 6 and value.numel() < 2000:
        steps.append(_random_step(rng, value.shape))
        value = steps[-1](value)

    def chain(x):
        y = x = x.detach().requires_grad_()
        for step in steps:
            y = step(y)
        return y.detach() + 1, torch.autograd.grad(y.sin().sum(), x)[0] * 2

    check_text(chain, x)


def test_a_reshape_splits_indices_and_the_product_shares_them():
    def function(x, w, bias, residual):
        return F.linear(x, w, bias).view(2, 6, 16).relu() + residual

    source = check_text(function, r(12, 8), r(16, 8), r(16), r(2, 6, 16)).source
    assert source.count("AddmmTotal(i, j, k)") == 2
    heads = check_text(lambda x: x.view(2, 6, 4, 4).transpose(1, 2).reshape(8, 6, 4) + 1, r(12, 16)).source
    assert not set("/%") & set(source + heads)


def test_outputs_have_pytorchs_strides_and_aliases():
    x = r(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    doubled, turned, part, same = check_lowered(lambda x: (y := x * 2, y.mT, x[1], x), x)(x)
    assert (doubled.stride(), doubled._base) == (x.stride(), None)
    assert (turned.data_ptr(), part.data_ptr()) == (doubled.data_ptr(), x[1].data_ptr())
    assert same is x
    assert check_lowered(lambda x: x.mT, x).kernel is None


def test_a_broadcast_input_is_read_in_place():
    x = r(5).expand(3, 5)
    lowered = check_lowered(lambda x: x.sum(0), x)
    assert lowered.arguments(x)[0].shape == (1, 5)
    with pytest.raises(polyevo.ArgumentError, match="broadcast"):
        lowered(r(3, 5))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.gather(1, i),
        lambda x, i: x.view(3, 4)[:, :2].gather(1, i - 4),
        lambda x, i: x[:, :1].expand(2, 6).gather(1, i),
        lambda x, i: x.scatter(1, i, 1.0),
    ],
)
def test_an_index_is_checked_against_the_view_and_not_the_memory(function):
    x = r(2, 6)
    lowered = check_lowered(function, x, torch.tensor([[4], [5]]))
    for bad in (6, -1):
        with pytest.raises((polyevo.BoundsError, Refused)):
            lowered(x, torch.tensor([[bad], [5]]))


def test_a_chain_that_reuses_each_value_stays_small():
    def chain(x):
        for _ in range(60):
            x = x * x - x * 0.5
        return x

    assert len(check_text(chain, torch.rand(3)).source) < 10_000


def test_a_value_of_pairs_is_not_stored():
    def function(x):
        pairs = (x[:, None] - x).exp()
        return pairs.sum(0), pairs.amax(1)

    assert check_text(function, r(5)).source.count("exp(") == 2


def test_the_factors_of_a_16_bit_product_are_stored_in_16_bits():
    s, v = r(16, 16), r(16, 16).half()
    for function in (lambda s, v: s.exp().half().float() @ v.float(), lambda s, v: (v * v).T @ v):
        source = check_lowered(function, s, v, rtol=2e-3, atol=2e-3).source
        assert source.splitlines()[1].split(" = ")[1].startswith("half("), source
    assert "= half(MmTotal(i, j))" in check_lowered(lambda v: v @ v @ v, v, rtol=0.01, atol=0.05).source


def test_kinds_and_reasons():
    graph = graph_of(lambda x: ((x.T @ x).exp().sum(0).median(), x.cfloat()), r(3, 3))
    nodes = [node for node in graph.nodes if node.op == "call_function"]
    assert list(map(kind_of, nodes)) == [
        OperatorKind.VIEW,
        OperatorKind.CONTRACTION,
        OperatorKind.POINTWISE,
        OperatorKind.REDUCTION,
        None,
        None,
    ]
    with pytest.raises(Unsupported, match="complex64"):
        sketch(nodes[-1], GraphForms(nodes))
    with pytest.raises(Unsupported, match="median"):
        lower(graph)
