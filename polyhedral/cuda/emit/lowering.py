"""Lowers the loops of a kernel's schedule tree to loop IR."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Step
from polyevo.dsl.sizes.extents import Size, formula, greatest, product, tiles_in
from polyevo.dsl.sizes.linear import integer
from polyevo.polyhedral.cuda import machine
from polyevo.polyhedral.cuda.barriers import Phase
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import TRUTH, ZERO, KnownRange
from polyevo.polyhedral.cuda.emit.kernel import KernelCode
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.emit.pruning import without_unused
from polyevo.polyhedral.cuda.emit.thread_tile import ThreadTile
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.plan.joints import ROW
from polyevo.polyhedral.cuda.schedule import TURN, StageStart, turns_of
from polyevo.polyhedral.cuda.versions import KernelVersion
from polyevo.polyhedral.emit.loops import Comment, Offset, Value
from polyevo.polyhedral.emit.walker import Walker
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.nodes import Buffer, substitute
from polyevo.polyhedral.ir.regions import FIRST_ROW, LAST_ROW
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
        self.declared: set[Buffer] = set()
        self.first_tile = ZERO  # of a joint's loop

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
            for buffer in sorted(mapping.stage.writes - self.declared, key=lambda each: each.name):
                if (array := self.frame.homes[buffer].array).space == "register":
                    self.frame.declare(array)
            self.declared |= mapping.stage.writes
            self.tile = ThreadTile(self.frame, mapping)
        yield

    def call(self, node: CallNode) -> None:
        phase = node.leaf.work
        assert isinstance(phase, Phase)
        if phase.kind in ("barrier", "commit", "wait"):
            self.frame.emit(phase.kind, *[phase.pending] * (phase.kind == "wait"))
            return
        self.frame.counters |= {name: self.offset(value) for name, value in node.counters.items()}
        if phase.kind == "enter":
            self.enter()
            return
        with self.builder.fence():
            if phase.kind == "feed" and phase.step:
                self.at_turn(self.offset(phase.step))
                tile = ThreadTile(self.frame, self.frame.plan.mappings[phase.position])
                tile.feed(node.leaf.spans, is_first=phase.step is integer(0))
                return
            if TURN in node.counters:
                self.at_turn(self.frame.counters[TURN])
            self.tile.emit(phase, node.leaf.spans)

    def enter(self) -> None:
        """Works out the tiles of columns that this block's rows need."""
        plan, turns = self.frame.plan, turns_of(self.frame.plan)
        loop = plan.mappings[plan.looped.start].stage.region.tile_loop
        assert turns and loop and loop.reach
        rows = {}
        if span := plan.tasks.spans(0).get(ROW):  # a row that no mask names may have collapsed
            rows = {FIRST_ROW: span.start, LAST_ROW: Apply(DType.INT64, "sub", (span.limits[-1], integer(1)))}
        self.first_tile = self.offset(substitute(loop.reach.first, rows))
        self.frame.worked_out[turns] = self.offset(substitute(loop.reach.count, rows))

    def at_turn(self, turn: Offset) -> None:
        plan = self.frame.plan
        loop = plan.mappings[plan.looped.start].stage.region.tile_loop
        assert loop
        self.frame.turn = turn
        self.frame.worked_out[loop.step] = self.integers.at_most(self.first_tile + turn, loop.step.greatest)
