"""Which nodes can be lowered, and what each one's rule makes of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import fx

from polyevo.dsl.expr import Expr
from polyevo.dsl.limits import MAX_RANK
from polyevo.runtime.torch_private import OpOverload
from polyevo.torch._lowering.arrays import (
    Definition,
    Element,
    FoldedArray,
    LazyArray,
    OperatorKind,
    ResultNode,
    Rule,
    Scatter,
    Shape,
    Unsupported,
)
from polyevo.torch._lowering.indexing import GATHERS, SCATTERS
from polyevo.torch._lowering.pointwise import POINTWISE
from polyevo.torch._lowering.reductions import CONTRACTIONS, REDUCTIONS, wrapped
from polyevo.torch._lowering.subscripts import At, Subscript, digit_of
from polyevo.torch._lowering.terms import LANGUAGE_TYPES, declared, literal, read
from polyevo.torch._lowering.views import COPIES, VIEWS

_TABLES = {
    OperatorKind.VIEW: VIEWS,
    OperatorKind.POINTWISE: POINTWISE | COPIES | GATHERS,
    OperatorKind.REDUCTION: REDUCTIONS | SCATTERS,
    OperatorKind.CONTRACTION: CONTRACTIONS,
}
_RULES = {operator: (kind, rule) for kind, table in _TABLES.items() for operator, rule in table.items()}


@dataclass(frozen=True)
class Sketch:
    """A node by itself, with each operand read from a tensor of that node's name."""

    kind: OperatorKind
    terms: tuple[Expr, ...]
    statement_points: int  # of the statement that it needs; 0 if it can be computed where it is read


def kind_of(node: fx.Node) -> OperatorKind | None:
    try:
        return sketch(node).kind
    except Unsupported:
        return None


def has_rule(operator: OpOverload) -> bool:
    return operator in _RULES or getattr(operator, "overloadpacket", None) in _RULES


def sketch(node: fx.Node) -> Sketch:
    try:
        kind, _ = _rule_for(node)
        _check_operands(node)
        result, definition = define(node, _stand_in)
    except Unsupported as error:
        raise Unsupported(f"{getattr(node.target, '__name__', node.target)}: {error}") from None
    at = _anywhere(result.shape)
    match definition:
        case FoldedArray(extents=extents) if 0 not in extents:
            terms = (definition.term(at, _anywhere(extents)),)
            return Sketch(kind, terms, math.prod((*result.shape, *extents)))
        case FoldedArray() | Scatter():
            return Sketch(kind, (), max(math.prod(definition.extents), 1))
    return Sketch(kind, (definition(at),), 0)


def define(node: fx.Node, array_of: Callable[[fx.Node], LazyArray]) -> tuple[ResultNode, Definition]:
    result = result_of(node)
    if 0 in result.shape:  # nothing of it is ever read, which spares every rule this case
        return result, lambda at: literal(0, result.dtype)
    arguments, keywords = fx.node.map_arg((node.args, node.kwargs), array_of)
    definition = _rule_for(node)[1](result, *arguments, **keywords)
    return result, wrapped(definition) if isinstance(definition, FoldedArray) else definition


def result_of(node: fx.Node) -> ResultNode:
    value = node.meta.get("val")
    return (
        ResultNode((), torch.bool)
        if value is None
        else ResultNode(tuple(value.shape), value.dtype, value.device.type == "cpu")
    )


def array_for(node: fx.Node, element: Element) -> LazyArray:
    result, value = result_of(node), node.meta.get("val")
    is_new = isinstance(node.target, OpOverload) and not node.target.is_view and value is not None
    is_whole = is_new and not value.storage_offset() and is_dense(value)
    return LazyArray(result.shape, result.dtype, element, result.is_on_cpu, memory_order(value) if is_whole else None)


def memory_order(value: torch.Tensor) -> Shape:
    return tuple(sorted(range(value.dim()), key=lambda d: -value.stride(d)))


def is_dense(value: torch.Tensor) -> bool:
    step = 1
    for stride, extent in sorted(zip(value.stride(), value.shape, strict=True)):
        if extent > 1 and stride != step:
            return not value.numel()  # with no elements, any strides will do
        step *= extent
    return True


def check_tensor(value: object) -> None:
    if not isinstance(value, torch.Tensor):
        raise Unsupported(f"it takes or gives a {type(value).__name__}, and not one tensor")
    if value.dtype not in LANGUAGE_TYPES:
        raise Unsupported(f"the language has no {value.dtype}")
    if value.layout is not torch.strided or value.is_nested or value.dim() > MAX_RANK:
        raise Unsupported(f"kernels take dense tensors of at most {MAX_RANK} dimensions")
    if value.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"kernels do not run on {value.device}")
    if not all(isinstance(each, int) for each in (*value.shape, *value.stride())):
        raise Unsupported("a shape is not fixed, or depends on data")


def _rule_for(node: fx.Node) -> tuple[OperatorKind, Rule]:
    operator = node.target
    if not isinstance(operator, OpOverload):
        raise Unsupported("it is not an ATen operator")
    if operator._schema.is_mutable:
        raise Unsupported("it changes a tensor in place")
    if found := _RULES.get(operator) or _RULES.get(operator.overloadpacket):
        return found
    raise Unsupported("it has no form in the language")


def _check_operands(node: fx.Node) -> None:
    values = [each.meta.get("val") for each in node.all_input_nodes]
    if node.target.overloadpacket is not torch.ops.aten._assert_async:
        values.append(node.meta.get("val"))
    for value in values:
        check_tensor(value)
    if len({value.device for value in values if value.dim()}) > 1:
        raise Unsupported("it moves data between devices")


def _stand_in(node: fx.Node) -> LazyArray:
    result = result_of(node)
    return array_for(node, partial(read, declared(node.name, result.dtype, result.shape)))


def _anywhere(shape: Sequence[int]) -> At:
    return tuple(Subscript.of(digit_of(object(), 1, extent)) for extent in shape)
