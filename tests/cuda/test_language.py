"""The whole language as CUDA, under default and random options: on the simulator, and on the GPU where there is one."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import polyevo
from benchmarks.gpu.workloads import GPU_SUITE, small_inputs
from polyevo._core.errors import SimulationError
from polyevo._core.settings import settings
from polyevo.dsl.builtins import BUILTINS
from polyevo.runtime.arrays.families import NUMPY
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.gpu import usable_gpus
from polyevo.runtime.loading import load_executable
from tests.language.additions import ADDITIONS
from tests.language.cases import CASES, f32, i32
from tests.language.more_cases import MORE_CASES
from tests.language.recurrences import RECURRENCES
from tests.language.test_builtins import assert_builtins_agree
from tests.language.test_cases import STRAYS, as_tuple, assert_right
from tests.language.test_examples import EXAMPLES, FILES

pytestmark = pytest.mark.filterwarnings("ignore:.*missing `!`", "ignore:overflow encountered")
slow = pytest.mark.slow


@pytest.fixture(
    params=["cuda-sim", *["cuda"] * bool(usable_gpus())], ids={"cuda-sim": "simulated", "cuda": "on_gpu"}.get
)
def target(request):
    return request.param


def built(kernel, inputs, target, seed):
    options = None if seed is None else kernel.space(*inputs, target=target).sample(seed)
    return kernel.compile(*inputs, target=target, options=options)


@pytest.mark.parametrize("seed", [None, pytest.param(0, marks=slow), pytest.param(1, marks=slow)])
@pytest.mark.parametrize("case", CASES + MORE_CASES + RECURRENCES + ADDITIONS, ids=lambda case: case.name)
def test_case(case, seed, target):
    assert_right(case, built(polyevo.define(case.source).f, case.inputs, target, seed)(*case.inputs))


@slow
@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_example(path, seed, target):
    inputs, peer = EXAMPLES[path.stem]
    results = built(polyevo.load(path)[path.stem], inputs, target, seed)(*inputs)
    for actual, expected in zip(as_tuple(results), as_tuple(peer(*inputs)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=5e-5, atol=5e-5, strict=True)


@slow
@pytest.mark.parametrize("seed", [None, 0, 1])
@pytest.mark.parametrize("workload", GPU_SUITE, ids=lambda workload: workload.name)
def test_the_suite_at_small_sizes(workload, seed, target):
    inputs = small_inputs(workload)
    tolerance = 1e-4 if inputs[0].dtype == torch.float32 else 1e-2
    results = built(workload.kernel(), inputs, target, seed)(*inputs)
    torch.testing.assert_close(results, workload.peer(*inputs), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=slow)])
def test_builtins(dtype, target):
    assert_builtins_agree(dtype, list(BUILTINS), target)


@pytest.mark.parametrize(("source", "stray"), STRAYS)
def test_a_subscript_outside_its_tensor_raises(source, stray, target):
    inputs = f32(5), i32(0, 4, stray, 1)
    with pytest.raises(polyevo.BoundsError, match=str(stray)):
        polyevo.define(source).f.compile(*inputs, target=target)(*inputs)


def test_a_deterministic_scatter_gives_the_same_bits_without_atomics(target):
    kernel = polyevo.define("def f(float(N) X, int(N) I) -> (float(3) Y) { Y(I(n)) +=! X(n) }").f
    inputs = f32(500), np.arange(500, dtype=np.int32) % 3
    assert "atomicAdd(" in kernel.compile(*inputs, target=target).source
    compiled = kernel.compile(*inputs, target=target, options={"s0.deterministic": True})
    assert "atomicAdd(" not in compiled.source
    assert len({compiled(*inputs).tobytes() for _ in range(3)}) == 1
    np.testing.assert_allclose(compiled(*inputs), kernel.reference(*inputs), atol=1e-4)


def test_faults_planted_in_generated_text_are_caught():
    inputs = f32(67, 131), f32(131, 37)
    kernel = polyevo.define(CASES[0].source).f
    options = {"s0.shared0": True, "s0.shared1": True, "s0.buffers": 1}
    compiled = kernel.compile(
        *inputs, target="cuda-sim", options=kernel.compile(*inputs, target="cuda-sim").options | options
    )
    sized, right = compiled._executable.sized, compiled._executable.generated

    def run(generated):
        executable = load_executable(sized, generated, compiled._target, DiskCache(settings().cache_dir))
        executable.run(inputs, {"C": np.empty((67, 37), np.float32)}, NUMPY)

    barriers = list(re.finditer(r"__syncthreads\(\);", right.source))
    assert barriers
    with pytest.raises(SimulationError, match="a race"):
        run(replace(right, source=right.source.replace(barriers[0][0], "", len(barriers))))
    smaller = tuple(replace(launch, shared_bytes=launch.shared_bytes // 2) for launch in right.launches)
    with pytest.raises(SimulationError, match=r"out of bounds: .* of shared memory"):
        run(replace(right, launches=smaller))
    with pytest.raises(SimulationError, match=r"out of bounds: .* of `[ABC]`"):
        run(replace(right, source=re.sub(r"\b67\b", "68", re.sub(r"\b66\b", "67", right.source))))
