"""Lowers isl's AST for a group to loop IR."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import islpy as isl

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.linear import Intervals, Linear, linear
from polyevo.polyhedral.cpu.emit.operations import Operations
from polyevo.polyhedral.cpu.emit.points import Point
from polyevo.polyhedral.cpu.emit.register_tile import emit_register_tile
from polyevo.polyhedral.cpu.emit.storage import Storage, buffers_of
from polyevo.polyhedral.cpu.emit.values import Evaluator, Frame
from polyevo.polyhedral.cpu.plan.packing import panel_number, panel_start, tile_start
from polyevo.polyhedral.cpu.plan.registers import mask_type
from polyevo.polyhedral.cpu.schedule import CacheTile, Leaf, Tasks, Tree
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.emit.loops import INDEX, Assign, Comment, Instruction, Offset, Variable, literal
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.nodes import Buffer
from polyevo.polyhedral.schedule.isl_ast import arguments_of, loop_range, translate

_NODE = isl.ast_node_type


@dataclass(frozen=True, eq=False)
class Function:
    """One group's code. If it is parallel, every thread calls it."""

    parameters: Mapping[Buffer, Variable]
    body: list[Instruction]
    is_parallel: bool


def lower_group(tree: Tree, ast: isl.AstNode, storage: Storage, checks: list[Check]) -> Function:
    """Adds the group's run-time checks to `checks`."""
    lowering = _Lowering(tree, Frame(buffers_of(tree), storage.placements, checks))
    lowering.lower(ast)
    return Function(lowering.frame.pointers, lowering.builder.body, tree.plan.threading != "serial")


class _Lowering:
    tile: CacheTile
    leaf: Leaf

    def __init__(self, tree: Tree, frame: Frame) -> None:
        self.tree = tree
        self.frame = frame
        self.builder = Builder()
        self.scalars = Evaluator(Operations(self.builder), frame)
        self.intervals = Intervals({})

    def offset(self, node: Expr) -> Offset:
        return self.scalars.offset(linear(node), Point({}))

    def lower(self, node: isl.AstNode) -> None:
        match node.get_type():
            case _NODE.block:
                children = node.block_get_children()
                for position in range(children.n_ast_node()):
                    self.lower(children.get_at(position))
            case _NODE.for_:
                self.lower_loop(node)
            case _NODE.if_:
                with self.builder.when(self.scalars.value(translate(node.if_get_cond()), Point({}))):
                    self.lower(node.if_get_then_node())
                if node.if_has_else_node():
                    with self.builder.otherwise():
                        self.lower(node.if_get_else_node())
            case _NODE.mark:
                self.lower_mark(node)
            case _NODE.user:
                self.lower_register_tile(arguments_of(node.user_get_expr(), first=1))

    def lower_loop(self, node: isl.AstNode) -> None:
        name, low, high, step = loop_range(node)
        start, stop = self.offset(low), self.offset(high)
        with ExitStack() as scopes:
            if self.intervals.of(low)[1] >= self.intervals.of(high)[0]:
                runs = self.scalars.ops.apply("lt", DType.INT64, self.builder.index(start), self.builder.index(stop))
                scopes.enter_context(self.builder.when(runs))
            self.intervals.bind(name, low, high)
            self.frame.tile_loops[name] = scopes.enter_context(self.builder.loop(name, start, stop, step))
            self.lower(node.for_get_body())

    def lower_mark(self, node: isl.AstNode) -> None:
        match self.tree.marks[node.mark_get_id().get_name()]:
            case Tasks(loops=loops):
                self.lower_tasks(node.mark_get_node(), loops)
            case CacheTile() as tile:
                self.tile = tile
                with ExitStack() as scopes:
                    self.builder.emit(Comment(tile.nest.stage.name))
                    if tile.is_copy and not self.source_changes(tile):
                        self.skip_if_copied(tile, scopes)
                    scopes.enter_context(self.builder.fence())
                    self.lower(node.mark_get_node())
            case Leaf() as leaf:
                self.leaf = leaf
                self.lower(node.mark_get_node())

    def lower_tasks(self, node: isl.AstNode, loops: int) -> None:
        """The shared tile loops become one, so that there are enough iterations for the threads."""
        counts: dict[str, int] = {}
        for _ in range(loops):
            name, low, high, _ = loop_range(node)
            counts[name] = linear(high).constant
            self.intervals.bind(name, low, high)
            node = node.for_get_body()
        tasks: Offset = Linear((), math.prod(counts.values()))
        with self.builder.loop("task", Linear(), tasks, 1, self.tree.plan.threading) as rest:
            for name, count in reversed(list(counts.items())[1:]):
                quotient = Linear.of(self.builder.define("quotient", INDEX, rest, count))
                self.frame.tile_loops[name] = Linear.of(self.builder.index(rest - quotient * count))
                rest = quotient
            self.frame.tile_loops["c0"] = rest
            self.lower(node)

    def source_changes(self, copy: CacheTile) -> bool:
        return any(nest.stage.writes & copy.nest.stage.reads for nest in self.tree.plan.nests)

    def skip_if_copied(self, copy: CacheTile, scopes: ExitStack) -> None:
        """A thread keeps a pack for as long as its tiles need the same one: hoisting that works across tasks too."""
        wanted: Offset = Linear()
        for depth, axis in enumerate(copy.tile_loops):
            if axis in copy.nest.stage.extents:
                wanted = wanted * copy.nest.tile_count(axis) + self.frame.tile_loops[f"c{depth}"]
        held, key = self.builder.mutable("held", literal(DType.INT64, -1), outermost=True), self.builder.index(wanted)
        scopes.enter_context(self.builder.when(self.scalars.ops.apply("ne", DType.INT64, held, key)))
        self.builder.emit(Assign(held, key))

    def lower_register_tile(self, first_instance: tuple[Expr, ...]) -> None:
        nest, stage = self.tile.nest, self.tile.nest.stage
        origin: dict[str, Offset] = {tile_start(name): Linear() for name in stage.extents}
        for depth, name in enumerate(self.tile.tile_loops):
            if name in stage.extents:
                origin[tile_start(name)] = self.frame.tile_loops[f"c{depth}"] * nest.tile(name)
        for axis, first in zip(stage.axes, first_instance, strict=False):
            origin[axis.name] = origin[panel_start(axis.name)] = self.offset(first)
            local, size = origin[axis.name] - origin[tile_start(axis.name)], nest.registers.extent(axis.name)
            number = local.divided(size) or Linear.of(self.builder.define("quotient", INDEX, local, size))
            origin[panel_number(axis.name)] = number
        ops = Operations(self.builder, mask_type(stage))
        emit_register_tile(Evaluator(ops, self.frame, stage.writes), nest, origin, self.leaf.extents)
