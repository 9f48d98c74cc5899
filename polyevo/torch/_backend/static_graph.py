"""One of AOTAutograd's graphs at the sizes of one call."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_symbols
from torch.multiprocessing.reductions import StorageWeakRef

from polyevo.runtime.torch_private import FakeTensorMode, OpOverload, tree_leaves

aten = torch.ops.aten

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_symbolic(value: Any) -> bool:
    return any(isinstance(leaf, (torch.Tensor, *_SYMBOLIC)) and free_symbols(leaf) for leaf in tree_leaves(value))


def has_symbolic_inputs(graph: fx.Graph) -> bool:
    return any(is_symbolic(node.meta.get("val")) for node in graph.find_nodes(op="placeholder"))


def reads_offsets(graph: fx.Graph) -> bool:
    return any(node.target is aten.sym_storage_offset.default for node in graph.nodes)


def writes_in_place(graph: fx.Graph) -> bool:
    """Such a graph's order matters in ways that its edges do not show."""
    return any(isinstance(node.target, OpOverload) and node.target._schema.is_mutable for node in graph.nodes)


def sizes_of(arguments: Sequence[Any], with_offsets: bool) -> Hashable:
    """All that `static_graph` takes from the arguments, and that the guards of a dynamic graph leave open."""
    return tuple(
        (value.shape, value.stride(), with_offsets and value.storage_offset())
        if isinstance(value, torch.Tensor) and value.layout is torch.strided
        else getattr(value, "shape", value if isinstance(value, int | float) else None)
        for value in arguments
    )


def static_graph(module: fx.GraphModule, arguments: Sequence[Any]) -> fx.Graph:
    """A copy in which only the sizes that depend on data are still symbols."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    if has_symbolic_inputs(graph):
        _fix_sizes(module, graph, arguments)
    _drop_idle_copies(graph)
    return graph


def _fix_sizes(module: fx.GraphModule, graph: fx.Graph, arguments: Sequence[Any]) -> None:
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(value.detach()) if isinstance(value, torch.Tensor) else value for value in arguments]
    interpreter = fx.Interpreter(module, garbage_collect_values=False, graph=graph)
    with mode:
        interpreter.run(*fakes)
    values = interpreter.env

    def known(node: fx.Node) -> Any:
        return values[node] if isinstance(values[node], int | float) else node

    for node in graph.nodes:
        node.meta["val"] = values[node]
        node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), known)
    for node in list(graph.nodes):
        if node.op == "call_function" and known(node) is not node:
            graph.erase_node(node)


def _drop_idle_copies(graph: fx.Graph) -> None:
    """Tracing turns a dropout that is switched off into a copy, which eager mode would not make."""
    *_, output = graph.nodes
    returned = {_storage(node.meta.get("val")) for node in output.all_input_nodes}
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        copy, original = node.meta.get("val"), node.args[0].meta.get("val")
        if _storage(copy) is None or _storage(original) is None or is_symbolic([copy, original]):
            continue
        is_alike = copy.stride() == original.stride() and not original.storage_offset()
        if is_alike and _storage(copy) not in returned and not (original.is_conj() or original.is_neg()):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _storage(value: Any) -> StorageWeakRef | None:
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return StorageWeakRef(value.untyped_storage()) if is_dense else None
