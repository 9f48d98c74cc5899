"""What the traps of other languages give here: on the GPU's back end, in gradients, and as refusals."""

import numpy as np
import pytest

import polyevo
from tests.language.corrections import CORRECTED, DOUBLES, SIGNATURE, TRAPS, filled
from tests.language.test_cases import assert_right


@pytest.mark.slow
@pytest.mark.parametrize("case", CORRECTED, ids=lambda case: case.name)
def test_the_cuda_back_end_is_right_too(case):
    assert_right(case, polyevo.define(case.source).f.compile(*case.inputs, target="cuda-sim")(*case.inputs))


@pytest.mark.parametrize(("body", "cure"), TRAPS)
def test_a_trap_is_refused_with_its_line_and_its_cure(body, cure):
    with pytest.raises(polyevo.ProgramError) as caught:
        polyevo.define(SIGNATURE + body + "}").f.analyze(sizes={"N": 5, "M": 3})
    assert caught.value.line == 2 + body.count("\n")
    assert cure in caught.value.cure


def test_an_expression_of_sizes_stays_float32_unless_it_meets_a_double():
    kernel = polyevo.define(
        "def f(double(N) X) -> (Alone, Cast) { Alone = sqrt(N)  Cast(i) = X(i) * float(sqrt(N)) }"
    ).f
    alone, cast = kernel(DOUBLES)
    np.testing.assert_array_equal(alone, np.sqrt(np.float32(7)), strict=True)
    np.testing.assert_array_equal(cast, DOUBLES * float(alone), strict=True)


def test_a_quotient_is_followed_through_a_temporary():
    with pytest.raises(polyevo.ProgramError, match="floors") as caught:
        polyevo.define(SIGNATURE + "S +=! I(i)\nMean = S / N\nO(i) = X(i) - Mean }")
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("source", "inputs", "expected"),
    [
        ("def f(half(N) X) -> (O) { S +=! X(i)  O = log(S) }", (filled(1024, 128, np.float16), np.float16(64)), 2**-11),
        ("def f(double(N) X) -> (O) { O +=! X(i) / sqrt(N) }", (DOUBLES, np.float64(1)), 7**-0.5),
        (
            "def f(float(N) X, int8(N) A) -> (O) { S +=! A(i) * A(i)  O +=! X(i) * S + X(i) * (A(i) + A(i)) }",
            (filled(4, 1, np.float32), filled(4, 100, np.int8), np.float32(1)),
            40200,
        ),
    ],
)
def test_gradients_compute_as_their_programs_do(source, inputs, expected):
    np.testing.assert_allclose(polyevo.define(source).f.gradient()(*inputs).astype(float), expected, rtol=1e-14)


def test_lengths_that_disagree_are_refused_unless_the_shape_shows_it():
    x, y = filled(5, 1, np.float32), filled(3, 2, np.float32)

    def call(outputs, rest=""):
        return polyevo.define(f"def f(float(N) X, float(M) Y) -> ({outputs}) {{ T(i) = X(i) + Y(i) {rest} }}").f(x, y)

    with pytest.raises(polyevo.ProgramError, match="skips part of `X`"):
        call("float(N) T")
    assert call("T").tolist() == call("float(M) T").tolist() == [3, 3, 3]
    assert call("float(N) T", "where i in 0:M").tolist() == [3, 3, 3, 0, 0]
    assert call("O", "where i in 0:M  O +=! T(i)") == 9


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("O(k) +=! A(r, c) where k in 0:1", (1,)),
        ("T(r, c) +=! A(r, c + k) * K(k)  O(r, c) +=! T(r, c) + B(r)", (4, 7)),
        ("O(r, c) +=! A(r, 2 * c + k) / (1 * 2) where k in 0:2", (4, 4)),
        ("O(r) = 0.0 where exists B(r)  O(r) +=! A(r, c)", (4,)),
        ("O(r) = B(r)  O(r) += A(r, c)  O(r) = O(r) / (R * C)  O(r) *= 1 / (1 + exp(-B(r)))", (4,)),
        ("O(r, c) +=! c - K.0 >= 0 ? A(r, c - K.0) * K(k) : float(0) where c in 0:C", (4, 9)),
        ("O(r, c) = A(r / 2, int32((c + 0.5) / 2)) where c in 0:2 * C", (8, 18)),
    ],
)
def test_the_idioms_of_tensor_comprehensions_are_no_traps(body, shape):
    kernel = polyevo.define(f"def f(float(R, C) A, float(R) B, float(W) K) -> (O) {{ {body} }}").f
    assert kernel.reference(*(filled(each, 1, np.float32) for each in [(4, 9), 4, 3])).shape == shape
