"""Products on tensor cores: their values in every layout, their banks, and what works on their accumulators."""

import re

import numpy as np
import pytest

import polyevo
from benchmarks.gpu.sass import bank_conflicts
from polyevo.polyhedral.cuda.machine import Gpu
from polyevo.polyhedral.cuda.plan.products import usable_product
from polyevo.polyhedral.pipeline import generate, prepare
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import GPU, kernels_of, program_named, verify

slow = pytest.mark.slow
SHAPE = "warps.rows", "warps.columns", "fragments.rows", "fragments.columns", "fragments.depth", "buffers"


def shaped(*counts):
    return {"s0.tensor_cores": True, "s0.split": 1} | {f"s0.{g}": count for g, count in zip(SHAPE, counts, strict=True)}


def product(types, left, right):
    one, other = types.split()
    sums = "int" if "int" in one else "float"
    return f"""{"relaxed " * (one == "float")}def f({one}({left.upper()}) A, {other}({right.upper()}) B) -> (Y) {{
        Y(m, n) +=! {sums}(A({left})) * {sums}(B({right})) }}"""


@pytest.mark.parametrize(
    ("counts", "sizes"),
    [
        ((2, 2, 2, 1, 2, 3), (64, 32, 256)),
        pytest.param((1, 1, 1, 1, 1, 1), (16, 16, 64), marks=slow),
        pytest.param((1, 4, 2, 4, 4, 2), (32, 256, 256), marks=slow),
    ],
)
@pytest.mark.parametrize(("left", "right"), [("m, k", "n, k"), ("k, m", "k, n")])
@pytest.mark.parametrize("types", ["half half", "int8 uint8", "float float"])
def test_every_layout_is_exact_and_free_of_bank_conflicts(types, left, right, counts, sizes):
    source, rng = product(types, left, right), np.random.default_rng(0)
    sizes = dict(zip("MNK", sizes, strict=True))
    fixed = sized(source, **sizes)
    a, b = (rng.integers(-128, 128, t.shape).astype(t.dtype.numpy) for t in map(fixed.tensors.get, "AB"))
    compiled = polyevo.define(source).f.compile(a, b, target="cuda-sim", options=shaped(*counts))
    assert "mma.sync" in compiled.source
    np.testing.assert_array_equal(
        compiled(a, b), np.einsum(f"{left},{right}".replace(", ", ""), a * 1.0, b * 1.0, dtype="d")
    )
    passes, conflicts = bank_conflicts(fixed, compiled._executable.generated, 0)
    assert passes and not conflicts


def test_conflicts_are_seen_where_rows_share_their_banks():
    fixed = program_named("product")
    genes = {"s0.shared0": True, "s0.x": "i0", "s0.threads.i0": 32, "s0.threads.i2": 1, "s0.registers.i2": 32}
    padded, plain = (bank_conflicts(fixed, generate(fixed, GPU, genes | {"s0.pad": p}), 0)[1] for p in (True, False))
    assert padded < plain


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "half_product",
        *(pytest.param(n, marks=slow) for n in ("bfloat_batches", "half_convolution", "half_padded_relu")),
    ],
)
def test_16_bit_contractions(name, ragged):
    assert "mma.sync" in verify(program_named(name, ragged=ragged), {}).source


@pytest.mark.parametrize(
    ("types", "sizes"), [("uint8 int8", (37, 21, 70)), pytest.param("float float", (19, 44, 27), marks=slow)]
)
def test_ragged_tiles_are_padded(types, sizes):
    fixed = sized(product(types, "k, m", "k, n"), **dict(zip("MNK", sizes, strict=True)))
    assert "mma.sync" in verify(fixed, shaped(2, 1, 1, 2, 1, 2)).source


@pytest.mark.parametrize(("own", "sums", "instruction"), [("int8", "int", "s8.s8"), ("half", "float", "f16.f16")])
def test_packed_weights_are_unpacked_for_the_tensor_cores(own, sums, instruction):
    source = f"""def f({own}(M, K) A, uint8(N, H) W) -> (Y) {{
        Y(m, n) +=! {sums}(A(m, k)) * {sums}((int(W(n, k / 2)) >> int(k % 2 * 4) & 15) - 8) }}"""
    text = verify(sized(source, M=16, N=24, K=64, H=32), {}).source
    assert instruction in text and re.search(r"pv_vector<\d+>\(t1\[", text)


@pytest.mark.parametrize(
    "body",
    [
        "Y(m, n) +=! A(m, k) * F(n, k)",
        "Y(m, n) +=! F(m, k) * F(n, k)",
        "Y(m, n) +=! A(m, k) + A(n, k)",
        "Y(m, n) max=! A(m, k) * A(n, k)",
        "Y(m) +=! A(m, k) * A(m, k)",
        "Y(m, n) +=! fmax(A(m, k), 0.1) * A(n, k)",
        "Y(m, n) +=! A(m, k) * A(n, k) where k in 0:m + 1",
        "Y(m, n) +=! (int(I(m, k)) - 1) * int(I(n, k))",
        "Y(m, n) +=! int64(I(m, k)) * int64(I(n, k))",
    ],
)
def test_other_contractions_get_none(body):
    source = f"def f(half(M, M) A, float(M, M) F, int8(M, M) I) -> (Y) {{ {body} }}"
    (stage,) = prepare(sized(source, M=64), GPU).stages
    assert usable_product(stage, Gpu.of(GPU)) is None


def test_sibling_products_each_get_them():
    source = "def f(half(M, M) X, half(M, M) U, half(M, M) V) -> (Y, Z) { %s }"
    program = sized(source % "Y(m, n) +=! X(m, k) * U(n, k); Z(m, n) +=! X(m, k) * V(n, k)", M=32)
    assert verify(program, {}).source.count("  pv_mma_") == 2


@pytest.mark.parametrize(("warps", "columns"), [(1, 64), (2, 53)])
def test_a_softmax_of_short_rows_stays_on_the_accumulators(warps, columns):
    source = """def f(half(M, K) A, half(N, K) B) -> (Y) {
        S(m, n) +=! float(A(m, k)) * B(n, k)  Top(m) max=! S(m, n)  Sum(m) +=! exp(S(m, n) - Top(m))
        Y(m, n) = exp(S(m, n) - Top(m)) / Sum(m) }"""
    fixed = sized(source, M=40, N=columns, K=32)
    genes = shaped(2, warps, 1, 4 // warps, 1, 2) | {f"s{n}.fuse": True for n in (1, 2, 3)}
    kernels, homes = kernels_of(fixed, genes)
    assert len(kernels) == 1
    assert {home.array.space for buffer, home in homes.items() if buffer.role == "temporary"} == {"register"}
    verify(fixed, genes)
