"""Lowers one kernel's plan to loop IR.

for each stage, after a barrier if it needs what other threads did:
    for each tile of its axes that is this block's:
        for each tile of its loops: for the thread's points: sum[point] += term
        combine the sums of the threads along the loops
        for the thread's points of the axes: the stores
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from polyevo.dsl.expr import Apply
from polyevo.dsl.sized import identity
from polyevo.polyhedral.cuda.emit import memory
from polyevo.polyhedral.cuda.emit.combining import combine
from polyevo.polyhedral.cuda.emit.copies import Step, Windows, each_step
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO, Range, number
from polyevo.polyhedral.cuda.emit.points import Point, Window, each_point
from polyevo.polyhedral.cuda.emit.pruning import without_unused
from polyevo.polyhedral.cuda.emit.settling import Totals
from polyevo.polyhedral.cuda.emit.storage import Storage
from polyevo.polyhedral.cuda.emit.tensor_cores import multiply
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, Spread
from polyevo.polyhedral.cuda.plan.traits import traits_of, varies
from polyevo.polyhedral.emit.loops import Array, Comment, Element, Instruction, Offset, Variable, literal, stored_type
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.nodes import FALSE, Result, constant, loads_in, stride_along
from polyevo.polyhedral.ir.stages import Axis


@dataclass(frozen=True, eq=False)
class Kernel:
    plan: KernelPlan
    body: list[Instruction]
    ranges: Mapping[Variable, Range]  # of its indices


def lower_kernel(plan: KernelPlan, storage: Storage, checks: list[Check]) -> Kernel:
    """Adds the kernel's run-time checks to `checks`."""
    frame = Frame(plan, storage, checks)
    for position, mapping in enumerate(plan.mappings):
        frame.builder.emit(Comment(mapping.stage.name))
        for buffer in sorted(mapping.stage.writes, key=lambda each: each.name):
            if (array := storage.placements[buffer].array).space == "register":
                frame.declare(array)
        with frame.in_turn(mapping.stage):
            _StageLowering(frame, position).lower()
    return Kernel(plan, without_unused(frame.builder.body), frame.integers.ranges)


class _StageLowering:
    def __init__(self, frame: Frame, position: int) -> None:
        self.frame, self.position, self.integers = frame, position, frame.integers
        self.mapping = frame.plan.mappings[position]
        self.stage, self.spreads = self.mapping.stage, self.mapping.spreads
        self.evaluator = Evaluator(frame, self.stage.writes if self.stage.is_scatter else frozenset())
        self.digits, self.is_working = frame.threads([radix for _, radix in self.mapping.digits])
        self.threads = dict.fromkeys(self.spreads, ZERO)
        for (name, radix), digit in reversed(list(zip(self.mapping.digits, self.digits, strict=True))):
            self.threads[name] = self.threads[name] * radix + digit
        pairs = zip(self.mapping.digits, self.digits, strict=True)
        sharing = [digit for (name, _), digit in pairs if self.stage.is_loop(name)]
        self.is_first = [test for digit in sharing for test in self.integers.less(digit, number(1))]
        # A result that stays in registers is kept by every thread that had a part in it; any other by the first.
        homes = [frame.storage.placements[store.target.buffer].array.space for store in self.stage.stores]
        self.is_kept_by_all = "register" in homes
        self.needs_total = self.is_working + ([] if self.is_kept_by_all else self.is_first)

    def lower(self) -> None:
        stage, frame = self.stage, self.frame
        with ExitStack() as passes:
            axes = {axis.name: passes.enter_context(self.each_pass(axis)) for axis in stage.axes}
            if stage.is_scatter:
                self.scatter(axes)
                return
            sums = self.fold(axes) if stage.folds else []
            # Terms that read the target are evaluated by other threads than its owner, too.
            is_overwritten = any(each.buffer in stage.writes for each in loads_in(*(f.term for f in stage.folds)))
            if is_overwritten:
                frame.barrier()
            with frame.builder.fence():
                self.finish(axes, sums)
            if is_overwritten:
                frame.barrier()

    @contextmanager
    def each_pass(self, axis: Axis) -> Iterator[Window]:
        plan, spread = self.frame.plan, self.spreads[axis.name]
        loop, reach = plan.shared_loop(self.position, axis.name), plan.reach(self.position, axis.name)
        first = ZERO if loop is None else self.frame.block_starts[loop]
        limit = number(axis.extent)
        if reach % spread.tile:
            limit = self.integers.extreme("min", first + reach, limit)
        passes = math.ceil(min(reach, axis.extent) / spread.tile)
        self.frame.is_scratch_busy |= passes > 1 and self.mapping.scratch_bytes > 0
        with self.integers.counter(f"{axis.name}_pass", passes, unroll=1) as count, self.frame.builder.fence():
            yield Window(spread, self.threads[axis.name], first + count * spread.tile, limit)

    def window_of(self, loop: Axis, count: Offset, axes: Windows) -> Window:
        spread = self.spreads[loop.name]
        limit = self.evaluator.offset(loop.range[1], Point({name: window.start for name, window in axes.items()}))
        return Window(spread, self.threads[loop.name], count * spread.tile, limit)

    def steps_of(self, loop: Axis) -> int:
        return math.ceil(loop.extent / self.spreads[loop.name].tile)

    def windows_at(self, axes: Windows, step: Offset) -> Windows:
        """The tiles of all the loops are numbered through, so that one pipeline of copies runs over them."""
        loops = self.stage.loops
        counts = self.integers.digits(step, [self.steps_of(loop) for loop in reversed(loops[1:])])[::-1]
        windows = {loop.name: self.window_of(loop, count, axes) for loop, count in zip(loops, counts, strict=True)}
        return {**windows, **axes}

    @contextmanager
    def each_tile(self, axes: Windows) -> Iterator[Windows]:
        """Of the loops, with no copies between them."""
        windows: dict[str, Window] = {}
        with ExitStack() as loops:
            for loop in self.stage.loops:
                if varies(loop):
                    windows[loop.name] = loops.enter_context(self.each_varying_step(loop, {**axes, **windows}))
                else:
                    unroll = 4 if self.stage.is_scatter else 1
                    count = loops.enter_context(self.integers.counter(f"{loop.name}_step", self.steps_of(loop), unroll))
                    windows[loop.name] = self.window_of(loop, count, axes)
            yield {**windows, **axes}

    @contextmanager
    def each_varying_step(self, loop: Axis, outer: Windows) -> Iterator[Window]:
        """Each thread runs to its own end. The indices that the bounds depend on have one point in each thread."""
        spread, bounding = self.spreads[loop.name], traits_of(self.stage).bounding
        with each_point(self.frame, {name: outer[name] for name in outer if name in bounding}, skips=False) as point:
            low, high = (self.evaluator.offset(bound, point) for bound in loop.range)
        start = low + self.threads[loop.name] * spread.lanes
        with self.integers.stride(loop.name, start, high, spread.threads * spread.lanes, spread.repeats) as first:
            yield Window(Spread(lanes=spread.lanes), ZERO, first, None)

    def stores_innermost(self, windows: Windows) -> Windows:
        """The lanes of a store must be the innermost."""
        target = max(self.stage.targets, key=lambda each: each.buffer.bytes)
        return dict(sorted(windows.items(), key=lambda item: stride_along(target.offset, item[0]) == 1))

    def cell(self, point: Point) -> Offset:
        cell = ZERO
        for axis in self.stage.axes:
            cell = cell * self.spreads[axis.name].points + point.in_registers[axis.name]
        return cell

    def fold(self, axes: Windows) -> list[Array]:
        """Returns the accumulators: in registers, or the tensor cores' in shared memory."""
        frame, mapping = self.frame, self.mapping
        if mapping.warp_tiles:
            return [multiply(self.evaluator, mapping, lambda step: self.windows_at(axes, step))]
        sums = []
        for position, fold in enumerate(self.stage.folds):
            dtype = fold.term.dtype
            array = Array(f"{self.stage.name}_sum{position}", stored_type(dtype), (mapping.cells,), "register")
            sums.append(frame.declare(array))
            if start := identity(fold.op, dtype):
                with self.integers.counter("cell", mapping.cells) as cell:
                    self.evaluator.assign(Element(array, (cell,)), literal(dtype, start))
        float_sums = [array for fold, array in zip(self.stage.folds, sums, strict=True) if fold.is_float_sum]
        totals = Totals(self.evaluator, mapping, float_sums)
        if mapping.promoted:
            with (
                each_step(frame, mapping, lambda step: self.windows_at(axes, step)) as step,
                frame.when(self.is_working),
            ):
                self.accumulate(step.windows, sums, step)
                totals.end_step()
        else:
            with frame.builder.fence(), frame.when(self.is_working), self.each_tile(axes) as windows:
                self.accumulate(windows, sums, None)
                totals.end_step()
        totals.finish()
        if mapping.sharers > 1:
            combine(self.evaluator, mapping, self.digits, self.is_working, self.needs_total, sums)
        return sums

    def accumulate(self, windows: Windows, sums: list[Array], step: Step | None) -> None:
        stage, evaluator = self.stage, self.evaluator
        with each_point(self.frame, self.stores_innermost(windows) if stage.updates else windows, skips=False) as point:
            if step:
                point.nearby = {tile.operand: step.element(tile, point.in_tile) for tile in self.mapping.shared_tiles}
            is_term = [test for loop in stage.loops for test in point.inside.get(loop.name, ())]
            for fold, array in zip(stage.folds, sums, strict=True):
                own = Element(array, (self.cell(point),))
                factors = [] if fold.term in point.nearby else [evaluator.value(each, point) for each in fold.factors]
                term = factors or [evaluator.value(fold.term, point)]
                with self.frame.when(is_term):
                    old = evaluator.current(own, fold.term.dtype)
                    new = evaluator.apply("fma", *factors, old) if factors else evaluator.apply(fold.op, old, *term)
                    evaluator.assign(own, new)
            inside = [test for tests in point.inside.values() for test in tests]
            for update in stage.updates:
                evaluator.write(update.target, evaluator.value(update.value, point), point, inside)

    def finish(self, axes: Windows, sums: list[Array]) -> None:
        stage, frame, evaluator = self.stage, self.frame, self.evaluator
        if not stage.stores:
            return
        with (
            frame.when(self.needs_total),
            each_point(frame, self.stores_innermost(axes), skips=True) as point,
        ):
            for position, (fold, array) in enumerate(zip(stage.folds, sums, strict=True)):
                dtype = fold.term.dtype
                if tiles := self.mapping.warp_tiles:
                    place = point.in_tile[tiles.product.row], point.in_tile[tiles.product.column]
                    total = memory.read(frame, Element(array, place), point)
                else:
                    total = evaluator.current(Element(array, (self.cell(point),)), dtype)
                if fold.initial is not constant(dtype, identity(fold.op, dtype)):
                    total = evaluator.apply(fold.op, evaluator.value(fold.initial, point), total)
                point.known[Result(dtype, position)] = total
            if self.mapping.is_atomic:
                self.update_atomically(point)
                return
            # A stage may read the element that it writes, so all its values come before its first store.
            values = [evaluator.value(store.value, point) for store in stage.stores]
            for store, value in zip(stage.stores, values, strict=True):
                evaluator.write(store.target, value, point, self.is_first if self.is_kept_by_all else [])

    def scatter(self, axes: Windows) -> None:
        frame, evaluator = self.frame, self.evaluator
        with (
            frame.when(self.is_working),
            self.each_tile(axes) as windows,
            each_point(frame, windows, skips=True) as point,
        ):
            for update in self.stage.updates:
                evaluator.write(update.target, evaluator.value(update.value, point), point)

    def update_atomically(self, point: Point) -> None:
        (store,) = self.stage.stores
        assert isinstance(store.value, Apply)
        term = self.evaluator.value(store.value.arguments[1], point)
        element = self.evaluator.element(store.target, point)
        if store.target.guard is not FALSE:
            self.frame.emit(f"atomic_{store.value.op}", element, term)
