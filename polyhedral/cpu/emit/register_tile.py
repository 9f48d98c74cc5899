"""Expands one register tile into straight-line vector code, with the reduction's loops around it.

With lanes along an axis, each vector accumulates results of its own:

    sum[row][vector] = initial
    for k: sum[row][vector] += term(row, vector, k)         for every row and vector, unrolled
    the stores, from sum[row][vector]

With lanes along a loop, a row's vectors hold partial results, which are combined after the loops. A long float sum
settles into a total now and then, as `cascades.py` describes.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.sized import identity
from polyevo.dsl.sizes.linear import Linear, linear
from polyevo.polyhedral.cpu.emit.points import Point, Row
from polyevo.polyhedral.cpu.emit.storage import waiting_results
from polyevo.polyhedral.cpu.emit.values import Evaluator
from polyevo.polyhedral.cpu.plan.nests import Nest
from polyevo.polyhedral.cpu.plan.packing import panel_number, tile_start
from polyevo.polyhedral.emit.loops import INDEX, Assign, Offset, Value, Variable, literal
from polyevo.polyhedral.ir.cascades import settling_values
from polyevo.polyhedral.ir.nodes import Result, constant
from polyevo.polyhedral.ir.stages import Axis, Fold

Indices = Mapping[str, Offset]


@dataclass(frozen=True)
class _Cell:
    row: int
    vector: int


@dataclass(frozen=True)
class _Accumulator:
    running: Variable  # takes the terms
    total: Variable  # the same variable, unless the sum is a cascade


def emit_register_tile(evaluator: Evaluator, nest: Nest, origin: Indices, extents: Mapping[str, int]) -> None:
    _Emitter(evaluator, nest, origin, extents).emit()


class _Emitter:
    def __init__(self, evaluator: Evaluator, nest: Nest, origin: Indices, extents: Mapping[str, int]) -> None:
        self.evaluator, self.ops, self.builder = evaluator, evaluator.ops, evaluator.ops.builder
        self.nest, self.stage, self.registers, self.origin = nest, nest.stage, nest.registers, origin
        vector_axis, row_axis = self.registers.vector_axis, self.registers.row_axis
        self.lanes = self.registers.lanes
        self.rows = extents[row_axis] if row_axis else 1
        self.width = extents.get(vector_axis or "", self.registers.width)
        self.reduces_lanes = vector_axis is not None and vector_axis not in extents
        self.accumulators: dict[_Cell, list[_Accumulator]] = {}
        self.settling_loop, self.chain = self.chains()
        self.is_settled = False  # whether no term has been taken since the last settlement

    def emit(self) -> None:
        for cell in self.cells(self.width):
            self.accumulators[cell] = [self.accumulator(fold, cell) for fold in self.stage.folds]
        if self.nest.is_blocked:
            self.emit_block()
            return
        if self.stage.loops:
            self.emit_loops(self.ordered_loops(), self.origin, self.width)
        self.emit_stores()

    def accumulator(self, fold: Fold, cell: _Cell) -> _Accumulator:
        total = self.builder.mutable("sum", self.start(fold, cell))
        if not (self.nest.cascade and fold.is_float_sum):
            return _Accumulator(total, total)
        return _Accumulator(self.builder.mutable("running", self.ops.splat(self.identity(fold), self.lanes)), total)

    def chains(self) -> tuple[Axis | None, int]:
        """The outermost loop whose steps each fit in a chain of the cascade, and how many of them do."""
        if not self.nest.cascade:
            return None, 0
        loops, steps = self.ordered_loops(), self.nest.cascade.chain
        while len(loops) > 1 and self.nest.steps(loops[-1]) <= steps:
            steps //= self.nest.steps(loops.pop())
        return loops[-1], steps

    def settle(self) -> None:
        assert self.nest.cascade
        for each in (each for cell in self.accumulators.values() for each in cell if each.running is not each.total):
            dtype = each.total.type.dtype
            point = Point({}, known=dict(zip(settling_values(dtype), (each.total, each.running), strict=True)))
            total, running = (self.evaluator.value(node, point) for node in self.nest.cascade.settled(dtype))
            self.builder.emit(Assign(each.running, self.ops.splat(running, self.lanes)))
            self.builder.emit(Assign(each.total, total))
        self.is_settled = True

    def cells(self, width: int) -> list[_Cell]:
        """Whichever of rows and vectors are fewer vary fastest, since their operands stay in registers meanwhile."""
        vectors = -(-width // self.lanes)
        cells = [_Cell(row, vector) for row in range(self.rows) for vector in range(vectors)]
        return cells if vectors <= self.rows else sorted(cells, key=lambda cell: cell.vector)

    def point(self, cell: _Cell, indices: Indices, width: int, *, is_scalar: bool = False) -> Point:
        vector_axis, row_axis = None if is_scalar else self.registers.vector_axis, self.registers.row_axis
        moved = dict(indices)
        if row_axis:
            moved[row_axis] += cell.row
        if vector_axis:
            moved[vector_axis] += cell.vector * self.lanes
        if not vector_axis or self.lanes == 1:  # a scalar stage's pack has a width, but no vectors
            return Point(moved)
        active = min(self.lanes, width - cell.vector * self.lanes)
        return Point(moved, vector_axis, self.lanes, active, Row(row_axis, cell.row, self.rows) if row_axis else None)

    def identity(self, fold: Fold) -> Value:
        return self.ops.constant(fold.term.dtype, identity(fold.op, fold.term.dtype))

    def start(self, fold: Fold, cell: _Cell) -> Value:
        if self.reduces_lanes or self.nest.is_blocked:
            return self.ops.splat(self.identity(fold), self.lanes)
        return self.initial(fold, cell)

    def initial(self, fold: Fold, cell: _Cell) -> Value:
        return self.ops.splat(self.evaluator.value(fold.initial, self.point(cell, self.origin, self.width)), self.lanes)

    def ordered_loops(self) -> list[Axis]:
        return sorted(self.stage.loops, key=lambda loop: loop.name == self.registers.vector_axis)

    def emit_block(self) -> None:
        """One block of the reduction. The accumulators wait in memory between the blocks."""
        lead, memory = self.stage.loops[0], self.evaluator.memory
        block = self.nest.tile(lead.name)
        start = self.builder.index(self.origin[tile_start(lead.name)])
        waiting = [
            (variable, buffer, self.waiting_offset(buffer.strides, cell))
            for cell, accumulators in self.accumulators.items()
            for number, each in enumerate(accumulators)
            for variable, buffer in zip((each.total, each.running), waiting_results(self.nest, number), strict=False)
        ]
        with self.builder.when(self.ops.apply("eq", DType.INT64, start, literal(DType.INT64, 0))):
            for cell, accumulators in self.accumulators.items():
                for fold, accumulator in zip(self.stage.folds, accumulators, strict=True):
                    self.builder.emit(Assign(accumulator.total, self.initial(fold, cell)))
        with self.builder.otherwise():
            for variable, buffer, offset in waiting:
                self.builder.emit(Assign(variable, memory.load(buffer, offset, self.lanes, self.lanes)))
        self.emit_loops(self.ordered_loops(), self.origin, self.width)
        with self.builder.when(self.ops.apply("ge", DType.INT64, start, literal(DType.INT64, lead.extent - block))):
            self.emit_stores()
        with self.builder.otherwise():
            for variable, buffer, offset in waiting:
                memory.store(buffer, offset, variable, self.lanes)

    def waiting_offset(self, strides: Sequence[int], cell: _Cell) -> Offset:
        offset: Offset = Linear((), cell.row * strides[-2] + cell.vector * self.lanes)
        for axis, stride in zip(self.nest.register_order, strides, strict=False):
            offset += self.origin[panel_number(axis)] * stride
        return offset

    def emit_loops(self, loops: Sequence[Axis], indices: Indices, width: int) -> None:
        if not loops:
            with self.builder.fresh_loads() if self.nest.reloads else nullcontext():
                self.emit_step(indices, width)
            return
        loop, inner = loops[0], loops[1:]
        if loop.name == self.registers.vector_axis:
            for first, length in self.runs(loop, indices, [self.width, self.lanes, 1]):
                self.emit_step({**indices, loop.name: first}, length)
        else:
            for first, length in self.runs(loop, indices, [self.unrolling(loop, inner), 1]):
                for step in range(length):
                    self.emit_loops(inner, {**indices, loop.name: first + step}, width)
        if loop is self.settling_loop and not self.is_settled:
            self.settle()

    def unrolling(self, loop: Axis, inner: Sequence[Axis]) -> int:
        """The innermost loops spend the budget first."""
        budget = self.nest.unroll
        for each in inner:
            budget = 0 if each.bounds or self.reduces_lanes else budget // each.extent
        return max(1, min(budget, self.nest.tile(loop.name)))

    def runs(self, loop: Axis, indices: Indices, steps: list[int]) -> Iterator[tuple[Offset, int]]:
        """Cover a loop's range with runs of the first length, and the rest with shorter ones.

        Yields the first index and the length of each run, from inside whatever loop repeats it.
        """
        start, stop = (self.evaluator.offset(linear(bound), Point(indices)) for bound in loop.range)
        if self.nest.tile_count(loop.name) > 1:
            block = self.nest.tile(loop.name)
            start = indices[tile_start(loop.name)]
            stop = start + block
            if loop.extent % block:
                stop = self.integer("min", stop, Linear((), loop.extent))
                steps = steps if block % steps[0] or loop.extent % steps[0] else steps[:1]
        length = stop - start
        if length.terms:
            yield from self.varying_runs(loop, start, stop, steps)
            return
        repeats, rest = divmod(max(length.constant, 0), steps[0])
        if repeats > 1:
            with self.repeated(loop, start, start + repeats * steps[0], steps[0], steps[0]) as first:
                yield first, steps[0]
        elif repeats:
            yield start, steps[0]
        if rest:
            yield start + repeats * steps[0], rest

    def varying_runs(self, loop: Axis, start: Offset, stop: Offset, steps: list[int]) -> Iterator[tuple[Offset, int]]:
        stop = self.integer("max", stop, start)
        for step in dict.fromkeys(steps):
            end = start + self.integer("div", stop - start, Linear((), step)) * step if step > 1 else stop
            runs = self.ops.apply("lt", DType.INT64, self.builder.index(start), self.builder.index(end))
            with self.builder.when(runs), self.repeated(loop, start, end, step, steps[0]) as first:
                yield first, step
            start = end

    @contextmanager
    def repeated(self, loop: Axis, start: Offset, stop: Offset, step: int, longest_step: int) -> Iterator[Offset]:
        """A loop over runs. The longest runs of the settling loop go in chains, with a settlement after each."""
        length = stop - start
        span = self.nest.tile(loop.name) if length.terms else length.constant
        chain = max(self.chain * self.registers.extent(loop.name) // step, 1) * step
        if loop is not self.settling_loop or step != longest_step or span <= chain:
            with self.builder.loop(loop.name, start, stop, step) as first:
                yield first
            return
        with self.builder.loop("chain", start, stop, chain) as begin:
            end = self.integer("min", begin + chain, stop) if length.terms or span % chain else begin + chain
            with self.builder.loop(loop.name, begin, end, step) as first:
                yield first
            self.settle()

    def integer(self, op: str, left: Offset, right: Offset) -> Offset:
        return Linear.of(self.builder.define(op, INDEX, left, right))

    def prefetch(self, point: Point) -> None:
        for access in self.nest.prefetches:
            self.evaluator.memory.prefetch(access, point)

    def emit_step(self, indices: Indices, width: int) -> None:
        self.is_settled = False
        for cell in self.cells(width):
            point = self.point(cell, indices, width)
            self.prefetch(point)
            for fold, accumulator in zip(self.stage.folds, self.accumulators[cell], strict=True):
                self.builder.emit(Assign(accumulator.running, self.folded(fold, accumulator.running, point)))
            point.row = None  # an update is written at once, not with its block of rows
            for update in self.stage.updates:
                self.evaluator.memory.write(update.target, point, [self.evaluator.value(update.value, point)])

    def folded(self, fold: Fold, accumulator: Variable, point: Point) -> Value:
        if fold.factors:
            factors = [self.evaluator.value(factor, point) for factor in fold.factors]
            value = self.ops.apply("accumulate", fold.term.dtype, *factors, accumulator)
        else:
            value = self.ops.apply(fold.op, fold.term.dtype, accumulator, self.evaluator.value(fold.term, point))
        if self.reduces_lanes and point.active < self.lanes:
            return self.ops.select(self.ops.first_lanes(point.active, self.lanes), value, accumulator)
        return value

    def emit_stores(self) -> None:
        columns: dict[tuple[int, int], list[Value]] = {}
        for cell in sorted(self.cells(1 if self.reduces_lanes else self.width), key=self.store_order):
            point = self.point(cell, self.origin, self.width, is_scalar=self.reduces_lanes)
            if not self.stage.loops:
                self.prefetch(point)
            for number, fold in enumerate(self.stage.folds):
                point.known[Result(fold.term.dtype, number)] = self.result(number, cell, point)
            # A stage may read the element that it writes, so all its values come before its first store.
            values = [self.evaluator.value(store.value, point) for store in self.stage.stores]
            for number, (store, value) in enumerate(zip(self.stage.stores, values, strict=True)):
                column = columns.setdefault((number, cell.vector), [])
                column.append(value)
                self.evaluator.memory.write(store.target, point, column)

    def store_order(self, cell: _Cell) -> tuple[int, int]:
        """Along the rows in memory, unless blocks of rows are transposed together."""
        point = self.point(cell, self.origin, self.width, is_scalar=self.reduces_lanes)
        accesses = self.stage.targets if self.stage.loops else self.stage.loads + self.stage.targets
        is_transposed = any(self.evaluator.memory.is_transposed(access, point) for access in accesses)
        return (cell.vector, cell.row) if is_transposed else (cell.row, cell.vector)

    def result(self, number: int, cell: _Cell, point: Point) -> Value:
        if not self.reduces_lanes:
            return self.accumulators[cell][number].total
        fold = self.stage.folds[number]
        dtype = fold.term.dtype
        parts: list[Value] = [sums[number].total for each, sums in self.accumulators.items() if each.row == cell.row]
        while len(parts) > 1:
            parts = [*parts[2:], self.ops.apply(fold.op, dtype, parts[0], parts[1])]
        total = self.ops.fold_lanes(fold.op, dtype, parts[0])
        if fold.initial is constant(dtype, identity(fold.op, dtype)):
            return total
        return self.ops.apply(fold.op, dtype, self.evaluator.value(fold.initial, point), total)
