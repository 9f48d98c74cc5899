"""A process that meets ever new shapes stays within bounds."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo._kernel import slots
from tests.api.programs import ADD, floats, run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


def libraries():
    return {line.split(None, 5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if "-scratch-" in line}


def check(add, size):
    a = floats(3, size)
    if isinstance(add, polyevo.Kernel):
        add.compile(a, a)  # or else it would open the size
    assert_array_equal(add(a, a), 3 * a)


@pytest.fixture
def _few(monkeypatch):
    monkeypatch.setattr(slots, "MAX_WORKLOADS", 4)


@pytest.mark.usefixtures("_few")
def test_what_is_evicted_is_unloaded_but_not_what_is_used_or_held():
    add, hot, before = polyevo.define(ADD).add, polyevo.define(ADD).add, libraries()
    held = add.compile(floats(3, 101), floats(3, 101))
    check(hot, 102)
    first = hot.compile(floats(3, 102), floats(3, 102))
    for size in range(103, 112):
        check(add, size)
        check(hot, 102)
        assert len(libraries() - before) <= 5
    check(held, 101)
    assert hot.compile(floats(3, 102), floats(3, 102)) is first
    del add, hot, held, first
    gc.collect()
    assert not libraries() - before


@pytest.mark.usefixtures("_few")
def test_threads_go_on_while_their_shapes_are_evicted():
    add = polyevo.define(ADD).add
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: check(add, 103 + turn % 7), range(200)))


@pytest.mark.slow
def test_a_process_without_mappings_is_told_so():
    if int(Path("/proc/sys/vm/max_map_count").read_text()) > 2**21:
        pytest.skip("there are too many to use up")
    script = """
        import contextlib, gc, mmap
        a, held = np.ones((3, 3), np.float32), []
        matmul(a, a)
        matmul.compile(a, a, options=matmul.space(a, a).sample(1))
        gc.collect()
        with contextlib.suppress(OSError):
            while True:
                held.append(mmap.mmap(-1, 1))
        del held[-3:]
        try:
            matmul.compile(a, a, options=matmul.space(a, a).sample(1))
        except polyevo.Error as error:
            del held
            print(error)
    """
    assert "memory mappings that vm.max_map_count allows" in run_script(script)
