"""A large workspace is kept between calls."""

import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import polyevo

SOURCE = """
def through(float(N) X, int64(K) At) -> (Y) {
    T(i) = 2 * X(i)
    Y(k) = T(At(k))
}"""
AT = np.array([0, 5, 70_000])


def compiled():
    return polyevo.define(SOURCE).through.compile(sizes={"N": (1, 1 << 24), "K": 3}, options={"s0.inline": False})


def test_later_calls_fault_in_no_pages():
    through, x = compiled(), np.ones(12_000_000, np.float32)
    assert through._executable.generated.workspace_bytes > x.nbytes
    through(x, AT)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for turn in range(20):
        assert_array_equal(through(x[turn:], AT), [2, 2, 2])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 400  # even huge pages would take 23 a call


def test_threads_never_share_one():
    through = compiled()

    def check(turn):
        x = np.full(80_000 + 9_000 * (turn % 7), turn, np.float32)
        assert_array_equal(through(x, AT), [2 * turn] * 3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(300)))
