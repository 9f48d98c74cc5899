"""One of AOTAutograd's graphs, made ready to be partitioned."""

import contextlib
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from polyevo.runtime.torch_private import OpOverload, tree_leaves
from polyevo.torch._lowering import Unsupported
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import (
    are_equal,
    depends_on_data,
    evaluated_in,
    expression_of,
    symbols_in,
)

aten = torch.ops.aten

_SIZES = (aten.sym_size, aten.sym_stride, aten.sym_numel, aten.sym_storage_offset)
_IN_PLACE = {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.scatter.src: aten.scatter_.src,
}

SymbolNodes = dict[Any, fx.Node]


def writes_in_place(graph: fx.Graph) -> bool:
    """Such a graph's order matters in ways that its edges do not show. The copies at its end do no harm."""
    last = _final_copies(graph)
    return any(is_mutation(node) and node not in last for node in graph.nodes)


def is_mutation(node: fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(node.target._schema.is_mutable)


def _final_copies(graph: fx.Graph) -> list[fx.Node]:
    """Those that write the new values of changed inputs."""
    _, *steps = reversed(graph.nodes)
    return list(takewhile(lambda node: node.target is aten.copy_.default, steps))


def reads_a_size(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", node.target) in _SIZES


def prepared_graph(module: fx.GraphModule) -> fx.Graph:
    """A copy in which sizes come from the inputs, so that asking for one keeps no tensor out of a kernel."""
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    _read_symbols(graph)
    _settle_sizes(graph)
    _drop_idle_copies(graph)
    _drop_repeats(graph)
    _update_in_place(graph)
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
    for node in list(graph.nodes):
        value = node.meta.get("val")
        is_size = isinstance(value, torch.SymInt) or (type(value) is int and node.op == "placeholder")
        if not is_size or not known.keys() >= set(symbols_in(value)):
            continue
        size = expression_of(value)
        if size.free_symbols and size not in known and reads_a_size(node):
            with graph.inserting_before(node), contextlib.suppress(Unsupported):
                known[size] = evaluated_in(graph, size, known)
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
    returned = leaving_storages(graph)
    for node in graph.find_nodes(op="call_function", target=aten.clone.default):
        copy, original = node.meta.get("val"), node.args[0].meta.get("val")
        if storage_of(copy) is None or storage_of(original) is None or depends_on_data([copy, original]):
            continue
        is_alike = are_equal([*copy.stride(), 0], [*original.stride(), original.storage_offset()])
        if is_alike and storage_of(copy) not in returned and not (original.is_conj() or original.is_neg()):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def _drop_repeats(graph: fx.Graph) -> None:
    """Each layer of a model may compute the same mask, or convert the same number."""
    kept = {None, *leaving_storages(graph)}
    first: dict[object, fx.Node] = {}
    reads_memory: set[fx.Node] = set()  # what does not, such as a range of numbers, costs less in each of its readers
    for node in list(graph.nodes):
        target, value = node.target, node.meta.get("val")
        if is_number(node) or (node.op == "call_function" and reads_memory.isdisjoint(node.all_input_nodes)):
            continue
        reads_memory.add(node)
        if not is_repeatable(target) or storage_of(value) in kept or depends_on_data(value):
            continue
        # As text, since 1, 1.0 and True are equal to Python, and so are 0.0 and -0.0.
        key = target, repr((node.args, node.kwargs)), value.dtype, value.device
        if (earlier := first.setdefault(key, node)) is not node:
            node.replace_all_uses_with(earlier)
            graph.erase_node(node)


def is_repeatable(target: Any) -> bool:
    if not isinstance(target, OpOverload) or target.namespace not in ("aten", "prims") or target._schema.is_mutable:
        return False
    return torch.Tag.nondeterministic_seeded not in target.tags and "empty" not in target.__name__


def _update_in_place(graph: fx.Graph) -> None:
    """Write a few elements of an input, such as a KV cache, as eager mode does. The graph copies all of it twice."""
    returned = _storages_read(graph.find_nodes(op="output"))
    for copy in _final_copies(graph):
        given, new = copy.args[:2]
        if given.op != "placeholder" or new.target not in _IN_PLACE or new.args[0] is not given:
            continue
        before, after = given.meta["val"], new.meta["val"]
        is_only_use = {user for user in given.users if not reads_a_size(user)} == {new, copy}
        is_read_too = any(each is given for each in tree_leaves(new.args[1:]))
        is_alike = are_equal([*after.stride(), 0], [*before.stride(), before.storage_offset()])
        if is_only_use and is_alike and not is_read_too and storage_of(after) not in returned:
            new.target = _IN_PLACE[new.target]
            copy.replace_all_uses_with(given)
            graph.erase_node(copy)


def leaving_storages(graph: fx.Graph) -> set[StorageWeakRef | None]:
    """Those of its results, and of the inputs that it changes."""
    return _storages_read([*graph.find_nodes(op="output"), *filter(is_mutation, graph.nodes)])


def _storages_read(nodes: Iterable[fx.Node]) -> set[StorageWeakRef | None]:
    return {storage_of(operand.meta.get("val")) for node in nodes for operand in node.all_input_nodes}


def storage_of(value: Any) -> StorageWeakRef | None:
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return StorageWeakRef(value.untyped_storage()) if is_dense else None
