"""The stages of a scan in blocks, as `scans.py` outlines them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import formula, least, size_of
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.ir.nodes import (
    TRUE,
    Buffer,
    Load,
    Result,
    Role,
    both,
    cast,
    compared,
    constant,
    indices_of,
    load,
    replace_nodes,
    substitute,
)
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Stages, Store
from polyevo.polyhedral.recurrences.compositions import EXTREMES, FOLDED, Composition
from polyevo.polyhedral.recurrences.hosting import Host, repeated
from polyevo.polyhedral.recurrences.states import state_of
from polyevo.polyhedral.recurrences.steady import WIDEST_MARGIN

BLOCK = "block"  # the index that numbers the blocks
HEAD = WIDEST_MARGIN  # the steps before the first block


class ScanBlocks:
    """Builds the stages of one scan. Within a block, the recurrence's own index counts from the block's start."""

    def __init__(self, stage: Stage, composition: Composition, length: int, host: Host) -> None:
        self.stage, self.composition, self.length = stage, composition, length
        self.time, self.target, self.dtype = composition.time, stage.targets[0], composition.value.dtype
        room = linear(formula(self.time.size)) + (-HEAD - composition.after)
        self.count = size_of(Apply(DType.INT64, "div", (expression(room), integer(length))))
        # A call whose sequence is too short for one block skips their stages.
        ceiling = size_of(Apply(DType.INT64, "max", (formula(self.count), integer(1))))
        self.repeat = host.extent(formula(self.count), ceiling) if least(self.count) < 1 else None
        self.blocks = Axis(BLOCK, self.repeat.step if self.repeat else self.count)
        self.steps = Axis(self.time.name, length, is_sequential=True)
        self.first = linear(index(BLOCK)) * length + HEAD  # of a block's steps
        self.has_begun = compared("gt", index(self.time.name), integer(0))
        self.axes = self.in_place_of_time(self.blocks, self.steps)
        nest = Stage(stage.name, self.axes, ())
        self.local, self.gain, self.carry, self.state = (
            state_of(nest, f"t_{stage.name}{name}", self.target) for name in ("local", "gain", "carry", "state")
        )
        self.may_overflow = self.dtype.is_float and composition.op not in EXTREMES
        starts = Buffer(f"t_{stage.name}start", DType.INT64, tuple(a.size for a in stage.parallel_axes), Role.TEMPORARY)
        self.start = load(starts, tuple(index(axis.name) for axis in stage.parallel_axes))

    def stages(self) -> Stages:
        steps = size_of(Apply(DType.INT64, "min", (integer(HEAD), formula(self.time.size)))) if self.repeat else HEAD
        head = replace(self.stage, name=self.named("h"), axes=self.in_place_of_time(replace(self.time, size=steps)))
        blocks = (
            *self.summaries(),
            self.carries(),
            self.rerun(),
            *([self.first_overflow()] if self.may_overflow else []),
        )
        return head, *(repeated(blocks, self.repeat) if self.repeat else blocks), self.rest()

    def named(self, suffix: str) -> str:
        return f"{self.stage.name}{suffix}"

    def in_place_of_time(self, *axes: Axis) -> tuple[Axis, ...]:
        return tuple(each for axis in self.stage.axes for each in (axes if axis == self.time else (axis,)))

    def in_block(self, node: Expr) -> Expr:
        return substitute(node, {self.time.name: expression(self.first + linear(index(self.time.name)))})

    def before(self, state: Load, initial: Expr) -> Expr:
        held = load(state.buffer, state.subscripts, self.has_begun)
        return Apply(state.dtype, "select", (self.has_begun, held, initial))

    def following(self, state: Load, initial: Expr) -> Expr:
        """One step of a block. The placeholder keeps the state's own index out of the substitution."""
        placeholder = Result(self.dtype, 0)
        value = self.in_block(self.composition.following(placeholder))
        return replace_nodes(value, {placeholder: self.before(state, initial)})

    def summaries(self) -> Stages:
        composition = self.composition
        if composition.term:
            op = next(op for op in FOLDED if op == composition.op)
            fold = Fold(op, composition.start, self.in_block(composition.term))
            store, steps = Store(self.local, Result(self.dtype, 0)), Axis(self.time.name, self.length)
            return (Stage(self.named("a"), self.in_place_of_time(self.blocks), (store,), (steps,), (fold,)),)
        stores = [Store(self.local, self.following(self.local, composition.start))]
        if composition.gain:
            factors = self.before(self.gain, constant(self.dtype, 1)), self.in_block(composition.gain)
            stores.append(Store(self.gain, _flushed(Apply(self.dtype, "mul", factors))))
        return (Stage(self.named("a"), self.axes, tuple(stores)),)

    def carries(self) -> Stage:
        is_later = compared("gt", index(BLOCK), integer(0))

        def of_block_before(access: Load) -> Expr:
            moved = {BLOCK: expression(linear(index(BLOCK)) + -1)}
            return load(access.buffer, tuple(substitute(each, moved) for each in access.subscripts), is_later)

        later = self.composition.joined(*map(of_block_before, (self.carry, self.gain, self.local)))
        head = substitute(self.target, {self.time.name: integer(HEAD - 1)})
        store = Store(self.carry, Apply(self.dtype, "select", (is_later, later, head)))
        axes = self.in_place_of_time(replace(self.blocks, is_sequential=True))
        return Stage(self.named("b"), axes, (store,), is_recurrence=True)

    def rerun(self) -> Stage:
        value, target = self.following(self.state, self.carry), self.in_block(self.target)
        assert isinstance(target, Load)
        return Stage(self.stage.name, self.axes, (Store(target, value), Store(self.state, value)))

    @property
    def end(self) -> Expr:
        return expression(linear(formula(self.count)) * self.length + HEAD)

    def ends(self) -> Sequence[Load]:
        """What a block starts from, and what it comes to."""
        return self.carry, self.state

    def keeps_its_carry(self) -> Expr:
        """A block's product may underflow where the values do not. The next carry then differs from the block's end."""
        composition, dtype, limits = self.composition, self.dtype, np.finfo(self.dtype.numpy)
        if composition.op != "mul" and not composition.gain:
            return TRUE
        gap = Apply(dtype, "sub", (self.state, composition.joined(self.carry, self.gain, self.local)))
        share = Apply(dtype, "mul", (Apply(dtype, "fabs", (self.state,)), constant(dtype, math.sqrt(limits.eps))))
        allowed = Apply(dtype, "add", (share, constant(dtype, float(limits.smallest_normal))))
        agrees = compared("le", Apply(dtype, "fabs", (gap,)), allowed)
        if not composition.gain:
            return agrees
        return Apply(DType.BOOL, "or", (compared("ne", self.gain, constant(dtype, 0)), agrees))  # sums may cancel

    def first_overflow(self) -> Stage:
        """The first step of the first block that must run again, or the end of the blocks."""
        sizes = (Apply(self.dtype, "fabs", (each,)) for each in self.ends())
        is_finite = reduce(both, (compared("lt", size, constant(self.dtype, math.inf)) for size in sizes))
        is_right = both(is_finite, self.keeps_its_carry())
        fold = Fold("min", self.end, Apply(DType.INT64, "select", (is_right, self.end, expression(self.first))))
        store = Store(self.start, Result(DType.INT64, 0))
        return Stage(self.named("r"), self.stage.parallel_axes, (store,), (self.blocks,), (fold,))

    def rest(self) -> Stage:
        """It is planned for its usual length, since few calls overflow."""
        has_blocks = compared("gt", formula(self.count), integer(0)) if self.repeat else TRUE
        start = load(self.start.buffer, self.start.subscripts, has_blocks) if self.may_overflow else self.end
        low = Apply(DType.INT64, "max", (start, integer(HEAD)))
        steps = Axis(self.time.name, self.time.size, (low, formula(self.time.size)), True, usual=self.length)
        return Stage(self.named("t"), self.stage.parallel_axes, (), (steps,), updates=self.stage.stores)


class HigherOrderBlocks(ScanBlocks):
    """The state is the last few elements, and a block's gain is a matrix with a column for each of them.

    Those columns may be large and nearly cancel, as in a narrow filter, so they and the carries are in float64.
    """

    def __init__(self, stage: Stage, composition: Composition, length: int, host: Host) -> None:
        super().__init__(stage, composition, length, host)
        self.order, self.wide = len(composition.earlier), DType.FLOAT64 if self.dtype.is_float else self.dtype
        self.gains = [cast(self.wide, self.in_block(gain)) for _, gain in composition.earlier]
        # A gain that some index does not change is the same in all its rows, or blocks.
        used = frozenset({self.time.name}).union(*map(indices_of, self.gains))
        self.gain_axes = tuple(axis for axis in self.axes if axis.name in used)
        self.columns = [self.states(f"gain{d}_", self.wide, self.gain_axes) for d in range(self.order)]
        self.locals, self.starts, self.lasts = (
            self.states(name, self.dtype, self.axes) for name in ("local", "carry", "state")
        )

    def states(self, name: str, dtype: DType, axes: tuple[Axis, ...]) -> list[Load]:
        nest, like = Stage(self.stage.name, axes, ()), constant(dtype, 0)
        return [state_of(nest, f"t_{self.stage.name}{name}{d}", like) for d in range(self.order)]

    def shifted(self, states: Sequence[Load], newest: Expr, before: Sequence[Expr]) -> tuple[Store, ...]:
        return tuple(map(Store, states, (newest, *before)))

    def steps_from(self, states: Sequence[Load], initial: Sequence[Expr]) -> tuple[Store, ...]:
        """One step of a block. The placeholders keep the states' own index out of the substitution."""
        before = list(map(self.before, states, initial))
        places = {
            read: Result(self.dtype, d) for d, (reads, _) in enumerate(self.composition.earlier) for read in reads
        }
        value = self.in_block(replace_nodes(self.composition.value, dict[Expr, Expr](places.items())))
        newest = replace_nodes(value, {Result(self.dtype, d): each for d, each in enumerate(before)})
        return self.shifted(states, newest, before)

    def summaries(self) -> Stages:
        stores = list[Store]()
        for unit, column in enumerate(self.columns):
            before = [self.before(state, constant(self.wide, d == unit)) for d, state in enumerate(column)]
            stores += self.shifted(column, _flushed(_dot(self.gains, before)), before)
        from_zero = self.steps_from(self.locals, [constant(self.dtype, 0)] * self.order)
        return Stage(self.named("g"), self.gain_axes, tuple(stores)), Stage(self.named("a"), self.axes, from_zero)

    def carries(self) -> Stage:
        axes = self.in_place_of_time(replace(self.blocks, is_sequential=True))
        running, is_later = self.states("running", self.wide, axes), compared("gt", index(BLOCK), integer(0))
        before: list[Expr] = []
        for d, state in enumerate(running):
            head = cast(self.wide, substitute(self.target, {self.time.name: integer(HEAD - 1 - d)}))
            before.append(Apply(self.wide, "select", (is_later, load(state.buffer, state.subscripts, is_later), head)))
        stores = [Store(start, cast(self.dtype, value)) for start, value in zip(self.starts, before, strict=True)]
        for d, (state, local) in enumerate(zip(running, self.locals, strict=True)):
            moved = _dot([column[d] for column in self.columns], before)
            stores.append(Store(state, Apply(self.wide, "add", (moved, cast(self.wide, local)))))
        return Stage(self.named("b"), axes, tuple(stores))

    def rerun(self) -> Stage:
        stores, target = self.steps_from(self.lasts, self.starts), self.in_block(self.target)
        assert isinstance(target, Load)
        return Stage(self.stage.name, self.axes, (Store(target, stores[0].value), *stores))

    def ends(self) -> Sequence[Load]:
        return *self.starts, *self.lasts


def _dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    products = (Apply(pair[0].dtype, "mul", pair) for pair in zip(left, right, strict=True))
    return reduce(lambda total, term: Apply(total.dtype, "add", (total, term)), products)


def _flushed(gain: Expr) -> Expr:
    """A product of small gains can stay subnormal, which some processors multiply a hundred times more slowly."""
    dtype = gain.dtype
    if not dtype.is_float:
        return gain
    least_normal = constant(dtype, float(np.finfo(dtype.numpy).smallest_normal))
    is_tiny = Apply(DType.BOOL, "lt", (Apply(dtype, "fabs", (gain,)), least_normal))
    return Apply(dtype, "select", (is_tiny, constant(dtype, 0), gain))
