"""A backward graph without the work that belongs to outputs which got no gradient.

Eager mode never runs that work. AOTAutograd runs it on zeros, which an infinite derivative turns into NaN, and gives
zeros to parameters that should get None.
"""

from collections.abc import Collection
from typing import Any

import torch
from torch import fx

from polyevo.torch._backend.preparation import reads_a_size
from polyevo.torch._lowering.symbols.values import is_symbolic

aten = torch.ops.aten

_GATHERING = (aten.add.Tensor, aten.cat.default, aten.stack.default)  # how autograd joins separate gradients
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default, aten._efficientzerotensor.default)


def tangents_of(graph: fx.Graph) -> list[fx.Node]:
    """The placeholders for the outputs' gradients."""
    placeholders = graph.find_nodes(op="placeholder")
    return [node for node in placeholders if node.name.startswith("tangents") and "token" not in node.name]


def pruned(module: fx.GraphModule, unused: Collection[int], kept: Collection[int]) -> tuple[fx.GraphModule, set[int]]:
    """The graph for the `unused` tangents, and the positions of its results that are absent.

    Those are None; or zeros, at the `kept` positions.
    """
    graph = fx.Graph()
    ending = graph.output(list(graph.graph_copy(module.graph, {})))
    results = list(ending.args[0])
    absent = _absent_nodes(graph, unused)
    missing = {position for position, result in enumerate(results) if result in absent}
    ending.args = ([None if at in missing and at not in kept else result for at, result in enumerate(results)],)
    for node in list(graph.nodes):
        if (
            node in absent
            or reads_a_size(node)
            or not (gaps := [each for each in node.all_input_nodes if each in absent])
        ):
            continue
        others = [each for each in node.all_input_nodes if each not in absent]
        if node.target is aten.add.Tensor and not node.kwargs and others and _form(others[0]) == _form(node):
            node.replace_all_uses_with(others[0])
            continue
        with graph.inserting_before(node):
            for gap in gaps:
                node.replace_input_with(gap, _zeros_for(gap))
    graph.eliminate_dead_code()
    return fx.GraphModule(module, graph), missing


def _absent_nodes(graph: fx.Graph, unused: Collection[int]) -> set[fx.Node]:
    """Those that come from unused tangents and from no other, as autograd leaves their gradients undefined."""
    tangents = tangents_of(graph)
    absent = {tangents[position] for position in unused}
    live = set(tangents) - absent
    for node in graph.nodes:
        operands = node.all_input_nodes
        if node.op != "call_function" or reads_a_size(node):
            continue
        if not live.isdisjoint(operands):
            live.add(node)
        elif not absent.isdisjoint(operands):
            # A custom Function that is in use may give a gradient that comes from no tangent.
            has_other = not all(each in absent or _is_zero(each) for each in operands)
            (live if live and has_other and node.target in _GATHERING else absent).add(node)
    return absent


def _is_zero(node: fx.Node) -> bool:
    while getattr(node.target, "is_view", False):
        node = node.args[0]
    return node.target in _ZEROS


def _form(node: fx.Node) -> str:
    """All that later views rely on. Symbols are compared as text, which adds no guard."""
    value = node.meta["val"]
    strides = (value.stride(), value.storage_offset()) if value.layout is torch.strided else value.layout
    return str((value.shape, value.dtype, value.device, strides))


def _zeros_for(node: fx.Node) -> Any:
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return node  # a number or a token, which is computed as before
    if value.layout is not torch.strided:
        zeros = node.graph.call_function(aten.zeros_like.default, (node,))
    elif is_symbolic(value):
        zeros = node.graph.call_function(_zeros_like, (node,))
    else:
        zeros = node.graph.call_function(_zeros, (tuple(value.shape), value.stride(), value.dtype, value.device))
    zeros.meta["val"] = value
    return zeros


def _zeros_like(tensor: torch.Tensor) -> torch.Tensor:
    return _zeros(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)


def _zeros(shape: Any, strides: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device).zero_()
