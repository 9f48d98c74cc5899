"""The simulator on text with faults planted in it, and its models of CUDA's operations against NumPy."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from polyevo._core.errors import SimulationError
from polyevo._core.settings import settings
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize
from polyevo.polyhedral.cuda.support import support_for
from polyevo.polyhedral.generated import Generated, Launch, Parameter
from polyevo.runtime.arrays.families import NUMPY
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.loading import load_executable
from polyevo.runtime.targets import find_target
from tests.cuda import planted
from tests.language.cases import f32

A, B = f32(planted.M, planted.K), f32(planted.N, planted.K)


def simulate(program, generated, *inputs):
    (checked,) = load_programs(program).values()
    sized = specialize(checked, [array.shape for array in inputs])
    outputs = {name: np.empty(sized.tensors[name].shape, sized.tensors[name].dtype.numpy) for name in sized.outputs}
    load_executable(sized, generated, find_target("cuda-sim"), DiskCache(settings().cache_dir)).run(
        inputs, outputs, NUMPY
    )
    return tuple(outputs.values())


def test_the_text_without_a_fault_is_right():
    np.testing.assert_allclose(simulate(planted.SOURCE, planted.product(), A, B)[0], A @ B.T, atol=1e-5)


STORE = "C[at] = sums[at];"
FAULTS = {
    "lost barrier after a write": (("__syncthreads(); /* filled */", ""), r"a race: .* of shared memory"),
    "lost barrier after a read": (("__syncthreads(); /* used */", ""), "a race"),
    "warp barrier for a block": (("__syncthreads(); /* filled */", "__syncwarp();"), "a race"),
    "conditional barrier": (
        ("__syncthreads(); /* used */", "__syncthreads(); if (y < 4 && start == 32) __syncthreads();"),
        "reach one barrier",
    ),
    "early return": (("float sum = 0;", "float sum = 0; if (m >= M) return;"), "reach one barrier"),
    "divergent shuffle": (("if (m < M) sums", "if (x) sum += __shfl_xor_sync(~0u, 0, 1); if (m < M) sums"), "lanes"),
    "read past an input": (("m < M ? A", "1 ? A"), r"reads 4 bytes at offset 3200 of `A`, which has 3200.*\n +9: tile"),
    "read before an input": (("B + n * K", "B - 1 + n * K"), "offset -4 of `B`"),
    "write past the workspace": (("if (m < M) sums", "sums"), "writes 4 bytes at offset 1936 of the workspace"),
    "wild write": ((STORE, "C[at + (1ll << 42)] = 0;"), "out of bounds"),
    "write to an input": (("float sum = 0;", "float sum = *(float *)A = 0;"), "writes to `A`, which is an input"),
    "too little shared memory": (("", "", 508), "of shared memory, which has 508"),
    "read before shared memory": (("sum = 0;", "sum = 0 * ((float *)pv_shared)[-1];"), "-4 of shared memory"),
    "index past a row": (("k < 8", "k < 9"), "outside its array"),
    "misaligned vector": ((STORE, "C[at] = __ldg((const float4 *)(sums + at)).x;"), "misaligned"),
    "two threads, one element": ((STORE, "C[at / 2] = sums[at];"), "byte 0 of `C`, which thread 0 wrote"),
    "sum without an atomic": ((STORE, f"{STORE} if (!threadIdx.x) *C += 1;"), "which another block wrote"),
    "unwritten element": ((STORE, f"if (at != 77) {STORE}"), r"1 of the elements of `C` are never written.*\(3, 5\)"),
    "poison behind fmax": ((STORE, "C[at] = fmaxf(sums[at], sums[-1]);"), "memory that was not written"),
    "overflow": ((STORE, "C[at] = at * 100000000;"), "signed product overflows"),
    "division by zero": ((STORE, "C[at] = 1 / at;"), "by zero"),
    "past the launch bounds": (("", "", 512, (8, 8, 2)), "128 threads"),
    "static shared memory": (("float sum = 0;", "__shared__ float sum;"), "cannot build"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault):
    arguments, message = FAULTS[fault]
    with pytest.raises(SimulationError, match=message):
        simulate(planted.SOURCE, planted.product(*arguments), A, B)


def test_a_launch_must_fit_its_kernel():
    right = planted.product()
    for change, message in [({"parameters": ()}, "takes 24 bytes"), ({"grid": (1, 65_536, 1)}, "the grid")]:
        with pytest.raises(SimulationError, match=message):
            simulate(planted.SOURCE, replace(right, launches=(replace(right.launches[0], **change),)), A, B)


def one_block(parameters, body, threads=32, shared_bytes=0):
    kernel = f'extern "C" __global__ void k({parameters}) {{ int t = threadIdx.x; {body} }}'
    text = f"{support_for(kernel)}\n{kernel}"
    tensors = tuple(Parameter("tensor", at) for at in range(parameters.count("*")))
    return Generated(text, (), 0, (Launch("k", (1, 1, 1), (threads, 1, 1), shared_bytes, tensors),))


@pytest.mark.parametrize(("name", "numpy"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_16_bit_floats_convert_as_numpys_do(name, numpy):
    every = np.arange(1 << 16, dtype=np.uint16).view(numpy)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        halfway = wide / 2 + np.roll(wide, 1) / 2
        x = np.concatenate([wide, halfway, np.nextafter(halfway, np.inf), np.float32([65_520, 3.4e38, 1e-45])])
        expected = x.astype(numpy)
    body = f"for (int i = t; i < {x.size}; i += 32) Z[i] = pv_from_{name}(Y[i] = pv_to_{name}(X[i]));"
    program = f"def f(float(N) X) -> (Y, Z) {{ Y(i) = {name}(X(i))\n Z(i) = X(i) }}"
    narrow, widened = simulate(program, one_block("const float *X, u16 *Y, float *Z", body), x)
    np.testing.assert_array_equal(narrow.view(np.uint16)[~np.isnan(x)], expected.view(np.uint16)[~np.isnan(x)])
    np.testing.assert_array_equal(widened, expected.astype(np.float32))


COPY = "def f(float(N) X) -> (Y) { Y(i) = X(i) }"
PIPELINE = """float *s = (float *)pv_shared;
pv_copy<16>(s + 4 * t, X + 4 * t, t < 31);
pv_commit();
pv_commit();
pv_wait<1>(); __syncthreads();
for (int i = t; i < 124; i += 32) Y[i] = s[123 - i] + s[127];"""


def test_an_asynchronous_copy_lands_at_the_wait():
    def run(old="", new=""):
        text = one_block("const float *X, float *Y", PIPELINE.replace(old, new), shared_bytes=512)
        return simulate(COPY, text, np.arange(124, dtype=np.float32))[0]

    assert run().tolist() == list(range(124))[::-1]
    with pytest.raises(SimulationError, match=r"written|race"):
        run("wait<1>", "wait<2>")
    with pytest.raises(SimulationError, match="a race"):
        run("pv_wait<1>(); __syncthreads();", "__syncthreads(); pv_wait<1>();")
    with pytest.raises(SimulationError, match="offset 496 of `X`"):
        run("t < 31", "true")


MATRICES = """u32 *s = (u32 *)pv_shared, w[4];
for (int i = t; i < 128; i += 32) s[127 - i] = 0;
__syncwarp();
pv_load_matrices(w, s + 4 * t);
float c[4] = {};
pv_mma_f16_f16(c[0], c[1], c[2], c[3], w, w[0], w[1]);"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("s + 4 * t", "s + 2 * t", "multiple of 16 bytes"),
        ("s + 4 * t", "s + 4 * t + 4", "out of bounds"),
        ("__syncwarp();", "", "a race"),
        ("pv_mma", "if (t) pv_mma", "do not all reach"),
    ],
)
def test_faults_around_tensor_cores(old, new, message):
    text = one_block("const float *X, float *Y", MATRICES.replace(old, new), shared_bytes=512)
    with pytest.raises(SimulationError, match=message):
        simulate(COPY, text, np.zeros(1, np.float32))


def test_atomics_may_meet_and_shuffles_cross_lanes():
    body = """if (t < 2) Y[t] = 0;
    __syncthreads();
    float sum = X[t];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (t % 32 == 5) atomicAdd(Y, sum);
    atomicAdd(Y + 1, X[t]);"""
    text = one_block("const float *X, float *Y", body, threads=96)
    (y,) = simulate("def f(float(N) X) -> (Y) { Y(j) +=! X(i) where j in 0:2 }", text, np.arange(96, dtype=np.float32))
    assert y.tolist() == [4560, 4560]
