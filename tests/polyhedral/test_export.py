"""One exported function serves ranges of sizes, in C and in CUDA."""

import ctypes
import shlex
import shutil

import numpy as np
import pytest

from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.export import Implementation, export
from polyevo.polyhedral.pipeline import generate
from tests.api.programs import run
from tests.cuda.exported import SimulatedLauncher, needs_nvcc
from tests.dsl.sizing import program
from tests.polyhedral.gpu_harness import GPU, PROGRAMS
from tests.polyhedral.harness import DEVICE
from tests.polyhedral.test_gpu_additions import HEAT

STRICT = "-Wall", "-Wextra", "-Werror"
on_both = pytest.mark.parametrize(
    "device", [DEVICE, pytest.param(GPU, marks=[pytest.mark.slow, needs_nvcc])], ids=["c", "cuda"]
)

# It has an open constant, a check, a workspace, an output whose shape is a quotient, and two sizes that must agree.
SOURCE = """def f(float(M, K) A, float(L) V, int(N) I, int shift) -> (Y, Z) {
    T(m) +=! A(m, k) * V(k)
    Y(n) = T(I(n) + shift)
    Z(m) = T(2 * m) + T(2 * m + 1)
}"""
RANGES = {"M": (2, 300), "K": (1, 70), "L": (1, 70), "N": 3, "shift": (-1, 1)}


def written(folder, opened, variants, device):
    exported = export(opened, variants, device, None, [])
    for name, text in exported.files.items():
        (folder / name).write_text(text)
    return exported


def built(folder, opened, variants, device):
    """The exported function, which takes integers and arrays."""
    exported = written(folder, opened, variants, device)
    if device is GPU:
        return SimulatedLauncher(folder / "f.cu", exported.function, [each.generated for each in variants])
    run([*shlex.split(exported.command.replace("-c ", "-shared -fPIC -o f.so ")), *STRICT, "-lm"], cwd=folder)
    function = ctypes.CDLL(str(folder / "f.so"))[exported.function]
    return lambda *arguments: function(
        *(ctypes.c_int64(each.ctypes.data if isinstance(each, np.ndarray) else each) for each in arguments)
    )


@on_both
def test_one_function_serves_the_ranges_and_refuses_the_rest(device, tmp_path):
    opened = specialize_open(program(SOURCE), RANGES)
    small = ((2, 9), (1, 70), (1, 70), (-1, 1))
    variants = [
        Implementation(generate(opened, device, {})),
        Implementation(generate(opened, device, {"s0.split": 2}), [small]),
    ]
    function, wrong_sizes = built(tmp_path, opened, variants, device), -1 if device is GPU else -2

    def call(m, k, length, shift, ids=(1, 1, 1)):
        a, v = np.arange(m * k, dtype=np.float32).reshape(m, k) % 7, np.arange(length, dtype=np.float32) % 5
        y, z = np.full(3, 77, np.float32), np.full(m // 2, 77, np.float32)
        status = function(m, k, length, shift, a, v, np.int32(ids), y, z)
        if status == 0:
            t = a @ v
            assert y.tolist() == t[np.add(ids, shift)].tolist()
            assert z.tolist() == (t[0 : m - 1 : 2] + t[1::2]).tolist()
            assert device is DEVICE or set(function.ran) == {int(m <= 9)}
        assert status >= 0 or set(y) == {77}
        return status

    assert call(2, 1, 1, 0) == call(9, 33, 33, -1) == call(10, 7, 7, 1, (8, -1, 3)) == call(300, 70, 70, 0) == 0
    assert call(9, 5, 5, 1, (0, 8, 0)) == call(40, 5, 5, -1, (0, 1, 2)) == 1
    assert {call(1, 5, 5, 0), call(301, 5, 5, 0), call(8, 5, 5, 2), call(8, 5, 6, 0), call(8, 6, 5, 0)} == {wrong_sizes}
    header = (tmp_path / "f.h").read_text()
    for words in "M, from 2 to 300", "float32[M / 2]", "1: a subscript of T was outside 0:M", "K - L is below", "bytes":
        assert words in header


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [["cc", "-march=native", "-fopenmp"], ["clang"]], ids=" ".join)
def test_the_c_has_no_warnings(compiler, tmp_path):
    if not shutil.which(compiler[0]):
        pytest.skip(f"no {compiler[0]}")
    for name in "half_product", "softmax", "scatter", "transpose":
        source, sizes, _ = PROGRAMS[name]
        opened = specialize_open(program(source), dict.fromkeys(sizes, (3, 100)))
        written(tmp_path, opened, [Implementation(generate(opened, DEVICE, {}))], DEVICE)
        run([*compiler, *STRICT, "-O1", "-c", "f.c"], cwd=tmp_path)


@on_both
def test_steps_and_their_swaps_are_exported(device, tmp_path):
    opened = specialize_open(program(HEAT), {"N": (3, 200), "steps": (-1, 20)})
    genes = [{"s1.depth": 1, "s2.one_block": True}, {"s1.depth": 2, "s2.one_block": False}]
    variants = [Implementation(generate(opened, device, each), [((100, 200), (-1, 20))]) for each in genes]
    function = built(tmp_path, opened, variants, device)
    for n, steps in (3, -1), (40, 3), (41, 4), (100, 0), (120, 5), (131, 6):
        x, u = np.arange(n, dtype=np.float32) % 5, np.empty(n, np.float32)
        assert function(n, steps, x, u) == 0
        for _ in range(steps):
            x[1:-1] = (x[:-2] + x[1:-1] + x[2:]) / 4
        assert u.tolist() == x.tolist()


def test_each_configuration_keeps_its_own_pack_of_a_frozen_input(tmp_path):
    source = "def f(float(M, K) A, frozen float(N, K) B) -> (C) { C(m, n) +=! A(m, k) * B(n, k) }"
    opened = specialize_open(program(source), {"M": (20, 200), "N": 64, "K": 48})
    generated = generate(opened, DEVICE, {})
    function = built(tmp_path, opened, [Implementation(generated), Implementation(generated, [((100, 200),)])], DEVICE)
    b, kept = np.arange(64 * 48, dtype=np.float32).reshape(64, 48) % 7, np.zeros(2, np.uintp)
    for m, filled in (30, [True, False]), (41, [True, False]), (150, [True, True]):
        a, c = np.arange(m * 48, dtype=np.float32).reshape(m, 48) % 5, np.empty((m, 64), np.float32)
        assert function(m, a, b, c, kept) == 0
        assert c.tolist() == (a @ b.T).tolist()
        assert kept.astype(bool).tolist() == filled


def test_a_function_refuses_the_sizes_at_which_a_subscript_would_leave_its_tensor(tmp_path):
    source = "def f(float(T) X, int pos) -> (Y) { Y +=! X(t) where t in 0:pos }"
    opened = specialize_open(program(source), {"T": (1, 50), "pos": (1, 50)})
    function = built(tmp_path, opened, [Implementation(generate(opened, DEVICE, {}))], DEVICE)
    x, y = np.ones(7, np.float32), np.zeros(1, np.float32)
    assert (function(7, 7, x, y), function(7, 8, x, y), y[0]) == (0, -2, 7)
