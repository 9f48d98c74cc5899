"""Which nodes can be lowered, and what each one's rule makes of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import fx

from polyevo.dsl.expr import Expr
from polyevo.dsl.limits import MAX_RANK
from polyevo.runtime.torch_private import OpOverload
from polyevo.torch._lowering.arrays import (
    CalledDef,
    Definition,
    Element,
    FoldedArray,
    LazyArray,
    OperatorKind,
    ResultNode,
    Rule,
    RunningArray,
    Scatter,
)
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.rules.convolutions import CONVOLUTIONS
from polyevo.torch._lowering.rules.indexing import GATHERS, SCATTERS
from polyevo.torch._lowering.rules.kernels import KERNELS
from polyevo.torch._lowering.rules.pointwise import POINTWISE
from polyevo.torch._lowering.rules.pooling import POOLING
from polyevo.torch._lowering.rules.reductions import CONTRACTIONS, REDUCTIONS, wrapped
from polyevo.torch._lowering.rules.sampling import SAMPLES, SPLATS
from polyevo.torch._lowering.rules.scans import SCANS
from polyevo.torch._lowering.rules.views import COPIES, VIEWS
from polyevo.torch._lowering.subscripts import At, digit_of, subscript_of
from polyevo.torch._lowering.symbols.forms import GraphForms, is_dense, is_number
from polyevo.torch._lowering.symbols.lengths import Shape, product, typical
from polyevo.torch._lowering.symbols.values import depends_on_data, example
from polyevo.torch._lowering.terms import LANGUAGE_TYPES, declared, literal, read

_TABLES = {
    OperatorKind.VIEW: VIEWS,
    OperatorKind.POINTWISE: POINTWISE | COPIES | GATHERS | SAMPLES,
    OperatorKind.REDUCTION: REDUCTIONS | SCATTERS | POOLING | SCANS | SPLATS,
    OperatorKind.CONTRACTION: CONTRACTIONS | CONVOLUTIONS | KERNELS,
}
_RULES = {operator: (kind, rule) for kind, table in _TABLES.items() for operator, rule in table.items()}


@dataclass(frozen=True)
class Sketch:
    """A node by itself, with each operand read from a tensor of that node's name."""

    kind: OperatorKind
    terms: tuple[Expr, ...]
    elements: int  # at typical sizes, as are the points
    statement_points: int  # of the statement that it needs; 0 if it can be computed where it is read


def kind_of(node: fx.Node) -> OperatorKind | None:
    try:
        return sketch(node, GraphForms([*node.all_input_nodes, node])).kind
    except Unsupported:
        return None


def has_rule(operator: OpOverload) -> bool:
    return operator in _RULES or getattr(operator, "overloadpacket", None) in _RULES


def sketch(node: fx.Node, forms: GraphForms) -> Sketch:
    try:
        kind, _ = _rule_for(node)
        _check_operands(node)
        result, definition = define(node, forms, partial(_stand_in, forms))
        at, elements = _anywhere(result.shape), typical(product(result.shape))
        match definition:
            case FoldedArray(extents=extents) if 0 not in extents:
                terms = (definition.term(at, _anywhere(extents)),)
                return Sketch(kind, terms, elements, elements * typical(product(extents)))
            case FoldedArray() | Scatter():
                return Sketch(kind, (), elements, max(typical(product(definition.extents)), 1))
            case RunningArray() | CalledDef():
                return Sketch(kind, (), elements, elements)
        return Sketch(kind, (definition(at),), elements, 0)
    except Unsupported as error:
        raise Unsupported(f"{getattr(node.target, '__name__', node.target)}: {error}") from None


def define(node: fx.Node, forms: GraphForms, array_of: Callable[[fx.Node], LazyArray]) -> tuple[ResultNode, Definition]:
    result = result_of(node, forms)
    if 0 in result.shape:  # nothing of it is ever read, which spares every rule this case
        return result, lambda at: literal(0, result.dtype)
    arguments, keywords = fx.node.map_arg(
        (node.args, node.kwargs), lambda each: forms.number(each.meta["val"]) if is_number(each) else array_of(each)
    )
    definition = _rule_for(node)[1](result, *arguments, **keywords)
    forms.premises |= dict.fromkeys(result.premises)
    return result, wrapped(definition) if isinstance(definition, FoldedArray) else definition


def result_of(node: fx.Node, forms: GraphForms) -> ResultNode:
    if node.meta.get("val") is None:
        return ResultNode((), torch.bool)
    return ResultNode(forms[node].shape, forms[node].dtype, forms[node].device.type == "cpu")


def array_for(node: fx.Node, forms: GraphForms, element: Element) -> LazyArray:
    result, value = result_of(node, forms), node.meta.get("val")
    is_new = isinstance(node.target, OpOverload) and not node.target.is_view and value is not None
    is_whole = is_new and not example(value.storage_offset()) and is_dense(value)
    return LazyArray(result.shape, result.dtype, element, result.is_on_cpu, forms[node].order if is_whole else None)


def check_tensor(value: object) -> None:
    if not isinstance(value, torch.Tensor):
        raise Unsupported(f"it takes or gives a {type(value).__name__}, and not one tensor")
    if value.dtype not in LANGUAGE_TYPES:
        raise Unsupported(f"the language has no {value.dtype}")
    if value.layout is not torch.strided or value.is_nested or value.dim() > MAX_RANK:
        raise Unsupported(f"kernels take dense tensors of at most {MAX_RANK} dimensions")
    if value.device.type not in ("cpu", "cuda"):
        raise Unsupported(f"kernels do not run on {value.device}")
    if depends_on_data(value):
        raise Unsupported("a shape depends on data")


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
    values = [each.meta.get("val") for each in node.all_input_nodes if not is_number(each)]
    if node.target.overloadpacket is not torch.ops.aten._assert_async:
        values.append(node.meta.get("val"))
    for value in values:
        check_tensor(value)
    if len({value.device for value in values if value.dim()}) > 1:
        raise Unsupported("it moves data between devices")


def _stand_in(forms: GraphForms, node: fx.Node) -> LazyArray:
    return array_for(node, forms, partial(read, declared(node.name, forms[node].dtype, forms[node].shape)))


def _anywhere(shape: Shape) -> At:
    return tuple(subscript_of(digit_of(object(), 1, extent)) for extent in shape)
