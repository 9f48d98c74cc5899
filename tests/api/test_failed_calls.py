"""What a `BoundsError` leaves in `out=`."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import polyevo
from tests.api.programs import floats

SCATTER = "def f(float(N) X, int8(N) I, float(M) Like) -> (float(M) O) { O(I(n)) += X(n) }"
SHIFTED = "def f(float(N) X, int8(N) I, float(M) Like) -> (float(M) O) { O(I(n) - 1) += X(n) }"
LOOKUP = "def f(float(N) X, int8(N) I, float(M) Like) -> (float(M) O) { O(I(n)) max= X(I(n)) }"
GOOD = np.int8([1, 2, 2, 3])


def check_refused(call, out, *arguments):
    before = np.array(np.asarray(out))
    with pytest.raises(polyevo.BoundsError):
        call(*arguments, out=out)
    assert_array_equal(np.asarray(out), before)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("size", [5, 100_000])
@pytest.mark.parametrize(("source", "stray"), [(SCATTER, -1), (SHIFTED, 0), (LOOKUP, 4)])
def test_a_reduction_leaves_out_as_it_was(source, stray, size, kind):
    kernel, x, like = polyevo.define(source).f, kind(np.float32([10, 20, 30, 40])), kind(floats(size))
    for _ in "cold", "warm":
        check_refused(kernel, out := kind(floats(size)), x, kind(np.int8([1, 2, stray, 3])), like)
        kernel(x, kind(GOOD), like, out=out)
        assert np.count_nonzero(np.asarray(out) != floats(size)) == 3


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_so_does_one_that_is_strided_or_overlaps_an_input(target):
    x, bad = floats(4) + 20, np.int8([1, 2, 4, 3])
    compiled = polyevo.define(SCATTER).f.compile(x, bad, x, target=target)
    for out in floats(4), floats(8)[::2], x:
        check_refused(compiled, out, x, bad, x)


def test_a_later_statement_that_fails_undoes_the_earlier_ones():
    source = "def f(float(N) X, int8(N) I) -> (float(N) A, S) { A(n) += X(n)  S += X(I(n)) }"
    outs = floats(4), np.array(7, np.float32)
    with pytest.raises(polyevo.BoundsError):
        polyevo.define(source).f(floats(4) + 20, np.int8([0, 1, 2, 9]), out=outs)
    assert (outs[0].tolist(), outs[1]) == (floats(4).tolist(), 7)


def test_a_few_updates_do_not_copy_a_large_table():
    kernel, x, table = polyevo.define(SCATTER).f, floats(4), floats(100_000)
    kernel(x, GOOD, table, out=(out := table.copy()))
    tracemalloc.start()
    try:
        kernel(x, GOOD, table, out=out)
        assert tracemalloc.get_traced_memory()[1] < table.nbytes / 10
    finally:
        tracemalloc.stop()
