"""Running error analysis: how far from the reference the result of each operation in a correct kernel may lie.

A bound covers the operands' errors and the operation's own rounding, whether or not a multiply-add is fused. It is
infinite where the answer hangs on which side of an edge a rounded value falls.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Expr
from polyevo.dsl.reference.values import DOUBT, STEPS, Array, Estimate, compute, is_widening, overflowed, rounded

# Twice the rounding error of one operation, and twice that in float64, where the reference itself rounds as much.
ULP = {DType.FLOAT32: 2.0**-23, DType.FLOAT64: 2.0**-51}
SUBNORMAL = {DType.FLOAT32: 2.0**-149, DType.FLOAT64: 2.0**-1073}
LARGEST = {dtype: float(np.finfo(dtype.numpy).max) for dtype in ULP}

_BUILTIN_ULPS = 8
_ULPS = {
    **dict.fromkeys(["min", "max", "fmin", "fmax", "copysign", "fmod", "remainder", "nextafter", *STEPS], 0),
    **dict.fromkeys(["select", "neg", "abs", "fabs"], 0),
    **dict.fromkeys(["add", "sub", "mul", "fma", "fdim", "mod", "sqrt"], 1),
    **dict.fromkeys(["div", "fdivide"], 2),
    **dict.fromkeys(["erfinv", "erfcinv", "erfcx", "normcdfinv", "cyl_bessel_i0", "cyl_bessel_i1"], 32),
    **dict.fromkeys(["erfc", "normcdf", "tgamma", "lgamma", "digamma", "trigamma", "j0", "j1", "y0", "y1"], 32),
}
# These are monotonic and bend one way, so one end of an interval moves them most.
_STEEPER_SIDE = {
    "exp": 1.0,
    "exp2": 1.0,
    "expm1": 1.0,
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log1p"], -1.0),
}
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma"})
# Near their zeros these have an absolute error, not a relative one.
_ABSOLUTE = frozenset({"j0", "j1", "y0", "y1", "lgamma", "digamma"})
_GAMMAS = frozenset({"tgamma", "lgamma", "digamma", "trigamma"})
# The ends of an interval say nothing of its inside, once it is as wide as a wave.
_WAVY = frozenset({"sin", "cos", "tan", "sinpi", "cospi", "j0", "j1", "y0", "y1"}) | _GAMMAS
# The operand whose sign decides, even that of a zero, which reassociation need not keep.
_SINGULAR = {"div": 1, "fdivide": 1, "mod": 1, "fmod": 1, "remainder": 1, "copysign": 1, "atan2": 0, "rcbrt": 0}
_SINGULAR |= {"rsqrt": 0, "tgamma": 0, "digamma": 0}


def estimate(node: Expr, operands: Sequence[Estimate]) -> Estimate:
    """A cast, an operator or a builtin, with its error."""
    value = compute(node, [operand.value for operand in operands])
    if isinstance(node, Cast):
        return Estimate(value, _cast_error(node, operands[0], value))
    assert isinstance(node, Apply)
    if node.op == "select":
        return Estimate(value, _select_error(*operands))
    if node.op == DOUBT:
        return Estimate(value, operands[0].value + _error(operands[0]))
    if node.op in ("neg", "abs", "fabs") and node.dtype.is_float:
        return Estimate(value, operands[0].error)
    if node.dtype.is_float:
        return _float_estimate(node, operands, value)
    return Estimate(value, _integer_error(node, operands, value))


def ulps_of(op: str) -> int:
    """What a float operation may err by."""
    return _ULPS.get(op, _BUILTIN_ULPS)


def rounded_estimate(operand: Estimate, dtype: DType) -> Estimate:
    """Rounding is monotonic, so the ends of the interval bound its result."""
    value = rounded(operand.value, dtype)
    if operand.error is None:
        return Estimate(value)
    return Estimate(value, _deviation(lambda corner: rounded(corner[0], dtype), [operand], value))


def distance(a: Array, b: Array) -> Array:
    """0 between equal infinities and between NaNs; infinite between a NaN and anything else."""
    gap = np.abs(np.subtract(a, b, dtype=np.float64))
    if a.dtype.kind != "f":
        return np.where(a == b, 0.0, np.maximum(gap, 1.0))
    undefined = np.isnan(gap)
    if undefined.any():
        return np.where(undefined, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.inf), gap)
    return np.asarray(gap)


def unless_wrapping(value: Array, error: Array, dtype: DType) -> Array:
    """An integer that is uncertain near an end of its type may be anything."""
    least, greatest = map(float, dtype.limits)
    return np.where((error > 0) & ((value - error < least) | (value + error > greatest)), np.inf, error)


def _error(operand: Estimate) -> Array:
    return np.zeros(()) if operand.error is None else operand.error


def _total_error(operands: Sequence[Estimate]) -> Array | None:
    errors = [operand.error for operand in operands if operand.error is not None]
    return np.asarray(reduce(np.add, errors)) if errors else None


def _deviation(function: Callable[[Sequence[Array]], Array], operands: Sequence[Estimate], value: Array) -> Array:
    """How far `function` moves from `value` at the corners of the operands' intervals."""
    total = _total_error(operands)
    if total is None:
        return np.zeros(())
    ends = [[o.value] if o.error is None else [o.value - o.error, o.value + o.error] for o in operands]
    moved = reduce(np.maximum, (distance(function([*map(np.asarray, corner)]), value) for corner in product(*ends)))
    return np.where(np.isinf(total), np.inf, moved)


def _cast_error(node: Cast, operand: Estimate, value: Array) -> Array | None:
    source, target = node.operand.dtype, node.dtype
    if operand.error is None or is_widening(source, target):
        return operand.error
    if target is DType.BOOL:
        return _doubt(operand.value, operand.error)
    if source.is_float:
        return _deviation(lambda corner: compute(node, corner), [operand], value)
    if target.is_float:
        return np.where(operand.error > 0, operand.error + ULP[target] * (np.abs(value) + operand.error), 0.0)
    return operand.error if source is DType.BOOL else unless_wrapping(value, operand.error, target)


def _doubt(gap: Array, error: Array) -> Array | None:
    """The error of a bool that tells on which side of 0 `gap` lies: 1 where it may be either."""
    doubtful = ((np.abs(gap.astype(np.float64, copy=False)) <= error) & (error > 0)) | np.isinf(error)
    return np.asarray(doubtful, np.float64) if doubtful.any() else None


def _select_error(condition: Estimate, then: Estimate, otherwise: Estimate) -> Array | None:
    if condition.error is None and then.error is None and otherwise.error is None:
        return None
    chosen = np.where(condition.value, _error(then), _error(otherwise))
    if condition.error is None:
        return chosen if chosen.any() else None
    # Either arm may be taken. Where they meet at the edge, as in a piecewise loss, that costs little.
    other = np.where(condition.value, _error(otherwise), _error(then)) + distance(then.value, otherwise.value)
    return np.where(condition.error > 0, np.maximum(chosen, other), chosen)


def _integer_error(node: Apply, operands: Sequence[Estimate], value: Array) -> Array | None:
    total = _total_error(operands)
    if total is None:
        return None
    if node.op in COMPARISONS:
        return _doubt(np.asarray(np.subtract(operands[0].value, operands[1].value, dtype=np.float64)), total)
    if node.op in ("isnan", "isinf"):
        return np.asarray(np.isinf(total), np.float64)
    if node.op in ("and", "or", "bitand", "bitor") and node.dtype is DType.BOOL:
        settled = [(operand.value == node.op.endswith("or")) & (_error(operand) == 0) for operand in operands]
        return np.where(settled[0] | settled[1], 0.0, np.minimum(total, 1.0))
    if node.op in ("not", "min", "max"):
        return total
    if node.dtype is DType.BOOL:
        return np.asarray(np.minimum(total, 1.0))
    if node.op in ("add", "sub", "neg", "abs"):
        return unless_wrapping(value, total, node.dtype)
    return np.where(total > 0, np.inf, 0.0)


def _float_estimate(node: Apply, operands: Sequence[Estimate], raw: Array) -> Estimate:
    op, dtype = node.op, node.dtype
    ulps = ulps_of(op)
    if not ulps and op not in _SINGULAR and _total_error(operands) is None:
        return Estimate(raw)
    if _is_exact(node, operands, raw):
        return Estimate(raw)
    size = np.abs(raw)
    if (inherited := _regular_error(node, operands, raw, size)) is not None:
        error = ulps * ULP[dtype] * size
        error += _least_error(ulps, dtype)
        error += inherited if op in ("add", "sub", "mul") else inherited * (1 + ulps * ULP[dtype])
        if size.max(initial=0) + error.max(initial=0) < LARGEST[dtype] / 2:
            return Estimate(raw, np.asarray(error))

    value = overflowed(raw, dtype)
    error = _deviation(lambda corner: overflowed(compute(node, corner), dtype), operands, value)
    if ulps:
        scale = _rounding_scale(op, operands, size) + error
        error = error + np.where(np.isfinite(value), ulps * ULP[dtype] * scale + _least_error(ulps, dtype), 0.0)
    unknown = _is_unpredictable(op, operands) | np.isnan(error)
    if ulps and not size.max(initial=0) < LARGEST[dtype] / 2:
        unknown = unknown | ((size > LARGEST[dtype] / 2) & (size / 2 < LARGEST[dtype]))
        if op in _ARITHMETIC:
            # Fusing or reassociating may avoid an overflow.
            unknown = unknown | reduce(np.logical_and, [np.isfinite(o.value) for o in operands], np.isinf(value))
    return Estimate(value, np.where(unknown, np.inf, error))


def _least_error(ulps: int, dtype: DType) -> float:
    """A math library may flush a subnormal result to 0, as 1 / (1 + exp(90)) does. Arithmetic may not."""
    return SUBNORMAL[dtype] * ulps if ulps < _BUILTIN_ULPS else float(np.finfo(dtype.numpy).smallest_normal)


def _is_exact(node: Apply, operands: Sequence[Estimate], raw: Array) -> bool:
    """Whether nothing is rounded anywhere in the block, as with small whole numbers."""
    if node.op not in ("add", "sub", "mul", "div") or any(operand.error is not None for operand in operands):
        return False
    # Any other quotient may be computed with the divisor's reciprocal.
    if node.op == "div" and (operands[1].value.size > 1 or np.abs(np.frexp(operands[1].value)[0]) != 0.5):
        return False
    arrays = [raw, *(operand.value for operand in operands)]
    return all((part - part.astype(np.float32) == 0).all() for each in arrays for part in (each.flat[:8], each))


def _regular_error(node: Apply, operands: Sequence[Estimate], raw: Array, size: Array) -> Array | float | None:
    """What the operands' errors do to a common operation, in few passes. It is None or not finite near a pole."""
    a, b = operands[0], operands[-1]
    if node.op in ("add", "sub"):
        total = _total_error(operands)
        return 0.0 if total is None else total
    if node.op == "mul":
        if a is b and a.error is not None:
            return np.asarray(a.error * (2 * np.abs(a.value) + a.error))
        from_a = 0.0 if a.error is None else a.error * (np.abs(b.value) + _error(b))
        return from_a if b.error is None else from_a + b.error * np.abs(a.value)
    if node.op == "div":
        least = np.abs(b.value) - _error(b)
        moved = _error(a) if b.error is None else _error(a) + size * b.error
        return np.asarray(moved / least) if least.min(initial=1) > 0 else None
    if node.op not in _STEEPER_SIDE:
        return None
    if a.error is None:
        return 0.0
    return np.asarray(np.abs(compute(node, [np.asarray(a.value + _STEEPER_SIDE[node.op] * a.error)]) - raw))


def _rounding_scale(op: str, operands: Sequence[Estimate], size: Array) -> Array:
    """What an operation's ulps are ulps of."""
    x = operands[0].value
    if op == "fma":
        return np.asarray(size + np.abs(x * operands[1].value))
    if op in _ABSOLUTE:
        return np.asarray(size + 1 + np.sqrt(np.abs(x)) / 16)  # far out, a Bessel function's phase is an ulp of x off
    if op in ("erfc", "erfcx", "normcdf"):
        # Their tails are exponentials of x * x, and lose what squaring loses.
        return np.asarray(size * (1 + np.minimum(x * x, 1500) / 16))
    return size


def _is_unpredictable(op: str, operands: Sequence[Estimate]) -> Array:
    """Where the corners of the operands' intervals do not bound the function between them."""
    x, x_error = operands[0].value, _error(operands[0])
    unknown = np.zeros((), np.bool_)
    if op in _SINGULAR:
        unknown = unknown | _touches_zero(operands[_SINGULAR[op]])
    if op in ("add", "sub") and _total_error(operands) is not None:
        # A builtin that overflows may do so in a last multiplication, which fusing keeps finite: no inf - inf then.
        unknown = np.isinf(x) & np.isinf(operands[1].value)
    if op in _WAVY:
        unknown = unknown | (x_error > 0.1)
    if op in _GAMMAS:
        unknown = unknown | ((x <= x_error) & (np.abs(x - np.round(x)) <= x_error))
    if op == "tan":
        unknown = unknown | (np.abs(np.cos(x)) <= 2 * x_error)
    if op == "pow":
        exponent = operands[1]
        unknown = unknown | (_touches_zero(operands[0]) & (exponent.value < _error(exponent)))
        unknown = unknown | ((x < x_error) & (_error(exponent) > 0))
    if op == "logb":
        unknown = unknown | (_touches_zero(operands[0]) & (x_error > 0))
    if op.startswith(("rhypot", "rnorm")):
        unknown = unknown | reduce(np.logical_and, map(_touches_zero, operands))
    if op in ("mod", "fmod", "remainder"):
        y, y_error = np.abs(operands[1].value), _error(operands[1])
        slack = 2 * (x_error + y_error * (np.abs(x) / y + 1))
        rest = np.abs(np.fmod(x, y))
        to_edge = np.abs(rest - y / 2) if op == "remainder" else np.minimum(rest, y - rest)
        unknown = unknown | ((to_edge <= slack) & (slack > 0))
    return unknown


def _touches_zero(operand: Estimate) -> Array:
    return np.asarray(np.abs(operand.value) <= _error(operand))
