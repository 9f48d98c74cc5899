"""Sizes that keep changing are opened with no request from the user, and shapes that stay hot are built exactly."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo._core.errors import InternalError
from polyevo._core.records import Configuration, TunedRange
from polyevo._core.settings import settings
from polyevo._kernel.opening import heat, router
from polyevo._kernel.opening.builder import BUILDER
from polyevo._kernel.symbolic import Symbolic
from polyevo._lookup.choice import Choice, remember
from polyevo._lookup.source import Source
from polyevo.dsl.workloads import workload_of
from polyevo.polyhedral import pipeline
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.call.arguments import read_inputs
from polyevo.runtime.device import host_device
from tests.api.programs import ADD, GATHER, MATMUL, floats, run_script
from tests.service.samples import eventually

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WINDOWS = """
def conv(float(N) X, float(K) W, int stride) -> (Y) { Y(i) +=! X(stride * i + k) * W(k) }
def prefix(float(T) X, int pos) -> (S) { S +=! X(t) where t in 0:pos }
def dot(float(N) X, float(M) Y) -> (S) { S +=! X(i) * Y(i) }
"""


def opened(source, **hints):
    ops = polyevo.define(source)
    kernel = ops[next(iter(ops))]
    kernel._open({name: Symbolic(1, None, hint) for name, hint in hints.items()})
    return kernel


def add_at(kernel, rows, columns=3):
    a = floats(rows, columns)
    assert_array_equal(kernel(a, a), 3 * a)


def running(kernel, *arguments):
    """The text of the binary that a plain call runs."""
    return kernel._executable_for(read_inputs(kernel._program, arguments).workload, None).generated.source


def outcome(function, *arguments):
    try:
        return function(*arguments).tolist()
    except polyevo.Error as error:
        return type(error), str(error)


def test_random_shapes_take_few_builds(compiler_runs):
    kernel = polyevo.define(MATMUL).matmul
    for rows, depth, columns in np.random.default_rng(0).integers(1, 150, (60, 3)).tolist():
        a, b = floats(rows, depth), floats(depth, columns)
        assert_array_equal(kernel(a, b), a @ b)
    assert compiler_runs() == 4


def test_sizes_that_start_to_change_in_turn_take_few_builds(compiler_runs):
    kernel = polyevo.define("def f(float(A, B, C) X) -> (Y) { Y(a, b, c) = 2 * X(a, b, c) }").f
    shape = [2, 2, 2]
    for axis in range(3):
        for shape[axis] in range(3, 23):
            assert_array_equal(kernel(x := floats(*shape)), 2 * x)
    assert compiler_runs() <= 8


def test_a_growing_constant_takes_few_builds_and_stops_at_the_tensors_end(compiler_runs):
    prefix, x = polyevo.define(WINDOWS).prefix, np.ones(3000, np.float32)
    assert [prefix(x, pos) for pos in range(0, 3001, 5)] == list(range(0, 3001, 5))
    assert compiler_runs() <= 5
    with pytest.raises(polyevo.ProgramError, match="that dimension has 3000 elements"):
        prefix(x, 3001)
    with pytest.raises(polyevo.ArgumentError, match="must fit in int32"):
        prefix(x, 2**40)


def test_declared_sizes_are_open_from_the_first_call_and_in_the_gradient(compiler_runs):
    kernel = opened(ADD, M=5)
    assert kernel._prepare(floats(5, 3), floats(5, 3))
    for rows in (5, 9, 2, 700):
        add_at(kernel, rows)
        a = floats(rows, 3)
        assert_array_equal(kernel.gradient()(a, a, a)[1], 2 * a)
    assert compiler_runs() == 2


def test_a_size_that_cannot_be_open_stays_fixed_and_the_others_open(compiler_runs):
    conv, w = opened(WINDOWS, N=20, stride=2), floats(3)
    assert not conv._prepare(floats(20), w, 2)
    for length in range(20, 40):
        for stride in (2, 3):
            x = floats(length)
            assert_array_equal(conv(x, w, stride), np.correlate(x, w)[::stride])
    assert compiler_runs() == 2


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("conv", [(9, 3, 1), (3, 3, 1), (2, 3, 1), (1, 3, 1), (5, 0, 1), (1, 1, 1), (4, 2, -1)]),
        ("prefix", [(9, 4), (4, 4), (3, 4), (3, 0), (0, 0), (3, -1)]),
        ("dot", [(5, 5), (5, 6), (6, 5), (1, 1), (0, 0), (0, 1)]),
    ],
)
def test_an_opened_kernel_accepts_and_refuses_what_a_fixed_one_does(name, calls):
    kernel, fixed = (polyevo.define(WINDOWS)[name] for _ in range(2))
    kernel._open(dict.fromkeys(("N", "K", "T", "M", "pos"), Symbolic(1, None, 8)))
    for sizes in calls:
        pairs = zip(kernel._program.parameters, sizes, strict=True)
        arguments = [floats(size) if parameter.rank else size for parameter, size in pairs]
        assert outcome(kernel, *arguments) == outcome(fixed.reference, *arguments)
    assert any(key.workload.ranges for key in kernel._slots)


def test_each_new_shape_is_checked_whatever_its_arrays(compiler_runs):
    kernel = opened(ADD, M=5, N=5)
    for rows, columns in [(4, 5), (6, 7), (1, 7), (7, 1), (8, 9), (1, 1), (3, 2)]:
        a, wide = floats(rows, columns), floats(rows, 2 * columns, seed=1)
        for b in (a, np.asfortranarray(a), wide[:, ::2], a[::-1], a.astype(">f4"), np.broadcast_to(a[0], a.shape)):
            assert_array_equal(kernel(a, b), a + 2 * b)
        for b, message in [(a.astype(np.int32), "type float32"), (wide, "must be N"), (a[0], "rank 2"), (1.0, "array")]:
            with pytest.raises(polyevo.ArgumentError, match=message):
                kernel(a, b)
    assert compiler_runs() == 2  # one for each layout


def test_a_subscript_is_checked_against_the_calls_own_extent():
    gather = opened(GATHER, V=8, N=8)
    for length in (9, 5):
        assert gather(np.arange(length, dtype=np.float32), np.array([length - 1])) == length - 1
        with pytest.raises(polyevo.BoundsError, match=f"subscript {length} .* whose extent is {length}"):
            gather(floats(length), np.array([length]))


def test_a_new_shape_asks_no_source_and_runs_no_inference_or_optimizer(monkeypatch):
    add_at(kernel := opened(ADD, M=5), 5)
    monkeypatch.setattr(Source, "_ask", None)
    monkeypatch.setattr("polyevo.dsl.specialize.size_program", None)
    monkeypatch.setattr(pipeline, "generate", None)
    for rows in range(1, 50):
        add_at(kernel, rows)


def test_ranges_that_do_not_build_give_way_to_exact_builds(home, monkeypatch):
    def generate(program, *arguments, real=pipeline.generate):
        if program.open_sizes:
            raise InternalError("refused")
        return real(program, *arguments)

    monkeypatch.setattr(pipeline, "generate", generate)
    kernel = opened(ADD, M=5)
    with pytest.warns(UserWarning, match="add is built for each shape") as caught:
        for rows in (4, 5, 6):
            add_at(kernel, rows)
    assert len(caught) == 1


def test_threads_that_race_on_new_shapes_build_once(compiler_runs):
    kernel = opened(ADD, M=5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda turn: add_at(kernel, 1 + turn % 50), range(400)))
    assert compiler_runs() == 1


def test_memory_stays_bounded_and_a_dropped_kernel_goes(monkeypatch):
    monkeypatch.setattr(router, "MAX_SERVED", 20)
    kernel = opened(ADD, M=5)
    for rows in range(1, 200):
        add_at(kernel, rows)
        assert len(kernel._warm.launchers) <= 20
        assert len(kernel._router("cpu", None)._served) <= 20
    reference = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert reference() is None


def test_a_tuned_range_serves_calls_by_its_rule_and_an_exact_result_wins(compiler_runs):
    program, disk = polyevo.define(ADD).add._program, DiskCache(settings().cache_dir)
    small, large, own = {"s0.vector": "none"}, {"s0.vectors": 2}, {"s0.vectors": 1}
    ranges = workload_of(program, {"M": (1, 100), "N": 40})
    rule = TunedRange(ranges, (Configuration(large, (((9, 100),),)), Configuration(small, (((1, 8),),))))
    remember(ranges, host_device(), Choice.within(rule, ranges), disk)
    remember(workload_of(program, {"M": 50, "N": 40}), host_device(), Choice("tuned", own), disk)

    kernel = polyevo.define(ADD).add
    for rows in range(1, 101):
        add_at(kernel, rows, 40)
    eventually(lambda: BUILDER.is_idle)  # no call waited for the exact result's build
    assert compiler_runs() == 3
    for rows, sizes, options in [(8, (1, 100), small), (9, (1, 100), large), (50, 50, own)]:
        expected = kernel.compile(sizes={"M": sizes, "N": 40}, options=options).source
        assert running(kernel, floats(rows, 40), floats(rows, 40)) == expected
    assert kernel.compile(floats(7, 40), floats(7, 40)).origin == "tuned"

    part = kernel.compile(sizes={"M": (2, 5), "N": 40})
    assert (part.origin, part.options["s0.vector"]) == ("tuned", "none")
    with pytest.raises(polyevo.ArgumentError, match="M from 2 to 5, but the call has M = 6"):
        add_at(part, 6, 40)


@pytest.fixture
def _quickly_hot(monkeypatch):
    monkeypatch.setattr(heat, "HOT_CALLS", 100)
    yield
    eventually(lambda: BUILDER.is_idle)


@pytest.mark.usefixtures("_quickly_hot")
def test_a_hot_shape_gets_its_own_binary_from_another_process(compiler_runs, monkeypatch):
    kernel, a = opened(ADD, M=5), floats(7, 3)
    add_at(kernel, 7)
    first = running(kernel, a, a)
    monkeypatch.setattr(pipeline, "generate", None)
    for _ in range(200):
        assert_array_equal(kernel(a, a), 3 * a)
    eventually(lambda: BUILDER.is_idle)
    assert compiler_runs() == 2
    assert not kernel._warm.launchers
    assert running(kernel, a, a) == kernel.compile(a, a).source != first
    assert running(kernel, a[1:], a[1:]) == first
    assert_array_equal(kernel(a, a), 3 * a)


@pytest.mark.usefixtures("_quickly_hot")
def test_without_refreshing_a_shape_keeps_its_first_binary(compiler_runs, monkeypatch):
    monkeypatch.setenv("POLYEVO_REFRESH_SECONDS", "0")
    kernel, a = opened(ADD, M=5), floats(7, 3)
    first = running(kernel, a, a)
    for _ in range(200):
        kernel(a, a)
    assert BUILDER.is_idle
    assert compiler_runs() == 1
    assert kernel.compile(a, a).source != first
    kernel.compile(sizes={"M": (6, 8), "N": 3})
    kernel._forget_calls()
    assert running(kernel, a, a) == first


@pytest.mark.slow
def test_sizes_far_from_the_plan_get_a_plan_of_their_own(home, monkeypatch):
    monkeypatch.setattr(heat, "HOT_SECONDS", 1e-9)
    kernel = opened(MATMUL, M=256)
    b = floats(64, 64)
    for rows in (256, 1, 2, 3):
        assert_array_equal(kernel(a := floats(rows, 64), b), a @ b)
    eventually(lambda: BUILDER.is_idle)
    assert sorted(key.typical for key in kernel._slots) == [(1,), (256,)]
    assert running(kernel, floats(4, 64), b) != running(kernel, floats(200, 64), b)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_fork_and_the_exit_in_the_middle_of_a_background_build(home):
    script = """
        import os, time, warnings
        from polyevo._kernel.opening.builder import BUILDER
        warnings.simplefilter("error", UserWarning)
        def heat(rows):
            a = np.ones((rows, 5), np.float32)
            assert all((matmul(a, a.T.copy()) == 5).all() for _ in range(1100))
        for rows in range(2, 6):
            matmul(np.ones((rows, 5), np.float32), np.ones((5, rows), np.float32))
        heat(9)
        if not (child := os.fork()):
            heat(10)
            while not BUILDER.is_idle:
                time.sleep(0.01)
            sys.exit(0 if any(key.workload.shapes[0] == (10, 5) for key in matmul._slots) else 1)
        assert os.waitpid(child, 0)[1] == 0
        while not BUILDER.is_idle:
            time.sleep(0.01)
        assert any(key.workload.shapes[0] == (9, 5) for key in matmul._slots)
        heat(11)
        while not BUILDER._child:
            time.sleep(0.001)
        print(BUILDER._child.pid)
    """
    assert not Path(f"/proc/{int(run_script(script))}").exists()
