"""Expands one register tile into straight-line vector code, with the reduction's loops around it.

With lanes along an axis, each vector accumulates results of its own:

    sum[row][vector] = initial
    for k: sum[row][vector] += term(row, vector, k)         for every row and vector, unrolled
    the stores, from sum[row][vector]

With lanes along a loop, a row's vectors hold partial results, which are combined after the loops. A long float sum
settles into a total now and then, as `cascades.py` describes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import product

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.dsl.sized import identity
from polyevo.dsl.sizes.extents import Size, formula, greatest
from polyevo.dsl.sizes.linear import Linear, integer, linear
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.cpu.emit.matrices import emit_matrix_steps
from polyevo.polyhedral.cpu.emit.points import Row, VectorPoint
from polyevo.polyhedral.cpu.emit.values import VectorEvaluator
from polyevo.polyhedral.cpu.plan.accesses import matrix_axes
from polyevo.polyhedral.cpu.plan.carrying import carried_along
from polyevo.polyhedral.cpu.plan.nests import Nest
from polyevo.polyhedral.cpu.plan.packing import panel_number
from polyevo.polyhedral.cpu.plan.windows import terms_of
from polyevo.polyhedral.cpu.schedule import Length, waiting_results
from polyevo.polyhedral.emit.loops import INDEX, Assign, Local, Offset, Value, literal
from polyevo.polyhedral.ir.cascades import settling_values
from polyevo.polyhedral.ir.nodes import Load, Result, constant, offset_of
from polyevo.polyhedral.ir.stages import Axis, Fold, Store
from polyevo.polyhedral.ir.word_nodes import Dot, loads_of

Indices = Mapping[str, Offset]


@dataclass(frozen=True)
class _Cell:
    row: int
    vector: int


@dataclass(frozen=True)
class _Accumulator:
    running: Local  # takes the terms
    total: Local  # the same variable, unless the sum is a cascade


class TileEmitter:
    def __init__(
        self, evaluator: VectorEvaluator, nest: Nest, spans: Mapping[str, Span], lengths: Mapping[str, Length]
    ) -> None:
        self.evaluator, self.ops, self.builder = evaluator, evaluator.ops, evaluator.ops.builder
        self.nest, self.stage, self.registers, self.spans = nest, nest.stage, nest.registers, spans
        self.origin = {axis.name: self.offset(spans[axis.name].start, {}) for axis in self.stage.axes}
        vector_axis, row_axis = self.registers.vector_axis, self.registers.row_axis
        self.lanes = self.registers.lanes
        points: dict[str | None, int] = {name: length.points for name, length in lengths.items()}
        self.rows, self.width = points.get(row_axis, self.registers.rows), points.get(vector_axis, self.registers.width)
        # For each ragged axis, the last index inside the edge.
        self.lasts = {name: self.stop(name, {}) + -1 for name, length in lengths.items() if length.is_ragged}
        self.reduces_lanes = self.stage.is_loop(vector_axis)
        self.carried = carried_along(self.stage, row_axis)
        self.accumulators: dict[_Cell, list[_Accumulator]] = {}
        self.settling_loop, self.chain = self.chains()
        self.is_settled = False  # whether no term has been taken since the last settlement

    def emit(self) -> None:
        for cell in self.cells(self.width):
            self.accumulators[cell] = [self.accumulator(fold, cell) for fold in self.stage.folds]
        for access, cell in product(self.nest.finals, self.cells(self.width)):
            point = self.point(cell, self.origin, self.width)
            self.evaluator.memory.prefetch(access, point, is_alone=self.width <= self.lanes)
        if self.nest.is_blocked:
            self.emit_block()
            return
        if self.stage.loops and self.nest.window:
            self.emit_window()
        elif self.stage.loops:
            self.emit_loops(self.ordered_loops(), self.origin, self.width)
            self.leave_loop()
        self.emit_stores()

    def leave_loop(self) -> None:
        """For the sums of products that are still running."""
        for accumulators in () if self.is_settled or self.lanes == 1 else self.accumulators.values():
            for fold, each in zip(self.stage.folds, accumulators, strict=True):
                if fold.factors:
                    self.builder.emit(
                        Assign(each.running, self.builder.define("after_loop", each.running.type, each.running))
                    )

    def emit_window(self) -> None:
        for step, row, vector in terms_of(self.nest, self.rows, -(-self.width // self.lanes)):
            cell, indices = _Cell(row, vector), {name: Linear[Local]((), at) for name, at in step.items()}
            point = self.point(cell, {**self.origin, **indices}, self.width)
            self.hold(self.stage.repeated_nodes, point)
            for fold, accumulator in zip(self.stage.folds, self.accumulators[cell], strict=True):
                self.builder.emit(Assign(accumulator.running, self.folded(fold, accumulator.running, point)))

    def hold(self, nodes: Sequence[Expr], point: VectorPoint) -> None:
        """A C compiler would load a stencil's shared vectors again at each use."""
        for read in self.nest.shared_loads:
            if read in nodes:
                vector = self.evaluator.value(read, point)
                point.known[read] = self.builder.define("in_register", vector.type, vector)

    def offset(self, node: Expr, indices: Indices) -> Offset:
        return self.evaluator.offset(linear(node), VectorPoint(indices))

    def stop(self, name: str, indices: Indices) -> Offset:
        return self.evaluator.least(*(self.offset(limit, indices) for limit in self.spans[name].limits))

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
        self.leave_loop()
        for each in (each for cell in self.accumulators.values() for each in cell if each.running is not each.total):
            dtype = each.total.type.dtype
            point = VectorPoint({}, known=dict(zip(settling_values(dtype), (each.total, each.running), strict=True)))
            total, running = (self.evaluator.value(node, point) for node in self.nest.cascade.settled(dtype))
            self.builder.emit(Assign(each.running, self.ops.splat(running, self.lanes)))
            self.builder.emit(Assign(each.total, total))
        self.is_settled = True

    def cells(self, width: int) -> list[_Cell]:
        """Whichever of rows and vectors are fewer vary fastest, since their operands stay in registers meanwhile."""
        vectors = -(-width // self.lanes)
        cells = [_Cell(row, vector) for row in range(self.rows) for vector in range(vectors)]
        return cells if vectors <= self.rows else sorted(cells, key=lambda cell: cell.vector)

    def point(self, cell: _Cell, indices: Indices, width: int, *, is_scalar: bool = False) -> VectorPoint:
        vector_axis, row_axis = None if is_scalar else self.registers.vector_axis, self.registers.row_axis
        moved = dict(indices)
        for name, step in (row_axis, cell.row), (vector_axis, cell.vector * self.lanes):
            if name and step:
                moved[name] += step
                if name in self.lasts and (name == row_axis or self.lanes == 1):
                    moved[name] = self.evaluator.least(moved[name], self.lasts[name])
        if not vector_axis or self.lanes == 1:  # a scalar stage's pack has a width, but no vectors
            return VectorPoint(moved)
        active = min(self.lanes, width - cell.vector * self.lanes)
        row = Row(row_axis, cell.row, self.rows, row_axis in self.lasts) if row_axis else None
        return VectorPoint(moved, vector_axis, self.lanes, active, row, self.lasts.get(vector_axis))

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
        start = self.builder.index(self.offset(self.spans[lead.name].start, {}))
        last_start = self.builder.index(self.offset(formula(lead.size), {}) + -self.nest.tiles[lead.name])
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
        self.leave_loop()
        with self.builder.when(self.ops.apply("ge", DType.INT64, start, last_start)):
            self.emit_stores()
        with self.builder.otherwise():
            for variable, buffer, offset in waiting:
                memory.store(buffer, offset, variable, self.lanes)

    def waiting_offset(self, strides: tuple[Size, ...], cell: _Cell) -> Offset:
        panels = (panel_number(self.nest, axis) for axis in self.nest.register_order)
        element = (*panels, integer(cell.row), integer(cell.vector * self.lanes))
        return self.evaluator.offset(offset_of(element, strides), VectorPoint({}))

    def emit_loops(self, loops: Sequence[Axis], indices: Indices, width: int) -> None:
        if not loops:
            with self.builder.fresh_loads() if self.nest.reloads else nullcontext():
                self.emit_step(indices, width)
            return
        loop, inner = loops[0], loops[1:]
        if self.is_for_matrices():
            self.emit_matrix_loop(loop)
        elif loop.name == self.registers.vector_axis:
            for first, length in self.runs(loop, indices, [self.width, self.lanes, 1]):
                self.emit_step({**indices, loop.name: first}, length)
        else:
            for first, length in self.runs(loop, indices, [self.unrolling(loop, inner), 1]):
                for step in range(length):
                    self.emit_loops(inner, {**indices, loop.name: first + step}, width)
        if loop is self.settling_loop and not self.is_settled:
            self.settle()

    def is_for_matrices(self) -> bool:
        return matrix_axes(self.stage) == (self.registers.row_axis, self.registers.vector_axis)

    def emit_matrix_loop(self, loop: Axis) -> None:
        def add(sums: Callable[[int, int], Value]) -> None:
            for cell, (accumulator,) in self.accumulators.items():
                total = accumulator.running
                self.builder.emit(Assign(total, self.ops.apply("add", DType.INT32, total, sums(cell.row, cell.vector))))

        start, stop = self.offset(self.spans[loop.name].start, self.origin), self.stop(loop.name, self.origin)
        row_axis = self.registers.row_axis or ""
        rows = self.lasts[row_axis] - self.origin[row_axis] + 1 if row_axis in self.lasts else Linear((), self.rows)
        start += emit_matrix_steps(
            self.evaluator, self.nest, {**self.origin, loop.name: start}, stop - start, rows, add
        )
        for first, _ in self.varying_runs(loop, start, stop, [1]):
            self.emit_step({**self.origin, loop.name: first}, self.width)

    def unrolling(self, loop: Axis, inner: Sequence[Axis]) -> int:
        """The innermost loops spend the budget first."""
        budget = 1 if self.lasts else self.nest.unroll  # ragged tiles are few, and would only cost time to compile
        for each in inner:
            budget = 0 if each.bounds or self.reduces_lanes else budget // greatest(each.size)
        return max(1, min(budget, greatest(self.nest.length(loop.name))))

    def runs(self, loop: Axis, indices: Indices, steps: list[int]) -> Iterator[tuple[Offset, int]]:
        """Cover a loop's range with runs of the first length, and the rest with shorter ones.

        Yields the first index and the length of each run, from inside whatever loop repeats it.
        """
        start, block = self.offset(self.spans[loop.name].start, indices), self.nest.tiles.get(loop.name)
        if block and not loop.is_open and loop.extent % block == 0:
            stop = start + block
        else:
            stop = self.stop(loop.name, indices)
            if block and not loop.is_open and block % steps[0] == loop.extent % steps[0] == 0:
                steps = steps[:1]
        length = stop - start
        if loop.is_ragged and loop.name == self.registers.vector_axis:
            yield from self.ragged_runs(loop, start, stop)
            return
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
            if step == 1 and loop.name == self.registers.vector_axis:  # one masked vector takes the rest
                with self.if_before(start, stop):
                    yield from self.masked_run(loop, start, stop)
                return
            end = start + self.integer("quotient", stop - start, Linear((), step)) * step if step > 1 else stop
            with self.if_before(start, end), self.repeated(loop, start, end, step, steps[0]) as first:
                yield first, step
            start = end

    def ragged_runs(self, loop: Axis, start: Offset, stop: Offset) -> Iterator[tuple[Offset, int]]:
        """Most such ranges are short, and each branch on a length may be mispredicted. So the last vector is always a
        masked one, and only a long range goes in chains.
        """
        with self.if_before(start, stop):
            whole = start + self.integer("quotient", stop - start - 1, Linear((), self.lanes)) * self.lanes
            chain = self.width * (self.chain if loop is self.settling_loop else 1)
            if chain > self.lanes:
                end = start + self.integer("quotient", stop - start - 1, Linear((), chain)) * chain
                with self.if_before(start, end), self.repeated(loop, start, end, self.width, self.width) as first:
                    yield first, self.width
                start = end
            with self.if_before(start, whole), self.builder.loop(loop.name, start, whole, self.lanes) as first:
                yield first, self.lanes
            yield from self.masked_run(loop, whole, stop)

    def masked_run(self, loop: Axis, start: Offset, stop: Offset) -> Iterator[tuple[Offset, int]]:
        self.lasts[loop.name] = stop + -1
        yield start, self.lanes
        del self.lasts[loop.name]

    def if_before(self, first: Offset, second: Offset) -> AbstractContextManager[None]:
        return self.builder.when(self.ops.apply("lt", DType.INT64, *map(self.builder.index, (first, second))))

    @contextmanager
    def repeated(self, loop: Axis, start: Offset, stop: Offset, step: int, longest_step: int) -> Iterator[Offset]:
        """A loop over runs. The longest runs of the settling loop go in chains, with a settlement after each."""
        length = stop - start
        span = greatest(self.nest.length(loop.name)) if length.terms else length.constant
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

    def prefetch(self, point: VectorPoint) -> None:
        for access in self.nest.prefetches:
            self.evaluator.memory.prefetch(access, point, is_alone=self.width <= self.lanes)

    def emit_step(self, indices: Indices, width: int) -> None:
        self.is_settled = False
        for access in self.nest.sweeps:
            self.evaluator.memory.prefetch_line(access, VectorPoint(indices))
        points: dict[_Cell, VectorPoint] = {}
        for cell in self.cells(width):
            point = self.point(cell, indices, width)
            self.prefetch(point)
            self.hand_on(points, cell, point)
            for fold, accumulator in zip(self.stage.folds, self.accumulators[cell], strict=True):
                self.builder.emit(Assign(accumulator.running, self.folded(fold, accumulator.running, point)))
            point.row = None  # an update is written at once, not with its block of rows
            for update in self.written(self.stage.updates, cell):
                self.write(update.target, cell, point, [self.evaluator.value(update.value, point)])
        self.evaluator.raise_flags()

    def hand_on(self, points: dict[_Cell, VectorPoint], cell: _Cell, point: VectorPoint) -> None:
        """What earlier rows of a recurrence made comes from their registers."""
        points[cell] = point
        for read, (value, rows) in self.carried.reads.items() if self.carried else ():
            if rows <= cell.row:
                point.known[read] = self.evaluator.value(value, points[replace(cell, row=cell.row - rows)])

    def written(self, stores: Sequence[Store], cell: _Cell) -> Iterator[Store]:
        """Only the last row stores a state."""
        skipped = self.carried.states if self.carried and cell.row < self.rows - 1 else ()
        return (store for store in stores if store.target not in skipped)

    def write(self, target: Load, cell: _Cell, point: VectorPoint, column: Sequence[Value]) -> None:
        """A ragged tile's rows past the edge repeat the last one, and write nothing."""
        row_axis = self.registers.row_axis
        if row_axis not in self.lasts or not cell.row:
            self.evaluator.memory.write(target, point, column)
            return
        later_rows = self.builder.index(self.lasts[row_axis] - self.origin[row_axis])
        with self.builder.when(self.ops.apply("ge", DType.INT64, later_rows, literal(DType.INT64, cell.row))):
            # A copy of the point, so that nothing later uses what is computed under the condition.
            self.evaluator.memory.write(target, replace(point, known=dict(point.known), scalars={}), column)

    def folded(self, fold: Fold, accumulator: Local, point: VectorPoint) -> Value:
        if fold.factors:
            factors = [self.evaluator.value(factor, point) for factor in fold.factors]
            value = self.ops.apply("accumulate", fold.term.dtype, *factors, accumulator)
        elif isinstance(fold.term, Dot):
            a, b = (self.evaluator.value(word, point) for word in fold.term.arguments)
            value = self.ops.dot(fold.term.op, a, b, accumulator)
        else:
            value = self.ops.apply(fold.op, fold.term.dtype, accumulator, self.evaluator.value(fold.term, point))
        if self.reduces_lanes and (point.active < self.lanes or point.last is not None):
            return self.ops.select(self.evaluator.memory.inside(point), value, accumulator)
        return value

    def emit_stores(self) -> None:
        columns: dict[tuple[Store, int], list[Value]] = {}
        points: dict[_Cell, VectorPoint] = {}
        for cell in sorted(self.cells(1 if self.reduces_lanes else self.width), key=self.store_order):
            point = self.point(cell, self.origin, self.width, is_scalar=self.reduces_lanes)
            if not self.stage.loops or self.nest.window:
                self.prefetch(point)
            if not self.stage.loops:
                self.hand_on(points, cell, point)
                self.hold(self.stage.loads, point)
            for number, fold in enumerate(self.stage.folds):
                point.known[Result(fold.term.dtype, number)] = self.result(number, cell, point)
            # A stage may read the element that it writes, so all its values come before its first store.
            values = {store: self.evaluator.value(store.value, point) for store in self.stage.stores}
            for store in self.written(self.stage.stores, cell):
                column = columns.setdefault((store, cell.vector), [])
                column.append(values[store])
                self.write(store.target, cell, point, column)
        self.evaluator.raise_flags()

    def store_order(self, cell: _Cell) -> tuple[int, int]:
        """Along the rows in memory, unless blocks of rows are transposed together, or rows share their loads."""
        if self.nest.window and not self.stage.loops:
            return cell.vector, cell.row
        point = self.point(cell, self.origin, self.width, is_scalar=self.reduces_lanes)
        accesses = self.stage.targets
        if not self.stage.loops:
            accesses += loads_of(self.stage.values, self.registers.vector_axis)
        is_transposed = any(self.evaluator.memory.is_transposed(access, point) for access in accesses)
        return (cell.vector, cell.row) if is_transposed else (cell.row, cell.vector)

    def result(self, number: int, cell: _Cell, point: VectorPoint) -> Value:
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
