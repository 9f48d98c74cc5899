"""One of AOTAutograd's graphs, made ready to be partitioned."""

from typing import Any

import torch
from torch import fx
from torch.fx.proxy import GraphAppendingTracer
from torch.multiprocessing.reductions import StorageWeakRef

from polyevo.runtime.torch_private import OpOverload
from polyevo.torch._lowering.symbols.values import (
    are_equal,
    depends_on_data,
    evaluated,
    expression_of,
    symbols_in,
)

aten = torch.ops.aten

_SIZES = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset)

SymbolNodes = dict[Any, fx.Node]


def writes_in_place(graph: fx.Graph) -> bool:
    """Such a graph's order matters in ways that its edges do not show."""
    return any(isinstance(node.target, OpOverload) and node.target._schema.is_mutable for node in graph.nodes)


def reads_a_size(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", node.target) in _SIZES


def prepared_graph(module: fx.GraphModule) -> fx.Graph:
    """A copy in which sizes come from the inputs, so that asking for one keeps no tensor out of a kernel."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    _read_symbols(graph)
    _settle_sizes(graph)
    _drop_idle_copies(graph)
    return graph


def symbol_nodes(graph: fx.Graph) -> SymbolNodes:
    """For each symbol that the inputs give, the first node that has its value."""
    found: SymbolNodes = {}
    for node in graph.nodes:
        value = node.meta.get("val")
        is_given = node.op == "placeholder" or (reads_a_size(node) and node.args[0].op == "placeholder")
        if (
            is_given
            and isinstance(value, torch.SymInt)
            and expression_of(value).is_Symbol
            and not depends_on_data(value)
        ):
            found.setdefault(expression_of(value), node)
    return found


def _read_symbols(graph: fx.Graph) -> None:
    """A backward graph may get a symbol only as the extent of a tensor."""
    inputs = graph.find_nodes(op="placeholder")
    given = {symbol for symbol, node in symbol_nodes(graph).items() if node.op == "placeholder"}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        for node in inputs:
            value = node.meta.get("val")
            for d, extent in enumerate(value.shape if isinstance(value, torch.Tensor) and not value.is_nested else ()):
                if (symbol := expression_of(extent)).is_Symbol and symbol not in given:
                    graph.call_function(aten.sym_size.int, (node, d)).meta["val"] = extent
                    given.add(symbol)


def _settle_sizes(graph: fx.Graph) -> None:
    """Each size is computed once, and one that guards have fixed becomes a number."""
    known = symbol_nodes(graph)
    tracer = GraphAppendingTracer(graph)
    proxies = {symbol: fx.Proxy(node, tracer) for symbol, node in known.items()}
    for node in list(graph.nodes):
        value = node.meta.get("val")
        is_size = isinstance(value, torch.SymInt) or (type(value) is int and node.op == "placeholder")
        if not is_size or not proxies.keys() >= set(symbols_in(value)):
            continue
        size = expression_of(value)
        if size.free_symbols and size not in known and reads_a_size(node):
            with graph.inserting_before(node):
                known[size] = evaluated(size, proxies).node
            known[size].meta["val"] = value
        settled = known.setdefault(size, node) if size.free_symbols else int(size)
        if settled is not node:
            for user in list(node.users):
                user.args, user.kwargs = fx.map_arg((user.args, user.kwargs), {**_itself(user), node: settled}.get)
            if reads_a_size(node):
                graph.erase_node(node)


def _itself(node: fx.Node) -> dict[fx.Node, fx.Node]:
    return {operand: operand for operand in node.all_input_nodes}


def _drop_idle_copies(graph: fx.Graph) -> None:
    """Tracing turns a dropout that is switched off into a copy, which eager mode would not make."""
    *_, output = graph.nodes
    returned = {_storage(node.meta.get("val")) for node in output.all_input_nodes}
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        copy, original = node.meta.get("val"), node.args[0].meta.get("val")
        if _storage(copy) is None or _storage(original) is None or depends_on_data([copy, original]):
            continue
        is_alike = are_equal([*copy.stride(), 0], [*original.stride(), original.storage_offset()])
        if is_alike and _storage(copy) not in returned and not (original.is_conj() or original.is_neg()):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _storage(value: Any) -> StorageWeakRef | None:
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return StorageWeakRef(value.untyped_storage()) if is_dense else None
