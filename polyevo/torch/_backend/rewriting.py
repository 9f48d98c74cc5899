"""A graph with kernels in the place of some regions."""

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import filterfalse
from typing import Any

import torch
from torch import fx

from polyevo.runtime.torch_private import OpOverload, tree_leaves
from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.preparation import is_mutation
from polyevo.torch._backend.regions import GraphRegion, is_pick, sources
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import depends_on_data, example

Runner = Callable[[list[Any]], Any]  # empties the list, so that each tensor is freed after its last use

_MOST_GONE_FIRST = 1 << 20  # bytes, which then wait for the whole run


def rewritten(
    root: fx.GraphModule,
    graph: fx.Graph,
    kernels: Mapping[GraphRegion, RegionKernel],
    free: Collection[fx.Node] = (),
    keeper: Keeper | None = None,
    most_bytes: float = math.inf,
) -> Runner:
    """`root` holds the graph's attributes. A free node is computed only if something left to PyTorch reads it.

    No region returns a view, so the graph's outputs alias each other and its inputs just as they did. Kernels are
    joined into runs. One holds all its inputs and outputs at once, so it ends before it writes more than `most_bytes`.
    """
    result = fx.Graph()
    box = result.placeholder("boxed_arguments")
    copies = {
        node: result.call_function(operator.getitem, (box, position))
        for position, node in enumerate(graph.find_nodes(op="placeholder"))
    }
    result.call_method("clear", (box,))
    waiting: list[GraphRegion] = []
    gone_first = 0  # the bytes that operators have made ahead of those

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = result.node_copy(node, copy_of)
        return copies[node]

    def end_run() -> None:
        nonlocal gone_first
        gone_first = 0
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
            is_full = (
                most_bytes < math.inf and bytes_of(n for each in (*waiting, region) for n in each.outputs) > most_bytes
            )
            if is_full or not all(kernels[each].lowered.in_place for each in (*waiting[:1], region)):
                end_run()
            waiting.append(region)
        elif node not in replaced and node not in free:
            gone_first += bytes_of([node]) if waiting else 0
            if gone_first > _MOST_GONE_FIRST or not (_may_go_first(node) and copies.keys() >= set(sources(node, free))):
                end_run()
            copy_of(node)
    run: Runner = fx.GraphModule(root, result).forward
    return run


def bytes_of(nodes: Iterable[fx.Node]) -> int:
    """In the call that was traced."""
    values = tree_leaves([node.meta.get("val") for node in nodes])
    known = (each for each in values if isinstance(each, torch.Tensor) and not depends_on_data(each))
    return sum(example(each.numel()) * each.itemsize for each in known)


def _may_go_first(node: fx.Node) -> bool:
    """Ahead of the kernels that wait, if it needs none of their values."""
    is_plain = isinstance(node.target, OpOverload) and node.target.namespace == "aten" and not is_mutation(node)
    return is_plain or is_pick(node) or is_number(node) or node.op == "get_attr"
