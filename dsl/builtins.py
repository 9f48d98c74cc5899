"""The builtins, with what each means in float64. They follow CUDA's math library."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Builtin:
    arity: int
    compute: Callable[..., Any]


def _special(name: str) -> Callable[[Floats], Any]:
    def compute(x: Floats) -> Any:
        import scipy.special  # takes a fifth of a second, and few programs need it

        return getattr(scipy.special, name)(x)

    return compute


def _modified_bessel(scaled: str) -> Callable[[Floats], Any]:
    """SciPy's own overflow with exp(x), before their value does."""
    return lambda x: _special(scaled)(x) * np.exp(np.abs(x) / 2) * np.exp(np.abs(x) / 2)


def _erfcinv(x: Floats) -> Any:
    """SciPy's own halves x first, which rounds a subnormal."""
    return np.where(x < 1e-300, -_special("ndtri_exp")(np.log(x) - np.log(2)) / np.sqrt(2), _special("erfcinv")(x))


def _round(x: Floats) -> Any:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.copysign(1.0, x), whole)


def _remainder(x: Floats, y: Floats) -> Any:
    """x - n y, for the integer n nearest to x / y; a tie takes the even one. Every step is exact."""
    size = np.abs(y)
    rest = np.fmod(np.abs(x), 2 * size)
    rest = np.where(rest <= size - rest, rest, np.where(2 * (rest - size) >= size, rest - size - size, rest - size))
    return np.where(np.isinf(y) & np.isfinite(x), x, rest * np.copysign(1.0, x))


def _sinpi(x: Floats) -> Any:
    turn = _remainder(x, np.asarray(2.0))
    value = np.sin(np.pi * np.where(np.abs(turn) > 0.5, np.copysign(1.0, turn) - turn, turn))
    return np.where(value == 0, np.copysign(0.0, x), value)


def _cospi(x: Floats) -> Any:
    return np.sin(np.pi * (0.5 - np.abs(_remainder(x, np.asarray(2.0)))))


def _digamma(x: Floats) -> Any:
    """SciPy's own reflects inexactly beside the poles."""
    reflected = _special("digamma")(1 - x) - np.pi * _cospi(x) / _sinpi(x)
    return np.where(x < 0, np.where(x == np.floor(x), np.nan, reflected), _special("digamma")(x))


def _trigamma(x: Floats) -> Any:
    import scipy.special

    beyond = scipy.special.zeta(2, np.where(x > 0, x, 1 - x))
    return np.where(x > 0, beyond, (np.pi / _sinpi(x)) ** 2 - beyond)


def _logb(x: Floats) -> Any:
    return np.where(np.isfinite(x), np.where(x == 0, -np.inf, np.frexp(x)[1] - 1.0), np.abs(x))


def _norm(*sides: Floats) -> Any:
    return reduce(np.hypot, sides)


def _at_infinity(compute: Callable[[Floats], Any], below: float, above: float) -> Callable[[Floats], Any]:
    """For functions whose limits SciPy gives otherwise than C."""
    return lambda x: np.where(np.isinf(x), np.where(x > 0, above, below), compute(x))


_UNARY: dict[str, Callable[..., Any]] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "cospi": _cospi,
    "cyl_bessel_i0": _at_infinity(_modified_bessel("i0e"), np.inf, np.inf),
    "cyl_bessel_i1": _at_infinity(_modified_bessel("i1e"), -np.inf, np.inf),
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "erfcinv": _erfcinv,
    "erfcx": _special("erfcx"),
    "erfinv": _special("erfinv"),
    "exp": np.exp,
    "exp10": lambda x: np.power(10.0, x),
    "exp2": np.exp2,
    "expm1": np.expm1,
    "fabs": np.abs,
    "floor": np.floor,
    "j0": _at_infinity(_special("j0"), 0.0, 0.0),
    "j1": _at_infinity(_special("j1"), -0.0, 0.0),
    "lgamma": _at_infinity(_special("gammaln"), np.inf, np.inf),
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "logb": _logb,
    "normcdf": _special("ndtr"),
    "normcdfinv": _special("ndtri"),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "round": _round,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "sinh": np.sinh,
    "sinpi": _sinpi,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "tgamma": _at_infinity(_special("gamma"), np.nan, np.inf),
    "trunc": np.trunc,
    "y0": _at_infinity(_special("y0"), np.nan, 0.0),
    "y1": _at_infinity(_special("y1"), np.nan, 0.0),
    "abs": np.abs,
    "digamma": _digamma,
    "trigamma": _trigamma,
    "detach": np.positive,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "isnan": np.isnan,
    "isinf": np.isinf,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "atan2": np.arctan2,
    "copysign": np.copysign,
    "fdim": lambda x, y: np.where(x <= y, 0.0, x - y),
    "fdivide": np.divide,
    "fmax": np.fmax,
    "fmin": np.fmin,
    "fmod": np.fmod,
    "hypot": np.hypot,
    "nextafter": np.nextafter,
    # NumPy takes a square root for the scalar exponent 0.5, which differs from C at -0 and -inf.
    "pow": lambda x, y: np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), np.abs(x), x), y),
    "remainder": _remainder,
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "min": np.minimum,
    "max": np.maximum,
}

BUILTINS: dict[str, Builtin] = {
    **{name: Builtin(1, compute) for name, compute in _UNARY.items()},
    **{name: Builtin(2, compute) for name, compute in _BINARY.items()},
    "fma": Builtin(3, lambda x, y, z: x * y + z),
    "norm3d": Builtin(3, _norm),
    "rnorm3d": Builtin(3, lambda *sides: 1 / _norm(*sides)),
    "norm4d": Builtin(4, _norm),
    "rnorm4d": Builtin(4, lambda *sides: 1 / _norm(*sides)),
}

# These hide a def of the same name. A builtin that is added must not, or it would change what programs mean.
BEFORE_DEFS = BUILTINS.keys() - {"detach", "digamma", "trigamma"}
