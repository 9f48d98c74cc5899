"""Every builtin in both precisions: the reference against mpmath, and kernels against the reference."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest

import polyevo
from polyevo.dsl.builtins import BUILTINS
from polyevo.dsl.expectation import expect
from polyevo.dsl.load import load_programs
from polyevo.dsl.specialize import specialize

SAME_NAME = "acos acosh asin asinh atan atanh atan2 ceil cos cosh cospi erf erfc erfinv exp expm1 fabs floor hypot"
SAME_NAME += " log log10 log1p sigmoid sin sinh sinpi sqrt tan tanh"
MEANINGS = {name: getattr(mp, name) for name in SAME_NAME.split()} | {
    "abs": abs,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "rcbrt": lambda x: mp.sign(x) / mp.cbrt(abs(x)),
    "cyl_bessel_i0": lambda x: mp.besseli(0, x),
    "cyl_bessel_i1": lambda x: mp.besseli(1, x),
    "erfcinv": lambda x: mp.erfinv(1 - x),
    "erfcx": lambda x: mp.exp(x * x) * mp.erfc(x),
    "exp10": lambda x: 10**x,
    "exp2": lambda x: 2**x,
    "j0": lambda x: mp.besselj(0, x),
    "j1": lambda x: mp.besselj(1, x),
    "y0": lambda x: mp.bessely(0, x),
    "y1": lambda x: mp.bessely(1, x),
    "lgamma": lambda x: mp.log(abs(mp.gamma(x))),
    "tgamma": mp.gamma,
    "digamma": mp.digamma,
    "trigamma": lambda x: mp.polygamma(1, x),
    "detach": lambda x: x,
    "log2": lambda x: mp.log(x, 2),
    "logb": lambda x: math.frexp(x)[1] - 1,
    "normcdf": mp.ncdf,
    "normcdfinv": lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1),
    "round": lambda x: mp.sign(x) * mp.floor(abs(x) + 0.5),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "trunc": int,
    "copysign": math.copysign,
    "fdim": lambda x, y: max(x - y, 0),
    "fdivide": lambda x, y: x / y,
    "fmax": max,
    "fmin": min,
    "max": max,
    "min": min,
    "fmod": math.fmod,
    "nextafter": math.nextafter,
    "pow": mp.power,
    "remainder": math.remainder,
    "rhypot": lambda x, y: 1 / mp.hypot(x, y),
    "fma": lambda x, y, z: x * y + z,
    "norm3d": lambda *sides: mp.norm(sides),
    "norm4d": lambda *sides: mp.norm(sides),
    "rnorm3d": lambda *sides: 1 / mp.norm(sides),
    "rnorm4d": lambda *sides: 1 / mp.norm(sides),
    "isnan": mp.isnan,
    "isinf": mp.isinf,
}
ORDINARY = [-7.25, -2.5, -0.9, -0.5, 1e-3, 0.3, 0.75, 1.5, 2.5, 5.0, 21.7]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, 0.5, 1e-30, 88.0, -100.5, 1e10, np.inf, -np.inf, np.nan]


def program(dtype, names):
    calls = {name: ", ".join(f"X({at}, i)" for at in range(BUILTINS[name].arity)) for name in names}
    body = "\n".join(f"Y_{name}(i) = {name}({arguments})" for name, arguments in calls.items())
    return f"def f({dtype}(4, N) X) -> ({', '.join(f'Y_{name}' for name in names)}) {{ {body} }}"


@pytest.mark.parametrize("name", BUILTINS)
def test_the_reference_gives_each_builtin_its_meaning(name):
    points = np.array([np.roll(ORDINARY, 3 * at) for at in range(4)])
    results = polyevo.define(program("double", [name])).f.reference(points)
    for arguments, result in zip(points.T, results, strict=True):
        try:
            with mp.workdps(40):
                expected = MEANINGS[name](*map(mp.mpf, arguments[: BUILTINS[name].arity]))
        except ValueError:
            expected = np.nan
        expected = np.nan if isinstance(expected, mp.mpc) else float(expected)
        np.testing.assert_allclose(float(result), expected, rtol=1e-12, err_msg=f"{name} at {arguments}")


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("names", [list(BUILTINS)[start::4] for start in range(4)], ids=range(4))
def test_kernels_agree_with_the_reference(dtype, names):
    assert_builtins_agree(dtype, names, "cpu")


def assert_builtins_agree(dtype, names, target):
    pairs = np.array(list(itertools.product(ORDINARY + SPECIAL, repeat=2))).T
    rng = np.random.default_rng(0)
    scattered = [rng.uniform(-1, 1, (4, 300)), rng.standard_normal((4, 600)) * np.logspace(-3, 2, 600)]
    points = np.hstack([np.vstack([pairs, rng.permuted(pairs, axis=1)]), *scattered]).astype(dtype)
    source = program(dtype, names)
    expected = expect(specialize(load_programs(source)["f"], [points.shape]), [points])
    results = polyevo.define(source).f.compile(points, target=target)(points)
    assert [problem for e, result in zip(expected, results, strict=True) if (problem := e.mismatch(result))] == []
    assert min(each.informative for each in expected) > 0.1
