"""Cuts one long recurrence into blocks that run side by side, where its steps compose.

    for t: Y[t] = A[t] * Y[t - 1] + X[t]      =>      the first few steps, as written
                                                      for block: its Gain, and its Local result from 0
                                                      for block, in order: Carry = Gain * Carry before + Local
                                                      for block: its steps as written, from its Carry
                                                      the last steps, as written

The steps compose if the right side is linear in the element before, or is the `min` or `max` of that and others. A
block whose carry or end is not finite is where the last steps begin, so no overflow or NaN comes from the new order.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, walk
from polyevo.dsl.sized import Reduction, identity
from polyevo.dsl.sizes.extents import formula, greatest, least, size_of
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.genes import Choices, GeneKind, nearest
from polyevo.polyhedral.ir.nodes import (
    TRUE,
    Buffer,
    Load,
    Result,
    Role,
    compared,
    constant,
    load,
    replace_nodes,
    substitute,
)
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Stages, Store
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.hosting import Host, repeated
from polyevo.polyhedral.recurrences.lags import first_order_axis, own_reads
from polyevo.polyhedral.recurrences.states import state_of
from polyevo.polyhedral.recurrences.steady import WIDEST_MARGIN, steady

SCAN = GeneKind("scan", is_ordered=True, is_structural=True, follows_sizes=True)
BLOCK = "block"  # the index that numbers the blocks

# Whole cache lines, in numbers that spread the lanes of a vector over the sets of the cache.
_LENGTHS = (16, 48, 144, 400, 1168, 4240)
_HEAD = WIDEST_MARGIN
_SHORTEST_WORTH_BLOCKS = 1024  # steps
_FOLDED: tuple[Reduction, ...] = ("add", "mul", "min", "max")
_EXTREMES = ("min", "max", "fmin", "fmax")


@dataclass(frozen=True)
class _Composition:
    """How the steps of a recurrence compose, away from its ends."""

    time: Axis
    after: int  # the steps at the end that differ from the others
    value: Expr
    reads: tuple[Load, ...]  # of the element before
    op: str  # it joins a carry with a block's own result
    gain: Expr | None  # on the element before; under an extreme, whether that counts. None where it is always 1
    term: Expr | None  # where the value is just `op` of the element before and this

    def following(self, before: Expr) -> Expr:
        return replace_nodes(self.value, dict.fromkeys(self.reads, before))

    @property
    def start(self) -> Expr:
        """What leaves any value as it is under `op`."""
        dtype = self.value.dtype
        return constant(dtype, next((identity(op, dtype) for op in _FOLDED if op == self.op), math.nan))

    def joined(self, carry: Expr, gain: Expr, local: Expr) -> Expr:
        dtype = carry.dtype
        if self.gain is None:
            return Apply(dtype, self.op, (carry, local))
        if self.op == "add":
            return Apply(dtype, "add", (Apply(dtype, "mul", (gain, carry)), local))
        counts = Apply(DType.BOOL, "ne", (gain, constant(dtype, 0)))
        return Apply(dtype, "select", (counts, Apply(dtype, self.op, (carry, local)), local))


def block_lengths(stage: Stage) -> tuple[int, ...]:
    """1 stands for the recurrence as written."""
    if not (composition := _composition(stage)):
        return (1,)
    room = greatest(composition.time.size) - _HEAD - composition.after
    return 1, *(length for length in _LENGTHS if length <= room)


def scan_in_blocks(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth, host: Host) -> Stages | None:
    allowed, composition = block_lengths(recurrence), _composition(recurrence)
    length = choices.pick(SCAN.of(recurrence), allowed, lambda: nearest(_wanted_length(recurrence, breadth), allowed))
    if not composition or length == 1:
        return None
    position = stages.index(recurrence)
    return *stages[:position], *_Blocks(recurrence, composition, length, host).stages(), *stages[position + 1 :]


def _wanted_length(stage: Stage, breadth: Breadth) -> int:
    """The blocks do about twice the work. The steps that stay in order are about one block's, and one for each."""
    rows = math.prod(axis.extent for axis in stage.parallel_axes)
    steps = stage.points // rows
    if rows >= breadth.points or steps < _SHORTEST_WORTH_BLOCKS:
        return 1
    return math.isqrt(steps)


@lru_cache(maxsize=256)
def _composition(stage: Stage) -> _Composition | None:
    """A narrow target rounds or wraps at each step, so its steps do not compose."""
    if not (time := first_order_axis(stage)) or stage.targets[0].dtype.itemsize < 4:
        return None
    middle = steady(stage, time.name)
    value, reads = middle.stage.stores[0].value, tuple(own_reads(middle.stage))
    for op in _FOLDED:
        if reads and (term := _term(value, reads, op)):
            return _Composition(time, middle.after, value, reads, op, None, term)
    for name in ("add", *_EXTREMES):
        if reads and (gain := _gain(value, reads, name)):
            return _Composition(time, middle.after, value, reads, name, None if _is(gain, 1) else gain, None)
    return None


def _term(value: Expr, reads: tuple[Load, ...], op: Reduction) -> Expr | None:
    if isinstance(value, Apply) and value.op == op:
        for own, other in value.arguments, value.arguments[::-1]:
            if own in reads and set(reads).isdisjoint(walk(other)):
                return other
    return None


def _is(node: Expr, number: int) -> bool:
    return isinstance(node, Const) and node.value == number


def _gain(value: Expr, reads: tuple[Load, ...], op: str) -> Expr | None:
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


class _Blocks:
    """Builds the stages of one scan. Within a block, the recurrence's own index counts from the block's start."""

    def __init__(self, stage: Stage, composition: _Composition, length: int, host: Host) -> None:
        self.stage, self.composition, self.length = stage, composition, length
        self.time, self.target, self.dtype = composition.time, stage.targets[0], composition.value.dtype
        room = linear(formula(self.time.size)) + (-_HEAD - composition.after)
        self.count = size_of(Apply(DType.INT64, "div", (expression(room), integer(length))))
        # A call whose sequence is too short for one block skips their stages.
        ceiling = size_of(Apply(DType.INT64, "max", (formula(self.count), integer(1))))
        self.repeat = host.extent(formula(self.count), ceiling) if least(self.count) < 1 else None
        self.blocks = Axis(BLOCK, self.repeat.step if self.repeat else self.count)
        self.steps = Axis(self.time.name, length, is_sequential=True)
        self.first = linear(index(BLOCK)) * length + _HEAD  # of a block's steps
        self.has_begun = compared("gt", index(self.time.name), integer(0))
        self.axes = self.in_place_of_time(self.blocks, self.steps)
        nest = Stage(stage.name, self.axes, ())
        self.local, self.gain, self.carry, self.state = (
            state_of(nest, f"t_{stage.name}{name}", self.target) for name in ("local", "gain", "carry", "state")
        )
        self.may_overflow = self.dtype.is_float and composition.op not in _EXTREMES
        starts = Buffer(f"t_{stage.name}start", DType.INT64, tuple(a.size for a in stage.parallel_axes), Role.TEMPORARY)
        self.start = load(starts, tuple(index(axis.name) for axis in stage.parallel_axes))

    def stages(self) -> Stages:
        steps = size_of(Apply(DType.INT64, "min", (integer(_HEAD), formula(self.time.size)))) if self.repeat else _HEAD
        head = replace(self.stage, name=self.named("h"), axes=self.in_place_of_time(replace(self.time, size=steps)))
        blocks = self.summaries(), self.carries(), self.rerun(), *([self.first_overflow()] if self.may_overflow else [])
        return head, *(repeated(blocks, self.repeat) if self.repeat else blocks), self.rest()

    def named(self, suffix: str) -> str:
        return f"{self.stage.name}{suffix}"

    def in_place_of_time(self, *axes: Axis) -> tuple[Axis, ...]:
        return tuple(each for axis in self.stage.axes for each in (axes if axis == self.time else (axis,)))

    def in_block(self, node: Expr) -> Expr:
        return substitute(node, {self.time.name: expression(self.first + linear(index(self.time.name)))})

    def before(self, state: Load, initial: Expr) -> Expr:
        held = load(state.buffer, state.subscripts, self.has_begun)
        return Apply(self.dtype, "select", (self.has_begun, held, initial))

    def following(self, state: Load, initial: Expr) -> Expr:
        """One step of a block. The placeholder keeps the state's own index out of the substitution."""
        placeholder = Result(self.dtype, 0)
        value = self.in_block(self.composition.following(placeholder))
        return replace_nodes(value, {placeholder: self.before(state, initial)})

    def summaries(self) -> Stage:
        composition = self.composition
        if composition.term:
            op = next(op for op in _FOLDED if op == composition.op)
            fold = Fold(op, composition.start, self.in_block(composition.term))
            store, steps = Store(self.local, Result(self.dtype, 0)), Axis(self.time.name, self.length)
            return Stage(self.named("a"), self.in_place_of_time(self.blocks), (store,), (steps,), (fold,))
        stores = [Store(self.local, self.following(self.local, composition.start))]
        if composition.gain:
            factors = self.before(self.gain, constant(self.dtype, 1)), self.in_block(composition.gain)
            stores.append(Store(self.gain, _flushed(Apply(self.dtype, "mul", factors))))
        return Stage(self.named("a"), self.axes, tuple(stores))

    def carries(self) -> Stage:
        is_later = compared("gt", index(BLOCK), integer(0))

        def of_block_before(access: Load) -> Expr:
            moved = {BLOCK: expression(linear(index(BLOCK)) + -1)}
            return load(access.buffer, tuple(substitute(each, moved) for each in access.subscripts), is_later)

        later = self.composition.joined(*map(of_block_before, (self.carry, self.gain, self.local)))
        head = substitute(self.target, {self.time.name: integer(_HEAD - 1)})
        store = Store(self.carry, Apply(self.dtype, "select", (is_later, later, head)))
        axes = self.in_place_of_time(replace(self.blocks, is_sequential=True))
        return Stage(self.named("b"), axes, (store,), is_recurrence=True)

    def rerun(self) -> Stage:
        value, target = self.following(self.state, self.carry), self.in_block(self.target)
        assert isinstance(target, Load)
        return Stage(self.stage.name, self.axes, (Store(target, value), Store(self.state, value)))

    @property
    def end(self) -> Expr:
        return expression(linear(formula(self.count)) * self.length + _HEAD)

    def first_overflow(self) -> Stage:
        """The first step of the first block that must run again, or the end of the blocks."""
        infinity = constant(self.dtype, math.inf)
        sizes = (Apply(self.dtype, "fabs", (each,)) for each in (self.carry, self.state))
        is_finite = Apply(DType.BOOL, "and", tuple(Apply(DType.BOOL, "lt", (size, infinity)) for size in sizes))
        fold = Fold("min", self.end, Apply(DType.INT64, "select", (is_finite, self.end, expression(self.first))))
        store = Store(self.start, Result(DType.INT64, 0))
        return Stage(self.named("r"), self.stage.parallel_axes, (store,), (self.blocks,), (fold,))

    def rest(self) -> Stage:
        """It is planned for its usual length, since few calls overflow."""
        has_blocks = compared("gt", formula(self.count), integer(0)) if self.repeat else TRUE
        start = load(self.start.buffer, self.start.subscripts, has_blocks) if self.may_overflow else self.end
        low = Apply(DType.INT64, "max", (start, integer(_HEAD)))
        steps = Axis(self.time.name, self.time.size, (low, formula(self.time.size)), True, usual=self.length)
        return Stage(self.named("t"), self.stage.parallel_axes, (), (steps,), updates=self.stage.stores)


def _flushed(gain: Expr) -> Expr:
    """A product of small gains can stay subnormal, which some processors multiply a hundred times more slowly."""
    dtype = gain.dtype
    if not dtype.is_float:
        return gain
    least_normal = constant(dtype, float(np.finfo(dtype.numpy).smallest_normal))
    is_tiny = Apply(DType.BOOL, "lt", (Apply(dtype, "fabs", (gain,)), least_normal))
    return Apply(dtype, "select", (is_tiny, constant(dtype, 0), gain))
