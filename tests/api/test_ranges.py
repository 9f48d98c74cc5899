"""`compile` with ranges gives one binary for all sizes within."""

import pickle

import numpy as np
import pytest

import polyevo

SOURCE = """
def product(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }
def prefix(float(N) X, int length) -> (S) { S +=! X(i) where i in 0:length }
"""
SIZES = {"M": (1, 40), "K": [1, 50], "N": 9}


def operands(rows, depth, columns=9):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)


@pytest.fixture
def ops():
    return polyevo.define(SOURCE)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_it_serves_its_ranges_and_refuses_the_rest(ops, target):
    compiled = ops.product.compile(sizes=SIZES, target=target)
    for a, b in [operands(1, 1), operands(40, 50), operands(13, 7), operands(13, 7), operands(7, 13)]:
        np.testing.assert_allclose(compiled(a, b), a @ b, atol=1e-5)
        np.testing.assert_allclose(compiled(np.asfortranarray(a), b), a @ b, atol=1e-5)
    with pytest.raises(polyevo.ArgumentError, match="M from 1 to 40, but the call has M = 41"):
        compiled(*operands(41, 5))
    with pytest.raises(polyevo.ArgumentError, match="N = 9, but the call has N = 8"):
        compiled(*operands(4, 5, 8))


def test_a_constant_may_be_a_range(ops):
    compiled = ops.prefix.compile(sizes={"N": 100}, constants={"length": (1, 100)})
    assert [compiled(np.ones(100, np.float32), length) for length in (1, 37, 100, 37)] == [1, 37, 100, 37]


def test_it_can_be_pickled(ops):
    compiled = pickle.loads(pickle.dumps(ops.product.compile(sizes=SIZES, options={"s0.vector": "none"})))
    assert repr(compiled) == "<compiled product(M=1..40, K=1..50, N=9), given options>"
    a, b = operands(5, 6)
    np.testing.assert_allclose(compiled(a, b), a @ b, atol=1e-5)


def test_an_empty_tensor_within_the_ranges_is_served(ops):
    compiled = ops.product.compile(sizes={"M": (0, 9), "K": (0, 9), "N": 9})
    for a, b in [operands(0, 3), operands(3, 0), operands(3, 3)]:
        np.testing.assert_allclose(compiled(a, b), a @ b, atol=1e-5)


def test_plain_calls_use_it_but_arrays_are_still_compiled_exactly(ops, compiler_runs):
    compiled = ops.product.compile(sizes=SIZES)
    assert ops.product.compile(sizes=SIZES) is compiled
    a, b = operands(5, 6)
    np.testing.assert_allclose(ops.product(a, b), a @ b, atol=1e-5)
    assert compiler_runs() == 1
    assert repr(ops.product.compile(a, b)) == "<compiled product(A: 5x6, B: 6x9), default options>"
    assert "product(M=1..40, K=1..50, N=9) for cpu" in ops.product.__rich__().plain


def test_space_and_analyze_take_ranges(ops):
    options = ops.product.space(sizes=SIZES).sample(3)
    assert ops.product.compile(sizes=SIZES, options=options).options == options
    report = ops.product.analyze(sizes=SIZES, pin={"s0.vector": "none"})
    assert "pinned-gene" in str(report)


def test_a_gradient_is_checked_at_each_size():
    source = "def f(float(N) X, int s) -> (Y) { Y +=! X(s * k) where k in 0:3 }"
    compiled = polyevo.define(source).f.gradient().compile(sizes={"N": (2, 9), "s": 0})
    with pytest.raises(polyevo.ProgramError, match="positive"):
        compiled(np.ones(4, np.float32), 0, 1.0)


def test_autograd_builds_one_gradient_for_the_ranges(ops, compiler_runs):
    torch = pytest.importorskip("torch")
    compiled = ops.product.compile(sizes=SIZES)
    for rows, depth in [(3, 4), (40, 50), (1, 1), (17, 2), (5, 5)]:
        a, b = (torch.tensor(each, requires_grad=True) for each in operands(rows, depth))
        found, wanted = (torch.autograd.grad(y.square().sum(), (a, b)) for y in (compiled(a, b), a @ b))
        torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-4)
    assert compiler_runs() == 2


@pytest.mark.slow
def test_a_tuned_range_reaches_later_processes_and_pickles(ops, compiler_runs):
    sizes = {"M": (1, 40), "K": 8, "N": 9}
    assert ops.product.tune(sizes=sizes, trials=3, weights=[({"M": 1}, 3), ({"M": 32}, 1)]).best
    runs, kernel = compiler_runs(), polyevo.define(SOURCE).product
    copy = pickle.loads(pickle.dumps(kernel.compile(sizes=sizes)))
    for rows in (1, 2, 17, 40):
        a, b = operands(rows, 8)
        np.testing.assert_allclose([kernel(a, b), copy(a, b)], [a @ b] * 2, atol=1e-5)
    assert compiler_runs() == runs
    assert (copy.origin, kernel.compile(*operands(7, 8)).origin) == ("tuned", "tuned")
