"""A part of a graph that one kernel could compute."""

import hashlib
import json
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy
import torch
from torch import fx

from polyevo.runtime.torch_private import OpOverload
from polyevo.torch._backend.preparation import SymbolNodes
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import SYMBOLIC, example, expression_of, is_symbolic, symbols_in

# Notes on nodes.
FROZEN = "polyevo_frozen"  # on an input that stays the same for many calls
RELAXED = "polyevo_relaxed"  # on a step whose kernel may be a `relaxed def`


@dataclass(frozen=True, eq=False)
class GraphRegion:
    members: tuple[fx.Node, ...]  # the nodes that it replaces, in the graph's order
    body: tuple[fx.Node, ...]  # those, and the views and constants that they read, which other regions may hold too
    inputs: tuple[fx.Node, ...]  # its tensors, then each of its symbols, then the other numbers that it reads
    outputs: tuple[fx.Node, ...]

    @property
    def device(self) -> torch.device:
        return self.outputs[0].meta["val"].device

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(node.target.overloadpacket.__name__ for node in self.members if not is_pick(node))

    @property
    def frozen(self) -> tuple[int, ...]:
        """Positions among the inputs. They are no part of the key, since they can only make its kernel faster."""
        return tuple(position for position, node in enumerate(self.inputs) if node.meta.get(FROZEN))

    @property
    def is_relaxed(self) -> bool:
        return bool(self.members[0].meta.get(RELAXED))

    @cached_property
    def key(self) -> str:
        """Equal for equal regions, in any model and process. Stored choices are filed under it."""
        numbers = {node: number for number, node in enumerate((*self.inputs, *self.body))}
        symbols = symbols_in([node.meta["val"] for node in self.inputs if is_number(node)])
        renamed = {symbol: sympy.Symbol(f"size{n}", integer=True) for n, symbol in enumerate(symbols)}

        def plain(value: Any) -> Any:
            if isinstance(value, fx.Node):
                return {"value": numbers[value]}
            if isinstance(value, torch.Tensor):
                return [str(value.dtype), value.device.type, value.shape, value.stride()]
            if isinstance(value, SYMBOLIC):
                return str(expression_of(value).xreplace(renamed)) if is_symbolic(value) else example(value)
            return value.type if isinstance(value, torch.device) else str(value)

        steps = [["pick" if is_pick(node) else node.target, node.args, node.kwargs] for node in self.body]
        # The default type is not in the steps, and shows only in their results.
        types = [getattr(node.meta.get("val"), "dtype", None) for node in self.body]
        content = [[node.meta["val"] for node in self.inputs], steps, types, self.outputs]
        # The same steps give other formulas where a guard has decided a minimum.
        content += [[node.meta["val"] for node in self.outputs]] if symbols else []
        content += [RELAXED] * self.is_relaxed
        return _digest(json.dumps(content, default=plain, sort_keys=True))

    @cached_property
    def family(self) -> str:
        """Equal for the same operators on tensors of the same types and ranks, whatever their sizes."""
        kinds = [(str(each.dtype), each.dim()) for each in self._tensors]
        return _digest(json.dumps([self.operators, kinds, *[RELAXED] * self.is_relaxed]))

    @property
    def extents(self) -> list[tuple[int, bool]]:
        """Of the tensors that it reads, in the call that was traced, each with whether it is open."""
        return [(example(extent), is_symbolic(extent)) for tensor in self._tensors for extent in tensor.shape]

    @staticmethod
    def extents_in(inputs: Sequence[Any]) -> list[int]:
        return [extent for each in inputs if isinstance(each, torch.Tensor) for extent in each.shape]

    @property
    def _tensors(self) -> list[torch.Tensor]:
        return [node.meta["val"] for node in self.inputs if not is_number(node)]

    def module(self) -> fx.GraphModule:
        """The region alone, as PyTorch would run it."""
        graph = fx.Graph()
        copies = {node: graph.placeholder(f"x{number}") for number, node in enumerate(self.inputs)}
        for node in self.body:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in self.outputs])
        return fx.GraphModule({}, graph)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def is_pick(node: fx.Node) -> bool:
    """Whether it takes one of an operator's several results."""
    return node.target is operator.getitem


def region_of(members: Sequence[fx.Node], symbols: SymbolNodes, free: Collection[fx.Node] = ()) -> GraphRegion:
    """`free` holds the nodes that cost nothing, which a region repeats instead of reading their values.

    Inputs and free nodes are listed as the members come to need them, so that equal layers give equal regions.
    """
    inside = set(members)
    body: dict[fx.Node, None] = {}
    inputs: dict[fx.Node, None] = {}

    def visit(node: fx.Node) -> None:
        if node not in inside and node not in free:
            inputs[node] = None
        elif node not in body:
            for operand in node.all_input_nodes:
                visit(operand)
            body[node] = None

    for member in members:
        visit(member)
    outputs = tuple(node for node in members if not inside.issuperset(readers(node, free)))
    tensors, numbers = ([node for node in inputs if is_number(node) is flag] for flag in (False, True))
    named = symbols_in([node.meta.get("val") for node in (*tensors, *body, *numbers)])
    ordered = dict.fromkeys([*tensors, *(symbols[symbol] for symbol in named), *numbers])
    return GraphRegion(tuple(members), tuple(body), tuple(ordered), outputs)


def whole_region(graph: fx.Graph, is_relaxed: bool) -> GraphRegion:
    """All of a graph, only to file a choice under."""
    steps = tuple(node for node in graph.nodes if isinstance(node.target, OpOverload))
    body = tuple(node for node in graph.nodes if node.op not in ("placeholder", "output"))
    inputs = (node for node in graph.find_nodes(op="placeholder") if "val" in node.meta)
    last = next(node for node in reversed(steps) if isinstance(node.meta.get("val"), torch.Tensor))
    steps[0].meta[RELAXED] = is_relaxed
    return GraphRegion(steps, body, tuple(sorted(inputs, key=is_number)), (last,))


def readers(node: fx.Node, free: Collection[fx.Node]) -> set[fx.Node]:
    """The nodes that read its value, directly or through views."""
    return {reader for user in node.users for reader in (readers(user, free) if user in free else [user])}


def sources(node: fx.Node, free: Collection[fx.Node]) -> list[fx.Node]:
    """The nodes whose values it reads, directly or through views."""
    found = (sources(operand, free) if operand in free else [operand] for operand in node.all_input_nodes)
    return list(dict.fromkeys(source for some in found for source in some))
