"""Expands the leaves of one stage: each becomes what one thread does for a tile of the whole block."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import reduce
from typing import cast

from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.expr import indices_of as indices_in_order
from polyevo.dsl.sized import Reduction, identity
from polyevo.dsl.sizes.extents import formula, greatest, product
from polyevo.polyhedral.analysis.footprints import Span
from polyevo.polyhedral.cuda.barriers import Phase
from polyevo.polyhedral.cuda.emit.combining import Partials
from polyevo.polyhedral.cuda.emit.copies import ReductionStep, Windows, copy_tile, tile_arrays
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.emit.points import Point, Window, each_point
from polyevo.polyhedral.cuda.emit.scans import emit_scan
from polyevo.polyhedral.cuda.emit.settling import Totals
from polyevo.polyhedral.cuda.emit.tensor_cores import Fragments
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.homes import Home
from polyevo.polyhedral.cuda.plan.mapping import StageMapping, ThreadMapping
from polyevo.polyhedral.cuda.plan.traits import may_be_empty, states_of, traits_of, varies
from polyevo.polyhedral.emit.loops import Array, Element, Local, Offset, Value, literal, stored_type
from polyevo.polyhedral.ir.nodes import FALSE, Buffer, Result, constant, stride_along
from polyevo.polyhedral.ir.stages import Axis, Store

_NEVER_ENDS = 1 << 61  # steps


class ThreadTile:
    totals: Totals

    def __init__(self, frame: Frame, mapping: StageMapping) -> None:
        self.frame, self.integers, self.mapping = frame, frame.integers, mapping
        self.stage = stage = mapping.stage
        self.spreads = mapping.spreads
        changing = stage.writes if stage.is_scatter else stage.writes & stage.reads if stage.is_sequential else None
        self.evaluator = Evaluator(frame, changing or frozenset())
        digits, self.is_working = frame.threads([radix for _, radix in mapping.digits])
        self.threads = dict.fromkeys(self.spreads, ZERO)
        for (name, radix), digit in reversed(list(zip(mapping.digits, digits, strict=True))):
            self.threads[name] = self.threads[name] * radix + digit
        places = [(name, digit) for (name, _), digit in zip(mapping.digits, digits, strict=True)]
        self.is_original = self.are_zero([digit for name, digit in places if name not in stage.indices])
        self.is_first = self.is_original + self.are_zero([digit for name, digit in places if stage.is_loop(name)])
        # A result that stays in registers is kept by every thread that had a part in it; any other by the first.
        in_registers = [frame.homes[store.target.buffer].array.space == "register" for store in stage.stores]
        self.is_kept_by_all = any(in_registers)
        self.continues = mapping.may_continue and all(in_registers)
        self.skips = not (frame.plan.looped and all(in_registers))  # a test in each turn would cost more than the work
        self.needs_total = self.is_working + ([] if self.is_kept_by_all else self.is_first)
        self.sums = [
            Array(f"{stage.name}_sum{position}", stored_type(fold.term.dtype), (mapping.cells,), "register")
            for position, fold in enumerate(stage.folds)
        ]
        self.fragments = (
            Fragments(self.evaluator, mapping, tiles, *self.sums) if (tiles := mapping.warp_tiles) else None
        )
        self.partials = Partials(self.evaluator, mapping, digits, self.sums) if mapping.sharers > 1 else None

    def are_zero(self, digits: Sequence[Offset]) -> list[Local]:
        return [test for digit in digits for test in self.integers.less(digit, number(1))]

    def windows(self, spans: Mapping[str, Span]) -> Windows:
        return {axis.name: self.window(axis.name, spans[axis.name]) for axis in self.stage.axes}

    def feed(self, spans: Mapping[str, Span], *, is_first: bool) -> None:
        """An operand with one buffer is the same in every turn."""
        step = self.step(self.windows(spans), ZERO)
        for tile in self.mapping.shared_tiles:
            if tile.operand in self.mapping.fed and (is_first or self.mapping.fed[tile.operand] > 1):
                copy_tile(self.frame, step, tile)

    def emit(self, phase: Phase, spans: Mapping[str, Span]) -> None:
        axes = self.windows(spans)
        step = self.step(axes, self.offset(phase.step)) if phase.step else None
        match phase.kind:
            case "start":
                self.start(axes)
            case "copy" if step:
                with self.frame.when(self.has_terms()):
                    for tile in self.mapping.own_tiles:
                        copy_tile(self.frame, step, tile)
            case "reduce":
                self.reduce(axes, step)
            case "gather":
                self.gather()
            case "finish" if self.mapping.scan:
                with self.frame.when(self.is_working):
                    emit_scan(self.frame, self.stage, self.mapping.scan, axes)
            case "finish" if self.stage.stores:
                with self.frame.when(self.needs_total):
                    self.finish(axes)
            case "scatter":
                self.scatter(axes)

    def offset(self, node: Expr) -> Offset:
        return self.evaluator.offset(node, Point())

    def has_terms(self) -> list[Local]:
        """Where a loop is empty, it has no last point to read again."""
        ends = (self.offset(loop.range[1]) for loop in self.stage.loops if may_be_empty(loop))
        return [test for end in ends for test in self.integers.less(ZERO, end)]

    def window(self, name: str, span: Span) -> Window:
        """The first limit is the axis's end. The others matter only if they can cut a tile short."""
        start, (end, *others) = self.offset(span.start), map(self.offset, span.limits)
        cutting = (limit for limit in others if self.integers.range(limit - start).least < self.spreads[name].tile)
        limit = reduce(lambda left, right: self.integers.extreme("min", right, left), cutting, end)
        return Window(self.spreads[name], self.threads[name], start, limit)

    def window_of(self, loop: Axis, count: Offset, axes: Windows) -> Window:
        spread = self.spreads[loop.name]
        limit = self.evaluator.offset(loop.range[1], Point({name: window.start for name, window in axes.items()}))
        return Window(spread, self.threads[loop.name], count * spread.tile, limit)

    def steps_of(self, loop: Axis) -> Offset:
        return self.offset(formula(self.mapping.step_counts[loop.name]))

    def step(self, axes: Windows, count: Offset) -> ReductionStep:
        loops = self.stage.loops
        last = greatest(product(self.mapping.step_counts.values())) - 1  # the schedule copies no step beyond it
        counts = self.integers.digits(
            self.integers.at_most(count, last), [self.steps_of(loop) for loop in reversed(loops[1:])]
        )[::-1]
        windows = {loop.name: self.window_of(loop, each, axes) for loop, each in zip(loops, counts, strict=True)}
        slots = dict.fromkeys(self.mapping.promoted, self.integers.divided("mod", count, self.mapping.buffers))
        slots |= {each: self.integers.divided("mod", self.frame.turn, n) for each, n in self.mapping.fed.items()}
        return ReductionStep(self.mapping, {**windows, **axes}, tile_arrays(self.frame, self.mapping), slots)

    @contextmanager
    def each_tile(self, axes: Windows, loops: Sequence[Axis]) -> Iterator[Windows]:
        """Steps through a reduction that copies nothing to shared memory."""
        windows: dict[str, Window] = {}
        with ExitStack() as nest:
            for loop in loops:
                if varies(loop):
                    windows[loop.name] = nest.enter_context(self.each_varying_step(loop, {**axes, **windows}))
                else:
                    unroll = 4 if self.stage.is_scatter else 1
                    count = nest.enter_context(self.integers.counter(f"{loop.name}_step", self.steps_of(loop), unroll))
                    windows[loop.name] = self.window_of(loop, count, axes)
            yield {**windows, **axes}

    @contextmanager
    def each_varying_step(self, loop: Axis, outer: Windows) -> Iterator[Window]:
        """Each thread runs to its own end. The indices that the bounds depend on have one point in each thread."""
        spread, bounding = self.spreads[loop.name], traits_of(self.stage).bounding
        with each_point(self.frame, {name: outer[name] for name in outer if name in bounding}, skips=False) as point:
            low, high = (self.evaluator.offset(bound, point) for bound in loop.range)
        origin, step = ZERO, spread.threads * spread.lanes
        if any(self.integers.range(end + spread.tile).wraps for end in (low, high)):  # which a counter must not
            length = high - self.integers.extreme("min", low, high)
            origin, low, high = low, ZERO, self.integers.extreme("min", length, number(_NEVER_ENDS))
        if loop.is_ragged:  # in whole tiles, so that a short range too issues its loads together
            with self.integers.stride(loop.name, low, high, spread.tile, 1) as first:
                yield Window(spread, self.threads[loop.name], origin + first, origin + high)
            return
        start = low + self.threads[loop.name] * spread.lanes
        with self.integers.stride(loop.name, start, high, step, spread.repeats) as first:
            yield Window(ThreadMapping(lanes=spread.lanes), ZERO, origin + first, None)

    def stores_innermost(self, windows: Windows) -> Windows:
        """The lanes of a store must be the innermost."""
        target = max(self.stage.targets, key=lambda each: each.buffer.bytes)
        return dict(sorted(windows.items(), key=lambda item: stride_along(target.offset, item[0]) == 1))

    @contextmanager
    def holding(self, stores: Sequence[Store], windows: Windows) -> Iterator[None]:
        """Keeps the states among their targets in registers, for the steps of one tile."""
        frame, evaluator = self.frame, self.evaluator
        states = [store.target for store in stores if store.target in states_of(self.stage)]
        across = {name: window for name, window in windows.items() if not self.stage.indices[name].is_sequential}
        held = {}
        for state in states:
            shape = tuple(self.spreads[name].points for name in indices_in_order(*state.subscripts))
            array = Array(f"{self.stage.name}_{state.buffer.name}", stored_type(state.dtype), shape, "register")
            held[state.buffer] = Home(frame.declare(array), shape)

        def copy(source: Mapping[Buffer, Home], destination: Mapping[Buffer, Home]) -> None:
            for state in states:
                with each_point(frame, across, skips=True) as point:
                    evaluator.held = source
                    value = evaluator.value(state, point)
                    evaluator.held = destination
                    evaluator.write(state, value, point)
            evaluator.held = destination

        copy({}, held)
        yield
        copy(held, {})

    def cell(self, point: Point) -> Offset:
        cell = ZERO
        for axis in self.stage.axes:
            cell = cell * self.spreads[axis.name].points + point.in_registers[axis.name]
        return cell

    def start(self, axes: Windows) -> None:
        for fold, array in zip(self.stage.folds, self.sums, strict=True):
            self.frame.declare(array)
            if self.continues:
                with each_point(self.frame, axes, skips=False) as point:
                    self.evaluator.assign(
                        Element(array, (self.cell(point),)), self.evaluator.value(fold.initial, point)
                    )
            elif start := identity(fold.op, fold.term.dtype):
                with self.integers.counter("cell", self.mapping.cells) as cell:
                    self.evaluator.assign(Element(array, (cell,)), literal(fold.term.dtype, start))
        float_sums = [array for fold, array in zip(self.stage.folds, self.sums, strict=True) if fold.is_float_sum]
        self.totals = Totals(self.evaluator, self.mapping, float_sums)

    def reduce(self, axes: Windows, step: ReductionStep | None) -> None:
        with (
            self.frame.when(self.is_working + self.has_terms()),
            nullcontext(step.windows) if step else self.each_tile(axes, self.stage.loops) as windows,
        ):
            if self.fragments and step:
                self.fragments.multiply(step)
            else:
                self.accumulate(windows, step)
            self.totals.end_step()

    def gather(self) -> None:
        self.totals.finish()
        if self.partials:
            self.partials.combine_within_warps(self.is_working)

    def accumulate(self, windows: Windows, step: ReductionStep | None) -> None:
        stage, evaluator = self.stage, self.evaluator
        windows = self.stores_innermost(windows) if stage.updates else windows
        # A point past an edge would read the state of the last one inside, which another thread writes.
        with self.holding(stage.updates, windows), each_point(self.frame, windows, skips=stage.is_sequential) as point:
            if step:
                point.nearby = {tile.operand: step.element(tile, point.in_tile) for tile in self.mapping.shared_tiles}
            is_term = [test for loop in stage.loops for test in point.inside.get(loop.name, ())]
            for fold, array in zip(stage.folds, self.sums, strict=True):
                own = Element(array, (self.cell(point),))
                factors = [] if fold.term in point.nearby else [evaluator.value(each, point) for each in fold.factors]
                term = factors or [evaluator.value(fold.term, point)]
                with self.frame.when(is_term):
                    old = evaluator.current(own, fold.term.dtype)
                    new = evaluator.apply("fma", *factors, old) if factors else evaluator.fold(fold.op, old, *term)
                    evaluator.assign(own, new)
            inside = [test for tests in point.inside.values() for test in tests]
            for update in stage.updates:
                evaluator.write(update.target, evaluator.value(update.value, point), point, inside + self.is_original)

    def finish(self, axes: Windows) -> None:
        stage, frame, evaluator = self.stage, self.frame, self.evaluator
        if self.partials:
            self.partials.combine_across_warps()
        with (
            self.holding(stage.stores, axes),
            each_point(frame, self.stores_innermost(axes), skips=self.skips) as point,
        ):
            for position, (fold, array) in enumerate(zip(stage.folds, self.sums, strict=True)):
                dtype = fold.term.dtype
                total = evaluator.current(Element(array, (self.cell(point),)), dtype)
                if not self.continues and fold.initial is not constant(dtype, identity(fold.op, dtype)):
                    total = evaluator.apply(fold.op, evaluator.value(fold.initial, point), total)
                point.known[Result(dtype, position)] = total
            if self.mapping.is_atomic:
                (store,) = stage.stores
                self.update_atomically(store, evaluator.value(store.value.operands[1], point), point)
                return
            # A stage may read the element that it writes, so all its values come before its first store.
            values = [evaluator.value(store.value, point) for store in stage.stores]
            for store, value in zip(stage.stores, values, strict=True):
                evaluator.write(store.target, value, point, self.is_first if self.is_kept_by_all else [])

    def scatter(self, axes: Windows) -> None:
        frame, evaluator, loops = self.frame, self.evaluator, self.stage.loops
        folded = [loop for loop in loops if not loop.bounds] if self.mapping.is_atomic else []
        with (
            frame.when(self.is_working + self.has_terms()),
            self.each_tile(axes, loops[: len(loops) - len(folded)]) as windows,
            each_point(frame, windows, skips=True) as point,
        ):
            for update in self.stage.updates:
                if self.mapping.is_atomic:
                    self.update_atomically(update, self.folded_term(update, folded, point), point)
                else:
                    evaluator.write(update.target, evaluator.value(update.value, point), point)

    def folded_term(self, update: Store, loops: Sequence[Axis], outer: Point) -> Value:
        """All that this thread has for one element, along the loops that do not move the target."""
        assert isinstance(update.value, Apply)
        evaluator, op, term = self.evaluator, cast(Reduction, update.value.op), update.value.arguments[1]
        if not loops:
            return evaluator.value(term, outer)
        own = Element(self.frame.declare(Array(f"{self.stage.name}_term", term.dtype, (), "register")), ())
        evaluator.assign(own, literal(term.dtype, identity(op, term.dtype)))
        with self.each_tile({}, loops) as windows, each_point(self.frame, windows, skips=True) as point:
            point.indices |= outer.indices
            value = evaluator.value(term, point)
            evaluator.assign(own, evaluator.apply(op, evaluator.current(own, term.dtype), value))
        return evaluator.current(own, term.dtype)

    def update_atomically(self, store: Store, term: Value, point: Point) -> None:
        assert isinstance(store.value, Apply)
        element = self.evaluator.element(store.target, point)
        if store.target.guard is not FALSE:
            self.frame.emit(f"atomic_{store.value.op}", element, term)
