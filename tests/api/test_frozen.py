"""`frozen` parameters: the caller's promise, and the memory that it costs."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import polyevo
from polyevo.runtime import frozen

SOURCE = "def linear(float(T, K) X, frozen float(N, K) W) -> (Y) { Y(t, n) +=! X(t, k) * W(n, k) }"
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
rng = np.random.default_rng(0)


def random(*shape):
    return rng.standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def linear():
    return polyevo.define(SOURCE).linear


@pytest.fixture
def blocks():
    """Weak references to those that calls make."""
    made, make = [], frozen.KeptBlock

    def noted():
        made.append(weakref.ref(block := make()))
        return block

    with mock.patch.object(frozen, "KeptBlock", noted):
        yield made


def test_each_array_is_packed_once_and_its_pack_goes_with_it(linear, blocks):
    x, weights = random(12, 40), [random(48, 40) for _ in range(3)]
    linear(x, weights[0][:])
    for w in weights * 3:
        np.testing.assert_allclose(linear(x, w[:]), x @ w.T, **CLOSE)
    assert len(blocks) == 3
    del w, weights[1:]
    gc.collect()
    assert [each() is not None for each in blocks] == [True, False, False]


def test_a_new_array_at_an_old_address_and_parts_of_one_array_get_their_own_packs(linear):
    x, stacked = random(12, 40), random(5, 48, 40)
    for _ in range(5):
        w = random(48, 40)
        np.testing.assert_allclose([linear(x, w), linear(x, w)], [x @ w.T] * 2, **CLOSE)
        del w
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: linear(x, stacked[n % 5]), range(40)))
    np.testing.assert_allclose(results, [x @ stacked[n % 5].T for n in range(40)], **CLOSE)


def test_a_tensor_that_autograd_knows_to_have_changed_is_packed_again(linear):
    import torch

    x, w = torch.randn(12, 40), torch.randn(48, 40, requires_grad=True)
    for _ in range(20):
        (y := linear(x, w)).sum().backward()
        torch.testing.assert_close(y, x @ w.T, **CLOSE)
        torch.optim.SGD([w], 0.01).step()


def test_the_word_is_part_of_the_program_and_still_a_name():
    ops = polyevo.define(SOURCE + SOURCE.replace("frozen ", "").replace("linear", "plain"))
    assert ops.linear._program.kernel_id != ops.plain._program.kernel_id
    named = polyevo.define("def f(float(N) frozen, float(N) X) -> (Y) { Y(i) = fmax(frozen(i), X(i)) }").f
    assert named(*np.float32([[1], [2]])) == 2
    generic = polyevo.define("def f<T>(frozen T(N) W) -> (Y) { Y(i) = W(i) }").f
    assert generic(np.ones(2)).tolist() == [1, 1]
    with pytest.raises(polyevo.ProgramError, match="only a parameter can be frozen"):
        polyevo.define("def f(float(N) X) -> (frozen float(N) Y) { Y(i) = X(i) }")


@pytest.mark.slow
def test_it_is_tuned_and_serves_a_range(linear):
    w = random(48, 40)
    tuning = linear.tune(sizes={"T": (1, 50), "K": 40, "N": 48}, trials=4)
    assert {trial.status for trial in tuning.trials} == {"ok"}
    for rows in 1, 7, 50, 7:
        np.testing.assert_allclose(linear(x := random(rows, 40), w), x @ w.T, **CLOSE)
