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
