"""The regions that a policy makes kernels of.

One sweep visits the operators in order. An operator joins the regions that compute its operands, while they are open.
A region closes as soon as something outside it reads one of its values. So every region can run where its last member
stands, whichever others are chosen beside it, and all that is left to PyTorch keeps its order.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import torch
from torch import fx

from polyevo.runtime.torch_private import tree_leaves
from polyevo.torch._backend.operators.decomposition import native_kind
from polyevo.torch._backend.preparation import symbol_nodes
from polyevo.torch._backend.products import default_products
from polyevo.torch._backend.regions import FROZEN, GraphRegion, is_pick, readers, region_of, sources
from polyevo.torch._lowering import OperatorKind
from polyevo.torch._lowering.symbols.forms import is_number
from polyevo.torch._lowering.symbols.values import are_equal, example, is_symbolic

# The heaviest kind of work that each takes.
POLICIES = {
    "disabled": OperatorKind.VIEW,
    "mild": OperatorKind.POINTWISE,
    "medium": OperatorKind.REDUCTION,
    "aggressive": OperatorKind.CONTRACTION,
}
DEFAULT_POLICY = "default"  # no user's name for one: "medium", and the products that `default_products` names
# Nor is this. Only `tune_model` takes its regions: those of "aggressive", where a product also has the reductions that
# follow it, and the other products of its input.
_JOINED_POLICY = "joined"

_MAX_MEMBERS = 64  # keeps a kernel's compilation short, and its search space small enough to search
_MOST_SIBLINGS = 3
_MUCH_MEMORY, _FAR_LARGER = 8 << 20, 64  # bytes; and times a value


@dataclass(eq=False)
class _Group:
    members: list[fx.Node] = field(default_factory=list)
    kind: OperatorKind = OperatorKind.POINTWISE
    is_open: bool = True


class Partitioner:
    """For a functional graph."""

    def __init__(self, graph: fx.Graph, is_inference: bool = False) -> None:
        self.graph, self._symbols, self._is_inference = graph, symbol_nodes(graph), is_inference
        self._kinds: dict[fx.Node, OperatorKind | None] = {}
        for node in graph.nodes:
            self._kinds[node] = self._kinds[node.args[0]] if is_pick(node) else native_kind(node, self._symbols)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        stored = (_bytes_of(node) * (kind in (None, OperatorKind.CONTRACTION)) for node, kind in self._kinds.items())
        self._bytes_before = dict(zip(graph.nodes, accumulate(stored, initial=0), strict=False))
        self.free = {
            node for node, kind in self._kinds.items() if kind is OperatorKind.VIEW or _is_constant(node, kind)
        }
        products = [node for node, kind in self._kinds.items() if kind is OperatorKind.CONTRACTION]
        self._default_products = default_products(products) if is_inference else set()

    @cached_property
    def candidates(self) -> dict[GraphRegion, tuple[str, ...]]:
        """The regions of every policy, each once, with the policies that have it. Some overlap."""
        found: dict[tuple[fx.Node, ...], tuple[GraphRegion, list[str]]] = {}
        for policy in (*POLICIES, DEFAULT_POLICY, *[_JOINED_POLICY] * self._is_inference):
            for region in self.regions(policy):
                found.setdefault(region.members, (region, []))[1].append(policy)
        return {region: tuple(policies) for region, policies in found.values()}

    def regions(self, policy: str) -> list[GraphRegion]:
        groups: dict[fx.Node, _Group] = {}
        for node, kind in self._kinds.items():
            if node in self.free:
                continue
            if is_pick(node) and node.args[0] in groups:
                continue
            read = [source for source in sources(node, self.free) if source in groups]
            joined = []
            if kind is not None and self._takes(policy, node, kind) and not is_pick(node):
                joined = self._to_join(node, kind, read, groups, policy == _JOINED_POLICY)
                members = [member for group in joined for member in group.members]
                members += [node, *filter(is_pick, node.users)]
                merged = _Group(members, max([kind, *(group.kind for group in joined)]))
                outside = [groups[source] for source in read if groups[source] not in joined]
                groups.update(dict.fromkeys(members, merged))
            else:
                outside = [groups[source] for source in read]
            for group in outside:
                group.is_open = False
        ordered = (sorted(group.members, key=self._positions.__getitem__) for group in dict.fromkeys(groups.values()))
        regions = (region_of(members, self._symbols, self.free) for members in ordered)
        return [region for region in regions if region.outputs and not all(map(is_number, region.inputs))]

    def _takes(self, policy: str, node: fx.Node, kind: OperatorKind) -> bool:
        if policy == DEFAULT_POLICY:
            return kind <= POLICIES["medium"] or node in self._default_products
        return policy == _JOINED_POLICY or kind <= POLICIES[policy]

    def _to_join(
        self, node: fx.Node, kind: OperatorKind, read: list[fx.Node], groups: dict[fx.Node, _Group], joins_all: bool
    ) -> list[_Group]:
        if kind is OperatorKind.CONTRACTION:  # it reads each operand many times, so they had better be stored
            return self._siblings(node, read, groups) if joins_all else []
        refused = {groups[each] for each in read if not self._may_join(node, kind, each, groups[each], joins_all)}
        willing = [group for group in dict.fromkeys(groups[source] for source in read) if group not in refused]
        if contractions := [group for group in willing if group.kind is OperatorKind.CONTRACTION]:
            willing = [max(contractions, key=lambda group: self._positions[group.members[0]])]
        joined: list[_Group] = []
        for group in willing:
            if sum(len(other.members) for other in [*joined, group]) < _MAX_MEMBERS:
                joined.append(group)
        return joined

    def _siblings(self, node: fx.Node, read: list[fx.Node], groups: dict[fx.Node, _Group]) -> list[_Group]:
        """The open group of an earlier product of the same shape, which shares an operand that is no weight."""
        operands = (each for each in sources(node, self.free) if not (is_number(each) or each.meta.get(FROZEN)))
        others = {reader for each in operands for reader in readers(each, self.free) if reader in groups}
        for other in sorted(others, key=self._positions.__getitem__):
            group, shapes = groups[other], [[*_result(each).shape] for each in (node, other)]
            is_alike = other.target is node.target and len(shapes[0]) == len(shapes[1]) and are_equal(*shapes)
            products = sum(self._kinds[each] is OperatorKind.CONTRACTION for each in group.members)
            has_room = group.is_open and products < _MOST_SIBLINGS and len(group.members) < _MAX_MEMBERS
            if is_alike and has_room and all(groups[source] is not group for source in read):
                return [group]
        return []

    def _may_join(self, node: fx.Node, kind: OperatorKind, source: fx.Node, group: _Group, joins_all: bool) -> bool:
        made, operand = _result(node), _result(source)
        if not group.is_open or made.device != operand.device:
            return False
        if group.kind is OperatorKind.CONTRACTION:
            is_epilogue = kind is OperatorKind.POINTWISE and are_equal([made.numel()], [operand.numel()])
            return is_epilogue or (joins_all and example(made.numel()) <= example(operand.numel()))
        # A region runs at its last member, so to wait for a sum of losses it would hold every chunk's logits.
        between = self._bytes_before[node] - self._bytes_before[source]
        if group.kind is OperatorKind.REDUCTION and between >= max(_MUCH_MEMORY, _FAR_LARGER * _bytes_of(source)):
            return False
        # What many read by broadcasting, such as a mask for every layer, would make the first differ from the others.
        is_shared = example(made.numel()) > example(operand.numel()) and len(readers(source, self.free)) > 1
        return group.kind is OperatorKind.REDUCTION or not is_shared


def _is_constant(node: fx.Node, kind: OperatorKind | None) -> bool:
    return kind is OperatorKind.POINTWISE and all(map(is_number, node.all_input_nodes))


def _bytes_of(node: fx.Node) -> int:
    """0 at symbolic sizes, since no call's sizes may decide the regions."""
    value = node.meta.get("val")
    is_fixed = isinstance(value, torch.Tensor) and not value.is_nested and not is_symbolic(value)
    return value.numel() * value.itemsize if is_fixed else 0


def _result(node: fx.Node) -> torch.Tensor:
    return next(value for value in tree_leaves(node.meta["val"]) if isinstance(value, torch.Tensor))
