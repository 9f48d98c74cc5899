"""Products of bytes on AMX: natively where the processor has it, and elsewhere on an emulation."""

from pathlib import Path

import numpy as np
import pytest

from polyevo._core.records import Device
from polyevo.dsl.expectation import expect
from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.runtime.device import host_features
from tests.dsl.sizing import program
from tests.polyhedral.targets import NATIVE, Target
from tests.polyhedral.test_dots import PROGRAMS, at_sizes, extremes

AVX512 = Device("cpu", "test", "avx512", 1)


@pytest.fixture
def amx(tmp_path):
    flags = NATIVE, "-mamx-tile", "-mamx-int8"
    target = Target("avx512", ("gcc", *flags)).require()
    if "amx_int8" in host_features():
        return target
    target.compile(Path(__file__).with_name("amx.c").read_text(), "-c", "-o", tmp_path / "amx.o")
    return Target("avx512", ("gcc", *flags, f"-Wl,{tmp_path / 'amx.o'}"))


def verify(target, fixed, generated):
    inputs = list(extremes(fixed).values())
    output = np.zeros(fixed.tensors[fixed.outputs[0]].shape, np.int32)
    buffers = [each.tobytes() for each in (*inputs, output, np.array(generated.sizes, np.int64))]
    status, left = target.execute(generated.source, buffers)
    found = np.frombuffer(left, np.int32, output.size, sum(each.nbytes for each in inputs)).reshape(output.shape)
    assert "matrix_product" in generated.source and status == 0
    assert expect(fixed, inputs, work=None)[0].mismatch(found) is None


@pytest.mark.parametrize(
    ("name", "sizes", "genes"),
    [
        ("signed", {"M": 3, "N": 7, "K": 139}, {}),
        pytest.param("zero_points", {"M": 17, "N": 32, "K": 200}, {"s0.tile.i2": 32}, marks=pytest.mark.slow),
    ],
)
def test_products_are_exact(amx, name, sizes, genes):
    fixed = at_sizes(name, **sizes)
    verify(amx, fixed, generate(fixed, AVX512, {"s0.dot": 64, **genes}))


@pytest.mark.slow
def test_at_open_sizes_and_where_linux_refuses(amx, monkeypatch):
    opened = specialize_open(program(PROGRAMS["signed"]), {"M": (1, 8), "N": 5, "K": (4, 999)})
    generated = generate(opened, AVX512, {"s0.dot": 64, "s0.tile.i2": "all"})
    sizes = {"M": 7, "K": 70}
    fixed, generated = at_sizes("signed", N=5, **sizes), generated.at([sizes[name] for name, _ in opened.open_sizes])
    verify(amx, fixed, generated)
    monkeypatch.setenv("REFUSE_AMX", "1")
    verify(amx, fixed, generated)


def test_it_is_no_default():
    assert "matrix_product" not in generate(at_sizes("signed", M=64, N=64, K=256), AVX512, {}).source
