"""What a program does with each input, as far as it decides which values make a good test."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index, Read, walk
from polyevo.dsl.sized import SizedProgram, Statement

Interval = tuple[int, int]  # both ends included

# The builtins that give NaN for some finite first argument.
_PARTIAL = frozenset(
    {"acos", "acosh", "asin", "atanh", "erfcinv", "erfinv", "normcdfinv", "pow", "rsqrt", "sqrt", "y0", "y1"}
    | {"log", "log10", "log1p", "log2"}
)


@dataclass
class Usage:
    subscript: Interval | None = None  # the values that keep in range the subscripts that are computed from it
    compared: Interval | None = None  # the values of the indices that it is compared with
    landmarks: set[float] = field(default_factory=set)  # the constants that it is compared with
    is_restricted: bool = False  # it reaches a function such as log
    is_multiplied: bool = False  # it reaches a `*=`


def usage_of(sized: SizedProgram) -> dict[str, Usage]:
    usage = {name: Usage() for name in sized.inputs}
    sources = {name: {name} for name in sized.inputs}  # the inputs that reach each tensor

    def reaching(expr: Expr) -> set[str]:
        return {name for node in walk(expr) if isinstance(node, Read) for name in sources.get(node.tensor, ())}

    for statement in sized.statements:
        indices = _index_intervals(statement)
        for subscript, extent in _subscripts(statement, sized):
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
            elif isinstance(node, Apply) and node.op in COMPARISONS:
                for side, other in (node.arguments, node.arguments[::-1]):
                    if isinstance(side := _uncast(side), Read) and side.tensor in usage:
                        _note_comparison(usage[side.tensor], _uncast(other), indices)
        reached = reaching(statement.value)
        sources.setdefault(statement.target, set()).update(reached)
        for name in reached:
            usage[name].is_multiplied |= statement.reduction == "mul"
    return usage


def _subscripts(statement: Statement, sized: SizedProgram) -> Iterator[tuple[Expr, int]]:
    yield from zip(statement.subscripts, sized.tensors[statement.target].shape, strict=True)
    for node in walk(statement.value, *statement.subscripts):
        if isinstance(node, Read):
            yield from zip(node.subscripts, sized.tensors[node.tensor].shape, strict=True)


def _narrow(usage: Usage, allowed: Interval) -> None:
    low, high = usage.subscript or allowed
    usage.subscript = max(low, allowed[0]), min(high, allowed[1])


def _note_comparison(usage: Usage, other: Expr, indices: Mapping[str, Interval]) -> None:
    if isinstance(other, Const):
        usage.landmarks |= {other.value} if math.isfinite(other.value) else set()
    else:
        usage.compared = _interval(other, indices) or usage.compared


def _uncast(expr: Expr) -> Expr:
    while isinstance(expr, Cast):
        expr = expr.operand
    return expr


def _solve(expr: Expr, allowed: Interval, indices: Mapping[str, Interval]) -> tuple[Read | None, Interval]:
    """Where `expr` is linear in one read, that read and the values of it that keep `expr` within `allowed`."""
    while True:
        low, high = allowed
        match _uncast(expr):
            case Read() as read:
                return read, allowed
            case Apply(op=op, arguments=(left, right)):
                if op in ("add", "mul") and _interval(left, indices):
                    left, right = right, left
                expr = left
                match op, _interval(right, indices):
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


def _index_intervals(statement: Statement) -> dict[str, Interval]:
    indices: dict[str, Interval] = {}
    for bounds in statement.ranges:
        low, high = _interval(bounds.low, indices), _interval(bounds.high, indices)
        if low and high:
            indices[bounds.index] = low[0], high[1] - 1
    return indices


def _interval(root: Expr, indices: Mapping[str, Interval]) -> Interval | None:
    """The values of a polynomial in the indices; None for anything else."""
    known: dict[Expr, Interval] = {}
    for node in walk(root):
        match node, [known[operand] for operand in node.operands]:
            case Const(value=int(value)), _:
                known[node] = value, value
            case Index(name=name), _ if name in indices:
                known[node] = indices[name]
            case Cast(), [operand]:
                known[node] = operand
            case Apply(op="add"), [(a, b), (c, d)]:
                known[node] = a + c, b + d
            case Apply(op="sub"), [(a, b), (c, d)]:
                known[node] = a - d, b - c
            case Apply(op="mul"), [(a, b), (c, d)]:
                known[node] = min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
            case _:
                return None
    return known[root]
