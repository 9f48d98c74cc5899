"""Every case, through the public interface: by the reference, with the default options, and with random ones."""

import numpy as np
import pytest

import polyevo
from tests.language.additions import ADDITIONS, REFUSED_ADDITIONS
from tests.language.calls import CALLS
from tests.language.cases import CASES, REFUSED, f32, i32
from tests.language.corrections import CORRECTED
from tests.language.more_cases import MORE_CASES
from tests.language.recurrences import RECURRENCES

every_case = pytest.mark.parametrize(
    "case", CASES + MORE_CASES + CORRECTED + RECURRENCES + ADDITIONS + CALLS, ids=lambda case: case.name
)
pytestmark = pytest.mark.filterwarnings("ignore:.*missing `!`", "ignore:overflow encountered")


def as_tuple(result):
    return tuple(map(np.asarray, result if isinstance(result, tuple) else (result,)))


def assert_right(case, result, has_own_types=True):
    for actual, expected in zip(as_tuple(result), as_tuple(case.expected(*case.inputs)), strict=True):
        assert actual.shape == expected.shape
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected, strict=True)
            continue
        assert actual.dtype == (expected.dtype if has_own_types else np.float64)
        tolerance = 1e-13 if expected.dtype == np.float64 else 5e-5
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)


def assert_right_with_random_options(case, seed):
    kernel = polyevo.define(case.source).f
    compiled = kernel.compile(*case.inputs, options=kernel.space(*case.inputs).sample(seed))
    first = as_tuple(compiled(*case.inputs))
    assert_right(case, first)
    for _ in range(3):
        assert [each.tobytes() for each in as_tuple(compiled(*case.inputs))] == [each.tobytes() for each in first]


@every_case
def test_reference(case):
    assert_right(case, polyevo.define(case.source).f.reference(*case.inputs), has_own_types=False)


@every_case
def test_default_options(case):
    assert_right(case, polyevo.define(case.source).f(*case.inputs))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_random_options_give_the_same_right_bits_on_every_run(case):
    assert_right_with_random_options(case, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
@every_case
def test_more_random_options(case, seed):
    assert_right_with_random_options(case, seed)


@pytest.mark.parametrize(("source", "inputs", "line", "word"), REFUSED + REFUSED_ADDITIONS)
@pytest.mark.parametrize("way", ["__call__", "reference"])
def test_refused(source, inputs, line, word, way):
    with pytest.raises(polyevo.ProgramError) as caught:
        getattr(polyevo.define(source).f, way)(*inputs)
    assert caught.value.line == line
    assert word in f"{caught.value.message} {caught.value.cure}"


STRAYS = [
    ("def f(float(N) X, int(B) I) -> (Y) { Y(b) = X(I(b)) }", 5),
    ("def f(float(N) X, int(B) I) -> (Y) { Y(b) = I(b) < N ? X(I(b)) : 0 }", -1),
    ("def f(float(N) X, int(B) I) -> (float(N) Y) { Y(I(b)) +=! 1 }", 5),
    ("def f(float(N) X, int(B) I) -> (Y) { Y(b) = X(b * b) + I(b) }", 9),
]


@pytest.mark.parametrize("way", ["__call__", "reference"])
@pytest.mark.parametrize(("source", "stray"), STRAYS)
def test_a_subscript_outside_its_tensor_raises(source, stray, way):
    with pytest.raises(polyevo.BoundsError, match=str(stray)):
        getattr(polyevo.define(source).f, way)(f32(5), i32(0, 4, stray, 1))


def test_a_reduction_without_reset_starts_from_out():
    kernel = polyevo.define("def f(float(R, C) X) -> (S) { S(r) += X(r, c) }").f
    out = np.array([10, 20], np.float32)
    kernel(np.ones((2, 3), np.float32), out=out)
    assert out.tolist() == [13, 23]
