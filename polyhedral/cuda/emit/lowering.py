"""Lowers the loops of a kernel's schedule tree to loop IR."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Step
from polyevo.dsl.sizes.extents import Size, formula, greatest, product, tiles_in
from polyevo.polyhedral.cuda import machine
from polyevo.polyhedral.cuda.barriers import Phase
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import TRUTH, ZERO, KnownRange
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.emit.pruning import without_unused
from polyevo.polyhedral.cuda.emit.thread_tile import ThreadTile
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.schedule import StageStart
from polyevo.polyhedral.cuda.versions import KernelVersion
from polyevo.polyhedral.emit.loops import Comment, Offset, Value
from polyevo.polyhedral.emit.walker import Walker
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.schedule.isl_ast import CallNode, Code, ForNode, TasksNode


def lower_kernel(version: KernelVersion, code: Code, checks: list[Check], spare_step: int) -> KernelCode:
    """Adds the kernel's run-time checks to `checks`. No open size and no other step has the number `spare_step`."""
    lowering = _KernelLowering(Frame(version.layout, version.multiples, checks), spare_step)
    lowering.walk(code)
    body, ranges = without_unused(lowering.builder.body), lowering.integers.ranges
    return KernelCode(
        version.layout.plan, lowering.grid, lowering.most_blocks, body, ranges, version.is_taken, lowering.wave
    )


class _KernelLowering(Walker):
    tile: ThreadTile  # of the stage at hand

    def __init__(self, frame: Frame, spare_step: int) -> None:
        self.frame, self.builder, self.integers = frame, frame.builder, frame.integers
        self.evaluator = Evaluator(frame)
        self.grid: tuple[Size, ...] = ()
        self.most_blocks = 1
        self.spare_step = spare_step
        self.wave: Step | None = None

    def offset(self, node: Expr) -> Offset:
        return self.evaluator.offset(node, Point())

    @contextmanager
    def tasks(self, node: TasksNode) -> Iterator[None]:
        loops = node.loops[::-1]
        self.grid = tuple(loop.count for loop in loops)
        radices = [self.offset(formula(count)) for count in self.grid]
        self.most_blocks = math.prod(self.integers.range(radix).greatest for radix in radices)
        last, first = self.most_blocks - 1, ZERO
        if (waves := tiles_in(product(self.grid), machine.MOST_BLOCKS)) != 1:
            self.wave = Step(DType.INT64, self.spare_step, 0, greatest(waves) - 1)
            first = self.offset(self.wave) * machine.MOST_BLOCKS
        block = self.integers.define("block", KnownRange(0, last), first)
        digits = self.integers.digits(block, radices)
        for loop, digit in zip(loops, digits, strict=False):
            self.frame.counters[loop.iterator] = self.offset(loop.start) + digit * loop.step
        yield

    @contextmanager
    def loop(self, node: ForNode) -> Iterator[None]:
        """It counts from 0 by 1, so that the race proof can count its barriers."""
        start = self.offset(node.start)
        count = self.integers.divided("div", self.offset(node.stop) - start + (node.step - 1), node.step)
        with self.integers.counter(node.stem, count, unroll=1) as counter:
            self.frame.counters[node.iterator] = start + counter * node.step
            yield

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.builder.when(self.test(condition)):
            yield

    def test(self, condition: Expr) -> Value:
        """As far as possible in comparisons that the race proof reads."""
        assert isinstance(condition, Apply)
        op, (left, right) = condition.op, condition.arguments
        if op in ("and", "or"):
            return self.builder.define(op, TRUTH, self.test(left), self.test(right))
        low, high = map(self.offset, (right, left) if op in ("gt", "ge") else (left, right))
        below = self.builder.define("below", TRUTH, low, high + int(op not in ("lt", "gt")))
        return self.frame.all_of([below, self.builder.define("below", TRUTH, high, low + 1)]) if op == "eq" else below

    @contextmanager
    def mark(self, note: object) -> Iterator[None]:
        if isinstance(note, StageStart):
            mapping = self.frame.plan.mappings[note.position]
            self.builder.emit(Comment(note.name))
            for buffer in sorted(mapping.stage.writes, key=lambda each: each.name):
                if (array := self.frame.homes[buffer].array).space == "register":
                    self.frame.declare(array)
            self.tile = ThreadTile(self.frame, mapping)
        yield

    def call(self, node: CallNode) -> None:
        phase = node.leaf.work
        assert isinstance(phase, Phase)
        if phase.kind in ("barrier", "commit", "wait"):
            self.frame.emit(phase.kind, *[phase.pending] * (phase.kind == "wait"))
            return
        self.frame.counters |= {name: self.offset(value) for name, value in node.counters.items()}
        with self.builder.fence():
            self.tile.emit(phase, node.leaf.spans)
