"""Each call is made twice: the first takes every check, and the second the warm path."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polyevo
from polyevo.runtime.cuda import driver, nvrtc
from polyevo.runtime.cuda.gpu import all_gpus
from tests.cuda.device.libraries import library_named

SOURCE = """
def scale(float a, float(M, N) X) -> (Y) { Y(m, n) = a * X(m, n) + n }
def flip(float(M, N) X) -> (Y) { Y(m, n) = X(M - 1 - m, N - 1 - n) }
def shares(float(M, N) X) -> (Y, Total) {
    Column(n) +=! X(m, n)
    Row(m) +=! X(m, n) * Column(n)
    Y(m, n) = Row(M - 1 - m) + Column(N - 1 - n)
    Total +=! Row(m)
}
def gather(float(N) X, int(B) I) -> (Y) { Y(b) = X(I(b)) }
def greatest(float(M, N) X) -> (Y) { Y(m) max= X(m, n) }
def count(int n) -> (Y) { Y(i) = 2 * i where i in 0:n }
def smooth(float(N) X, int steps) -> (U) {
    U(i) = X(i)
    for t in 0:steps { V(i) = (i > 0 ? U(i - 1) : t) + U(i) where i in 0:N  U(i) = V(i) }
}
def segments(int(R) Start, float(Z) X) -> (Y) { Y(r) +=! X(j) where j in Start(r):Start(r + 1) }
"""
X = np.arange(48, dtype=np.float32).reshape(6, 8) % 7
TWICE = range(2)

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `!`")


@pytest.fixture
def ops():
    return polyevo.define(SOURCE)


def assert_equal(library, results, expected):
    for result, wanted in zip(
        *(each if isinstance(each, tuple) else (each,) for each in (results, expected)), strict=True
    ):
        np.testing.assert_array_equal(library.get(result), wanted)


def test_numpy_arrays_are_copied_in_and_out(ops):
    x = np.asfortranarray(X)
    compiled = ops.scale.compile(2.0, x, target="cuda")
    assert "__global__" in compiled.source
    for factor, each in (2.0, x), (np.float32(3), X), (0.5, np.repeat(X, 2, axis=1)[:, ::2]):
        np.testing.assert_array_equal(compiled(factor, each), (factor * X + np.arange(8)).astype("f4"), strict=True)
    for result, expected in zip(ops.shares.compile(X, target="cuda")(X), ops.shares(X), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)
    out = np.full(6, 5.5, np.float32)
    pickle.loads(pickle.dumps(ops.greatest.compile(X, target="cuda")))(X - 1, out=out)
    assert set(out) == {5.5}
    with pytest.raises(polyevo.BoundsError, match="subscript 8"):
        ops.gather.compile(X[0], ids := np.array([1, 8], np.int32), target="cuda")(X[0], ids)


def test_outputs_are_of_the_inputs_kind(ops, library):
    x = library.put(X)
    for factor in 2.0, 3.0, library.put(np.float32(4)), library.put(np.float32(5)), np.array(6, np.float32):
        y = ops.scale(factor, x)
        assert type(y) is type(x)
        assert_equal(
            library, y, (factor if isinstance(factor, float | np.ndarray) else library.get(factor)) * X + np.arange(8)
        )
    for _ in TWICE:
        assert_equal(library, ops.shares(x), ops.shares(X))
        assert_equal(library, ops.greatest(library.put(X - 9)), X.max(1) - 9)
        assert_equal(library, ops.flip(library.put(X[:0])), X[:0])
    assert "__global__" in ops.flip.compile(x).source
    np.testing.assert_array_equal(ops.flip.reference(x[1:, ::2]), X[1:, ::2][::-1, ::-1])


def test_views_of_any_strides_and_alignment(ops, library):
    whole = np.arange(7 * 9, dtype=np.float32).reshape(7, 9)
    views = [lambda a: a[:6], lambda a: a[1:], lambda a: a.T, lambda a: a[::2, 1:8], lambda a: a[1:].T]
    for view in views:
        for _ in TWICE:
            assert_equal(library, ops.flip(view(library.put(whole))), view(whole)[::-1, ::-1])
            out, expected = library.put(whole), whole.copy()
            view(expected)[...] = view(-whole)[::-1, ::-1]
            ops.flip(library.put(view(-whole)), out=view(out))
            assert_equal(library, out, expected)


def test_out_may_be_an_input_or_carry_a_start(ops, library):
    for _ in TWICE:
        x, spare = library.put(X), library.put(X)
        assert ops.flip(x, out=spare) is spare
        ops.flip(x, out=x)
        assert_equal(library, (x, spare), (X[::-1, ::-1],) * 2)
        starts = np.arange(12, dtype=np.float32)
        ops.greatest(library.put(X), out=(out := library.put(starts))[::2])
        starts[::2] = np.maximum(starts[::2], X.max(1))
        assert_equal(library, out, starts)
    assert_equal(library, ops.count(3, out=library.put(np.zeros(3, ops.count(3).dtype))), [0, 2, 4])
    assert ops.count.reference(library.put(np.int32(3))).tolist() == [0, 2, 4]


def test_a_subscript_out_of_bounds_raises_and_harms_nothing(ops, library):
    x = library.put(X[1])
    for _ in TWICE:
        assert_equal(library, ops.gather(x, library.put(np.array([7, 0], np.int32))), X[1, [7, 0]])
        with pytest.raises(polyevo.BoundsError, match="subscript -3 is out of bounds for dimension 0 of `X`"):
            ops.gather(x, library.put(np.array([7, -3], np.int32)))


def test_arrays_in_different_places_are_refused(ops, library):
    x, ids = library.put(X[0]), np.zeros(2, np.int32)
    with pytest.raises(polyevo.ArgumentError, match=r"`I` of gather is on the CPU, but .* on GPU 0"):
        ops.gather(x, ids)
    with pytest.raises(polyevo.ArgumentError, match=r"`out` .* is on the CPU"):
        ops.flip(library.put(X), out=X.copy())
    with pytest.raises(polyevo.ArgumentError, match=r"`out` .* is on GPU 0"):
        ops.flip(X, out=library.put(X))
    with pytest.raises(polyevo.ArgumentError, match="compiled for 'cpu', but its arguments are on GPU 0"):
        ops.flip.compile(X)(library.put(X))
    with pytest.raises(polyevo.ArgumentError, match="must have the type float32"):
        ops.flip(library.put(X.astype(np.float64)))


def test_two_libraries_do_not_mix(ops, streaming):
    with pytest.raises(polyevo.ArgumentError, match="pycuda's"):
        ops.gather(streaming.put(X[0]), library_named("PyCuda").put(np.zeros(2, np.int32)))


def test_each_gpu_runs_its_own_arrays_and_the_current_one_stays(ops, library):
    if len(all_gpus()) < 2:
        pytest.skip("there is one GPU")
    for gpu in 0, 1, 0, 1:
        x = library.put(X + gpu, gpu)
        before = driver.current_context()
        results = ops.shares(x)
        assert driver.current_context() == before
        assert_equal(library, results, ops.shares(X + gpu))


def test_work_goes_on_the_callers_stream(ops, streaming):
    for factor in 1, 2, 3:
        x, later = streaming.put(0 * X), streaming.put(factor * X)
        with streaming.side_stream():
            streaming.assign_late(x, later)
            results = ops.shares(x), ops.flip(x[:, ::2])
            assert_equal(streaming, results[0], ops.shares(factor * X))
            assert_equal(streaming, results[1], factor * X[:, ::2][::-1, ::-1])


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_captured_call_replays_on_new_values(ops, streaming, is_warm):
    x = streaming.put(X)
    if is_warm:
        ops.shares(x)
    results, replay = streaming.capture(lambda: (*ops.shares(x), ops.scale(2.0, x[:, 1:]), ops.greatest(x)))
    for factor in 2, 3:
        streaming.assign_late(x, streaming.put(factor * X))
        ops.scale(9.0, ops.shares(streaming.put(X))[0][:, 1:])  # must take neither its workspace nor its scalar
        replay()
        expected = *ops.shares(factor * X), ops.scale(2.0, factor * X[:, 1:]), factor * X.max(1)
        assert_equal(streaming, results, expected)


def test_a_replays_fault_is_raised_by_the_next_call(ops, streaming):
    x, right = streaming.put(X[1]), streaming.put(np.array([1, 2], np.int32))
    ids = streaming.put(np.array([3, 4], np.int32))
    y, replay = streaming.capture(lambda: ops.gather(x, ids))
    replay()
    assert_equal(streaming, (y, ops.gather(x, right)), (X[1, 3:5], X[1, 1:3]))
    streaming.assign_late(ids, streaming.put(np.array([3, 99], np.int32)))
    replay()
    with pytest.raises(polyevo.BoundsError, match="a replay of a captured graph, the subscript 99"):
        ops.gather(x, right)
    assert_equal(streaming, ops.gather(x, right), X[1, 1:3])


@pytest.mark.parametrize("by_option", [False, True])
def test_deferred_checks_never_wait_and_a_later_call_of_any_size_raises(streaming, monkeypatch, by_option):
    if not by_option:
        monkeypatch.setenv("POLYEVO_DEFER_CHECKS", "1")
    ops = polyevo.define(SOURCE, defer_checks=by_option)
    gather = ops.gather.compile(sizes={"N": (1, 50), "B": 2}, target="cuda")
    short, long = streaming.put(X[1]), streaming.put(X.ravel())
    right, wrong = (streaming.put(np.array([1, each], np.int32)) for each in (2, 9))
    gather(short, right)
    called, call = [], driver.call
    monkeypatch.setattr(driver, "call", lambda name, *arguments: called.append(name) or call(name, *arguments))
    results = gather(long, wrong), gather(short, wrong)
    assert "cuStreamSynchronize" not in called
    assert_equal(streaming, results[0], X.ravel()[[1, 9]])
    with pytest.raises(polyevo.BoundsError, match=r"in an earlier call, .* the subscript 9 .* of `X`\n"):
        gather(long, right)
    assert_equal(streaming, gather(short, right), X[1, 1:3])


def test_one_binary_takes_grids_and_workspace_from_each_call(ops, library):
    compiled = ops.shares.compile(sizes={"M": (1, 300), "N": (1, 300)}, target="cuda")
    for shape in (1, 1), (70, 12), (5, 131), (70, 12):
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 3
        assert_equal(library, compiled(library.put(x)), ops.shares.reference(x))
    with pytest.raises(polyevo.ArgumentError, match="N from 1 to 300"):
        compiled(library.put(np.zeros((2, 301), np.float32)))


@pytest.mark.parametrize("dtype", ["float16", "int8", "float32"])
def test_tensor_cores_take_either_operand_transposed(dtype):
    sums = "int" if dtype == "int8" else "float"
    source = f"""relaxed def f(T(M, K) A, T(N, K) B, T(K, M) C, T(K, N) D) -> (Y, Z) {{
        Y(m, n) +=! {sums}(A(m, k)) * {sums}(B(n, k))  Z(m, n) +=! {sums}(C(k, m)) * {sums}(D(k, n)) }}"""
    kernel = polyevo.define(source.replace("T(", f"{dtype}(")).f
    a, b = (np.random.default_rng(rows).integers(-128, 128, (rows, 80)) for rows in (48, 32))
    inputs = [np.ascontiguousarray(each, dtype) for each in (a, b, a.T, b.T)]
    compiled = kernel.compile(*inputs, target="cuda")
    assert compiled.source.count("  pv_mma_") == 2
    np.testing.assert_array_equal(compiled(*inputs), [a @ b.T] * 2)


def test_a_view_of_a_new_shape_is_copied_without_the_compiler(ops, streaming, monkeypatch):
    compiled = ops.flip.compile(sizes={"M": (1, 9), "N": (1, 9)}, target="cuda")
    compiled(streaming.put(X)[:, ::2])
    monkeypatch.delattr(nvrtc, "compile_cubin")
    assert_equal(streaming, compiled(streaming.put(X)[1:, ::3]), X[1:, ::3][::-1, ::-1])


def test_steps_are_launched_in_turn_and_can_be_captured(ops, streaming):
    compiled = ops.smooth.compile(sizes={"N": (1, 99)}, constants={"steps": (0, 9)}, target="cuda")
    x = streaming.put(X.ravel())
    for steps in 0, 3, 3, 4:
        assert_equal(streaming, compiled(x, steps), ops.smooth.reference(X.ravel(), steps))
    results, replay = streaming.capture(lambda: (compiled(x, 5), ops.smooth(x, 3)))
    for factor in 2, 3:
        streaming.assign_late(x, streaming.put(factor * X.ravel()))
        replay()
        assert_equal(streaming, results, tuple(ops.smooth.reference(factor * X.ravel(), n) for n in (5, 3)))
    np.testing.assert_array_equal(compiled(X[1], 7), ops.smooth.reference(X[1], 7))


def test_a_range_that_leaves_its_tensor_raises(ops, library):
    x = library.put(X[0])
    for _ in TWICE:
        assert_equal(library, ops.segments(library.put(np.int32([0, 3, 3, 8])), x), [3, 0, 18])
        with pytest.raises(polyevo.BoundsError, match="subscript 8 is out of bounds for dimension 0 of `X`"):
            ops.segments(library.put(np.int32([0, 3, 3, 2**31 - 1])), x)


def test_threads_share_a_kernel(ops):
    compiled = ops.shares.compile(X, target="cuda")
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda factor: compiled(factor * X)[1], range(12)))
    assert totals == [ops.shares(factor * X)[1] for factor in range(12)]


def run_script(module, body):
    start = f"import os, numpy as np, polyevo, pycuda.{module}, pycuda.gpuarray\nops = polyevo.define({SOURCE!r})\n"
    start += "x = pycuda.gpuarray.to_gpu(np.eye(2, 3, dtype='f4'))\n"
    return subprocess.run(
        [sys.executable, "-Wignore::DeprecationWarning", "-c", start + body], capture_output=True, text=True
    )


FORK = """
print(ops.flip(x).get()[1, 2], flush=True)
if not os.fork():
    try:
        ops.flip(x)
    except polyevo.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_process_ends_cleanly_and_its_fork_is_told_why_it_fails():
    done = run_script("autoprimaryctx", FORK)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("1.0\n") and "spawn" in done.stdout


def test_another_context_is_refused():
    assert "import pycuda.autoprimaryctx" in run_script("autoinit", "ops.flip(x)").stderr
