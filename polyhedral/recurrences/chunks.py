"""Runs recurrences and all their readers one chunk of time after another, so that no history is stored whole.

    for t: H[t] = ... H[t - 1] ...              for each chunk, from the first: H in a window; keep its last step
    for t, downwards: G[t] = ... G[t + 1]   =>  for each chunk, from the last:
    for t: Y[t] = ... G[t] * H[t] ...               H again, from the step that was kept; G, likewise; and Y

That serves the readers which a state cannot take, such as a gradient's sums along several different indices. A sum
over time keeps a result for each chunk, and adds those at the end.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sized import identity
from polyevo.dsl.sizes.extents import Size, formula, greatest, tiles_in
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, is_affine, is_size, linear
from polyevo.polyhedral.genes import Choices, GeneKind, nearest
from polyevo.polyhedral.ir.nodes import (
    TRUE,
    Buffer,
    Load,
    Result,
    Role,
    both,
    compared,
    constant,
    indices_of,
    load,
    stride_along,
)
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Stages, Store
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.fronts import operation
from polyevo.polyhedral.recurrences.hosting import Host, repeated
from polyevo.polyhedral.recurrences.lags import fills_its_target, first_order_axis, stands_alone
from polyevo.polyhedral.rewrites.share import share_expensive_values

CHUNK = GeneKind("chunk", is_ordered=True, is_structural=True, follows_sizes=True)

Item = TypeVar("Item")

_LENGTHS = (4, 8, 16, 32, 64, 128, 256, 512)
_SHORTEST_USUAL, _FEWEST_USUAL_CHUNKS = 16, 4
_SAME_SET, _LINE = 256, 16  # elements
_CHUNK = "chunk"  # the index that numbers the chunks, in a sum of their results


@dataclass(frozen=True)
class _Course:
    """How a stage goes through time: along which index, and whether that counts up or down."""

    axis: Axis
    sign: int

    @property
    def time(self) -> Linear[Expr]:
        own = linear(index(self.axis.name))
        return own if self.sign > 0 else linear(formula(self.axis.size)) - own + -1


@dataclass(frozen=True)
class _History:
    recurrence: Stage
    dimension: int  # that of time
    course: _Course

    @property
    def buffer(self) -> Buffer:
        return self.recurrence.targets[0].buffer

    @staticmethod
    def of(stage: Stage) -> "_History | None":
        time = first_order_axis(stage)
        if not time or stage.targets[0].buffer.role is not Role.TEMPORARY or not fills_its_target(stage):
            return None
        subscripts = stage.targets[0].subscripts
        dimension = next(d for d, each in enumerate(subscripts) if time.name in indices_of(each))
        return _History(stage, dimension, _Course(time, dict(linear(subscripts[dimension]).terms)[index(time.name)]))

    def course_of(self, reader: Stage) -> _Course | None:
        """None unless each read is of the reader's own step, or of the one that the recurrence made just before."""
        times = [each.subscripts[self.dimension] for each in reader.loads if each.buffer == self.buffer]
        match [term for term in linear(times[0]).terms if not is_size(term[0])]:
            case [(Index(name=name), 1 | -1 as sign)] if reader.indices[name].size == self.course.axis.size:
                course, near = (
                    _Course(reader.indices[name], sign),
                    (Linear[Expr](), Linear[Expr]((), -self.course.sign)),
                )
                return course if all(is_affine(each) and linear(each) - course.time in near for each in times) else None
        return None


@dataclass(frozen=True)
class _Sweep:
    """Some recurrences and all their readers, among the other stages."""

    before: Stages
    members: Mapping[Stage, _Course]
    after: Stages
    histories: tuple[_History, ...]
    sign: int  # the direction of the chunks


def chunk_lengths(stage: Stage) -> tuple[int, ...]:
    """1 stands for the whole history."""
    history = _History.of(stage)
    return 1, *(length for length in _LENGTHS if history and length < greatest(history.course.axis.size))


def run_in_chunks(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth, host: Host) -> Stages | None:
    allowed = chunk_lengths(recurrence)
    if len(allowed) == 1 or not (sweep := _widest_sweep(recurrence, stages)):
        return None
    length = choices.pick(CHUNK.of(recurrence), allowed, lambda: nearest(_wanted_length(sweep, breadth), allowed))
    if length == 1:
        return None
    ahead = [each for each in sweep.histories if each.course.sign != sweep.sign]
    first, second = _ChunkLoop(sweep, -sweep.sign, length, host, "p"), _ChunkLoop(sweep, sweep.sign, length, host, "")
    kept = [stage for each in ahead for stage in first.stages_of(each.recurrence)]
    main = _sharing([stage for member in sweep.members for stage in second.stages_of(member)])
    loops = *repeated(tuple(kept), *first.repeats), *repeated(main, *second.repeats)
    return *sweep.before, *loops, *second.totals, *sweep.after


def _sharing(stages: list[Stage]) -> Stages:
    """A costly value that was too large to store whole fits in a chunk. The stages show their indices in one order."""

    def in_memory_order(stage: Stage) -> Stage:
        largest = max(stage.loads, key=lambda each: (len(indices_of(each)), each.buffer.role is Role.TEMPORARY))
        axes = sorted(stage.indices.values(), key=lambda axis: -abs(stride_along(largest.offset, axis.name) or 0))
        return replace(stage, name=f"{stage.name}x", axes=tuple(axes), loops=())

    shown = {f"{stage.name}x": stage for stage in stages}
    return tuple(
        replace(stage, name=own.name, axes=own.axes, loops=own.loops) if (own := shown.get(stage.name)) else stage
        for stage in share_expensive_values(tuple(map(in_memory_order, stages)))
    )


def _wanted_length(sweep: _Sweep, breadth: Breadth) -> int:
    """Where time runs along memory, a task keeps its own few rows whole instead."""
    steps, size = sweep.histories[0].course.axis.extent, sum(each.buffer.bytes for each in sweep.histories)
    is_along_memory = any(math.prod(each.buffer.shape[each.dimension + 1 :]) == 1 for each in sweep.histories)
    length = max(breadth.cached_bytes * steps // size, _SHORTEST_USUAL)
    return 1 if is_along_memory or steps < _FEWEST_USUAL_CHUNKS * length or size < 8 * breadth.cached_bytes else length


def _widest_sweep(recurrence: Stage, stages: Stages) -> _Sweep | None:
    """With every other recurrence that its readers read, as far as those can join."""
    histories = [each for each in map(_History.of, stages) if each and stands_alone(each.recurrence, stages)]
    sweep = _sweep([each for each in histories if each.recurrence is recurrence], stages)
    for other in histories:
        if sweep and other not in sweep.histories and any(other.buffer in each.reads for each in sweep.members):
            sweep = _sweep([*sweep.histories, other], stages) or sweep
    return sweep


def _sweep(histories: list[_History], stages: Stages) -> _Sweep | None:
    buffers, members = {each.buffer for each in histories}, dict[Stage, _Course]()
    for stage in (stage for stage in stages if stage.reads & buffers):
        courses = {each.course_of(stage) for each in histories if each.buffer in stage.reads}
        is_plain = stage.writes <= buffers or not (stage.is_sequential or stage.updates or stage.reads & stage.writes)
        if len(courses) > 1 or not (course := courses.pop()) or not is_plain or not stage.is_rectangular:
            return None
        members[stage] = course
    results = frozenset().union(*(each.writes for each in members)) - buffers
    if not members or any(each.reads & results for each in members) or len({c.axis.size for c in members.values()}) > 1:
        return None
    if sum(len(each.writes) for each in members) > len(results | buffers) or not (around := _around(stages, members)):
        return None
    # One that runs against the chunks is first computed alone, so it must need no other.
    signs = {each.course.sign for each in histories if len(each.recurrence.reads & buffers) > 1}
    sign = min(signs, default=histories[0].course.sign)
    return _Sweep(around[0], members, around[1], tuple(histories), sign) if len(signs) < 2 else None


def _around(stages: Stages, members: Mapping[Stage, _Course]) -> tuple[Stages, Stages] | None:
    """The others: those that can run before all the members, and the rest. None if one must run between two."""
    before, after, met = list[Stage](), list[Stage](), list[Stage]()

    def follows(stage: Stage, earlier: list[Stage]) -> bool:
        return any(each.writes & (stage.reads | stage.writes) or each.reads & stage.writes for each in earlier)

    for stage in stages:
        if stage in members and follows(stage, after):
            return None
        (met if stage in members else after if follows(stage, met + after) else before).append(stage)
    return tuple(before), tuple(after)


class _ChunkLoop:
    """One loop over the chunks. Within a chunk, each stage's index of time counts from the chunk's start."""

    def __init__(self, sweep: _Sweep, sign: int, length: int, host: Host, ending: str) -> None:
        self.sweep, self.sign, self.length, self.ending = sweep, sign, length, ending
        self.histories = {each.buffer: each for each in sweep.histories}
        steps = sweep.histories[0].course.axis.size
        self.count = tiles_in(steps, length)
        self.repeats = [host.counting(self.count)]
        step = linear(self.repeats[0].step)
        self.number = step if sign > 0 else linear(formula(self.count)) - step + -1
        self.start = self.number * length
        self.size: Size = length
        if not isinstance(steps, int) or steps % length:
            rest = operation("min", linear(formula(steps)) - self.start, length)
            self.repeats.append(host.extent(expression(rest), length))
            self.size = self.repeats[1].step
        self.totals: list[Stage] = []  # they follow the loop

    def stages_of(self, member: Stage) -> Iterator[Stage]:
        course = self.sweep.members[member]
        stage = self.in_chunk(member, course)
        if history := self.histories.get(member.targets[0].buffer):
            yield self.copy(history, is_entering=True)
            yield stage
            if history.course.sign == self.sign:
                yield self.copy(history, is_entering=False)
        else:
            yield self.with_partials(member, stage) if member.is_loop(course.axis.name) else stage

    def in_chunk(self, member: Stage, course: _Course) -> Stage:
        def in_window(node: Expr) -> Expr:
            if not isinstance(node, Load) or not (history := self.histories.get(node.buffer)):
                return node
            slot = linear(node.subscripts[history.dimension]) - self.start + 1
            others = (
                pair
                for d, pair in enumerate(zip(node.subscripts, node.buffer.sizes, strict=True))
                if d != history.dimension
            )
            # The window has a slot for each step that is read, but no room past the ends of its other dimensions.
            guard = TRUE if all(is_inside(*pair) for pair in others) else node.guard
            return load(self.window(history), _put(node.subscripts, history.dimension, expression(slot)), guard)

        def is_inside(subscript: Expr, size: Size) -> bool:
            return axis.name not in indices_of(subscript) and member.intervals().is_inside(subscript, formula(size))

        axis = course.axis
        first = self.start if course.sign > 0 else linear(formula(axis.size)) - self.start - linear(formula(self.size))
        stage = member.substituted({axis.name: expression(first + linear(index(axis.name)))}).rewritten(in_window)
        axes, loops = (
            tuple(replace(each, size=self.size) if each == axis else each for each in part)
            for part in (member.axes, member.loops)
        )
        return replace(stage, name=member.name + self.ending, axes=axes, loops=loops)

    def window(self, history: _History) -> Buffer:
        """A chunk, with a slot on either side for the step before it. Its steps must not share a set of the cache."""
        sizes = _put(history.buffer.sizes, history.dimension, self.length + 2)
        inner = sizes[history.dimension + 1 :]
        if inner and all(isinstance(size, int) for size in inner) and math.prod(map(greatest, inner)) % _SAME_SET == 0:
            sizes = _put(sizes, history.dimension + 1, greatest(inner[0]) + (1 if len(inner) > 1 else _LINE))
        return replace(history.buffer, name=f"{history.buffer.name}_window{self.ending}", sizes=sizes)

    def copy(self, history: _History, *, is_entering: bool) -> Stage:
        """Of the last step of the chunk before into the window, or of this chunk's out of it."""
        sizes, dimension, sign = history.buffer.sizes, history.dimension, history.course.sign
        ends = Buffer(
            f"{history.buffer.name}_ends", history.buffer.dtype, _put(sizes, dimension, self.count), Role.STATE
        )
        element = tuple(integer(0) if size == 1 else index(f"i{d}") for d, size in enumerate(sizes))
        axes = tuple(Axis(f"i{d}", size) for d, size in enumerate(sizes) if size != 1 and d != dimension)
        size = linear(formula(self.size))
        slot = (Linear[Expr]() if sign > 0 else size + 1) if is_entering else (size if sign > 0 else Linear((), 1))
        inside = load(self.window(history), _put(element, dimension, expression(slot)))
        number = expression(self.number + -sign * is_entering)
        exists = both(compared("ge", number, integer(0)), compared("lt", number, formula(self.count)))
        end = load(ends, _put(element, dimension, number), exists if is_entering else TRUE)
        name = f"{history.recurrence.name}{self.ending}{'i' if is_entering else 'o'}"
        return Stage(name, axes, (Store(inside, end) if is_entering else Store(end, inside),))

    def with_partials(self, member: Stage, stage: Stage) -> Stage:
        element, sizes = tuple(index(axis.name) for axis in member.axes), tuple(axis.size for axis in member.axes)
        folds, stores, totals = [], [], []
        for number, (fold, written) in enumerate(zip(stage.folds, member.folds, strict=True)):
            dtype = fold.term.dtype
            partials = Buffer(f"t_{member.name}k{number}", dtype, (self.count, *sizes), Role.TEMPORARY)
            folds.append(replace(fold, initial=constant(dtype, identity(fold.op, dtype))))
            stores.append(Store(load(partials, (expression(self.number), *element)), Result(dtype, number)))
            totals.append(Fold(fold.op, written.initial, load(partials, (index(_CHUNK), *element))))
        self.totals.append(
            Stage(f"{member.name}k", member.axes, member.stores, (Axis(_CHUNK, self.count),), tuple(totals))
        )
        return replace(stage, folds=tuple(folds), stores=tuple(stores))


def _put(items: tuple[Item, ...], position: int, item: Item) -> tuple[Item, ...]:
    return *items[:position], item, *items[position + 1 :]
