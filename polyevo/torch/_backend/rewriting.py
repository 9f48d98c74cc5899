"""A graph with kernels in the place of some regions."""

import operator
from collections.abc import Callable, Collection, Mapping
from itertools import filterfalse
from typing import Any

from torch import fx

from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.regions import GraphRegion, is_pick, sources
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.torch._lowering.symbols.forms import is_number

Runner = Callable[[list[Any]], Any]  # empties the list, so that each tensor is freed after its last use


def rewritten(
    root: fx.GraphModule,
    graph: fx.Graph,
    kernels: Mapping[GraphRegion, RegionKernel],
    free: Collection[fx.Node] = (),
    keeper: Keeper | None = None,
) -> Runner:
    """`root` holds the graph's attributes. A free node is computed only if something left to PyTorch reads it.

    No region returns a view, so the graph's outputs alias each other and its inputs just as they did. With a `keeper`,
    kernels are joined into runs, which hold all of their inputs and outputs at once.
    """
    result = fx.Graph()
    box = result.placeholder("boxed_arguments")
    copies = {
        node: result.call_function(operator.getitem, (box, position))
        for position, node in enumerate(graph.find_nodes(op="placeholder"))
    }
    result.call_method("clear", (box,))
    waiting: list[GraphRegion] = []

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = result.node_copy(node, copy_of)
        return copies[node]

    def end_run() -> None:
        if waiting:
            run = KernelRun({region: kernels[region] for region in waiting}, free, keeper)
            call = result.call_function(run.run, tuple(map(copy_of, run.inputs)))
            for position, output in enumerate(run.outputs):
                copies[output] = result.call_function(operator.getitem, (call, position))
            waiting.clear()

    replaced = {member for region in kernels for member in region.members}
    endings = {next(filterfalse(is_pick, reversed(region.members))): region for region in kernels}
    for node in graph.nodes:
        if region := endings.get(node):
            if not keeper or not all(kernels[each].lowered.in_place for each in (*waiting[:1], region)):
                end_run()
            waiting.append(region)
        elif node not in replaced and node not in free:
            is_known = (is_number(node) or node.op == "get_attr") and copies.keys() >= set(sources(node, free))
            if not is_known:
                end_run()
            copy_of(node)
    run: Runner = fx.GraphModule(root, result).forward
    return run
