"""Threads that take each other's tasks."""

import ctypes

import numpy as np
import pytest

from polyevo.polyhedral.cpu.emit.support import support_for
from polyevo.runtime.building.toolchain import find_toolchain

# The first thread waits until the others have ended, so they must take its share.
CODE = """
void run(i64 count, int threads, int waits, i32 *turns, i32 *takers) {
  i64 shares[threads][16], ended = 0;
  for (int each = 0; each < threads; each++) shares[each][0] = shares[each][1] = 0;
#pragma omp parallel num_threads(threads)
  {
    while (waits && THREAD == 0 && __atomic_load_n(&ended, __ATOMIC_ACQUIRE) < TEAM_SIZE - 1) {}
    polyevo_progress progress = {0};
    for (i64 task; (task = next_task_i64(shares, count, &progress)) >= 0;) {
      __atomic_fetch_add(turns + task, 1, __ATOMIC_RELAXED);
      takers[task] = THREAD;
    }
    __atomic_fetch_add(&ended, 1, __ATOMIC_RELEASE);
  }
}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    find_toolchain().compile(support_for(CODE) + CODE, path := tmp_path_factory.mktemp("tasks") / "tasks.so")
    function = ctypes.CDLL(str(path)).run

    def run(count, threads, waits):
        turns, takers = np.zeros((2, count + 1), np.int32)
        function(
            ctypes.c_int64(count), threads, waits, *(ctypes.c_void_p(each.ctypes.data) for each in (turns, takers))
        )
        assert turns.tolist() == [1] * count + [0]
        return takers[:count]

    return run


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_each_task_runs_once(run, threads):
    for count in 0, 1, 2, 5, 64, 10_001:
        run(count, threads, waits=False)


def test_the_share_of_a_thread_that_is_held_up_goes_to_the_others(run):
    assert 0 not in run(100, 3, waits=True)
