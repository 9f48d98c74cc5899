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
