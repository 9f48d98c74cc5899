"""Operators on constants."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.builtins import BUILTINS

# Exact, on Python's integers and bools.
INTEGER_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "ne")},
    "div": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "abs": abs,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    # Wrapping these to a type gives what that type would, whatever its width.
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "bitnot": operator.invert,
    "shl": lambda a, count: a << count if 0 <= count < 64 else 0,
    "shr": lambda a, count: a >> count if 0 <= count < 64 else -(a < 0),
}
FLOAT_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "lt", "le", "gt", "ge", "eq", "ne")},
    "div": np.divide,
    "mod": np.mod,
    **{name: builtin.compute for name, builtin in BUILTINS.items()},
}


def fold_floats(op: str, *values: float) -> bool | float:
    with np.errstate(all="ignore"):
        result: bool | float = np.asarray(FLOAT_OPERATORS[op](*map(np.float64, values))).item()
    return result


def fits(value: int | float, dtype: DType) -> bool:
    least, greatest = dtype.limits
    return least <= value <= greatest


def to_integer(value: int | float, dtype: DType) -> int:
    """What a cast to an integer type or to bool gives."""
    if dtype is DType.BOOL:
        return value != 0
    least, greatest = dtype.limits
    if isinstance(value, float):
        return int(min(max(value, least), greatest)) if value == value else 0
    return (value - least) % (greatest - least + 1) + least
