"""One program for all sizes: graphs with symbols, lowered once and held to PyTorch at sizes that they never saw."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from polyevo.torch._lowering import lower
from tests.torch.graphs import by_reference, symbolic_graph_of, with_gradients

r = torch.randn

# Each has a function, and what makes its inputs from two sizes.
CASES = {
    "a product of sizes is cut again": (
        lambda x, y: F.layer_norm(x.view(y.shape) + y, (6,)).flatten(0, 1) * 2,
        lambda a, b: (r(a * b, 6), r(a, b, 6)),
    ),
    "merged in the other order": (lambda x: x.transpose(0, 1).reshape(-1).exp(), lambda a, b: (r(a, b, 3),)),
    "a sum of sizes": (
        lambda x, y: torch.cat([x, y, x[:, :1]], 1).softmax(1).flatten() + 1,
        lambda a, b: (r(a, b), r(a, a)),
    ),
    "a size that a reshape divides": (
        lambda x: x.view(x.shape[0], 4, -1).amax(1).view(-1) * 2,
        lambda a, b: (r(a, 4 * b),),
    ),
    "sizes as numbers": (
        lambda x: (
            x * x.shape[0] / torch.sym_sqrt(x.shape[1]),
            torch.arange(x.shape[0], x.numel() + 1) % x.shape[1],
            x.var(1),
            x.mean(),
            x > x.shape[1] / 9,
        ),
        lambda a, b: (r(a, b),),
    ),
    "slices": (
        lambda x, y: (x[:, 1:] - x[:, :-1], x[-1, ::2] * 2, x[:, -y.shape[0] :] + y, x.select(1, y.shape[0]) * 2),
        lambda a, b: (r(a, a + b + 2), r(b)),
    ),
    "copies": (
        lambda x: (
            x.flip(0, 1),
            x.repeat(2, 3),
            F.pad(x, (1, x.shape[0])),
            torch.stack([x, -x]),
            x.roll(1, 1),
            x.tril(),
        ),
        lambda a, b: (r(a, b),),
    ),
    "products": (
        lambda q, k, w: ((q @ k.mT).softmax(-1) @ k) @ w,
        lambda a, b: (r(a, 2, b, 3), r(a, 2, b + a, 3), torch.ones(3, 3)),
    ),
    "indices": (
        lambda x, i: (x[i], x.gather(1, i[:, None]), x.index_add(0, i, x), x.argmax(), x.max(1).values),
        lambda a, b: (r(a, b), torch.arange(a) % 2),
    ),
    "other layouts": (
        lambda x, y, z: x * y + z,
        lambda a, b: (r(b, a).T, r(b).expand(a, b), r(a, 2 * b + 1)[:, 1::2]),
    ),
    "a cut that no digits follow": (
        lambda x, y: torch.cat([x.T.flatten(), y]).cos(),
        lambda a, b: (r(a, b), r(a)),
    ),
}
FIRST, LATER = (7, 5), [(2, 2), (5, 7), (3, 18), (9, 9)]


def lowered_case(name, with_backward):
    function, make = CASES[name]
    function = with_gradients(function) if with_backward else function
    return lower(symbolic_graph_of(function, make, FIRST)), function, make


def check(name, with_backward, run):
    torch.manual_seed(0)
    lowered, function, make = lowered_case(name, with_backward)
    for sizes in LATER:
        tensors = make(*sizes)
        inputs = [*sizes, *tensors]
        assert lowered.holds(inputs), sizes
        expected = tree_leaves(function(*tensors))
        close = {"rtol": 1e-4, "atol": 1e-4, "check_dtype": False}
        torch.testing.assert_close(run(lowered, *inputs), expected, msg=lambda text: lowered.source + text, **close)
    return lowered


@pytest.mark.parametrize("name", CASES)
def test_the_text_means_what_the_graph_does_at_other_sizes(name):
    check(name, False, by_reference)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_one_binary_computes_values_and_gradients(name):
    def run(lowered, *inputs):
        lowered.build()  # which refuses a program whose sizes cannot stay open
        return lowered(*inputs)

    check(name, True, run)


def test_a_product_of_sizes_is_read_through_a_view_and_needs_no_division():
    lowered, _, make = lowered_case("a product of sizes is cut again", False)
    assert lowered.source.count("float(N, N2, 6)") == 3
    assert "int64(i)" not in lowered.source
    assert [each.shape for each in lowered.arguments(3, 4, *make(3, 4))] == [(3, 4, 6)] * 2


def test_what_tracing_assumed_is_checked():
    def make(a, b):
        return (r(a, b),)

    graph = symbolic_graph_of(lambda x: x.exp() if x.shape[0] > x.shape[1] else x.sin(), make, FIRST)
    holds = lower(graph).holds
    assert [holds([a, b, None]) for a, b in [(9, 3), (3, 9), (2, 1), (2, 0)]] == [True, False, False, False]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_nearest_element_is_eager_modes_at_every_tie(mode, layout):
    def resize(x, like):
        return torch.nn.functional.interpolate(x, like.shape, mode=mode)

    torch.compiler.reset()
    compiled = torch.compile(resize, backend="polyevo", dynamic=True, fullgraph=True)
    for old, new in (26, 22), (14, 46), (6, 141), (30, 58), (62, 186):
        x, like = torch.randn(2, 5, 3, old).contiguous(memory_format=layout).requires_grad_(), torch.empty(7, new)
        got, expected, tangent = compiled(x, like), resize(x, like), torch.randn(2, 5, 7, new)
        assert got.equal(expected) and got.stride() == expected.stride()
        torch.testing.assert_close(*(torch.autograd.grad(each, x, tangent) for each in (got, expected)))


def test_the_nearest_element_can_be_differentiated_inside_a_graph():
    gradient = torch.func.grad(lambda x: torch.nn.functional.interpolate(x, size=(8, 9)).square().sum())
    torch.compiler.reset()
    compiled, x = torch.compile(lambda x: gradient(x), backend="polyevo", dynamic=True), torch.randn(2, 3, 5, 7)
    torch.testing.assert_close(compiled(x), gradient(x))
