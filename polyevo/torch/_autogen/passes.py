"""Cuts a captured graph into a forward and a backward kernel.

The backward kernel gets the inputs and the results of the forward one's reductions and contractions. It computes all
pointwise values again, which is cheaper than a trip to memory.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress

import torch
from torch import fx

from polyevo._lookup.shipped import ShippedResults
from polyevo.torch._autogen.capture import Capture
from polyevo.torch._lowering import Lowered, OperatorKind, Unsupported, kind_of, lower
from polyevo.torch._lowering.symbols.forms import is_number

aten = torch.ops.aten


@dataclass(frozen=True)
class KernelPair:
    """Both take the call's sizes and tensors, the constants and the draws.

    `forward` gives the outputs and then what a backward kernel takes next. Last, that takes its tangents.
    """

    forward: Lowered
    backward_for: Callable[[tuple[bool, ...]], Lowered]  # given which of the tangents there are
    tangent_strides: Callable[..., list[tuple[int, ...]]]  # given the sizes


def split_passes(
    captured: Capture, names: Sequence[str], title: str, shipped: ShippedResults | None = None
) -> KernelPair:
    """`names` has one for each of the call's tensors."""
    graph = captured.graph
    placeholders = graph.find_nodes(op="placeholder")
    sizes = [node for node in placeholders if is_number(node)]
    count = len(sizes) + len(names) + len(captured.constants) + len(captured.draws)
    given, tangents = placeholders[:count], placeholders[count:]
    results = graph.find_nodes(op="output")[0].args[0]
    outputs, gradients = results[: len(captured.is_differentiable)], results[len(captured.is_differentiable) :]
    _name(given[len(sizes) :], [*names, *["constant"] * len(captured.constants), *["drawn"] * len(captured.draws)])
    _name(tangents, ["grad_output"] * len(tangents))
    _name(outputs, ["output"] * len(outputs))
    _name(gradients, [f"grad_{name}" for name in names])

    effects = [node for node in graph.nodes if node.op == "call_function" and _has_effect(node)]
    if any(node.target is aten.copy_.default and node.args[0] in given for node in effects):
        raise Unsupported("copy_: it changes an argument, parameter or buffer in place")
    if random := [node for node in effects if _is_random(node)]:
        raise Unsupported(f"{random[0].target}: its random numbers depend on data, or are drawn in the backward pass")
    early = [node for node in effects if _ancestors([node], ()).isdisjoint(tangents)]
    computed = _ancestors([*outputs, *early], given)
    costly = {
        node for node in computed.difference(given) if (kind_of(node) or OperatorKind.VIEW) >= OperatorKind.REDUCTION
    }
    needed = _ancestors(gradients, {*given, *costly})
    saved = [node for node in graph.nodes if node in costly and node in needed]
    forward = lower(_subgraph(graph, given, [*outputs, *saved], early), title, shipped)

    @cache
    def backward_for(is_present: tuple[bool, ...]) -> Lowered:
        # What flows from an unused output is left out, as in eager mode. Multiplied by 0, an infinity would be NaN.
        present = list(compress(tangents, is_present))
        absent = _descendants(graph, tangents) - _descendants(graph, present)
        late = [node for node in effects if node not in early and node not in absent]
        wanted = [None if node in absent else node for node in gradients]
        return lower(_subgraph(graph, [*given, *saved, *present], wanted, late, absent), f"{title}_backward", shipped)

    return KernelPair(forward, backward_for, captured.function_of([node.meta["val"].stride() for node in tangents]))


def _name(nodes: Sequence[fx.Node | None], names: Sequence[str]) -> None:
    for node, name in zip(nodes, names, strict=True):
        while node and kind_of(node) is OperatorKind.VIEW:
            node = node.args[0]
        if node:
            node.meta.setdefault("name", name)


def _has_effect(node: fx.Node) -> bool:
    """An operator that gives nothing is there for its effect, as an assertion is."""
    schema = getattr(node.target, "_schema", None)
    return schema is not None and (schema.is_mutable or not schema.returns or _is_random(node))


def _is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _ancestors(roots: Iterable[fx.Node | None], frontier: Collection[fx.Node]) -> set[fx.Node]:
    """With the roots, and with those nodes of the frontier at which the search ends."""
    found, pending = set(), [root for root in roots if root]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if node in frontier else node.all_input_nodes
    return found


def _descendants(graph: fx.Graph, roots: Iterable[fx.Node]) -> set[fx.Node]:
    found = set(roots)
    for node in graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _subgraph(
    graph: fx.Graph,
    inputs: Sequence[fx.Node],
    outputs: Sequence[fx.Node | None],
    effects: Sequence[fx.Node],
    zeros: Collection[fx.Node] = (),
) -> fx.Graph:
    part, copies = fx.Graph(), {}
    for node in inputs:
        copies[node] = part.placeholder(node.name)
        copies[node].meta = dict(node.meta)
    members = _ancestors([*outputs, *effects], {*copies, *zeros})
    for node in graph.nodes:
        if node in members and node in zeros:
            copies[node] = part.call_function(aten.full.default, ([], 0))  # the shape is that in `meta`
            copies[node].meta = dict(node.meta)
        elif node in members and node not in copies:
            copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([node and copies[node] for node in outputs])
    return part
