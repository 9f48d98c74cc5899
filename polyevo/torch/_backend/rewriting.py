"""A graph with kernels in the place of some regions."""

import operator
from collections.abc import Callable, Collection, Mapping
from itertools import filterfalse
from typing import Any

from torch import fx

from polyevo.torch._backend.regions import GraphRegion, is_pick

Runner = Callable[[list[Any]], Any]  # empties the list, so that each tensor is freed after its last use


def rewritten(
    root: fx.GraphModule,
    graph: fx.Graph,
    calls: Mapping[GraphRegion, Callable[..., Any]],
    free: Collection[fx.Node] = (),
) -> Runner:
    """`root` holds the graph's attributes. A free node is computed only if something left to PyTorch reads it.

    No region returns a view, so the graph's outputs alias each other and its inputs just as they did.
    """
    result = fx.Graph()
    box = result.placeholder("boxed_arguments")
    copies = {
        node: result.call_function(operator.getitem, (box, position))
        for position, node in enumerate(graph.find_nodes(op="placeholder"))
    }
    result.call_method("clear", (box,))

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = result.node_copy(node, copy_of)
        return copies[node]

    replaced = {member for region in calls for member in region.members}
    endings = {next(filterfalse(is_pick, reversed(region.members))): region for region in calls}
    for node in graph.nodes:
        if region := endings.get(node):
            call = result.call_function(calls[region], tuple(map(copy_of, region.inputs)))
            for position, output in enumerate(region.outputs):
                copies[output] = result.call_function(operator.getitem, (call, position))
        elif node not in replaced and node not in free:
            copy_of(node)
    run: Runner = fx.GraphModule(root, result).forward
    return run
