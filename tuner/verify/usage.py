"""What a program does with each input, as far as it decides which values make a good test."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from polyevo.dsl.expr import BIT_OPERATORS, COMPARISONS, SHIFTS, Apply, Const, Expr, Read, indices_of, walk
from polyevo.dsl.sized import SizedProgram, bounds_of, data_indices
from polyevo.dsl.sizes.linear import Interval
from polyevo.tuner.verify.offsets import Ragged, ragged_inputs
from polyevo.tuner.verify.reading import index_intervals, interval, subscripts_of, uncast, values_read
from polyevo.tuner.verify.stability import Gain, feedback_statements, gains_of

_FEW = 8  # entries of a row, where it is not known how an input gives its length

# The builtins that give NaN for some finite first argument.
_PARTIAL = frozenset(
    {"acos", "acosh", "asin", "atanh", "erfcinv", "erfinv", "normcdfinv", "pow", "rsqrt", "sqrt", "y0", "y1"}
    | {"log", "log10", "log1p", "log2"}
)


@dataclass
class Usage:
    subscript: Interval | None = None  # the values that keep in range the subscripts that are computed from it
    compared: Interval | None = None  # the values of the indices that it is compared with, or the counts of a shift
    landmarks: set[float] = field(default_factory=set)  # the constants that it is compared with
    is_restricted: bool = False  # it reaches a function such as log
    is_multiplied: bool = False  # it reaches a `*=`, or a recurrence that only multiplies
    is_length: bool = False  # it reaches the bounds of a range, so a large value would take very long
    is_packed: bool = False  # all its bits count
    ragged: Ragged | None = None
    gain: Gain | None = None


def usage_of(sized: SizedProgram) -> dict[str, Usage]:
    usage = {name: Usage() for name in sized.inputs}
    sources = {name: {name} for name in sized.inputs}  # the inputs that reach each tensor

    def reaching(expr: Expr) -> set[str]:
        return {name for tensor in values_read(expr) for name in sources.get(tensor, ())}

    for statement in sized.statements:
        indices, data = index_intervals(statement), data_indices(statement.ranges)
        for name in set().union(*map(reaching, bounds_of(statement.ranges))):
            usage[name].is_length = True
            # Unless it turns out to be `ragged`, it may be a row's length, whose sums are the offsets.
            along = [n for at, n in subscripts_of(statement, sized) if not data.isdisjoint(indices_of(at))]
            _narrow(usage[name], (0, min(along, default=_FEW) // max(math.prod(sized.tensors[name].shape), 1) or 1))
        for subscript, extent in subscripts_of(statement, sized):
            low, high = interval(subscript, indices, with_data=True) or (-1, extent)
            if low >= 0 and high < extent and not isinstance(uncast(subscript), Read):
                continue  # as where bits are masked
            read, allowed = _solve(subscript, (0, extent - 1), indices)
            if read is not None and read.tensor in usage:
                _narrow(usage[read.tensor], allowed)
            else:  # sums and products of values this small stay in range
                for name in reaching(subscript):
                    _narrow(usage[name], (0, math.isqrt(max(extent - 1, 0))))
        for node in walk(statement.value, *statement.subscripts):
            if isinstance(node, Apply) and node.op in _PARTIAL:
                for name in reaching(node.arguments[0]):
                    usage[name].is_restricted = True
            elif isinstance(node, Apply) and node.op in BIT_OPERATORS:
                for name in set().union(*map(reaching, node.arguments[: 1 if node.op in SHIFTS else 2])):
                    usage[name].is_packed = True
                for name in reaching(node.arguments[1]) if node.op in SHIFTS else ():
                    usage[name].compared = -1, 8 * node.dtype.itemsize
            elif isinstance(node, Apply) and node.op in COMPARISONS:
                for side, other in (node.arguments, node.arguments[::-1]):
                    if isinstance(side := uncast(side), Read) and side.tensor in usage:
                        _note_comparison(usage[side.tensor], uncast(other), indices)
        reached = reaching(statement.value)
        sources.setdefault(statement.target, set()).update(reached)
        for name in reached:
            usage[name].is_multiplied |= statement.reduction == "mul"
    for name, ragged in ragged_inputs(sized).items():
        usage[name].ragged = ragged
    feedback = feedback_statements(sized)
    sums = (node for each in feedback for node in walk(each.value) if isinstance(node, Apply) and node.dtype.is_float)
    adds = any(each.op in ("add", "sub", "fma") for each in sums) or any(each.reduction for each in feedback)
    for name, gain in gains_of(sized).items():
        usage[name].gain = gain if adds else None
        usage[name].is_multiplied |= not adds
    return usage


def _narrow(usage: Usage, allowed: Interval) -> None:
    low, high = usage.subscript or allowed
    usage.subscript = max(low, allowed[0]), min(high, allowed[1])


def _note_comparison(usage: Usage, other: Expr, indices: Mapping[str, Interval]) -> None:
    if isinstance(other, Const):
        usage.landmarks |= {other.value} if math.isfinite(other.value) else set()
    else:
        usage.compared = interval(other, indices) or usage.compared


def _solve(expr: Expr, allowed: Interval, indices: Mapping[str, Interval]) -> tuple[Read | None, Interval]:
    """Where `expr` is linear in one read, that read and the values of it that keep `expr` within `allowed`."""
    while True:
        low, high = allowed
        match uncast(expr):
            case Read() as read:
                return read, allowed
            case Apply(op=op, arguments=(left, right)):
                if op in ("add", "mul") and interval(left, indices):
                    left, right = right, left
                expr = left
                match op, interval(right, indices):
                    case "add", (least, most):
                        allowed = low - least, high - most
                    case "sub", (least, most):
                        allowed = low + most, high + least
                    case "mul", (least, most) if least > 0:
                        allowed = -(-low // least), high // most
                    case "div", (least, most) if least == most > 0:
                        allowed = low * least, high * least + least - 1
                    case "min" | "max" | "mod", (_, _):
                        pass
                    case _:
                        return None, allowed
            case _:
                return None, allowed
