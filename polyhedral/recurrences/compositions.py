"""Finds how the steps of a recurrence compose: as linear maps, or under `min` or `max`."""

import math
from dataclasses import dataclass
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, walk
from polyevo.dsl.sized import Reduction, identity
from polyevo.polyhedral.ir.nodes import (
    Load,
    constant,
    replace_nodes,
)
from polyevo.polyhedral.ir.stages import Axis, Stage
from polyevo.polyhedral.recurrences.lags import lags_of, own_reads, sequential_axes
from polyevo.polyhedral.recurrences.steady import steady

FOLDED: tuple[Reduction, ...] = ("add", "mul", "min", "max")
EXTREMES = ("min", "max", "fmin", "fmax")
_HIGHEST_ORDER = 4


@dataclass(frozen=True)
class Composition:
    """How the steps of a recurrence compose, away from its ends."""

    time: Axis
    after: int  # the steps at the end that differ from the others
    value: Expr
    reads: tuple[Load, ...]  # of the element before
    op: str  # it joins a carry with a block's own result
    gain: Expr | None  # on the element before; under an extreme, whether that counts. None where it is always 1
    term: Expr | None  # where the value is just `op` of the element before and this
    # Of a linear recurrence of higher order: the reads of each earlier element, from the nearest, and the gain on it.
    earlier: tuple[tuple[tuple[Load, ...], Expr], ...] = ()

    def following(self, before: Expr) -> Expr:
        return replace_nodes(self.value, dict.fromkeys(self.reads, before))

    @property
    def start(self) -> Expr:
        return constant(self.value.dtype, neutral(self.op, self.value.dtype))

    def joined(self, carry: Expr, gain: Expr, local: Expr) -> Expr:
        dtype = carry.dtype
        if self.gain is None:
            return Apply(dtype, self.op, (carry, local))
        if self.op == "add":
            return Apply(dtype, "add", (Apply(dtype, "mul", (gain, carry)), local))
        counts = Apply(DType.BOOL, "ne", (gain, constant(dtype, 0)))
        return Apply(dtype, "select", (counts, Apply(dtype, self.op, (carry, local)), local))


def neutral(op: str, dtype: DType) -> float:
    """What leaves any value as it is under `op`."""
    return next((identity(each, dtype) for each in FOLDED if each == op), math.nan)


@lru_cache(maxsize=256)
def composition_of(stage: Stage) -> Composition | None:
    """A narrow target rounds or wraps at each step, so its steps do not compose."""
    if not stage.is_recurrence or len(sequential_axes(stage)) != 1 or stage.targets[0].dtype.itemsize < 4:
        return None
    (time,), lags = sequential_axes(stage), lags_of(stage)
    if not lags or not all(0 < lag[time.name] <= _HIGHEST_ORDER for lag in lags.values()):
        return None
    middle = steady(stage, time.name)
    value, reads = middle.stage.stores[0].value, tuple(own_reads(middle.stage))
    if any(lag[time.name] > 1 for lag in lags.values()):
        earlier = _earlier(middle.stage, time)
        return Composition(time, middle.after, value, reads, "add", None, None, earlier) if earlier else None
    for op in FOLDED:
        if reads and (term := _term(value, reads, op)):
            return Composition(time, middle.after, value, reads, op, None, term)
    for name in ("add", *EXTREMES):
        if reads and (gain := gain_on(value, reads, name)):
            return Composition(time, middle.after, value, reads, name, None if _is(gain, 1) else gain, None)
    return None


def _earlier(stage: Stage, time: Axis) -> tuple[tuple[tuple[Load, ...], Expr], ...]:
    """Nothing unless the value is linear in all its own reads together."""
    value, lags = stage.stores[0].value, {read: lag[time.name] for read, lag in (lags_of(stage) or {}).items()}
    found = []
    for distance in range(1, max(lags.values(), default=0) + 1):
        reads = tuple(read for read, lag in lags.items() if lag == distance)
        gain = gain_on(value, reads, "add") if reads else constant(value.dtype, 0)
        if gain is None or not lags.keys().isdisjoint(walk(gain)):
            return ()
        found.append((reads, gain))
    return tuple(found)


def _term(value: Expr, reads: tuple[Load, ...], op: Reduction) -> Expr | None:
    if isinstance(value, Apply) and value.op == op:
        for own, other in value.arguments, value.arguments[::-1]:
            if own in reads and set(reads).isdisjoint(walk(other)):
                return other
    return None


def _is(node: Expr, number: int) -> bool:
    return isinstance(node, Const) and node.value == number


def gain_on(value: Expr, reads: tuple[Load, ...], op: str) -> Expr | None:
    """None unless the value is linear in the reads, for `add`; or else is that extreme of them and others."""
    dtype = value.dtype
    zero = constant(dtype, 0)
    gains: dict[Expr, Expr] = dict.fromkeys(reads, constant(dtype, 1))

    def product(left: Expr, right: Expr) -> Expr:
        return right if _is(left, 1) else left if _is(right, 1) else Apply(dtype, "mul", (left, right))

    def total(left: Expr, right: Expr, op: str = "add") -> Expr:
        return left if right is zero else right if left is zero and op != "sub" else Apply(dtype, op, (left, right))

    for node in walk(value):
        varies = [operand in gains for operand in node.operands]
        if not any(varies):
            continue
        if not isinstance(node, Apply) or node.dtype is not dtype:
            return None
        own = [gains.get(operand, zero) for operand in node.operands]
        scaled = [gains.get(operand, operand) for operand in node.operands]
        match node.op if op == "add" or node.op == "select" else node.op == op, varies:
            case "select", _:
                gains[node] = node.with_operands((node.operands[0], own[1], own[2]))
            case True, _:
                gains[node] = total(own[0], own[1], "max")
            case "add" | "sub" as sign, _:
                gains[node] = total(own[0], own[1], str(sign))
            case "neg", _:
                gains[node] = node.with_operands((own[0],))
            case "mul", [False, _] | [_, False]:
                gains[node] = product(scaled[0], scaled[1])
            case "div", [_, False] if dtype.is_float:
                gains[node] = node.with_operands(tuple(scaled))
            case "fma", [left, right, _] if not (left and right):
                gains[node] = total(product(scaled[0], scaled[1]) if left or right else zero, own[2])
            case _:
                return None
    return gains[value]
