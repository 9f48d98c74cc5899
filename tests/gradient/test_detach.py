"""`detach` changes no value and no type, and stops the derivatives of every order."""

import numpy as np
import pytest

import polyevo
from polyevo.dsl.unparse import program_text
from tests.dsl.sizing import program, sized

X, G = np.array([0.3, -1.6, 2.2]), np.array([1.0, 2.0, -3.0])


def kernel_of(body):
    return polyevo.define(f"def f(double(N) X) -> (Y) {{ {body} }}").f


@pytest.mark.parametrize(
    "value", ["H(i)", "H(i) * 2", "U(i)", "U(i) + U(i)", "i / 2", "2", "0.1", "sqrt(N)", "H(i) > 0", "D(i)", "n"]
)
def test_it_changes_nothing_that_runs(value):
    def shown(operand):
        source = f"def f(half(N) H, byte(N) U, double(N) D, int n) -> (Y) {{ Y(i) = {operand} where exists H(i) }}"
        assert program_text(program(program_text(program(source)))) == program_text(program(source))
        made = sized(source, N=3)
        return made.tensors["Y"].dtype, repr(made.statements[0].value).split("position")[0]

    assert shown(f"detach({value})") == shown(f"      ({value})")


@pytest.mark.parametrize(
    ("body", "value", "gradient"),
    [
        ("Y(i) = X(i) + detach(round(X(i)) - X(i))", np.round(X), G),
        ("Y(i) = X(i) * detach(X(i))", X * X, G * X),
        ("Y(i) = detach(trigamma(X(i)) * 0)", 0 * X, 0 * G),
        ("S +=! X(i) * X(i)  Y(i) = X(i) / detach(S)", X / (X @ X), G / (X @ X)),
        ("Y(i) +=! X(i) * detach(X(k))", X * X.sum(), G * X.sum()),
        ("M max=! X(i)  Y(i) = X(i) - M + detach(M)", X, G - np.array([0, 0, G.sum()])),
        ("Y(i) = X(i) + (i > 0 ? detach(Y(i - 1)) : 0)", X.cumsum(), G),
        ("Y(i) = X(i)  for t in 0:2 { Y(i) = Y(i) * detach(Y(i)) }", X**4, G * X**3),
    ],
)
def test_no_gradient_flows_through_it(body, value, gradient):
    kernel = kernel_of(body)
    np.testing.assert_allclose(kernel.reference(X), value)
    np.testing.assert_allclose(kernel.gradient().reference(X, G), gradient)


def test_it_stays_in_the_backward_program_and_is_part_of_the_id():
    kernel = kernel_of("Y(i) = X(i) * X(i) * detach(X(i))")
    np.testing.assert_allclose(kernel(X), X**3)
    np.testing.assert_allclose(kernel.gradient().gradient(inputs=["X"])(X, G, np.ones(3)), 2 * G * X)
    assert kernel._program.kernel_id != kernel_of("Y(i) = X(i) * X(i) * X(i)")._program.kernel_id


def test_a_tensor_of_that_name_comes_first():
    kernel = polyevo.define("def f(double(N) detach) -> (digamma) { digamma(i) = 2 * detach(i) }").f
    assert kernel._program.canonical == kernel_of("Y(i) = 2 * X(i)")._program.canonical
    np.testing.assert_allclose(kernel.gradient().reference(X, G), 2 * G)


def test_a_def_of_such_a_name_serves_the_defs_below_it_and_no_derivative():
    text = """
    def above(double x) -> (y) { y = digamma(x) }
    def NAME(double x) -> (y) { y = 3 * x }
    def f(double(N) X) -> (Y) { Y(i) = NAME(X(i)) + above(X(i)) + lgamma(X(i)) }"""
    own, other = (polyevo.define(text.replace("NAME", name)).f for name in ("digamma", "triple"))
    assert own._program.kernel_id == other._program.kernel_id
    expected = kernel_of("Y(i) = 3 + trigamma(X(i)) + digamma(X(i))").reference(X) * G
    np.testing.assert_allclose(own.gradient().reference(X, G), expected)
