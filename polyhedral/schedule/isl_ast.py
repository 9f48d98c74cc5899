"""isl's AST for a schedule tree, and its expressions as ours."""

from functools import reduce

import islpy as isl

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sizes.linear import index, integer
from polyevo.polyhedral.analysis import sets

_OP = isl.ast_expr_op_type
_INTEGER_OPS = {
    **{_OP.add: "add", _OP.sub: "sub", _OP.mul: "mul", _OP.min: "min", _OP.max: "max"},
    **dict.fromkeys((_OP.div, _OP.fdiv_q, _OP.pdiv_q), "div"),
    **dict.fromkeys((_OP.pdiv_r, _OP.zdiv_r), "mod"),  # the latter is only ever compared with 0
}
_TRUTH_OPS = {
    **{_OP.eq: "eq", _OP.le: "le", _OP.lt: "lt", _OP.ge: "ge", _OP.gt: "gt"},
    **{_OP.and_: "and", _OP.and_then: "and", _OP.or_: "or", _OP.or_else: "or"},
}


def build_ast(schedule: isl.Schedule) -> isl.AstNode:
    """The loop at depth d of the schedule runs over `c<d>`."""
    return isl.AstBuild.alloc(sets.context).node_from_schedule(schedule)


def arguments_of(node: isl.AstExpr, first: int = 0) -> tuple[Expr, ...]:
    return tuple(translate(node.get_op_arg(position)) for position in range(first, node.get_op_n_arg()))


def translate(node: isl.AstExpr) -> Expr:
    if node.get_type() == isl.ast_expr_type.int:
        return integer(node.get_val().to_python())
    if node.get_type() == isl.ast_expr_type.id:
        return index(node.get_id().get_name())
    op, arguments = node.get_op_type(), arguments_of(node)
    if op == _OP.minus:
        return Apply(DType.INT64, "neg", arguments)
    if op in (_OP.cond, _OP.select):
        return Apply(arguments[1].dtype, "select", arguments)
    dtype, name = (DType.BOOL, _TRUTH_OPS[op]) if op in _TRUTH_OPS else (DType.INT64, _INTEGER_OPS[op])
    return reduce(lambda left, right: Apply(dtype, name, (left, right)), arguments)


def loop_range(loop: isl.AstNode) -> tuple[str, Expr, Expr, int]:
    """The iterator, its first value, the value just past its last, and the step."""
    name, start = loop.for_get_iterator().get_id().get_name(), translate(loop.for_get_init())
    condition = translate(loop.for_get_cond())
    assert isinstance(condition, Apply) and condition.arguments[0] is index(name)
    stop = Apply(DType.INT64, "add", (condition.arguments[1], integer(1 if condition.op == "le" else 0)))
    return name, start, stop, loop.for_get_inc().get_val().to_python()
