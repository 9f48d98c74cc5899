"""The type rules: how operands meet, and which conversions they need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import reduce

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.expr import BIT_OPERATORS, COMPARISONS, SHIFTS, Apply, Cast, Const, Expr, Read
from polyevo.dsl.folding import INTEGER_OPERATORS, fits, fold_floats, to_integer
from polyevo.dsl.program import Variable
from polyevo.dsl.sized import Reduction, identity
from polyevo.dsl.syntax.near_misses import POWER
from polyevo.dsl.syntax.tree import SYMBOLS

ARITHMETIC = frozenset({"add", "sub", "mul", "div", "mod", "neg"})
KEEPS_INTEGERS = ARITHMETIC | {"min", "max", "abs", "detach"}
_CAN_GROW = ARITHMETIC | {"abs"}
_TESTS = COMPARISONS | {"isnan", "isinf"}
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity


class ValueKind(Enum):
    WEAK = "literals alone, held in int64 or float64 until they meet a type"
    EXACT = "arithmetic on indices, sizes and constants, held in int64"
    DATA = "anything else, held in `dtype.computed`, or in int32 after arithmetic on narrower integers"


@dataclass(frozen=True)
class Value:
    """An expression, with what the language says of its type."""

    expr: Expr
    dtype: DType
    kind: ValueKind
    position: Position
    quotient: Position | None = None  # of a `/` on integers that it comes from, with no cast since
    in_double: Expr | None = None  # for data made of literals, sizes, indices and integer scalars alone
    unfit: ProgramError | None = None  # why it has only that form: a literal in it is too large for float32
    wraps: bool = False  # of literals under an operator on bits: they wrap to the type that they meet, and need not fit

    @property
    def is_dataless(self) -> bool:
        return self.kind is not ValueKind.DATA or self.in_double is not None


def is_narrow(dtype: DType) -> bool:
    return dtype.is_integer and dtype.itemsize < 4


def element(read: Read, tensor: Variable, is_parameter: bool) -> Value:
    is_count = is_parameter and not tensor.rank and tensor.dtype.is_integer
    return Value(
        cast(read, read.dtype.computed),
        tensor.promoted_as or tensor.dtype,
        ValueKind.DATA,
        read.position,
        tensor.quotient,
        cast(read, DType.FLOAT64) if is_count else None,
    )


def literal(number: int | float, position: Position) -> Value:
    if isinstance(number, bool):
        return Value(Const(DType.BOOL, number), DType.BOOL, ValueKind.DATA, position)
    if isinstance(number, float):
        return Value(Const(DType.FLOAT64, number), DType.FLOAT32, ValueKind.WEAK, position)
    if number.bit_length() > 1023:
        raise ProgramError("this number does not fit any type", position, "For infinity, write `inf`.")
    return Value(Const(DType.INT64, number), DType.INT32, ValueKind.WEAK, position)


def cast(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype is dtype else Cast(dtype, expr)


def converted(value: Value, dtype: DType) -> Expr:
    """`value` as an operand of type `dtype`. Exact arithmetic passes through int32, which `specialize` checks."""
    if value.in_double and dtype is DType.FLOAT64:
        return value.in_double
    if value.unfit:
        raise value.unfit
    if value.wraps and dtype.is_integer:
        expr = value.expr
        return Const(dtype, to_integer(expr.value, dtype)) if isinstance(expr, Const) else cast(expr, dtype)
    if value.kind is ValueKind.WEAK:
        return _settled(value.expr, dtype.computed, value.position)
    if value.kind is ValueKind.EXACT and value.dtype is DType.INT32 and dtype is not DType.INT64:
        return cast(cast(value.expr, DType.INT32), dtype.computed)
    return cast(value.expr, dtype.computed)


def _settled(weak: Expr, dtype: DType, position: Position, depth: int = 0) -> Expr:
    match weak:
        case Const(_, number) if dtype.is_float:
            if dtype is DType.FLOAT32 and math.isfinite(number) and abs(number) >= _FLOAT32_OVERFLOW:
                raise ProgramError(f"{number:g} does not fit float32", position, "Write `inf`, or compute in double.")
            return Const(dtype, float(number))
        case Const(_, number):
            if not fits(number, dtype):
                cure = "Cast it to a type that holds it, such as `int64(...)` or `double(...)`."
                raise ProgramError(f"{number} does not fit {dtype}", position, cure)
            return Const(dtype, int(number))
        case Apply(_, "select", (condition, *arms)) if depth < 8:
            return Apply(dtype, "select", (condition, *(_settled(arm, dtype, position, depth + 1) for arm in arms)))
    return cast(weak, dtype)


def _promoted(a: DType, b: DType, position: Position) -> DType:
    if a is b:
        return a
    if a.is_float and b.is_float:
        return DType.FLOAT64 if DType.FLOAT64 in (a, b) else DType.FLOAT32
    if a.is_float or b.is_float:
        return a if a.is_float else b
    dtype = DType(np.promote_types(a.numpy, b.numpy).name)
    if dtype.is_float:
        raise ProgramError(f"no type holds both {a} and {b}", position, "Cast one of them: `int64(x)` or `uint64(x)`.")
    return dtype


def common_type(values: Sequence[Value], position: Position, counts_bools: bool) -> DType:
    strong = [value.dtype for value in values if value.kind is not ValueKind.WEAK]
    weak = {value.dtype for value in values if value.kind is ValueKind.WEAK}
    if floats := [dtype for dtype in strong if dtype.is_float]:
        strong = floats
    elif DType.FLOAT32 in weak:
        return DType.FLOAT32
    elif counts_bools:
        strong = [DType.INT32 if dtype is DType.BOOL else dtype for dtype in strong]
    dtype = reduce(lambda a, b: _promoted(a, b, position), strong) if strong else DType.INT32
    return DType.INT32 if weak and not dtype.is_float and dtype.itemsize < 4 else dtype


def computes_in_floats(op: str, values: Sequence[Value]) -> bool:
    """`values` are the operands, without the condition of a `select`."""
    needs_floats = op not in KEEPS_INTEGERS and op not in COMPARISONS | BIT_OPERATORS and op != "select"
    return needs_floats or any(value.dtype.is_float for value in values)


def operate(op: str, values: Sequence[Value], position: Position, in_subscript: bool) -> Value:
    """An operator or a builtin on typed operands."""
    if op in ("and", "or", "not"):
        operands = tuple(map(_condition, values))
        return Value(Apply(DType.BOOL, op, operands), DType.BOOL, ValueKind.DATA, position)
    if op in BIT_OPERATORS:
        return _on_bits(op, values, position)
    if op == "detach":
        return _detached(values[0])
    leading: tuple[Expr, ...] = ()
    if op == "select":
        leading, values = (_condition(values[0]),), values[1:]
    is_dataless = op not in _TESTS and all(value.is_dataless for value in values)
    if is_dataless and computes_in_floats(op, values):
        return _dataless_float(op, leading, values, position)
    result = _applied(op, leading, values, position, in_subscript)
    if not result.dtype.is_integer:
        return result
    quotient = position if op == "div" else next((value.quotient for value in values if value.quotient), None)
    in_double = cast(result.expr, DType.FLOAT64) if is_dataless and result.kind is ValueKind.DATA else None
    wraps = result.kind is ValueKind.WEAK and any(value.wraps for value in values)
    return replace(result, quotient=quotient, in_double=in_double, wraps=wraps)


def _detached(value: Value) -> Value:
    """It changes no type and no value. What can have no gradient needs no mark."""
    if value.is_dataless or not value.dtype.is_float:
        return value
    return replace(value, expr=Apply(value.expr.dtype, "detach", (value.expr,)))


def _on_bits(op: str, values: Sequence[Value], position: Position) -> Value:
    if floating := next((value for value in values if value.dtype.is_float), None):
        cures = {"bitxor": POWER, "shl": "Multiply by a power of two.", "shr": "Divide by a power of two."}
        message = f"`{SYMBOLS[op]}` works on integers, but this operand is {floating.dtype}"
        cure = cures.get(op, "Put comparisons in parentheses, or join them with `&&` or `||`.")
        raise ProgramError(message, position, f"{cure} Or cast it with `int(...)`.")
    if op not in SHIFTS and all(value.dtype is DType.BOOL for value in values):
        expr = Apply(DType.BOOL, "not" if op == "bitnot" else op, tuple(value.expr for value in values))
        return Value(expr, DType.BOOL, ValueKind.DATA, position)
    is_weak = all(value.kind is ValueKind.WEAK for value in values)
    numbers = [value.expr.value for value in values if isinstance(value.expr, Const)]
    if is_weak and len(numbers) == len(values):
        return replace(literal(INTEGER_OPERATORS[op](*numbers), position), wraps=True)
    dtype = common_type(values, position, counts_bools=True)
    held = DType.INT64 if is_weak else DType.INT32 if is_narrow(dtype) else dtype
    operands = [converted(value, held) for value in values]
    if held is DType.INT64 and all(value.kind is not ValueKind.DATA for value in values):
        operands[0] = Cast(held, operands[0])  # it marks where exact arithmetic ends
    expr = Apply(held, op, tuple(operands))
    if is_weak:
        return Value(expr, dtype, ValueKind.WEAK, position, wraps=True)
    in_double = cast(expr, DType.FLOAT64) if all(value.is_dataless for value in values) else None
    return Value(expr, dtype, ValueKind.DATA, position, in_double=in_double)


def _dataless_float(op: str, leading: tuple[Expr, ...], values: Sequence[Value], position: Position) -> Value:
    """Such as `sqrt(N)`, which is float32, but is computed in double where it meets one."""
    operands = (explicit_cast(value, DType.FLOAT64, position).expr for value in values)
    in_double = Apply(DType.FLOAT64, op, (*leading, *operands))
    try:
        result = _applied(op, leading, values, position, in_subscript=False)
    except ProgramError as error:
        return Value(in_double, DType.FLOAT32, ValueKind.DATA, position, in_double=in_double, unfit=error)
    return result if result.kind is ValueKind.WEAK else replace(result, in_double=in_double)


def _applied(
    op: str, leading: tuple[Expr, ...], values: Sequence[Value], position: Position, in_subscript: bool
) -> Value:
    is_float = computes_in_floats(op, values)
    kinds = {value.kind for value in values}
    numbers = [value.expr.value for value in values if isinstance(value.expr, Const)]
    if kinds == {ValueKind.WEAK} and len(numbers) == len(values) and op not in ("select", "nextafter"):
        return literal(fold_floats(op, *numbers) if is_float else INTEGER_OPERATORS[op](*numbers), position)

    if kinds == {ValueKind.WEAK} and op != "nextafter":
        kind, dtype = ValueKind.WEAK, DType.FLOAT32 if is_float else DType.INT32
        held = DType.FLOAT64 if is_float else DType.INT64
    elif ValueKind.DATA not in kinds and not is_float:
        is_wide = any(not np.can_cast(value.dtype.numpy, np.int32) for value in values)
        kind, dtype, held = ValueKind.EXACT, DType.INT64 if is_wide else DType.INT32, DType.INT64
    else:
        if is_float and not any(value.dtype.is_float for value in values):
            dtype = DType.FLOAT32
        else:
            dtype = common_type(values, position, counts_bools=op in _CAN_GROW)
        if in_subscript and ValueKind.EXACT in kinds and dtype is DType.INT32:
            dtype = DType.INT64  # an address may need it
        kind, held = ValueKind.DATA, DType.INT32 if dtype is DType.BOOL and op != "select" else dtype.computed
        # Choosing among narrow integers, or comparing them, needs no more bits than they have.
        if is_narrow(dtype) and (op in _CAN_GROW or any(value.expr.dtype is DType.INT32 for value in values)):
            held = DType.INT32

    if op in _TESTS:
        operands = tuple(converted(value, held) for value in values)
        return Value(Apply(DType.BOOL, op, operands), DType.BOOL, ValueKind.DATA, position)
    expr = Apply(held, op, (*leading, *(converted(value, held) for value in values)))
    return Value(cast(expr, dtype) if dtype is DType.BOOL else expr, dtype, kind, position)


def _condition(value: Value) -> Expr:
    if value.dtype is not DType.BOOL:
        cure = "Compare it, as in `x != 0`. If this `!` belongs to a reduction, write `+=!` with no space."
        raise ProgramError(f"a bool is needed here, but this is {value.dtype}", value.position, cure)
    return value.expr


def explicit_cast(value: Value, dtype: DType, position: Position) -> Value:
    expr = value.expr
    if (value.kind is not ValueKind.EXACT and dtype.is_float) or value.unfit:
        expr = converted(value, dtype)
    elif value.kind is ValueKind.WEAK and isinstance(expr, Const):
        if isinstance(expr.value, int) and not fits(expr.value, DType.INT32):
            converted(value, dtype)
        expr = Const(dtype, to_integer(expr.value, dtype))
    if dtype is DType.INT64 and (value.kind is not ValueKind.DATA or expr.dtype is not dtype):
        expr = Cast(dtype, expr)  # also from int64: it marks where exact arithmetic ends and wrapping begins
    else:
        expr = cast(cast(cast(expr, dtype.computed), dtype), dtype.computed)
    return Value(expr, dtype, ValueKind.DATA, position)


def stored(value: Value, target: str, dtype: DType, reduction: Reduction | None) -> Expr:
    """`value` as a statement hands it to a target of type `dtype`."""
    if (value.dtype.is_float and not dtype.is_float) or (dtype is DType.BOOL and value.dtype is not dtype):
        raise ProgramError(
            f"`{target}` is {dtype}, and cannot hold a {value.dtype} value",
            value.position,
            f"Cast the value with `{dtype}(...)`, or give `{target}` another type: its declaration or its first "
            "statement fixes it (`= 0` is an int32, `= 0.0` a float32).",
        )
    if value.kind is ValueKind.WEAK and is_narrow(dtype):
        return cast(converted(value, DType.INT32), dtype)
    if reduction in ("min", "max") and is_narrow(dtype) and is_narrow(value.dtype) and value.expr.dtype is DType.INT32:
        # A term beyond the identity would wrap around and win, as a negative difference of bytes would under `max=`.
        limit = Const(DType.INT32, identity(reduction, dtype))
        return cast(Apply(DType.INT32, reduction, (value.expr, limit)), dtype)
    return converted(value, dtype)


def compared(value: Value) -> Expr:
    """`value` as `argmax=!` and `argmin=!` compare it."""
    return converted(value, DType.INT32 if value.dtype is DType.BOOL or is_narrow(value.dtype) else value.dtype)


def first_value(target: Variable, value: Value) -> Variable:
    """An undeclared target, with what the value of its first statement says of it."""
    is_from_literals = value.kind is not ValueKind.DATA or (value.is_dataless and value.dtype.is_float)
    return replace(target, quotient=value.quotient, is_from_literals=is_from_literals)


def later_value(target: Variable, value: Value) -> Variable:
    return replace(target, quotient=value.quotient) if value.quotient and target.dimensions is None else target


def subscript(value: Value) -> Expr:
    if not value.dtype.is_integer:
        message = f"a subscript, bound or size must be an integer, but this is {value.dtype}"
        raise ProgramError(message, value.position, "Cast it with `int(...)`, or pass a tensor of integers.")
    if value.kind is ValueKind.DATA and value.dtype is DType.UINT64:
        # Outside every tensor either way, but not to be reported as negative.
        return Cast(DType.INT64, Apply(DType.UINT64, "min", (value.expr, Const(DType.UINT64, DType.INT64.limits[1]))))
    return converted(value, DType.INT64)
