"""An element that no output depends on adds nothing to a gradient, even where its own derivative is not finite."""

import numpy as np
import pytest

import polyevo
from polyevo.dsl.gradient import derive
from polyevo.dsl.load import load_programs
from tests.gradient.differences import run

DISTANCES = "D(i, j, k) = X(i, k) - X(j, k)  R(i, j) +=! D(i, j, k) * D(i, j, k)  S(i, j) = sqrt(R(i, j))"
NAN = np.nan


@pytest.mark.parametrize(
    ("energy", "expected"),
    [
        ("E +=! 1 / S(i, j) where i in 0:N, j in 0:i", [0.024, 0.032]),
        ("E +=! i != j ? 1 / S(i, j) : 0", [0.048, 0.064]),
        ("E max=! S(i, j)", [-0.6, -0.8]),
    ],
)
def test_the_distance_of_a_point_to_itself(energy, expected):
    kernel = polyevo.define(f"def f(float(N, K) X) -> (E) {{ {DISTANCES}  {energy} }}").f
    gradient = kernel.gradient()(np.float32([[0, 0], [3, 4]]), np.float32(1))
    np.testing.assert_allclose(gradient, [expected, np.negative(expected)], rtol=1e-6)


def first_gradient(source, *arguments):
    backward = derive(load_programs(source)["f"], inputs=[0]).backward
    return run(backward, [*arguments, 1.0])[0][0]


@pytest.mark.parametrize("unread", [0, -1, NAN, np.inf])
@pytest.mark.parametrize(
    "body",
    [
        "S(i) = sqrt(X(i))  E +=! S(2 * i)",
        "S(i) = sqrt(X(i))  E = S(0) + S(2)",
        "S(i) = sqrt(X(i))  E +=! S(Ids(b))",
        "S(i) = sqrt(X(i))  E +=! X(i) == 1 || X(i) == 4 ? S(i) : 0",
        "S(i) = sqrt(X(i))  S(1) = 7  E +=! S(i)",
        "S(i) = sqrt(X(i))  T(i) = -S(i)  U(i) = -T(i)  E +=! U(2 * i)",
        "S(i) = log(X(i))  T(i) = exp(S(i) / 2)  E +=! T(2 * i)",
        "S(i) +=! sqrt(X(i + k)) where k in 0:1  E +=! S(2 * i)",
        "M(i) max=! X(i + k) where k in 0:1  P(i) *=! M(i + k) where k in 0:1  S(i) = sqrt(P(i))  E +=! S(2 * i)",
        "S(i) = sqrt(X(i))  W(j, k) = 0.5 where j in 0:2, k in 0:1  Z(i, j) +=! S(i + k) * W(j, k)  E +=! Z(2 * i, j)",
    ],
)
def test_ways_to_leave_an_element_out(body, unread):
    source = f"def f(double(N) X, int(B) Ids) -> (E) {{ {body} }}"
    np.testing.assert_allclose(first_gradient(source, [1, unread, 4], [2, 0]), [0.5, 0, 0.25])


def test_the_loser_of_a_maximum():
    source = "def f(double(N) X) -> (E) { S(i) = sqrt(X(i))  E +=! fmax(S(i), 0.5) }"
    np.testing.assert_allclose(first_gradient(source, [1, 0, 4]), [0.5, 0, 0.25])


def test_padding_rows_of_a_product_may_hold_anything():
    source = """def f(double(N, K) W, double(T, K) X, bool(T) IsReal) -> (E) {
        Z(t, n) +=! X(t, k) * W(n, k)
        E +=! IsReal(t) ? Z(t, n) : 0
    }"""
    gradient = first_gradient(source, np.ones((3, 2)), [[1, 2], [NAN, np.inf], [10, 20]], [True, False, True])
    np.testing.assert_array_equal(gradient, [[11, 22]] * 3)
    assert "+=! dZ(t, n) * X_used(t, k)" in polyevo.define(source).f.gradient().source  # still a plain contraction


def test_a_needed_element_with_no_derivative_still_gives_nan():
    source = "def f(double(N) X) -> (E) { S(i) = sqrt(X(i))  E +=! S(2 * i) * S(2 * i) }"
    np.testing.assert_allclose(first_gradient(source, [0, 0, 4]), [NAN, 0, 1])
