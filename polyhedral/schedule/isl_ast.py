"""The loops that isl generates for a schedule tree, as plain records over our expressions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from polyevo._core.dtypes import DType
from polyevo._core.errors import InternalError
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.extents import Size, size_of, tiles_in
from polyevo.dsl.sizes.linear import expression, index, integer, is_size, linear
from polyevo.polyhedral.schedule.tree import Leaf, Parallel, Tree

_NODE, _OP = isl.ast_node_type, isl.ast_expr_op_type
_INTEGER_OPS = {
    **{_OP.add: "add", _OP.sub: "sub", _OP.mul: "mul", _OP.min: "min", _OP.max: "max"},
    **dict.fromkeys((_OP.div, _OP.fdiv_q, _OP.pdiv_q), "div"),
    **dict.fromkeys((_OP.pdiv_r, _OP.zdiv_r), "mod"),  # the latter is only ever compared with 0
}
_TRUTH_OPS = {
    **{_OP.eq: "eq", _OP.le: "le", _OP.lt: "lt", _OP.ge: "ge", _OP.gt: "gt"},
    **{_OP.and_: "and", _OP.and_then: "and", _OP.or_: "or", _OP.or_else: "or"},
}


@dataclass(frozen=True)
class ForNode:
    iterator: str
    start: Expr
    stop: Expr  # just past the last value
    step: int
    body: "Code"

    @property
    def stem(self) -> str:
        """For the loop's variable: the name of the counter that it is, if any."""
        values = (pair for call in calls_in(self.body) for pair in call.counters.items())
        return next((counter for counter, value in values if value is index(self.iterator)), self.iterator)

    @property
    def count(self) -> Size:
        """Of a loop whose bounds are sizes."""
        return tiles_in(size_of(linear(self.stop) - linear(self.start)), self.step)


@dataclass(frozen=True)
class TasksNode:
    """A parallel band's loops, outermost first and without bodies. A target numbers their iterations through."""

    loops: tuple[ForNode, ...]
    body: "Code"


@dataclass(frozen=True)
class IfNode:
    condition: Expr
    body: "Code"
    otherwise: "Code"


@dataclass(frozen=True)
class MarkNode:
    note: object
    body: "Code"


@dataclass(frozen=True)
class CallNode:
    leaf: Leaf
    counters: Mapping[str, Expr]  # in the iterators of the loops around it


Code = tuple[ForNode | TasksNode | IfNode | MarkNode | CallNode, ...]


def calls_in(code: Code) -> Iterator[CallNode]:
    for node in code:
        if isinstance(node, CallNode):
            yield node
        else:
            yield from calls_in(node.body + node.otherwise if isinstance(node, IfNode) else node.body)


def generate_loops(tree: Tree) -> Code:
    ast = isl.AstBuild.from_context(tree.notation.context).node_from_schedule(tree.schedule)
    return _Reader(tree).code(ast)


class _Reader:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.sizes = {name: size for size, name in tree.notation.parameters.items()}

    def code(self, node: isl.AstNode) -> Code:
        match node.get_type():
            case _NODE.block:
                children = node.block_get_children()
                return tuple(each for at in range(children.n_ast_node()) for each in self.code(children.get_at(at)))
            case _NODE.for_:
                return (self.loop(node),)
            case _NODE.if_:
                otherwise = self.code(node.if_get_else_node()) if node.if_has_else_node() else ()
                return (IfNode(self.value(node.if_get_cond()), self.code(node.if_get_then_node()), otherwise),)
            case _NODE.mark:
                note, body = self.tree.notes[node.mark_get_id().get_name()], self.code(node.mark_get_node())
                return (self.tasks(body) if isinstance(note, Parallel) else MarkNode(note, body),)
        call = node.user_get_expr()
        leaf = self.tree.leaves[call.get_op_arg(0).get_id().get_name()]
        return (CallNode(leaf, dict(zip(leaf.site.counters, self.arguments(call, first=1), strict=True))),)

    def loop(self, node: isl.AstNode) -> ForNode:
        name, condition = node.for_get_iterator().get_id().get_name(), self.value(node.for_get_cond())
        assert isinstance(condition, Apply) and condition.arguments[0] is index(name)
        stop = expression(linear(condition.arguments[1]) + int(condition.op == "le"))
        step = node.for_get_inc().get_val().to_python()
        return ForNode(name, self.value(node.for_get_init()), stop, step, self.code(node.for_get_body()))

    def tasks(self, body: Code) -> TasksNode:
        """The band is the tree's first. isl leaves out a loop of one iteration."""
        band = self.tree.schedule.get_root().child(0).child(0)
        iterators = {f"c{depth}" for depth in range(band.band_n_member())}
        loops = []
        while len(body) == 1 and isinstance(loop := body[0], ForNode) and loop.iterator in iterators:
            loops.append(replace(loop, body=()))
            body = loop.body
        if _has_loop(body, iterators) or not all(is_size(loop.start) and is_size(loop.stop) for loop in loops):
            raise InternalError("the tasks of a schedule do not form a box")
        return TasksNode(tuple(loops), body)

    def arguments(self, node: isl.AstExpr, first: int = 0) -> tuple[Expr, ...]:
        return tuple(self.value(node.get_op_arg(position)) for position in range(first, node.get_op_n_arg()))

    def value(self, node: isl.AstExpr) -> Expr:
        if node.get_type() == isl.ast_expr_type.int:
            return integer(node.get_val().to_python())
        if node.get_type() == isl.ast_expr_type.id:
            name = node.get_id().get_name()
            return self.sizes.get(name) or index(name)
        op, arguments = node.get_op_type(), self.arguments(node)
        if op == _OP.minus:
            return Apply(DType.INT64, "neg", arguments)
        if op in (_OP.cond, _OP.select):
            return Apply(arguments[1].dtype, "select", arguments)
        dtype, name = (DType.BOOL, _TRUTH_OPS[op]) if op in _TRUTH_OPS else (DType.INT64, _INTEGER_OPS[op])
        return reduce(lambda left, right: Apply(dtype, name, (left, right)), arguments)


def _has_loop(code: Code, iterators: set[str]) -> bool:
    return any(
        (isinstance(node, ForNode) and node.iterator in iterators)
        or _has_loop(node.body + node.otherwise if isinstance(node, IfNode) else node.body, iterators)
        for node in code
        if not isinstance(node, CallNode)
    )
