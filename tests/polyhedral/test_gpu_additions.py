"""Blocks, ragged ranges, places of extremes and bits as CUDA: their values at fixed and open sizes, and their maps."""

import re

import numpy as np
import pytest

from polyevo.dsl.specialize import specialize_open
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.cuda.parameters import Parameters
from tests.dsl.sizing import program, sized
from tests.polyhedral.gpu_harness import GPU, PROGRAMS, kernels_of, verify_generated

STARTS = [0, 0, 1, 70, 73, 60, 90]  # a long row, an empty one, and one that runs backwards
ROWS = {"R": 7, "Z": 90}
SPARSE = """def f(int(R) Start, int(Z) Column, float(Z) Value, float(N) X) -> (Y) {
    Y(r) +=! Value(j) * X(Column(j)) where j in Start(r):Start(r + 1) }"""
TRANSPOSED = """def f(int(R) Start, int(Z) Column, float(Z) Value, float(R - 1, D) G) -> (float(3, D) Y) {
    Y(Column(j), d) +=! Value(j) * G(r, d) where j in Start(r):Start(r + 1) }"""
HEAT = """def f(float(N) X, int steps) -> (U) {
    U(i) = X(i)
    for t in 0:steps {
        V(i) = i == 0 || i == N - 1 ? U(i) : (U(i - 1) + U(i) + U(i + 1)) / 4 where i in 0:N
        U(i) = V(i)
    }
}"""
PREFIXES = """def f(half(M, K) A, half(N, K) B) -> (float(M, N) Y) {
    for t in 0:3 { Z(m, n) +=! float(A(m, k)) * B(n, k) where k in 0:min(20 * t, K)  Y(m, n) = Y(m, n) + Z(m, n) } }"""
EMA = "def f(float(B, T) X) -> (Y) { Y(b, t) = X(b, t) + (t > 0 ? Y(b, t - 1) / 2 : 0) }"
WARPING = """def f(float(N) X, float(M) Z) -> (D) {
    D(i, j) = fabs(X(i) - Z(j)) + (i > 0 && j > 0 ? min(D(i - 1, j), min(D(i, j - 1), D(i - 1, j - 1))) : 0) }"""

ADDITIONS = {
    "sparse": (SPARSE, {**ROWS, "N": 3}),
    "transposed": (TRANSPOSED, {**ROWS, "D": 12}),
    "sampled": (
        """def f(int(R) Start, int(Z) Column, float(3, D) X, float(R - 1, D) G) -> (float(Z) Y) {
            Y(j) +=! X(Column(j), d) * G(r, d) where j in Start(r):Start(r + 1) }""",
        {**ROWS, "D": 40},
    ),
    "computed_offsets": (
        """def f(int(R) Length, float(Z) X) -> (Y) {
            Low(r) = 9 * Length(r)  High(r) = Low(r) + 4 * Length(r) + 1
            Y(r) max=! X(j) where j in Low(r):High(r) }""",
        {"R": 37, "Z": 40},
    ),
    "triangular_scatter": (
        "def f(float(N, N) A, int(N) I) -> (float(3) Y) { Y(I(k)) +=! A(i, k) where k in 0:i + 1 }",
        {"N": 21},
    ),
    "window": (
        "def f(float(N) X) -> (Y) { Y(i) +=! X(j) where i in 0:N, j in max(0, i - 3):min(i + 2, N) }",
        {"N": 70},
    ),
    "heat": (HEAT, {"N": 90, "steps": 7}),
    "recurrent_layer": (
        """def f(float(T, B, D) X, float(D, D) W) -> (float(T, B, D) H) { for t in 0:T {
            Z(b, n) +=! (t > 0 ? H(t - 1, b, k) : 0) * W(n, k) where b in 0:B
            H(t, b, n) = tanh(Z(b, n) + X(t, b, n)) } }""",
        {"T": 3, "B": 3, "D": 20},
    ),
    "own_rows": (
        """def f(float(N, N) L, float(N, M) B) -> (X) {
            X(n, m) = B(n, m)  for t in 0:N { X(t, m) += L(t, k) * X(k, m) / 8 where k in 0:t } }""",
        {"N": 9, "M": 21},
    ),
    "shrinking_axes": (
        """def f(float(N, N) X) -> (A) { A(i, j) = X(i, j)
            for k in 0:N { A(i, j) += A(i, k) * A(k, j) / 4 where i in k + 1:N, j in k + 1:N } }""",
        {"N": 7},
    ),
    "prefixes": (PREFIXES, {"M": 20, "N": 33, "K": 37}),
    "state": (EMA, {"B": 37, "T": 44}),
    "selective_scan": (
        """def f(float(T, D) U, float(D, N) A, float(T, N) C) -> (Y) {
            H(t, d, n) = (t > 0 ? A(d, n) * H(t - 1, d, n) : 0) + U(t, d)  Y(t, d) +=! H(t, d, n) * C(t, n) }""",
        {"T": 21, "D": 5, "N": 6},
    ),
    "long_scan": (EMA, {"B": 2, "T": 1100}),
    "wavefront": (WARPING, {"N": 37, "M": 52}),
    "places": (
        "def f(int(B, V) X, float(B, V) F) -> (I, J) { I(b) argmax=! X(b, v)  J(v) argmin=! F(b, v) }",
        {"B": 5, "V": 300},
    ),
    "bits": (
        """def f(int(N) A, uint64(N) U) -> (L, R, W, B) {
            L(i) = A(i) - 1 << i - 3  R(i) = A(i) - 2 >> i - 3  W(i) = ~U(i) >> uint64(i) ^ 5 & U(i) << uint64(i)
            B(i) = (A(i) > 0) ^ (U(i) > 0) | ~(A(i) > 1) & (i > 9) }""",
        {"N": 70},
    ),
}
QUICK = "sparse", "sampled", "heat", "own_rows", "selective_scan", "bits"
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("is_open", "seed"), [(False, None), pytest.param(False, 1, marks=slow), pytest.param(True, None, marks=slow)]
)
@pytest.mark.parametrize("name", [name if name in QUICK else pytest.param(name, marks=slow) for name in ADDITIONS])
def test_values(name, is_open, seed):
    source, sizes = ADDITIONS[name]
    built = fixed = sized(source, **sizes)
    if is_open:
        built = specialize_open(program(source), {size: (2, value + 50) for size, value in sizes.items()})
    generated = generate(built, GPU, {} if seed is None else Space(built, GPU).sample(seed))
    verify_generated(fixed, generated.at([sizes[size] for size, _ in built.open_sizes]), Start=STARTS)


def launches_of(generated, arguments):
    parameters = Parameters(generated, arguments)
    return [number for number, _ in parameters.launches([0] * parameters.count)]


@pytest.mark.parametrize("threads", [1, 32, 128])
def test_a_gene_gives_a_ragged_row_any_number_of_threads(threads):
    fixed, genes = sized(SPARSE, **ROWS, N=3), {"s0.x": "i1", "s0.threads.i1": threads, "s0.split": 1}
    assert kernels_of(fixed, genes)[0][0].plan.mappings[0].sharers == threads
    verify_generated(fixed, generate(fixed, GPU, genes), Start=STARTS)


def test_by_default_longer_rows_get_more_threads_and_adjacent_ones():
    def mapping(length):
        return kernels_of(sized(SPARSE, R=100_001, Z=100_000 * length, N=100_000), {})[0][0].plan.mappings[0]

    short, long = mapping(4), mapping(256)
    assert short.sharers < 32 <= long.sharers and next(iter(long.spreads)) == "i1"


def test_a_ragged_scatter_spreads_over_blocks_unless_it_must_be_deterministic():
    large = sized(TRANSPOSED, R=10_001, Z=200_000, D=4)
    assert max(launch.grid[0] for launch in generate(large, GPU, {}).launches) >= GPU.threads
    small = sized(TRANSPOSED, **ROWS, D=4)
    generated = verify_generated(small, generate(small, GPU, {"s0.deterministic": True}), Start=STARTS)
    assert "atomicAdd(" not in generated.source


@pytest.mark.parametrize("steps", [6, 7])
def test_short_steps_share_one_launch_and_the_host_follows_their_swaps(steps):
    fixed = sized(HEAT, N=90, steps=steps)
    for is_one_block, launches in (True, 3), (False, 2 + steps):
        generated = verify_generated(fixed, generate(fixed, GPU, {"s1.depth": 1, "s2.one_block": is_one_block}))
        assert len(launches_of(generated, 2)) == launches


def test_a_wavefront_is_one_launch_until_its_fronts_are_too_long_for_a_block():
    short, long = (len(launches_of(generate(sized(WARPING, N=n, M=n), GPU, {}), 3)) for n in (1000, 40_000))
    assert short <= 2 and long >= 2 * 40_000 - 1


@slow
def test_steps_that_run_together_stay_in_shared_memory():
    for size in 1 << 16, 1 << 22:
        generated = generate(sized(HEAT, N=size, steps=80), GPU, {})
        assert generated.workspace_bytes == 2 * 4 * size and len(launches_of(generated, 2)) <= 22


def test_a_recurrence_along_memory_moves_whole_vectors():
    source = generate(sized(EMA, B=1 << 15, T=1024), GPU, {"s0.warp_scan": False}).source
    assert "= pv_vector<4>(t0[" in source and "  pv_vector<4>(t1[" in source


PACKED = """def f(float(K) X, uint8(N, H) W, float(N, G) Scale) -> (Y) {
    Y(n) +=! X(k) * float((k % 2 == 0 ? W(n, k / 2) % 16 : W(n, k / 2) / 16) - 8) * Scale(n, k / 64) where k in 0:K }"""


def test_packed_weights_come_in_vectors_and_are_unpacked_in_registers():
    source = generate(sized(PACKED, K=4096, N=11008, H=2048, G=64), GPU, {}).source
    assert re.search(r"Vector<u8, (4|8)> v\d+ = pv_vector<.>\(t1\[", source) and "_tile" not in source


@pytest.mark.parametrize("length", [704, pytest.param(696, marks=slow), pytest.param(701, marks=slow)])
def test_packed_weights_with_whole_and_ragged_vectors(length):
    fixed = sized(PACKED, K=length, N=5, H=352, G=11)
    genes = {"variant": "as_written", "s0.x": "i1", "s0.threads.i1": 32, "s0.registers.i1": 16, "s0.shared0": False}
    verify_generated(fixed, generate(fixed, GPU, genes), W=np.random.default_rng(0).integers(256, size=(5, 352)))


def test_a_range_that_may_be_empty_keeps_its_tensor_cores():
    assert "mma.sync" in generate(sized(PREFIXES, M=64, N=64, K=64), GPU, {}).source


def test_open_rows_are_read_in_vectors_where_a_call_allows():
    source = PROGRAMS["half_product"][0]
    generated = generate(specialize_open(program(source), dict.fromkeys("MNK", (1, 4096))), GPU, {})
    _, *kernels = generated.source.split("__global__")
    for sizes, is_aligned in ({"M": 19, "K": 40, "N": 24}, True), ({"M": 16, "K": 36, "N": 24}, False):
        at = verify_generated(sized(source, **sizes), generated.at(list(sizes.values())))
        (number,) = launches_of(at, 4)
        assert "pv_mma" in kernels[number] and ("pv_copy" in kernels[number]) == is_aligned


def test_an_open_stride_of_whole_vectors_needs_no_second_kernel():
    source = "def f(float(B, S, 64) X, float(B) A) -> (Y) { Y(s, b, d) = A(b) * X(b, s, d) }"
    generated = generate(specialize_open(program(source), {"B": (8, 64), "S": (512, 4096)}), GPU, {})
    assert len(generated.launches) == 1 and "pv_vector<4>(t0[" in generated.source


def test_wide_ranges_keep_the_tiles_of_their_usual_sizes():
    source, usual = "def f(float(M, N) X) -> (Y) { Y(n, m) = X(m, n) }", {"M": 2048, "N": 2048}
    narrow, wide = (
        generate(specialize_open(program(source), dict.fromkeys("MN", (1, most)), typical=usual), GPU, {})
        for most in (4096, 1 << 24)
    )
    grids = [[grid for _, grid in Parameters(each.at([2048, 2048]), 2).launches([0] * 9)] for each in (narrow, wide)]
    assert grids[0] == grids[1] and np.prod(grids[0]) >= 128
    verify_generated(sized(source, M=37, N=70), wide.at([37, 70]))
