import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import polyevo
from tests.api.programs import floats

kernel = polyevo.define("""
def f(int step, float scale, float(N) X, int8 shift, bool flip) -> (Y) {
    Y(i) = (flip ? -scale : scale) * X(step * i) + shift
}""").f
X = floats(12)
GOOD = {"step": 2, "scale": 0.5, "X": X, "shift": 1, "flip": False}


def test_each_call_sees_its_own_scalars():
    for _ in range(2):
        for step, scale, shift, flip in [
            (2, 0.5, 1, False),
            (2, 4.0, -128, True),
            (3, 4.0, 127, True),
            (3, 2, 0, True),
        ]:
            expected = (-scale if flip else scale) * X[::step] + shift
            assert_array_equal(kernel(step, scale, X, shift, flip), expected, strict=True)
    assert np.isnan(kernel(**{**GOOD, "scale": math.nan})).all()


def test_only_a_constant_makes_another_workload():
    compiled = kernel.compile(2, 0.5, X, 1, False)
    assert kernel.compile(2, 9.0, X, 5, True) is compiled
    assert kernel.compile(sizes={"N": 12}, constants={"step": 2}) is compiled
    with pytest.raises(polyevo.ArgumentError, match="`step` of f was compiled for the value 2, but has 3"):
        compiled(3, 0.5, X, 1, False)


def test_numpy_scalars_and_0d_arrays():
    expected = 0.5 * X[::2] + 1
    assert_array_equal(kernel(np.int64(2), np.float64(0.5), X, np.uint8(1), np.False_), expected)
    step, scale = np.array(2, np.int32), np.array(0.5, np.float32)
    for _ in range(2):
        assert_array_equal(kernel(step, scale, X, 1, False), expected)
    step[()], scale[()] = 3, 2
    assert_array_equal(kernel(step, scale, X, 1, False), 2 * X[::3] + 1)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("step", 2.0, "must be an integer"),
        ("step", True, "must be an integer"),
        ("step", 2**31, "must fit in int32"),
        ("scale", 1e39, "must fit in float32"),
        ("scale", 10**400, "must fit in float32"),
        ("scale", "1", "must be a number"),
        ("scale", 1j, "must be a number"),
        ("scale", None, "must be a number"),
        ("scale", np.array(0.5), "must have the type float32, but has float64"),
        ("scale", np.ones(1, np.float32), "must be a scalar"),
        ("shift", 128, "must fit in int8"),
        ("shift", 1.5, "must be an integer"),
        ("flip", 1, "must be True or False"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_nothing_is_cast_silently_even_on_a_warm_kernel(name, value, message):
    kernel(**GOOD)
    with pytest.raises(polyevo.ArgumentError, match=f"`{name}` of f {message}"):
        kernel(**{**GOOD, name: value})
