"""Short ways to plan a program for a GPU, and to run its CUDA on the simulator against the reference."""

import numpy as np

from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo.dsl.expectation import expect
from polyevo.dsl.sized import identity
from polyevo.polyhedral.analysis import sets
from polyevo.polyhedral.cuda.emit.lowering import lower_kernel
from polyevo.polyhedral.cuda.versions import KernelVersion
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.schedule.isl_ast import generate_loops
from polyevo.runtime.arrays import families
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.simulator.simulation import simulate
from tests.dsl.sizing import sized
from tests.polyhedral.harness import arrays_for, trees_of

GPU = Device("cuda", "test", "sm_90", 132)

# Each with the sizes at which its tiles divide evenly, and with ragged ones.
PROGRAMS = {
    "product": (
        """def f(float(M, K) A, float(K, N) B, float(N) C) -> (Y) {
            Y(m, n) +=! A(m, k) * B(k, n); Y(m, n) = Y(m, n) + C(n) }""",
        {"M": 32, "N": 64, "K": 64},
        {"M": 19, "N": 27, "K": 45},
    ),
    "min_plus": (
        "def f(float(B, M, K) A, float(B, N, K) C) -> (Y) { Y(b, m, n) min=! A(b, m, k) + C(b, n, k) }",
        {"B": 2, "M": 16, "N": 16, "K": 48},
        {"B": 3, "M": 13, "N": 10, "K": 22},
    ),
    "half_product": (
        """def f(half(M, K) A, half(N, K) B, half(N) C) -> (Y) {
            Z(m, n) +=! A(m, k) * B(n, k); Y(m, n) = fmax(Z(m, n) + C(n), 0) }""",
        {"M": 64, "N": 64, "K": 96},
        {"M": 37, "N": 50, "K": 70},
    ),
    "bfloat_batches": (
        "def f(bfloat16(B, K, M) A, bfloat16(B, K, N) C) -> (Y) { Y(b, n, m) +=! A(b, k, m) * C(b, k, n) }",
        {"B": 2, "M": 32, "N": 16, "K": 64},
        {"B": 3, "M": 21, "N": 18, "K": 35},
    ),
    "half_convolution": (
        "def f(half(C, W) X, half(F, C, R) K) -> (Y) { Y(f, w) +=! X(c, 2 * w + r) * K(f, c, r) }",
        {"C": 16, "W": 65, "F": 16, "R": 3},
        {"C": 3, "W": 60, "F": 11, "R": 19},
    ),
    "padded_convolution": (
        """def f(float(C, H, W) X, float(F, C, R, R) K) -> (Y) {
            Y(f, h, w) +=! (h + r >= 1 && h + r <= H && w + s >= 1 && w + s <= W ? X(c, h + r - 1, w + s - 1) : 0)
                * K(f, c, r, s) where h in 0:H, w in 0:W }""",
        {"C": 4, "H": 8, "W": 16, "F": 8, "R": 3},
        {"C": 3, "H": 7, "W": 11, "F": 5, "R": 3},
    ),
    "flipped_convolution": (
        "def f(float(C, W) X, float(F, C, R) K) -> (Y) { Y(f, w) +=! X(c, 2 * w - r + R - 1) * K(f, c, r) }",
        {"C": 4, "W": 68, "F": 8, "R": 5},
        {"C": 3, "W": 50, "F": 5, "R": 7},
    ),
    "softmax": (
        """def f(float(R, C) X) -> (Y) {
            Top(r) max=! X(r, c); E(r, c) = exp(X(r, c) - Top(r)); Sum(r) +=! E(r, c); Y(r, c) = E(r, c) / Sum(r) }""",
        {"R": 8, "C": 256},
        {"R": 11, "C": 203},
    ),
    "attention": (
        """def f(half(B, S, D) Q, half(B, T, D) K, float(B, T, D) V) -> (Y) {
            Score(b, s, t) +=! Q(b, s, d) * K(b, t, d); Top(b, s) max=! Score(b, s, t)
            Y(b, s, d) +=! (Score(b, s, t) - Top(b, s)) * V(b, t, d) }""",
        {"B": 2, "S": 16, "T": 32, "D": 16},
        {"B": 2, "S": 13, "T": 21, "D": 10},
    ),
    "two_layers": (
        """def f(float(B, N) X, float(O, N) U, float(P, O) V) -> (Y) {
            H(b, o) +=! X(b, n) * U(o, n); Y(b, p) +=! fmax(H(b, o), 0) * V(p, o) }""",
        {"B": 16, "N": 32, "O": 16, "P": 8},
        {"B": 13, "N": 21, "O": 18, "P": 5},
    ),
    "columns": (
        "def f(float(R, C) X) -> (S, Y) { S(c) +=! X(r, c); Y +=! X(r, c) * X(r, c) }",
        {"R": 256, "C": 16},
        {"R": 301, "C": 7},
    ),
    "triangle": (
        "def f(float(N, N) A, float(N, M) B) -> (Y) { Y(i, j) +=! A(i, k) * B(k, j) where k in 0:i + 1 }",
        {"N": 32, "M": 16},
        {"N": 21, "M": 9},
    ),
    "gathered_product": (
        "def f(float(V, K) E, int(M) I, float(N, K) W) -> (Y) { Y(m, n) +=! E(I(m), k) * W(n, k) }",
        {"V": 5, "M": 16, "N": 16, "K": 32},
        {"V": 3, "M": 11, "N": 7, "K": 18},
    ),
    "codebook": (
        "def f(float(M, K) X, int(N, K) Code, float(3, 4) Book) -> (Y) { Y(m, n) +=! X(m, k) * Book(Code(n, k), 0) }",
        {"M": 16, "N": 16, "K": 32},
        {"M": 11, "N": 7, "K": 20},
    ),
    "scatter": (
        """def f(float(N, D) X, int(N) I) -> (float(3, D) Y, float(3) Z) {
            Y(I(n), d) +=! X(n, d); Z(I(n)) max=! Y(0, d) * X(n, d) }""",
        {"N": 64, "D": 16},
        {"N": 45, "D": 7},
    ),
    "transposed_convolution": (
        "def f(float(C, W) X, float(C, F, R) K) -> (float(F, 64) Y) { Y(f, 2 * w + r) +=! X(c, w) * K(c, f, r) }",
        {"C": 32, "W": 16, "F": 8, "R": 4},
        {"C": 13, "W": 11, "F": 5, "R": 3},
    ),
    "half_padded_relu": (
        """def f(half(C, W) X, half(F, C, R) K) -> (Y) {
            Y(f, w) +=! (w + r >= 1 && w + r <= W ? fmax(X(c, w + r - 1), 0) : 0) * K(f, c, r) where w in 0:W }""",
        {"C": 16, "W": 32, "F": 16, "R": 3},
        {"C": 19, "W": 21, "F": 11, "R": 3},
    ),
    "transpose": (
        "def f(float(M, N) X, half(N, M) H) -> (Y, Z) { Y(n, m) = X(m, n) + H(n, m); Z(n, m) = Y(n, m) > 0 }",
        {"M": 32, "N": 48},
        {"M": 18, "N": 37},
    ),
}


def program_named(name, *, ragged=False):
    source, *sizes = PROGRAMS[name]
    return sized(source, **sizes[ragged])


def kernels_of(program, genes):
    """Each kernel's loop IR, and where the buffers are."""
    with sets.compiling():
        trees = trees_of(program, genes, GPU)
        kernels = [lower_kernel(KernelVersion(each.layout, {}), generate_loops(each.tree), [], 0) for each in trees]
        return kernels, {buffer: home for each in trees for buffer, home in each.layout.homes.items()}


def verify(program, genes):
    """Assert that the simulated CUDA agrees with the reference, and return it."""
    return verify_generated(program, generate(program, GPU, genes))


def simulated(program, generated, inputs):
    outputs = {
        name: np.empty(program.tensors[name].shape, program.tensors[name].dtype.numpy) for name in program.outputs
    }
    for name, output in outputs.items():
        if (tensor := program.tensors[name]).carried:
            output[...] = identity(tensor.carried, tensor.dtype)
    simulate(program, generated, GPU, DiskCache(settings().cache_dir)).run(inputs, outputs, families.NUMPY)
    return outputs.values()


def verify_generated(program, generated, **given):
    arrays = arrays_for(program, **given)
    inputs = [arrays[name] for name in program.inputs]
    outputs = simulated(program, generated, inputs)
    for wanted, output in zip(expect(program, inputs, {}, work=None), outputs, strict=True):
        assert wanted.informative > 0.9
        assert wanted.mismatch(output) is None, wanted.mismatch(output)
    return generated
