"""The error bounds must pass every right kernel, and fail wrong ones."""

import numpy as np
import pytest

from polyevo.dsl.expectation import expect
from polyevo.dsl.reference import evaluate
from tests.dsl.sizing import sized

PRODUCT = "def f(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }"
SUM = "def f(float(N) X) -> (S) { S +=! X(i) }"
ATTENTION = """def f(float(B, S, D) Q, float(B, S, D) K) -> (Y, Top) {
    P(b, s, t) +=! Q(b, s, d) * K(b, t, d)
    Top(b, s) max=! P(b, s, t)
    P(b, s, t) = exp(P(b, s, t) - Top(b, s))
    Y(b, s, d) +=! P(b, s + 1, t) * K(b, t, d) where t in 0:s + 1
}"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def pointwise(value, x, dtype="float"):
    (expected,) = expect(sized(f"def f({dtype}(N) X) -> (Y) {{ Y(i) = {value} }}", N=len(x)), [np.array(x, np.float32)])
    return expected


def test_one_skipped_term_of_a_thousand_shows_on_most_elements():
    a, b = normal(30, 1000), normal(1000, 30)
    (expected,) = expect(sized(PRODUCT, M=30, K=1000, N=30), [a, b])
    assert expected.mismatch(a @ b) is None
    assert expected.mismatch(np.cumsum(a[:, :, None] * b, axis=1)[:, -1]) is None
    assert np.mean(np.abs((a[:, 1:] @ b[1:]).ravel() - expected.value) > expected.bound) > 0.95


@pytest.mark.parametrize(
    "terms",
    [
        lambda n: np.full(n, 0.1),
        lambda n: np.abs(normal(n)),
        lambda n: normal(n),
        lambda n: np.sort(normal(n)),
        lambda n: np.r_[1.0, np.full(n - 1, 5e-8)],
        lambda n: np.r_[np.full(n // 4, 0.3), np.full(n - n // 4, -0.1)],
        lambda n: np.linspace(-1, 1, n),
    ],
)
@pytest.mark.parametrize("count", [64, 4096, 1 << 21])
def test_any_order_of_summing_passes(terms, count):
    x = terms(count).astype(np.float32)
    (expected,) = expect(sized(SUM, N=count), [x])
    in_lanes = np.cumsum(x.reshape(-1, 16), axis=0)[-1].sum()
    for total in (np.cumsum(x)[-1], np.cumsum(x[::-1])[-1], in_lanes, x.sum()):
        assert expected.mismatch(np.asarray(total)) is None


def test_the_bound_follows_the_type():
    source = "def f({}(N) X) -> (Y) {{ Y(i) = exp(X(i)) * 3 }}"
    bounds = {d: expect(sized(source.format(d), N=1), [np.ones(1, d)])[0].bound[0] for d in ("float32", "float64")}
    assert 1e-6 < bounds["float32"] < 2e-5 and 1e-15 < bounds["float64"] < 1e-13


def test_cancellation_widens_the_bound():
    x = np.array([0.3], np.float32)
    assert pointwise("(X(i) + 1e6) - 1e6", x).mismatch((x + 1e6) - 1e6) is None
    assert pointwise("(X(i) + 1) - 1", x).mismatch((x + 1e6) - 1e6)


def test_only_a_value_on_an_edge_may_fall_either_way():
    for value in ("floor(X(i) * 10)", "int(X(i) * 10)", "X(i) * 10 < 7 ? 6 : 7"):
        expected = pointwise(value, [0.7, 0.75])
        assert expected.mismatch(np.array([6, 7])) is expected.mismatch(np.array([7, 7])) is None
        assert "Y(1) is 6" in expected.mismatch(np.array([7, 6]))
        assert expected.mismatch(np.array([9, 7]))


def test_nan_and_infinity_must_match_but_tell_little():
    expected = pointwise("exp(X(i))", [np.nan, 200, 0, -200])
    assert expected.mismatch(np.array([np.nan, np.inf, 1, 0])) is None
    assert expected.informative == 0.5
    for wrong in ([0, np.inf, 1, 0], [np.nan, 3e38, 1, 0], [np.nan, np.inf, np.nan, 0], [np.nan, np.inf, 1, 1e-30]):
        assert expected.mismatch(np.array(wrong))


def test_an_overflow_may_be_fused_away():
    assert pointwise("exp(X(i)) - inf", [200]).mismatch(np.array([-np.inf])) is None


def test_integers_must_match_exactly():
    x = np.array([2**62 + 1])
    (expected,) = expect(sized("def f(int64(N) X) -> (Y) { Y(i) = X(i) + 1 }", N=1), [x])
    assert expected.mismatch(x + 1) is None and expected.mismatch(x)


def test_a_sample_holds_the_corners_and_the_same_values_as_the_whole():
    program, inputs = sized(ATTENTION, B=9, S=40, D=21), [normal(9, 40, 21), normal(9, 40, 21, seed=1)]
    for sample, whole in zip(expect(program, inputs, work=400_000), evaluate(program, inputs), strict=True):
        assert 20 < sample.elements.size < whole.size / 2
        np.testing.assert_allclose(sample.value, whole.ravel()[sample.elements], rtol=1e-9, atol=1e-12)
        corners = np.arange(whole.size).reshape(whole.shape)[np.ix_(*[[0, -1]] * whole.ndim)]
        assert np.isin(corners, sample.elements).all()
        whole.ravel()[-1] += 0.01
        assert sample.mismatch(whole)


@pytest.mark.parametrize("elements", [[0, 1, 2], [7370, 5, 2001, 4444, 999, 6000, 3100]])
def test_chosen_elements(elements):
    program, inputs = sized(ATTENTION, B=9, S=40, D=21), [normal(9, 40, 21), normal(9, 40, 21, seed=1)]
    y, top = expect(program, inputs, elements={"Y": np.array(elements)})
    assert y.elements.tolist() == sorted(elements) and top.value.size == 0
    np.testing.assert_allclose(y.value, evaluate(program, inputs)[0].ravel()[y.elements], rtol=1e-9)


def test_a_product_too_large_to_compute_is_sampled():
    size = 100_000
    a, b = np.broadcast_to(normal(1, size), (size, size)), np.broadcast_to(normal(size, 1), (size, size))
    (sample,) = expect(sized(PRODUCT, M=size, K=size, N=size), [a, b], work=20_000_000)
    assert sample.elements[[0, -1]].tolist() == [0, size * size - 1]
    np.testing.assert_allclose(sample.value, a[0].astype(float) @ b[:, 0])
