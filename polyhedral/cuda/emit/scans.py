"""Runs one row of a recurrence in a warp, a tile of steps at a time. Each thread has a few adjacent ones.

    each thread: the gain of its steps, and their result from nothing
    by shuffles: what each thread's steps end at
    each thread: its steps as written, from its neighbour's end

The new order may overflow or underflow where the written one does not. The two ends then differ, and the tile runs
again, one thread after another.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from polyevo.dsl.sizes.extents import formula, tiles_in
from polyevo.polyhedral.cuda.emit.copies import Windows
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import TRUTH, number
from polyevo.polyhedral.cuda.emit.points import Point, Window, each_point
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.machine import WARP
from polyevo.polyhedral.cuda.plan.mapping import WarpScan
from polyevo.polyhedral.emit.loops import Array, Element, Value, literal
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.recurrences.compositions import neutral


def emit_scan(frame: Frame, stage: Stage, scan: WarpScan, axes: Windows) -> None:
    across = {name: window for name, window in axes.items() if name != scan.time}
    with each_point(frame, across, skips=True) as row:
        _ScannedRow(frame, stage, scan, row, axes[scan.time]).emit()


class _ScannedRow:
    def __init__(self, frame: Frame, stage: Stage, scan: WarpScan, row: Point, time: Window) -> None:
        self.frame, self.integers, self.evaluator = frame, frame.integers, Evaluator(frame)
        self.scan, self.row, self.time, self.dtype = scan, row, time, scan.state.dtype
        self.tiles = tiles_in(stage.indices[scan.time].size, time.spread.tile)
        (self.is_first,) = self.integers.less(time.thread, number(1))
        # Only the first thread's carry counts.
        self.carry, self.gain, self.state = (
            Element(frame.declare(Array(f"{stage.name}_{name}", self.dtype, (), "register")), ())
            for name in ("carry", "gain", "running")
        )

    def emit(self) -> None:
        evaluator, state = self.evaluator, self.scan.state
        with self.frame.when([self.is_first]):
            evaluator.assign(self.carry, evaluator.value(state, replace(self.row, known={})))
        with self.integers.counter("tile", evaluator.offset(formula(self.tiles), Point()), unroll=1) as tile:
            self.run_tile(replace(self.time, start=self.time.start + tile * self.time.spread.tile))
        with self.frame.when([self.is_first]):
            evaluator.write(state, self.current(self.carry), self.row)

    def run_tile(self, window: Window) -> None:
        evaluator, scan = self.evaluator, self.scan
        evaluator.assign(self.gain, literal(self.dtype, 1))
        evaluator.assign(self.state, literal(self.dtype, neutral(scan.op, self.dtype)))
        with self.each_step(window) as point:
            evaluator.assign(
                self.gain, evaluator.apply("mul", self.current(self.gain), evaluator.value(scan.gain, point))
            )
        own = self.current(self.state)
        end = self.end_of(self.current(self.gain), own)
        self.run_as_written(window, end)
        if self.dtype.is_float and scan.op == "add":
            with (
                self.frame.when([self.frame.builder.define("any", TRUTH, self.differs(end, own), here=True)]),
                self.integers.counter("round", WARP - 1, unroll=1),
            ):
                self.run_as_written(window, self.current(self.state))
        evaluator.assign(self.carry, self.earlier(self.current(self.state), 1))

    @contextmanager
    def each_step(self, window: Window) -> Iterator[Point]:
        """Moves the state on, after the body has seen it."""
        with each_point(self.frame, {self.scan.time: window}, skips=True) as point:
            point.indices |= self.row.indices
            point.in_registers |= self.row.in_registers
            point.known[self.scan.state] = self.current(self.state)
            yield point
            self.evaluator.assign(self.state, self.evaluator.value(self.scan.following, point))

    def end_of(self, gain: Value, own: Value) -> Value:
        apply = self.evaluator.apply
        end = apply("select", self.is_first, self.joined(self.current(self.carry), gain, own), own)
        for distance in (1 << bit for bit in range(WARP.bit_length() - 1)):
            (is_done,) = self.integers.less(self.time.thread, number(distance))
            end = apply("select", is_done, end, self.joined(self.earlier(end, distance), gain, end))
            gain = apply("mul", gain, self.earlier(gain, distance))
        return end

    def joined(self, before: Value, gain: Value, own: Value) -> Value:
        """Under a gain of 0, what came before may be anything."""
        apply, op = self.evaluator.apply, self.scan.op
        both = apply(op, apply("mul", gain, before) if op == "add" else before, own)
        return apply("select", apply("ne", gain, literal(self.dtype, 0)), both, own)

    def run_as_written(self, window: Window, end: Value) -> None:
        evaluator = self.evaluator
        start = evaluator.apply("select", self.is_first, self.current(self.carry), self.earlier(end, 1))
        evaluator.assign(self.state, start)
        with self.each_step(window) as point:
            for store in self.scan.stores:
                evaluator.write(store.target, evaluator.value(store.value, point), point)

    def differs(self, end: Value, own: Value) -> Value:
        """By more than rounding; or one of them is not finite."""
        apply, limits, state = self.evaluator.apply, np.finfo(self.dtype.numpy), self.current(self.state)
        scale = apply("add", apply("fabs", state), apply("fabs", own))
        share, least = (literal(self.dtype, float(each)) for each in (limits.eps ** (2 / 3), limits.smallest_normal))
        gap, allowed = apply("fabs", apply("sub", state, end)), apply("add", apply("mul", scale, share), least)
        return apply("not", apply("lt", gap, allowed))

    def earlier(self, value: Value, distance: int) -> Value:
        """That of another thread. The last one comes before the first."""
        source = self.time.thread + (WARP - distance)
        return self.frame.builder.define("shuffle_from", value.type, value, source, here=True)

    def current(self, element: Element) -> Value:
        return self.evaluator.current(element, self.dtype)
