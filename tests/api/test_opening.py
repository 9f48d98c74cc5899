"""Sizes that keep changing are opened with no request from the user, and shapes that stay hot are built exactly."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo._kernel.opening.history import Symbolic
from tests.api.programs import ADD, MATMUL, floats

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def multiply(kernel, rows, depth, columns):
    a, b = floats(rows, depth), floats(depth, columns)
    assert_array_equal(kernel(a, b), a @ b)


def test_random_shapes_take_few_builds(compiler_runs):
    kernel = polyevo.define(MATMUL).matmul
    for sizes in np.random.default_rng(0).integers(1, 150, (60, 3)).tolist():
        multiply(kernel, *sizes)
    assert compiler_runs() == 4


def test_declared_sizes_are_open_from_the_first_call_and_in_the_gradient(compiler_runs):
    kernel = polyevo.define(ADD).add
    kernel._open({"M": Symbolic(2, None, 5)})
    assert kernel._prepare(floats(5, 3), floats(5, 3))
    for rows in (5, 9, 2, 700):
        a = floats(rows, 3)
        assert_array_equal(kernel(a, a), 3 * a)
        assert_array_equal(kernel.gradient()(a, a, a)[1], 2 * a)
    assert compiler_runs() == 2
