"""The inline functions keep to the errors that docs/math.md states, and the exact operations are exact."""

import itertools
import re
from pathlib import Path

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.expectation import expect
from tests.language.test_builtins import MEANINGS
from tests.polyhedral.targets import TARGETS, on_targets, sized_for, target  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

VECTORS, SCALARS = {"vectors": 1}, {"vector": "none"}
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
MANUAL = (Path(__file__).parents[2] / "docs" / "math.md").read_text(encoding="utf-8")
INLINE_ULPS, DOUBLE_ULPS, SCALAR_ULPS = (
    {
        name: float(ulps)
        for names, ulps in re.findall(r"^\| (`.*?) \| ([\d.]+) \|", MANUAL.split(f"## {part}")[1].split("## ")[0], re.M)
        for name in re.findall(r"`(\w+)`", names)
    }
    for part in ("Inline", "Float64", "Scalar")
)


def elementwise(dtype, expressions, parameters="X"):
    outputs = [f"O{number}" for number in range(len(expressions))]
    body = re.sub(rf"\b([{parameters}])\b", r"\1(i)", " ".join(map("{}(i) = {}".format, outputs, expressions)))
    return f"def f({', '.join(f'{dtype}(N) {name}' for name in parameters)}) -> ({', '.join(outputs)}) {{ {body} }}"


def around(points, dtype, reach):
    """Each point, its negative, and their nearest neighbours."""
    unsigned = f"u{np.dtype(dtype).itemsize}"
    bits = np.abs(np.array(points, dtype)).view(unsigned)[:, None] + np.arange(-reach, reach + 1).astype(unsigned)
    sizes = bits.ravel().view(dtype)
    return np.concatenate([sizes, -sizes])


def all_floats(stride):
    return np.arange(0, 2**32, stride, dtype=np.int64).astype(np.uint32).view(np.float32)


def ulps_off(actual, exact, beyond=0.0):
    """`exact + beyond` is the true value. Any wrong NaN, infinity or sign of zero is infinitely far off."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    ulp = np.maximum(np.ldexp(float(info.eps), np.frexp(exact)[1] - 1) * (exact != 0), float(info.smallest_subnormal))
    error = np.abs(actual - exact - beyond) / ulp
    is_special = (exact == 0) | ~np.isfinite(rounded) | ~np.isfinite(actual)
    return np.where(is_special, np.where(is_same(actual, rounded), 0, np.inf), error)


def is_same(a, b):
    if a.dtype.kind in "iub":
        return a == b
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.where(np.isnan(b), np.isnan(a), (a == b) & (np.signbit(a) == np.signbit(b)))


def assert_same(label, actual, expected, *inputs):
    assert actual.dtype == expected.dtype, label
    for at in np.flatnonzero(~is_same(actual, expected))[:1]:
        pytest.fail(f"{label} at {[x[at] for x in inputs]} gives {actual[at]!r}, not {expected[at]!r}")


def assert_verifier_accepts(text, inputs, outputs):
    expected = expect(sized_for(text, inputs), inputs, work=None)
    assert [problem for e, output in zip(expected, outputs, strict=True) if (problem := e.mismatch(output))] == []


@pytest.mark.slow
@on_targets("native", "baseline", slow=["neon", "clang", "gcc-11", "other-width"])
def test_inline_functions_keep_to_their_stated_errors(target):  # noqa: F811
    edges = [0, np.inf, 0.92, 4, 9.01, 10, 17.33, 20, 87.3365, 88.722839, 89, 103.9721, 176, 1e5]
    edges += [*2.0 ** np.arange(-149, 128), *np.sqrt(2) * 2.0 ** np.arange(-8, 8), *np.log(2) / 2 * np.arange(1, 300)]
    zeros_of_waves = around(np.pi / 2 * np.arange(1, 64_000), np.float32, 0)
    x = np.concatenate([around(edges, np.float32, 40), zeros_of_waves, all_floats(8191)])
    text = elementwise("float", [f"{name}(X)" for name in INLINE_ULPS])
    outputs = target.run(text, x, genes=VECTORS)
    assert len(outputs) >= 9
    for (name, stated), actual in zip(INLINE_ULPS.items(), outputs, strict=True):
        errors = ulps_off(actual, BUILTINS[name].compute(x.astype(np.float64)))
        assert errors.max() <= stated, f"{name}({x[errors.argmax()]!r}) is {errors.max():.2f} ulps off"
    assert_verifier_accepts(text, [x], outputs)


@on_targets("native", "baseline", slow=["neon", "clang", "gcc-11", "other-width"])
def test_inline_float64_functions_keep_to_their_stated_errors(target):  # noqa: F811
    rng = np.random.default_rng(0)
    edges = [0, np.inf, 5e-324, 2.0**-1022, 0.5**0.5, 1, 2**0.5, 19.06, 20, 708.3964, 709.78, 710, 745.13, 1418]
    anywhere = rng.integers(0, 2**64, 500, dtype=np.uint64).view(np.float64)
    x = np.concatenate([around(edges, np.float64, 3), anywhere, rng.uniform(-750, 750, 500), rng.normal(0, 1, 2000)])
    text = elementwise("double", [f"{name}(X)" for name in DOUBLE_ULPS])
    outputs = target.run(text, x, genes=VECTORS)
    meanings = {"exp": mp.exp, "log": mp.log, "tanh": mp.tanh, "sigmoid": lambda x: 1 / (1 + mp.exp(-x))}
    for (name, stated), actual in zip(DOUBLE_ULPS.items(), outputs, strict=True):
        exact, beyond = BUILTINS[name].compute(x), np.zeros_like(x)
        with mp.workprec(100):
            for at in np.flatnonzero(np.isfinite(exact) & (exact != 0) & ((np.abs(x) < 1e4) | (name == "log"))):
                beyond[at] = meanings[name](mp.mpf(x[at])) - exact[at]
        errors = ulps_off(actual, exact, beyond)
        assert errors.max() <= stated, f"{name}({x[errors.argmax()]!r}) is {errors.max():.2f} ulps off"
    assert_verifier_accepts(text, [x], outputs)


@on_targets("native", slow=["baseline", "neon", "clang", "gcc-11", "other-width"])
def test_pow_on_float32_vectors_is_all_but_correctly_rounded(target):  # noqa: F811
    edges = np.append(around([0, 0.5, 1, 2, 3, 10, 1e-40, 3e38, np.inf], np.float32, 0), np.float32(np.nan))
    rng = np.random.default_rng(0)
    scattered = [np.exp(rng.uniform(-100, 88, 20_001)), rng.standard_normal(20_001)]
    x, y = np.hstack([np.array(list(itertools.product(edges, repeat=2))).T, scattered]).astype(np.float32)
    (actual,) = target.run(elementwise("float", ["pow(X, Y)"], "XY"), x, y, genes=VECTORS)
    assert ulps_off(actual, x.astype(np.float64) ** y.astype(np.float64)).max() <= 0.51


@on_targets("native", slow=["neon", "clang"])
@pytest.mark.parametrize(("dtype", "large"), [("float", 89), ("double", 710)])
def test_exp_overflows_before_anything_is_added_to_it(target, dtype, large):  # noqa: F811
    x = np.tile(np.array([np.inf, large], {"float": np.float32, "double": np.float64}[dtype]), 32)
    y = np.where(np.isinf(x), x, np.finfo(x.dtype).max)
    (difference,) = target.run(elementwise(dtype, ["exp(X) - Y"], "XY"), x, y, genes=VECTORS)
    np.testing.assert_array_equal(difference, np.tile([np.nan, np.inf], 32))


def test_a_large_angle_leaves_the_other_lanes_alone():
    x = np.random.default_rng(0).uniform(-10, 10, 4096).astype(np.float32)
    is_kept = np.arange(x.size) % 4 > 0
    both = np.concatenate([x, np.where(is_kept, x, 1e20)])
    for y in TARGETS["native"].run(elementwise("float", ["sin(X)", "cos(X)"]), both, genes=VECTORS):
        np.testing.assert_array_equal(y[: x.size][is_kept], y[x.size :][is_kept])


@on_targets("native", "baseline", slow=["neon", "clang"])
@pytest.mark.parametrize("genes", [VECTORS, pytest.param(SCALARS, marks=pytest.mark.slow)], ids=["vectors", "scalars"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_operations_on_floats(target, genes, dtype):  # noqa: F811
    edges = around([0, 0.5, 1, 1.5, 2.5, 7, 1e-38, 2**22 + 0.5, 2**23, 2**31, 2**52, 2**63, np.inf], dtype, 2)
    # Signalling NaNs are left out: C does not say what fmin and fmax make of them.
    edges = np.append(edges[~np.isnan(edges)], np.array([np.nan, -np.nan], dtype))
    scattered = np.random.default_rng(0).standard_normal((2, 20_001)) * np.logspace(-3, 17, 20_001)
    x, y = np.hstack([np.array(list(itertools.product(edges, repeat=2))).T, scattered]).astype(dtype)
    whole = np.trunc(x)
    meanings = {f"{name}(X)": getattr(np, name)(x) for name in ("trunc", "floor", "ceil", "sqrt", "fabs")}
    meanings["round(X)"] = np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)
    meanings |= {"X % Y": x % y, "X / Y": x / y, "copysign(X, Y)": np.copysign(x, y)}
    extremes = {"min": np.minimum, "max": np.maximum, "fmin": np.fmin, "fmax": np.fmax}
    meanings |= {f"{name}(X, Y)": function(x, y) for name, function in extremes.items()}
    outputs = target.run(elementwise(dtype, meanings, "XY"), x, y, genes=genes)
    for (label, expected), actual in zip(meanings.items(), outputs, strict=True):
        if label.split("(")[0] in extremes:  # of two zeros, either will do
            expected = np.where((x == 0) & (y == 0) & (actual == 0), actual, expected)
        assert_same(label, actual, expected, x, y)


def integer_edges(dtype):
    sizes = {0, 3, 7, 10, 100} | {
        2**bits + step for bits in (1, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64) for step in (-1, 0, 1)
    }
    info = np.iinfo(dtype)
    return np.array(sorted(n for size in sizes for n in {size, -size} if info.min <= n <= info.max), dtype)


@on_targets("native", slow=["neon"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_exact_operations_on_integers(target, dtype):  # noqa: F811
    values = np.arange(256).astype(dtype) if dtype.endswith("8") else integer_edges(dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(values, values))
    meanings = {"X / Y": x // y, "X % Y": x % y, "abs(X)": np.abs(x)}
    meanings |= {"min(X, Y)": np.minimum(x, y), "max(X, Y)": np.maximum(x, y)}
    outputs = target.run(elementwise(dtype, meanings, "XY"), x, y, genes=VECTORS)
    for (label, expected), actual in zip(meanings.items(), outputs, strict=True):
        assert_same(label, actual, expected, x, y)


@on_targets("native", slow=["baseline", "neon", "clang"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_casts_to_integers_truncate_and_saturate(target, dtype):  # noqa: F811
    x = around([0, 0.5, 1.5, np.inf, *(2.0**bits + step for bits in range(66) for step in (-1, 0, 1))], dtype, 2)
    outputs = target.run(elementwise(dtype, [f"{name}(X)" for name in INTEGERS]), x, genes=VECTORS)
    for name, actual in zip(INTEGERS, outputs, strict=True):
        info = np.iinfo(name)
        expected = [0 if each != each else int(min(max(each, info.min), info.max)) for each in x.tolist()]
        assert_same(name, actual, np.array(expected, name), x)


@on_targets("native", "baseline", slow=["neon", "clang", "gcc-11", "other-width"])
@pytest.mark.parametrize("genes", [VECTORS, pytest.param(SCALARS, marks=pytest.mark.slow)], ids=["vectors", "scalars"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_floats_widen_exactly_and_round_to_even(target, genes, dtype):  # noqa: F811
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    steps = every[: 2**15][np.isfinite(every[: 2**15])].astype(np.float64)
    ties = (steps + np.append(steps[1:], 2 * steps[-1] - steps[-2])) / 2  # the last is where overflow begins
    x = np.concatenate([around([*steps, *ties, np.inf], np.float32, 1), all_floats(65521)])
    name = np.dtype(dtype).name
    text = f"def f({name}(M) H, float(N) X) -> (Wide, Narrow) {{ Wide(i) = float(H(i)) Narrow(i) = {name}(X(i)) }}"
    wide, narrow = target.run(text, every, x, genes=genes)
    assert_same("widening", wide, every.astype(np.float32), every)
    assert_same("rounding", narrow, x.astype(dtype), x)


def inverse_erfc(x):
    """mpmath's erfinv(1 - x) would need a digit for each power of ten in x."""
    if x > 1e-9:
        return mp.erfinv(1 - x)
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / x), mp.sqrt(-mp.log(x)))


TRUTHS = MEANINGS | {"erfcinv": inverse_erfc, "normcdfinv": lambda x: -mp.sqrt(2) * inverse_erfc(2 * x)}
DOMAINS = {  # the others' is -30 to 30
    "cyl_bessel_i0": (-715, 715),
    "cyl_bessel_i1": (-715, 715),
    "erfcinv": (0, 2),
    "erfcx": (-27, 1e6),
    "erfinv": (-1, 1),
    "exp10": (-330, 310),
    "normcdf": (-39, 9),
    "normcdfinv": (0, 1),
    "sigmoid": (-750, 40),
}


def scalar_errors(name, dtype, count):
    low, high = DOMAINS.get(name, (-30, 30))
    rng, shape = np.random.default_rng(0), (BUILTINS[name].arity, count)
    close = 10 ** rng.uniform(-12, 0, shape)
    tiny = 10 ** rng.uniform(np.log10(np.finfo(dtype).smallest_subnormal), 0, shape)
    middle = rng.uniform(max(low, -30), min(high, 30), shape)
    x = np.hstack([rng.uniform(low, high, shape), middle, low + close, high - close, tiny]).astype(dtype)
    x = list(x[:, ((low < x) & (x < high) & (x != 0)).all(axis=0)])
    parameters = "WXYZ"[: len(x)]
    text = elementwise(dtype, [f"{name}({', '.join(parameters)})"], parameters)
    (actual,) = TARGETS["native"].run(text, *x, genes=SCALARS)
    with mp.workdps(50):
        truths = [TRUTHS[name](*map(mp.mpf, point)) for point in np.transpose(x).tolist()]
        exact = np.array([float(each) for each in truths])
        beyond = np.array([float(each - float(each)) for each in truths])
    assert_verifier_accepts(text, x, [actual])
    return np.transpose(x), ulps_off(actual, exact, beyond)


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "float64"])
@pytest.mark.parametrize("name", SCALAR_ULPS)
def test_scalar_functions_keep_to_their_stated_errors(name, dtype):
    x, errors = scalar_errors(name, dtype, 30)
    stated = SCALAR_ULPS[name] if dtype == "float64" else 0.501
    assert errors.max() <= stated, f"{name}{x[errors.argmax()]} is {errors.max():.2f} ulps off"


def test_digamma_keeps_to_its_stated_error_beside_its_zeros_too():
    x, errors = scalar_errors("digamma", "float64", 30)
    size = np.abs(BUILTINS["digamma"].compute(x[:, 0]))
    assert (errors * np.spacing(size) <= 4e-15 * np.maximum(size, 1))[np.isfinite(size)].all()


INF, NAN = np.inf, np.nan
LIMITS = {  # at -inf, -2, -1, -0, 0, 1, 2 and inf; None where the value is an ordinary one
    "cospi(X)": [NAN, 1, -1, 1, 1, -1, 1, NAN],
    "cospi(X + 0.5)": [NAN, 0, 0, 0, 0, 0, 0, NAN],
    "cyl_bessel_i0(X)": [INF, None, None, 1, 1, None, None, INF],
    "cyl_bessel_i1(X)": [-INF, None, None, -0.0, 0, None, None, INF],
    "digamma(X)": [NAN, NAN, NAN, INF, -INF, None, None, INF],
    "erfcinv(X)": [NAN, NAN, NAN, INF, INF, 0, -INF, NAN],
    "erfcx(X)": [INF, None, None, 1, 1, None, None, 0],
    "erfinv(X)": [NAN, NAN, -INF, -0.0, 0, INF, NAN, NAN],
    "exp10(X)": [0, 0.01, 0.1, 1, 1, 10, 100, INF],
    "j0(X)": [0, None, None, 1, 1, None, None, 0],
    "j1(X)": [None, None, None, -0.0, 0, None, None, 0],
    "lgamma(X)": [INF, INF, INF, INF, INF, 0, 0, INF],
    "norm3d(X, nan, 1)": [INF, NAN, NAN, NAN, NAN, NAN, NAN, INF],
    "normcdf(X)": [0, None, None, 0.5, 0.5, None, None, 1],
    "normcdfinv(X)": [NAN, NAN, NAN, -INF, -INF, INF, NAN, NAN],
    "rcbrt(X)": [-0.0, None, -1, -INF, INF, 1, None, 0],
    "rhypot(X, 0)": [0, 0.5, 1, INF, INF, 1, 0.5, 0],
    "rnorm4d(X, X, X, X)": [0, None, None, INF, INF, None, None, 0],
    "sigmoid(X)": [0, None, None, 0.5, 0.5, None, None, 1],
    "sinpi(X)": [NAN, -0.0, -0.0, -0.0, 0, 0, 0, NAN],
    "trigamma(X)": [NAN, INF, INF, INF, INF, None, None, 0],
    "y0(X)": [NAN, NAN, NAN, -INF, -INF, None, None, 0],
    "y1(X)": [NAN, NAN, NAN, -INF, -INF, None, None, 0],
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scalar_functions_at_their_poles_and_limits(dtype):
    x = np.array([-INF, -2, -1, -0.0, 0, 1, 2, INF, NAN], dtype)
    outputs = TARGETS["native"].run(elementwise(dtype, LIMITS), x, genes=VECTORS)
    for (label, limits), actual in zip(LIMITS.items(), outputs, strict=True):
        expected = [got if limit is None else limit for got, limit in zip(actual, [*limits, NAN], strict=True)]
        assert_same(label, actual, np.array(expected, dtype), x)
