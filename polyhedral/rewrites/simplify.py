"""Puts operations into the forms that vectors compute cheaply. Only a sum's terms may round differently for it."""

import math
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, walk
from polyevo.dsl.folding import fold_floats
from polyevo.dsl.sizes.linear import Intervals, is_affine
from polyevo.polyhedral.ir.nodes import cast, compared, constant, indices_of, loads_in
from polyevo.polyhedral.ir.stages import Fold, Stage, Stages

_INT32_MIN, _INT32_MAX = DType.INT32.limits
_MODERATE = (2.0**-100, 2.0**100)  # such a number's reciprocal is a normal float32
_LEAST_SCALE = 2.0**-16


def simplify(stages: Stages) -> Stages:
    return tuple(map(_simplified, stages))


def _simplified(stage: Stage) -> Stage:
    """A recurrence keeps its indices wide, since isl reads its guards to check its order. No lanes run along time."""
    intervals, time = stage.intervals(), {axis.name for axis in stage.axes if axis.is_sequential}

    def simplified(node: Expr) -> Expr:
        stays_wide = stage.is_recurrence or (time and indices_of(node) <= time)
        return _reduced(node) if stays_wide else _narrowed(_reduced(node), intervals)

    stage = stage.rewritten(simplified)
    return replace(stage, folds=tuple(_with_scaled_operand(_without_division(fold)) for fold in stage.folds))


def _reduced(node: Expr) -> Expr:
    dtype = node.dtype
    match node:
        case Cast(operand=Const(value=value) as operand) if dtype is DType.FLOAT32 and operand.dtype.is_integer:
            return constant(dtype, value) if abs(value) < 2**24 else node
        case Apply(op="fdivide", arguments=arguments):
            return _reduced(Apply(dtype, "div", arguments))
        case Apply(op="div", arguments=(left, Const(value=divisor))) if dtype.is_float and _is_moderate(divisor):
            is_exact = abs(math.frexp(divisor)[0]) == 0.5
            return Apply(dtype, "mul", (left, constant(dtype, 1 / divisor))) if is_exact else node
        case Apply(op="pow", arguments=(base, Const(value=2))):
            return Apply(dtype, "mul", (base, base))
        case Apply(op="pow", arguments=(base, Const(value=3))):
            return Apply(dtype, "mul", (Apply(dtype, "mul", (base, base)), base))
        case Apply(op="rsqrt", arguments=arguments):
            return Apply(dtype, "div", (constant(dtype, 1), Apply(dtype, "sqrt", arguments)))
        case Apply(op="isnan", arguments=(operand,)):
            return Apply(dtype, "ne", (operand, operand))
        case Apply(op="isinf", arguments=(operand,)):
            return Apply(dtype, "eq", (Apply(operand.dtype, "fabs", (operand,)), constant(operand.dtype, math.inf)))
    return node


def _is_moderate(number: float) -> bool:
    return _MODERATE[0] < abs(number) < _MODERATE[1]


def _without_division(fold: Fold) -> Fold:
    """A sum is rounded in no fixed way, so its terms may be scaled by a reciprocal. Elsewhere `x / x` must be 1."""
    match fold.term:
        case Apply(op="div", arguments=(left, Const(value=divisor))) if fold.is_float_sum and fold.owns_term:
            if _is_moderate(divisor):
                return replace(fold, term=Apply(left.dtype, "mul", (left, constant(left.dtype, 1 / divisor))))
    return fold


def _with_scaled_operand(fold: Fold) -> Fold:
    """`Q * K * 0.125` becomes `Q * 0.125 * K`, one multiply-add once the smaller operand is packed. Nothing grows."""
    match fold.factors:
        case (Apply(op="mul", arguments=pair), scale) | (scale, Apply(op="mul", arguments=pair)) if _shrinks(scale):
            small, large = sorted(pair, key=lambda each: sum(read.buffer.bytes for read in loads_in(each)))
            if indices_of(small) and indices_of(small) < indices_of(fold.term):
                return replace(fold, term=Apply(scale.dtype, "mul", (Apply(scale.dtype, "mul", (small, scale)), large)))
    return fold


def _shrinks(scale: Expr) -> bool:
    """Whether it is a number of at most 1, and not tiny."""
    values: dict[Expr, float] = {}
    for node in walk(scale):
        match node:
            case Const(value=value):
                values[node] = value
            case Cast(operand=operand) if node.dtype.is_float:
                values[node] = values[operand]
            case Apply(op="mul" | "div" | "sqrt" as op, arguments=arguments) if node.dtype.is_float:
                values[node] = fold_floats(op, *(values[each] for each in arguments))
            case _:
                return False
    return _LEAST_SCALE <= abs(values[scale]) <= 1


def _narrowed(node: Expr, intervals: Intervals) -> Expr:
    """Indices that are used as values go in 32-bit lanes where they fit, as wide as the floats beside them."""

    def fits(value: Expr) -> bool:
        return value.dtype is DType.INT64 and intervals.within(value, _INT32_MIN + 1, _INT32_MAX - 1)

    def narrow(value: Expr) -> Expr:
        match value:
            case Const(value=number):
                return constant(DType.INT32, (int(number) - _INT32_MIN) % 2**32 + _INT32_MIN)
            case Cast(operand=operand) if operand.dtype.is_integer:
                return cast(DType.INT32, operand)
            case Apply(op="add" | "sub" | "mul" | "neg" as op, arguments=arguments) if is_affine(value):
                return Apply(DType.INT32, op, tuple([narrow(argument) for argument in arguments]))
        return cast(DType.INT32, value)

    def clamp(value: Expr) -> Expr:
        """By its two halves, since few processors compare 64-bit lanes well."""
        low = cast(DType.INT32, value)
        high = cast(DType.INT32, Apply(DType.UINT64, "shr", (cast(DType.UINT64, value), constant(DType.UINT64, 32))))
        sign, high_sign = (Apply(DType.INT32, "shr", (each, constant(DType.INT32, 31))) for each in (low, high))
        limit = Apply(DType.INT32, "bitxor", (high_sign, constant(DType.INT32, _INT32_MAX)))
        return Apply(DType.INT32, "select", (compared("eq", high, sign), low, limit))

    match node:
        case Cast(operand=operand) if fits(operand) and is_affine(operand):
            return cast(node.dtype, narrow(operand))
        case Apply(op=op, arguments=(left, right)) if op in COMPARISONS and (fits(left) or fits(right)):
            return Apply(node.dtype, op, tuple(narrow(side) if fits(side) else clamp(side) for side in (left, right)))
    return node
