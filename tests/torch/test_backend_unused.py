"""Outputs that get no gradient, through `torch.compile(backend="polyevo")`, against eager mode."""

import pytest
import torch
from torch import nn

from tests.torch.models import compiled, kernel_calls

pytestmark = pytest.mark.filterwarnings("error:polyevo")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def gradients(function, used, size=4, kind=torch.clone):
    """Of a parameter at 0, where a root's derivative is infinite, and of one that is not."""
    w, v = kind(torch.zeros(size, 2)).requires_grad_(), kind(torch.ones(size, 2)).requires_grad_()
    outputs = function(w, v)
    sum(outputs[position].sum() for position in used).backward()
    return w.grad, v.grad


def check(function, run, *patterns, **keywords):
    for used in patterns:
        got, expected = gradients(run, used, **keywords), gradients(function, used, **keywords)
        torch.testing.assert_close(got, expected, equal_nan=True)


def with_a_root(w, v):
    s = (w * w).sum()
    return s, s.sqrt(), (v * 3).sum(), w > 0


@pytest.mark.parametrize("policy", [None, "disabled", "mild", pytest.param("aggressive", marks=pytest.mark.slow)])
def test_they_give_neither_nan_nor_zeros(policy):
    run = compiled(with_a_root, policy)
    with kernel_calls() as calls:
        w, v = gradients(run, [0])
    assert (w.tolist(), v) == ([[0, 0]] * 4, None)
    assert bool(calls) == (policy != "disabled")
    check(with_a_root, run, [2], [0, 2], [0, 1, 2], [0])


def across_a_break(w, v):
    root, square = (w * w).sum().sqrt(), (v * v).sum()
    torch._dynamo.graph_break()
    return root * 2, square + w.sum(), square * 2


def in_parts(w, v):
    first, second = (w + 1).chunk(2, 1)
    return first * 2, (second - 1).sqrt(), *(v * 2).unbind(1)


def as_views(w, v):
    both = (w * w).sum(1).sqrt()
    return (v * 2).t().contiguous().t() + w, both[:1], both[1:], v[0], (v.t() * v.t()).flatten()


def in_other_layouts(w, v):
    shared = (w + v).view(2, -1)
    return shared.t().sin(), (shared - 1).sqrt(), shared.sum()


def with_a_changed_value(w, v):
    kept = w * w
    torch._dynamo.graph_break()
    kept.add_(v)
    other = (w * w).sqrt()
    torch._dynamo.graph_break()
    return kept, other, w * 2


class AddsAGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, extra):
        ctx.save_for_backward(extra)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient, torch.ones_like(ctx.saved_tensors[0])


def with_an_auxiliary_loss(w, v):
    return AddsAGradient.apply(v, w), w.sqrt(), v * 2


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("function", "patterns"),
    [
        (across_a_break, [[1], [2]]),
        (in_parts, [[0], [2], [0, 3]]),
        (as_views, [[0], [3], [4], [0, 1]]),
        (in_other_layouts, [[0], [2], [0, 2]]),
        (with_a_changed_value, [[0], [2]]),
        (with_an_auxiliary_loss, [[0]]),
    ],
)
def test_gradients_are_those_of_eager_mode(function, patterns, dynamic):
    run = compiled(function, "disabled", dynamic=dynamic)
    for size in (4, 6)[: 1 + dynamic]:
        check(function, run, *patterns, size=size)


def test_kernels_take_what_is_left_of_a_dynamic_graph():
    check(in_parts, compiled(in_parts, dynamic=True), [0, 3], size=6)


def test_one_graph_serves_backward_passes_from_different_outputs():
    w, v = torch.zeros(4, 2, requires_grad=True), torch.ones(4, 2, requires_grad=True)
    outputs = compiled(with_a_root, "disabled")(w, v)
    for used, expected in [([0], [0, None]), ([0, 1, 2], [8, 0]), ([2], [None, 0])]:
        found = torch.autograd.grad([outputs[at] for at in used], (w, v), retain_graph=True, allow_unused=True)
        assert [None if each is None else each.isnan().sum() for each in found] == expected


@pytest.mark.slow
def test_parameters_that_are_tensor_subclasses():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Replicate
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def function(w, v):
        return w * w, (w * w).to_local().sqrt(), v.to_local() * 3

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        w, v = gradients(compiled(function, "disabled"), [0], kind=lambda x: DTensor.from_local(x, mesh, [Replicate()]))
    finally:
        torch.distributed.destroy_process_group()
    assert (w.to_local().tolist(), v) == ([[0, 0]] * 4, None)


def test_an_optimizer_leaves_an_unused_head_alone():
    body, head, unused = layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    before, optimizer = [each.weight.clone() for each in layers], torch.optim.AdamW(layers.parameters())
    compiled(lambda x: (head(hidden := body(x)), unused(hidden)))(torch.ones(2, 3, 4))[0].sum().backward()
    optimizer.step()
    assert [torch.equal(each.weight, old) for each, old in zip(layers, before, strict=True)] == [False, False, True]
