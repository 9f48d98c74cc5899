"""A value has the same bits wherever it is computed, and a long sum is accurate under any options."""

import re

import numpy as np
import pytest

import polyevo
from polyevo.polyhedral.pipeline import generate
from polyevo.runtime.cuda import nvrtc
from tests.dsl.sizing import sized
from tests.polyhedral.gpu_harness import GPU
from tests.polyhedral.targets import on_targets, target  # noqa: F401

TARGETS = pytest.mark.parametrize("where", ["cpu", "cuda-sim"])
SOFTMAX = """def f(float(R, C) X) -> (Y) {
    T(r, c) = X(r, c) * 1e10
    Top(r) max=! T(r, c)
    Total(r) +=! exp(T(r, c) - Top(r))
    Y(r, c) = exp(T(r, c) - Top(r)) / Total(r) }"""


def under_options(kernel, arrays, where, *, samples, fixed=()):
    """The results of the default options and of random ones, each with the kinds of genes in `fixed` set as well."""
    space = kernel.space(*arrays, target=where)
    fixed = {name: value for kind, value in dict(fixed).items() for name in space.genes if name.endswith(f".{kind}")}
    for options in [{}, *map(space.sample, range(samples))]:
        yield kernel.compile(*arrays, target=where, options={**options, **fixed})(*arrays)


@TARGETS
@pytest.mark.filterwarnings("ignore:.*options")
@pytest.mark.parametrize("inline", [False, True])
def test_a_product_less_its_own_maximum_is_zero(where, inline):
    x = np.tile(np.float32([0.7, 0.1, 0.3]), (5, 1))
    for y in under_options(polyevo.define(SOFTMAX).f, [x], where, samples=1, fixed={"inline": inline}):
        np.testing.assert_array_equal(y, np.tile(np.float32([1, 0, 0]), (5, 1)))


@on_targets("native", slow=["baseline", "neon", "clang", "other-width"])
@pytest.mark.parametrize("genes", [{}, {"vector": "none"}], ids=["vectors", "scalars"])
def test_only_fma_and_a_sum_of_products_round_once(target, genes):  # noqa: F811
    text = """def f(float(N) A, float(N) B) -> (Plain, Asked) {
        Plain(i) = A(i) * B(i) - B(i) * 3 * A(i) / 3
        Asked(i) = fma(A(i), B(i), -(A(i) * B(i))) }"""
    a, b = np.random.default_rng(0).standard_normal((2, 101), np.float32)
    plain, asked = target.run(text, a, b, genes=genes)
    np.testing.assert_array_equal(plain, a * b - b * np.float32(3) * a / np.float32(3))
    np.testing.assert_array_equal(asked, a.astype(np.float64) * b - a * b)


@TARGETS
@pytest.mark.parametrize("term", ["A(r, c) * 1e10", "A(r, c) / 3"])
def test_a_sum_takes_an_inlined_value_as_it_would_be_stored(where, term):
    kernel = polyevo.define(f"def f(float(R, C) A) -> (S) {{ T(r, c) = {term}  S(r) +=! T(r, c) }}").f
    a = np.random.default_rng(0).standard_normal((64, 2), np.float32)
    stored = a * np.float32(1e10) if "*" in term else a / np.float32(3)
    np.testing.assert_array_equal(kernel.compile(a, target=where, options={"s0.inline": True})(a), stored.sum(1))


@on_targets("native", slow=["baseline", "neon", "clang"])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_scalars_and_vectors_give_the_same_bits(target, dtype):  # noqa: F811
    names = ["exp", "expm1", "tanh", "sigmoid", "log", "log1p", "erf", "sin", "cos", "tan"]
    body = " ".join(f"O{name}(i) = {name}(X(i))" for name in names) + " Opow(i) = pow(X(i), X(i))"
    text = f"def f({dtype}(N) X) -> ({', '.join(f'O{name}' for name in [*names, 'pow'])}) {{ {body} }}"
    x = np.random.default_rng(0).uniform(0, 5, 1001).astype({"float": np.float32, "double": np.float64}[dtype])
    vectors, scalars = (target.run(text, x, genes={"vector": axis, "vectors": 1}) for axis in ("i0", "none"))
    np.testing.assert_array_equal(vectors, scalars)


def test_a_function_of_a_constant_has_the_bits_of_one_of_data():
    numbers = np.random.default_rng(0).uniform(1, 5, 40).astype(np.float32)
    body = " ".join(f"Y({at}) = sinh(float({float(number)!r}))" for at, number in enumerate(numbers))
    known, read = polyevo.define(f"def f(float(N) X) -> (float(N) Y, Z) {{ {body} Z(i) = sinh(X(i)) }}").f(numbers)
    np.testing.assert_array_equal(known, read)


def test_cuda_text_leaves_its_compilers_nothing_to_fuse():
    text = "def f(float(M, K) A, double(K) B) -> (Y, Z) { Y(m) +=! A(m, k) * A(m, k)  Z(k) = B(k) * B(k) + B(k) }"
    source = generate(sized(text, M=8, K=8), GPU, {}).source
    assert "fmaf(" in source and re.search(r"__dadd_rn\(__dmul_rn\(", source)
    assert "--fmad=false" in nvrtc._FLAGS


def tenths(*shape, dtype=np.float32):
    return np.full(shape, 0.1, dtype)


LONG_SUMS = {
    "whole": ("def f(float(N) X) -> (S) { S +=! X(i) }", [(300_007,)], 300_007),
    "columns": ("def f(float(N, C) X) -> (S) { S(c) +=! X(n, c) / N }", [(100_003, 3)], 1),
    "nested": ("def f(float(N, C, W) X) -> (S) { S(c) +=! X(n, c, w) }", [(20_011, 2, 7)], 140_077),
    "window": (
        "def f(float(N) X) -> (S) { S(i) +=! X(j) where i in 0:2, j in 0:N - i }",
        [(100_001,)],
        [100_001, 10**5],
    ),
    "beside_a_maximum": (
        "def f(float(N) X) -> (Y) { S +=! X(i)  Top max=! X(i)  Y = S + Top }",
        [(100_000,)],
        100_001,
    ),
    "product": (
        "def f(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }",
        [(3, 40_001), (40_001, 5)],
        4000.1,
    ),
    "scatter": ("def f(float(N) X) -> (float(2) S) { S(int(X(i)) + i % 2) +=! X(i) }", [(100_000,)], 50_000),
}


@pytest.mark.filterwarnings("ignore:.*options")
@pytest.mark.parametrize("where", ["cpu", pytest.param("cuda-sim", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_is_accurate_under_any_options(name, where):
    text, shapes, tenths_in_all = LONG_SUMS[name]
    arrays = [tenths(*shape) for shape in shapes]
    limit = 1.5e-5 if name == "product" else 1.3e-6  # a product's accumulator may take 1,024 terms uncut
    for total in under_options(polyevo.define(text).f, arrays, where, samples=2, fixed={"split": 1}):
        np.testing.assert_allclose(total, 0.1 * np.array(tenths_in_all), rtol=limit)


@pytest.mark.parametrize("block", [1, 64, 4096])
def test_a_sum_in_cache_blocks_is_accurate(block):
    kernel = polyevo.define("def f(float(N, C) X) -> (S) { S(c) +=! X(n, c) }").f
    options = {"s0.split": 1, "s0.vector": "i0", "s0.tile.i1": block}
    x = tenths(100_003, 8)
    np.testing.assert_allclose(kernel.compile(x, options=options)(x), 10_000.3, rtol=1.3e-6)


@pytest.mark.slow
def test_a_long_sum_on_tensor_cores_is_accurate():
    kernel = polyevo.define("def f(half(M, K) A, half(N, K) B) -> (float(M, N) C) { C(m, n) +=! A(m, k) * B(n, k) }").f
    a = tenths(16, 20_000, dtype=np.float16) * np.arange(1, 17, dtype=np.float16)[:, None]
    compiled = kernel.compile(a, a, target="cuda-sim", options={"s0.split": 1, "s0.tensor_cores": True})
    assert "mma.sync" in compiled.source
    np.testing.assert_allclose(compiled(a, a), a.astype(np.float64) @ a.astype(np.float64).T, rtol=5e-6)


@TARGETS
def test_a_long_sum_keeps_infinities_and_nan(where):
    x = np.ones((20_000, 5), np.float32)
    x[7, :4], x[9000, :4] = [np.inf, -np.inf, np.inf, 3e38], [1, 1, -np.inf, 3e38]
    kernel = polyevo.define("def f(float(N, C) X) -> (S) { S(c) +=! X(n, c) }").f
    options = {"s0.split": 1} | ({"s0.threads.i1": 1} if where == "cuda-sim" else {})
    total = kernel.compile(x, target=where, options=options)(x)
    np.testing.assert_array_equal(total, [np.inf, -np.inf, np.nan, np.inf, 20_000])
