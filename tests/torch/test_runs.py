"""Kernels that follow each other, called on addresses with one arena; and the products that the default takes."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, combinations
from unittest import mock

import pytest
import torch
from torch import nn

from polyevo._core.cores import usable_cores
from polyevo._kernel import Kernel
from polyevo._kernel.opening.builder import BackgroundBuilder
from polyevo.runtime.building.toolchain import Toolchain
from polyevo.torch._backend import products
from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.runs.arena import assign_slots
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._lowering import Lowered
from tests.torch.models import blocks, compiled, kernel_calls, spying

pytestmark = pytest.mark.filterwarnings("error:polyevo")
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def test_values_share_a_slot_only_if_no_step_needs_both():
    chance = random.Random(0)
    steps = [(chance.sample(range(2 * n), min(n, 2)), [2 * n, 2 * n + 1]) for n in range(40)]
    slots = assign_slots(steps, {value: chance.randint(1, 99) for value in range(80)})
    last = {value: n for n, step in enumerate(steps) for values in step for value in values}
    assert all(last[a] < b // 2 for a, b in combinations(range(80), 2) if slots[a] == slots[b])
    assert set(assign_slots([([n], [n + 1]) for n in range(9)], dict.fromkeys(range(1, 9), 4)).values()) == {0, 1}


@pytest.mark.slow
def test_a_model_is_one_run_on_any_thread_with_weights_at_any_address():
    model = blocks(3).eval()
    for each in model.parameters():  # as when they are mapped from a file
        moved = torch.frombuffer(bytearray(each.nbytes + 1), dtype=each.dtype, offset=1)
        each.data = moved.view(each.shape).copy_(each.data)
    run = torch.no_grad()(compiled(model, "aggressive", dynamic=True))
    inputs = [torch.randn(2 + n % 5, 3 + 7 * n, 16) for n in range(24)]
    run(inputs[0])  # PyTorch watches a graph's first call through a dispatch mode
    with (
        spying(KernelRun, "_launch") as launches,
        spying(RegionKernel, "run") as ordinary,
        ThreadPoolExecutor(4) as pool,
    ):
        results = list(pool.map(run, inputs))
    assert (launches.call_count, ordinary.call_count) == (24, 0)
    torch.testing.assert_close(results, list(map(model, inputs)), **CLOSE)

    model[1].linear.weight.data[0, 0] = 9
    kernel = next(iter(launches.call_args.args[0].kernels.values())).kernel
    kernel._forget_calls()  # as it does when a better binary is ready
    with spying(Kernel, "_executable_for") as routings:
        torch.testing.assert_close(run(inputs[0]), model(inputs[0]), **CLOSE)
    assert [call.args[0] for call in routings.call_args_list] == [kernel]


def test_tensors_that_are_not_as_the_graph_says_are_copied_or_get_ordinary_calls():
    model, x = blocks(2).eval(), torch.randn(2, 5, 16)
    (whole := torch.no_grad()(compiled(model, "aggressive")))(x)
    with spying(KernelRun, "_launch") as launches:
        whole(x)
        run = launches.call_args.args[0]
        given = [torch.randn(node.meta["val"].shape) for node in run.inputs]
        expected = run.run(*given)
        for changed in (torch.stack([given[1], given[1]], -1)[..., 0], (-given[1])._neg_view()):
            torch.testing.assert_close(run.run(given[0], changed, *given[2:]), expected)
    assert launches.call_count == 3


def test_what_is_computed_twice_is_computed_once_but_returned_apart():
    def function(x):
        zeros = [(x * zero).sort().values for zero in (0.0, -0.0)]
        return x.exp().sort().values + x.exp().sort().values, *(1 / each for each in zeros), x.cos(), x.cos()

    x = torch.rand(4, 6)
    with kernel_calls() as calls:
        results = compiled(function)(x)
    torch.testing.assert_close(results, function(x))
    assert calls["exp"] == 1
    assert results[-1].data_ptr() != results[-2].data_ptr()


@pytest.mark.parametrize(
    ("is_away", "width", "dtype", "has_gradients", "is_taken"),
    [
        (True, 128, torch.float32, False, True),
        (False, 128, torch.float32, False, False),
        (True, 16, torch.float32, False, False),
        (True, 128, torch.bfloat16, False, False),
        (True, 128, torch.float32, True, False),
    ],
)
def test_the_products_that_the_default_takes(monkeypatch, is_away, width, dtype, has_gradients, is_taken):
    monkeypatch.setattr(products, "library_is_away_from_home", lambda: is_away)
    model, x = nn.Linear(width, width, dtype=dtype), torch.randn(3, width, dtype=dtype)
    _view = model.weight.detach()  # so the weight is packed in each call, as it is by MKL
    with kernel_calls() as calls, torch.set_grad_enabled(has_gradients):
        torch.testing.assert_close(compiled(lambda x: model(x))(x), model(x))
    assert calls == ({"addmm": 1} if is_taken else {})


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="no other library has been timed")
@pytest.mark.parametrize("rows", [3, 1])
def test_the_default_takes_products_whose_weights_are_packed_once(monkeypatch, rows):
    monkeypatch.setattr(products, "library_is_away_from_home", lambda: False)
    model, x = nn.Linear(128, 128), torch.randn(rows, 128)
    with kernel_calls() as calls, torch.no_grad():
        torch.testing.assert_close(compiled(lambda x: model(x))(x), model(x))
    assert calls == {"addmm": 1}


def test_an_input_with_gaps_between_its_rows_is_read_where_it_lies():
    def gate(first, second):
        return (first.sigmoid() * second).sum(1)

    compiled = torch.compile(gate, backend="polyevo")
    _, first, second = (whole := torch.randn(2, 5, 18)).chunk(3, 2)
    with torch.no_grad(), spying(KernelRun, "_launch") as launches:
        torch.testing.assert_close(compiled(first, second), gate(first, second))
    assert launches.call_args.args[2][:2] == [whole.data_ptr() + 4 * column for column in (6, 12)]


@pytest.mark.slow
@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_another_process_builds_some_of_many_kernels(home):
    def function(x):
        for power in range(2, 9):
            x = (x**power).sin().flip(0).sort().values
        return x

    def late(*arguments):
        """The caller's first build waits until the other process has built the last kernel."""
        assert helped.wait(120)
        return build(*arguments)

    def prebuild_and_tell(*arguments):
        assert prebuild(*arguments)
        helped.set()

    helped, build, prebuild, x = threading.Event(), Lowered.build, BackgroundBuilder.prebuild, torch.rand(9)
    with (
        mock.patch.object(Lowered, "build", late),
        mock.patch.object(BackgroundBuilder, "prebuild", prebuild_and_tell),
        spying(Toolchain, "compile") as compilations,
        kernel_calls() as calls,
    ):
        torch.testing.assert_close(torch.compile(function, backend="polyevo")(x), function(x))
    assert calls.total() == 7 and compilations.call_count < 7


def test_a_bad_index_into_an_input_with_gaps_is_an_index_error():
    with pytest.raises(IndexError, match="subscript 5 "):
        torch.compile(lambda x, at: x[0, at] + 0, backend="polyevo")(torch.rand(4, 12)[:, :4], torch.tensor([5]))


@pytest.mark.parametrize("combine", [list, sum])
def test_large_values_are_reduced_before_the_next_are_made(combine):
    def function(x, weights):
        return combine([(x @ each).logsumexp(1) for each in weights])

    x, weights = torch.randn(1200, 2).double(), list(torch.randn(5, 2, 1000).double())
    (run := torch.compile(function, backend="polyevo"))(x, weights)
    with torch.profiler.profile(profile_memory=True) as profile:
        result = run(x, weights)
    changes = sorted(profile.profiler.kineto_results.events(), key=lambda each: each.start_ns())
    assert (
        1 <= max(accumulate(each.nbytes() for each in changes if each.name() == "[memory]")) / (1200 * 1000 * 8) < 2.5
    )
    torch.testing.assert_close(result, function(x, weights))
