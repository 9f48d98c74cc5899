"""From PyTorch's own operators to the few that can be lowered."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from polyevo.runtime.torch_private import (
    DisableAutocast,
    OpOverload,
    disable_current_modes,
    tree_leaves,
)
from polyevo.torch._backend.operators.heavy import needs_a_timing
from polyevo.torch._backend.preparation import SymbolNodes, is_mutation
from polyevo.torch._backend.recent import Recent
from polyevo.torch._backend.regions import GraphRegion, is_pick, region_of
from polyevo.torch._lowering import OperatorKind, Unsupported, kind_of
from polyevo.torch._lowering.decomposing.attention import ATTENTION
from polyevo.torch._lowering.decomposing.decompositions import decompositions
from polyevo.torch._lowering.decomposing.eager import is_refused
from polyevo.torch._lowering.symbols.forms import is_dense, is_number
from polyevo.torch._lowering.symbols.scope import SizeScope, detach_numbers
from polyevo.torch._lowering.symbols.values import example, examples, is_symbolic, symbol_of, symbols_in

aten = torch.ops.aten

_UNSAFE_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)

_kinds: Recent[OperatorKind | None] = Recent()  # by the key of a region of one operator


@contextlib.contextmanager
def plain_tracing() -> Iterator[None]:
    """Graphs are analysed during a call, but must not depend on the modes that the caller is in."""
    with disable_current_modes(), torch.inference_mode(False), torch.no_grad(), DisableAutocast():
        yield


def native_kind(node: fx.Node, symbols: SymbolNodes) -> OperatorKind | None:
    """The heaviest kind of work in one of PyTorch's operators, or None if it must be left to PyTorch."""
    target = node.target
    if not isinstance(target, OpOverload) or is_mutation(node) or not node.users or not _is_plain(node, symbols):
        return None
    # Random numbers stay with PyTorch, which then draws the same ones as in eager mode.
    if torch.Tag.nondeterministic_seeded in target.tags and target not in ATTENTION:
        return None
    # These are about memory, not values. Inside a kernel a tensor has no place, and none is left unfilled.
    if "as_strided" in target.__name__ or "empty" in target.__name__:
        return None
    region = region_of([node, *filter(is_pick, node.users)], symbols)
    if not region.outputs or not all(isinstance(output.meta.get("val"), torch.Tensor) for output in region.outputs):
        return None
    return _kinds.get(region.key, lambda: _checked_kind(node, region))


def decomposed(region: GraphRegion) -> fx.Graph:
    """The region in simple operators. Each output has memory of its own, with the strides that later views rely on."""
    module, expected = region.module(), [node.meta["val"] for node in region.outputs]

    def compute(*inputs: Any) -> list[torch.Tensor]:
        pairs = list(zip(module.forward(*inputs), expected, strict=True))
        if any(value is None or examples(value.shape) != examples(like.shape) for value, like in pairs):
            raise Unsupported("one of its results has no formula")
        return [value.to(like.dtype) for value, like in pairs]

    values = [node.meta["val"] for node in region.inputs]
    scope = SizeScope(values)
    inputs = list(map(scope.like, values))
    graph = scope.traced(compute, inputs, decompositions()).graph
    if not all(is_symbolic(each) for each in inputs if symbol_of(each) is not None):
        raise Unsupported("tracing it fixes a size")
    detach_numbers(graph)
    graph.eliminate_dead_code()
    *_, ending = graph.nodes
    outputs: list[fx.Node] = []
    for node, like in zip(ending.args[0], expected, strict=True):
        is_shared = node.op == "placeholder" or node in outputs or kind_of(node) is OperatorKind.VIEW
        if is_shared or examples(node.meta["val"].stride()) != examples(like.stride()):
            value = scope.laid_out(node.meta["val"], like)
            with graph.inserting_before(ending):
                node = graph.call_function(aten.clone.default, (node,))
            node.meta["val"] = value
        outputs.append(node)
    ending.args = (outputs,)
    return graph


def _is_plain(node: fx.Node, symbols: SymbolNodes) -> bool:
    """Whether it reads and makes nothing but tensors that have elements, at sizes that the graph's inputs decide."""
    results = [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
    values = [operand.meta.get("val") for operand in node.all_input_nodes]
    operands = [value for value in values if not isinstance(value, torch.SymInt | torch.SymFloat)]
    if not results or not all(isinstance(value, torch.Tensor) for value in operands):
        return False
    if any(value.layout is not torch.strided or value.is_nested for value in results + operands):
        return False
    if not symbols.keys() >= set(symbols_in([node.meta["val"], values])):
        return False
    has_elements = all(example(value.numel()) for value in [results[0], *operands])
    return has_elements and (_is_view(node.target) or all(map(is_dense, results)))


def _is_view(target: Any) -> bool:
    """The "unsafe" ones are views that autograd does not know of."""
    return bool(target.is_view) or target.overloadpacket in _UNSAFE_VIEWS


def _checked_kind(node: fx.Node, region: GraphRegion) -> OperatorKind | None:
    """Tracing misses many of PyTorch's checks. An operator that fails one stays with PyTorch, which then raises."""
    kind = _heaviest_step(region) if node.target in decompositions() else kind_of(node)
    if kind is not None and _is_view(node.target):
        return OperatorKind.VIEW
    if kind is None or is_refused(node):
        return None
    return OperatorKind.CONTRACTION if needs_a_timing(node, kind) else kind


def _heaviest_step(region: GraphRegion) -> OperatorKind | None:
    try:
        steps = [step for step in decomposed(region).nodes if step.op not in ("placeholder", "output")]
        kinds = [kind_of(step) for step in steps if not is_number(step)]
    except Exception:  # PyTorch's decompositions refuse arguments in many ways, and the operator itself will do
        return None
    known = [kind for kind in kinds if kind is not None]
    return max(known) if len(known) == len(kinds) else None
