"""Lowers the loops of a group's schedule tree to loop IR."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import formula, product
from polyevo.dsl.sizes.linear import Intervals, Linear, linear
from polyevo.polyhedral.cpu.emit.frame import GroupFrame
from polyevo.polyhedral.cpu.emit.operations import Operations
from polyevo.polyhedral.cpu.emit.points import VectorPoint
from polyevo.polyhedral.cpu.emit.tile_forms import emit_register_tile
from polyevo.polyhedral.cpu.emit.values import VectorEvaluator
from polyevo.polyhedral.cpu.plan.nests import GroupPlan
from polyevo.polyhedral.cpu.plan.registers import mask_type
from polyevo.polyhedral.cpu.schedule import Claim, Compute, GroupLayout, Length, Visit
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.emit.loops import INDEX, Assign, Comment, Instruction, Local, Offset, literal
from polyevo.polyhedral.emit.walker import Walker
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.nodes import Buffer
from polyevo.polyhedral.schedule.isl_ast import CallNode, Code, ForNode, TasksNode


@dataclass(frozen=True, eq=False)
class Function:
    """One group's code. Unless its plan is serial, every thread calls it."""

    plan: GroupPlan
    parameters: Mapping[Buffer, Local]
    sizes: tuple[Local, ...]  # the open ones that it needs
    body: list[Instruction]


def lower_group(layout: GroupLayout, code: Code, checks: list[Check]) -> Function:
    """Adds the group's run-time checks to `checks`."""
    frame = GroupFrame(layout, checks)
    lowering = _GroupLowering(layout.plan, frame)
    lowering.walk(code)
    return Function(layout.plan, frame.pointers, tuple(frame.sizes.values()), lowering.builder.body)


class _GroupLowering(Walker):
    def __init__(self, plan: GroupPlan, frame: GroupFrame) -> None:
        self.plan, self.frame, self.builder = plan, frame, Builder()
        self.scalars = VectorEvaluator(Operations(self.builder), frame)
        self.intervals = Intervals({})
        self.lengths: dict[str, Length] = {}  # of the register tiles here, where they are not full
        self.held: dict[Buffer, Local] = {}  # for each pack that was claimed, the number of the tile in it
        self.is_stale: dict[Buffer, Local] = {}  # and whether the last claim changed that

    def offset(self, node: Expr) -> Offset:
        return self.scalars.offset(linear(node), VectorPoint({}))

    @contextmanager
    def tasks(self, node: TasksNode) -> Iterator[None]:
        """The shared tile loops become one, so that there are enough iterations for the threads."""
        count = self.offset(formula(product(loop.count for loop in node.loops)))
        with self.builder.loop("task", Linear(), count, 1, self.plan.threading) as rest:
            for loop in reversed(node.loops):
                digit = rest
                if loop is not node.loops[0]:
                    radix = self.offset(formula(loop.count))
                    rest = Linear.of(self.builder.define("quotient", INDEX, rest, radix))
                    digit = Linear.of(self.builder.index(digit - self.scalars.times(rest, radix)))
                self.frame.counters[loop.iterator] = self.offset(loop.start) + digit * loop.step
                self.intervals.bind(loop.iterator, loop.start, loop.stop)
            yield

    @contextmanager
    def loop(self, node: ForNode) -> Iterator[None]:
        start, stop = self.offset(node.start), self.offset(node.stop)
        with ExitStack() as scopes:
            if self.intervals.of(node.start)[1] >= self.intervals.of(node.stop)[0]:
                runs = self.scalars.ops.apply("lt", DType.INT64, self.builder.index(start), self.builder.index(stop))
                scopes.enter_context(self.builder.when(runs))
            self.intervals.bind(node.iterator, node.start, node.stop)
            counter = scopes.enter_context(self.builder.loop(node.stem, start, stop, node.step))
            self.frame.counters[node.iterator] = counter
            yield

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.builder.when(self.scalars.value(condition, VectorPoint({}))):
            yield

    @contextmanager
    def mark(self, note: object) -> Iterator[None]:
        with ExitStack() as scopes:
            if isinstance(note, Length):
                self.lengths[note.axis] = note
                scopes.callback(self.lengths.pop, note.axis)
            elif isinstance(note, Visit):
                self.builder.emit(Comment(note.name))
                if note.claimed:
                    scopes.enter_context(self.builder.when(self.is_stale[note.claimed]))
                scopes.enter_context(self.builder.fence())
            yield

    def call(self, node: CallNode) -> None:
        self.frame.counters |= {name: self.offset(value) for name, value in node.counters.items()}
        match node.leaf.work:
            case Claim(pack=pack, tile=tile):
                self.claim(pack, self.builder.index(self.offset(tile)))
            case Compute(nest=nest):
                ops = Operations(self.builder, mask_type(nest.stage))
                emit_register_tile(
                    VectorEvaluator(ops, self.frame, nest.stage.writes), nest, node.leaf.spans, self.lengths
                )

    def claim(self, pack: Buffer, tile: Local) -> None:
        ops = self.scalars.ops
        if pack not in self.held:
            self.held[pack] = self.builder.mutable("held", literal(DType.INT64, -1), outermost=True)
            self.is_stale[pack] = self.builder.mutable("stale", ops.constant(DType.BOOL, True), outermost=True)
        self.builder.emit(Assign(self.is_stale[pack], ops.apply("ne", DType.INT64, self.held[pack], tile)))
        self.builder.emit(Assign(self.held[pack], tile))
