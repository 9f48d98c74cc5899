"""Blocks, ragged ranges, places, bits and long recurrences in the reference evaluator, against plain loops."""

from itertools import pairwise
from unittest import mock

import numpy as np
import pytest

from polyevo._core.errors import BoundsError
from polyevo.dsl.expectation import DEFAULT_WORK, expect, unavoidable_work
from polyevo.dsl.reference import evaluate
from polyevo.dsl.reference.execution import Execution
from tests.dsl.sizing import sized
from tests.dsl.test_expectation import normal

HEAT = """def f(float(N, M) X, int steps) -> (U) { U(i, j) = X(i, j)
    for t in 0:steps {
        V(i, j) = U(i, j) + 0.2 * (U((i + N - 1) % N, j) + U((i + 1) % N, j) + U(i, max(j - 1, 0))
            + (j < M - 1 ? U(i, j + 1) : U(i, 0)) - 4 * U(i, j))
        U(i, j) = V(i, j) } }"""
LAYER = """def f(float(T, B, D) X, float(D, D) W) -> (float(T, B, D) H) {
    for t in 0:T { Z(b, n) +=! (t > 0 ? H(t - 1, b, k) : 0) * W(n, k) where b in 0:B
        H(t, b, n) = tanh(Z(b, n) + X(t, b, n)) } }"""
ROWS = """def f(int64(R) Start, float(Z) X, float(D) W) -> (Y, I, float(Z) Back) {
    Y(r, d) +=! X(j) * W(d) where j in Start(r):Start(r + 1)
    I(r) argmin=! X(j) where j in Start(r):Start(r + 1)
    Back(j) +=! Y(r, 0) where j in Start(r):Start(r + 1) }"""


def heat(u, steps):
    for _ in range(steps):
        sides = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.c_[u[:, :1], u[:, :-1]] + np.roll(u, -1, 1)
        u = u + np.float32(0.2) * (sides - 4 * u)
    return u


def layer(x, w):
    h, out = np.zeros_like(x[0]), []
    for step in x:
        out.append(h := np.tanh(h @ w.T + step))
    return np.stack(out)


@pytest.mark.parametrize(("size", "steps", "work"), [(20, 3, None), (20, 60, None), (300, 6, 3_000_000)])
def test_the_bounds_of_a_stencil_stay_tight_over_its_steps(size, steps, work):
    x = normal(size, size + 1)
    (expected,) = expect(sized(HEAT, N=size, M=size + 1, steps=steps), [x], work=work)
    assert (expected.elements is None) == (work is None) and expected.value.size >= 400
    assert expected.mismatch(heat(x, steps)) is None
    assert expected.mismatch(heat(x, steps - 1))


def test_chosen_elements_of_a_stencil_are_those_of_the_whole():
    program, x, elements = sized(HEAT, N=90, M=80, steps=5), normal(90, 80), np.array([0, 79, 3640, 7199])
    (chosen,) = expect(program, [x], elements={"U": elements})
    np.testing.assert_allclose(chosen.value, evaluate(program, [x])[0].ravel()[elements], rtol=1e-12)


@pytest.mark.parametrize("work", [None, 7_000_000])
def test_a_recurrent_layer(work):
    x, w = normal(40, 64, 32), normal(32, 32) / 8
    (expected,) = expect(sized(LAYER, T=40, B=64, D=32), [x, w], work=work)
    assert (expected.elements is None) == (work is None)
    assert expected.mismatch(layer(x, w)) is None and expected.mismatch(layer(x, w * np.float32(1.01)))


def test_nested_triangular_blocks():
    source = """def f(double(N, N) A) -> (U, double(N) Y) { U(i, j) = A(i, j)
        for k in 0:N { for r in k + 1:N { F = U(r, k) / U(k, k)  U(r, j) = U(r, j) - F * U(k, j) where j in k:N }
            Y(k) += Y(j) + 1 where j in 0:k } }"""
    a = np.eye(6) * 9 + normal(6, 6)
    u, y = evaluate(sized(source, N=6), [a])
    np.testing.assert_allclose([np.tril(u, -1).sum(), u.diagonal().prod()], [0, np.linalg.det(a)], atol=1e-9)
    assert y.tolist() == [0, 1, 3, 7, 15, 31]
    assert evaluate(sized(source, N=6), [a], {"Y": np.ones(6)})[1].tolist() == [1, 3, 7, 15, 31, 63]


def test_an_output_of_a_block_that_never_runs():
    program = sized("def f(float(N) X) -> (float(N) Y) { for t in 0:0 { Y(i) max= X(i) } }", N=2)
    assert evaluate(program, [normal(2)])[0].tolist() == [-np.inf] * 2
    assert evaluate(program, [normal(2)], {"Y": np.float32([1, 2])})[0].tolist() == [1, 2]


def test_rows_of_any_lengths():
    start, x, w = np.array([3, 3, 70_000, 70_001, 5, 9]), normal(70_001), normal(3)
    rows = [x[a:b] for a, b in pairwise(start)]
    sums, back = np.array([row.sum() for row in rows])[:, None] * w, np.zeros_like(x)
    for row, a, b in zip(sums, start, start[1:], strict=False):
        back[a:b] += row[0]
    places = np.array([a + row.argmin() if row.size else -1 for a, row in zip(start, rows, strict=False)])
    program = sized(ROWS, R=6, Z=len(x), D=3)
    for expected, right in zip(expect(program, [start, x, w]), (sums, places, back), strict=True):
        assert expected.mismatch(right) is None and expected.mismatch(right + (right != 0))
    with pytest.raises(BoundsError, match="70001 is outside"):
        evaluate(program, [np.array([0, 1, 2, 3, 4, 2**63 - 1]), x, w])


def test_the_work_follows_the_real_lengths():
    size = 200_000
    window = sized("def f(int(N) X) -> (Y) { Y(i) +=! X(j) where i in 0:N, j in max(0, i - 2):i + 1 }", N=size)
    x = np.arange(size, dtype=np.int32)
    with mock.patch.object(Execution, "_compute", autospec=True, side_effect=Execution._compute) as blocks:
        assert (evaluate(window, [x])[0] == np.convolve(x, [1, 1, 1])[:size]).all()
    assert blocks.call_count < 40
    assert unavoidable_work(sized(ROWS, R=size, Z=5 * size, D=1), {}) < DEFAULT_WORK


def test_only_a_near_tie_lets_a_place_differ():
    program = sized("def f(float(B, V) X) -> (I, J) { I(b) argmax=! X(b, v) / 3  J(b) argmax=! X(b, v) }", B=3, V=5)
    x = np.float32([[1, 7, 2, 3, 7], [1, 7, 2, 3, 6.99], [9, np.nan, 0, np.nan, np.inf]])
    rounded, exact = expect(program, [x])
    assert rounded.mismatch(np.array([1, 1, 1])) is rounded.mismatch(np.array([4, 1, 1])) is None
    assert all(rounded.mismatch(np.array(wrong)) for wrong in ([2, 1, 1], [1, 4, 1], [1, 1, 0]))
    assert exact.mismatch(np.array([1, 1, 1])) is None
    assert exact.mismatch(np.array([4, 1, 1])) and exact.mismatch(np.array([1, 1, 3]))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_shifts_by_any_count(dtype):
    info, source = np.iinfo(dtype), "def f(T(N) X, T(M) C) -> (L, R) { L(i, j) = X(i) << C(j)  R(i, j) = X(i) >> C(j) }"
    xs, counts = [info.min, info.max, 5], [0, 1, info.bits - 1, info.bits, info.max, info.min]
    left, right = evaluate(
        sized(source.replace("T(", f"{dtype}("), N=3, M=6), [np.array(xs, dtype), np.array(counts, dtype)]
    )
    wrapped = [
        [((x << c) - info.min) % 2**info.bits + info.min if 0 <= c < info.bits else 0 for c in counts] for x in xs
    ]
    assert left.tolist() == wrapped
    assert right.tolist() == [[x >> c if 0 <= c < info.bits else -(x < 0) for c in counts] for x in xs]


@pytest.mark.parametrize(
    ("value", "step", "most_steps"),
    [
        ("t > 1 ? tanh(0.5 * Y(t - 1) - Y(t - 2) / 4 + X(t)) : 0", lambda x, a, b: np.tanh(a / 2 - b / 4 + x), 400),
        pytest.param(
            "t > 1 ? fabs(Y(t - 1)) + X(t) * X(t) : 0", lambda x, a, _: a + x * x, 3000, marks=pytest.mark.slow
        ),
    ],
)
def test_a_long_sequence_takes_few_steps_if_it_forgets(value, step, most_steps):
    x, y = normal(2100).astype(float), [0.0, 0.0]
    for each in x[2:]:
        y.append(step(each, y[-1], y[-2]))
    program = sized(f"def f(double(T) X) -> (Y) {{ Y(t) = {value} where t in 0:T }}", T=len(x))
    with mock.patch.object(Execution, "_step", autospec=True, side_effect=Execution._step) as steps:
        np.testing.assert_allclose(evaluate(program, [x])[0], y, rtol=1e-12, atol=1e-14)
    assert steps.call_count < most_steps


def test_a_filter_whose_factors_sum_past_one():
    source = "def f(float(T) X) -> (Y) { Y(t) = t > 1 ? 1.5 * Y(t - 1) - 0.75 * Y(t - 2) + X(t) : X(t) }"
    x, y = normal(200), normal(200)
    for t in range(2, len(x)):
        y[t] = np.float32(1.5) * y[t - 1] - np.float32(0.75) * y[t - 2] + x[t]
    (expected,) = expect(sized(source, T=len(x)), [x])
    assert expected.mismatch(y) is None and expected.mismatch(np.r_[y[:-1], y[-1] + 0.01])
