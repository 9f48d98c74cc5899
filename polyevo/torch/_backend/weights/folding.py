"""Takes what follows from the weights alone out of a graph, such as a normalised or a converted weight."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from polyevo.runtime.frozen import kept_with
from polyevo.torch._backend.preparation import is_repeatable, leaving_storages, storage_of
from polyevo.torch._backend.regions import is_pick
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.torch._backend.weights.watching import unwatched
from polyevo.torch._lowering.symbols.values import is_symbolic

_GROWTH, _SMALL_BYTES = 2, 1 << 16  # a value may take this many times the bytes of its weights, and that more


class Folded:
    """Gives the values of the inputs that `fold` has added."""

    def __init__(self, compute: Callable[..., Sequence[torch.Tensor]], positions: Sequence[int]) -> None:
        self._compute, self._positions = compute, positions
        self._key = object()

    def __call__(self, arguments: Sequence[Any], keeper: Keeper) -> Sequence[torch.Tensor]:
        weights = [arguments[position] for position in self._positions]
        key = self._key, *(weight.storage_offset() for weight in weights)
        with kept_with(keeper.stamps(weights), key, list[torch.Tensor]) as values:
            if not values:
                values += self._compute(*weights)
        return values


def fold(graph: fx.Graph, weights: Collection[fx.Node]) -> tuple[Folded | None, list[fx.Node]]:
    """Changes the graph, which then takes those values after its own inputs. Also gives their nodes."""
    sources = _sources(graph, weights)
    values = _values_to_keep(graph, sources)
    if not values:
        return None, []
    inputs = graph.find_nodes(op="placeholder")
    positions = sorted({inputs.index(weight) for value in values for weight in sources[value]})
    once = fx.Graph()
    given = {inputs[position]: once.placeholder(f"weight{position}") for position in positions}
    copies: dict[fx.Node, fx.Node] = {}

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = (
                once.call_function(unwatched, (given[node],)) if node in given else once.node_copy(node, copy_of)
            )
        return copies[node]

    once.output([copy_of(value) for value in values])
    added: list[fx.Node] = []
    for number, value in enumerate(values):
        with graph.inserting_after([*inputs, *added][-1]):
            added.append(graph.placeholder(f"folded{number}"))
        added[-1].meta["val"] = value.meta["val"]
        value.replace_all_uses_with(added[-1])
    for node in reversed(sources):
        if node in copies and not node.users and node.op != "placeholder":
            graph.erase_node(node)
    return Folded(fx.GraphModule({}, once).forward, positions), added


def _sources(graph: fx.Graph, weights: Collection[fx.Node]) -> dict[fx.Node, frozenset[fx.Node]]:
    """For each node that is the same in every call, the weights that it depends on."""
    sources: dict[fx.Node, frozenset[fx.Node]] = {}
    for node in graph.nodes:
        is_step = (is_repeatable(node.target) or is_pick(node)) and not is_symbolic(node.meta.get("val"))
        if node in weights:
            sources[node] = frozenset({node})
        elif is_step and all(operand in sources for operand in node.all_input_nodes):
            sources[node] = frozenset().union(*(sources[operand] for operand in node.all_input_nodes))
    return sources


def _values_to_keep(graph: fx.Graph, sources: dict[fx.Node, frozenset[fx.Node]]) -> list[fx.Node]:
    """The last on each way to the rest of the graph that has memory of its own, and does not leave with the results."""
    leaving, values, seen = leaving_storages(graph), set[fx.Node](), set[fx.Node]()
    pending = [node for node in sources if any(user not in sources for user in node.users)]
    while pending:
        if (node := pending.pop()) in seen or not sources[node] or node.op == "placeholder":
            continue
        seen.add(node)
        value = node.meta.get("val")
        room = _GROWTH * sum(weight.meta["val"].nbytes for weight in sources[node]) + _SMALL_BYTES
        if _has_own_memory(node) and storage_of(value) not in leaving and 0 < value.nbytes <= room:
            values.add(node)
        else:
            pending += node.all_input_nodes
    return [node for node in sources if node in values]


def _has_own_memory(node: fx.Node) -> bool:
    maker = node.args[0] if is_pick(node) else node
    storage = storage_of(node.meta.get("val"))
    is_view = storage is None or any(storage == storage_of(each.meta.get("val")) for each in maker.all_input_nodes)
    return not is_view and node.meta["val"].device.type == "cpu"
