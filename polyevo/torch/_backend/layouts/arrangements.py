"""The ways in which one of AOTAutograd's graphs can run: with eager's layouts, or with its channels last."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from torch import fx

from polyevo.torch._backend.layouts.channels import has_convolutions, put_channels_last, wants_channels_last
from polyevo.torch._backend.options import BackendOptions
from polyevo.torch._backend.partition import Partitioner
from polyevo.torch._backend.preparation import prepared_graph
from polyevo.torch._backend.regions import FROZEN, RELAXED, GraphRegion, whole_region
from polyevo.torch._backend.verdicts import fetch_verdicts, recorded_verdict
from polyevo.torch._backend.weights.folding import Folded, fold
from polyevo.torch._backend.weights.keeper import Keeper


@dataclass(frozen=True, eq=False)
class Arrangement:
    partitioner: Partitioner
    folded: Folded | None

    def inputs(self, arguments: Sequence[Any], keeper: Keeper) -> list[Any]:
        return [*arguments, *(self.folded(arguments, keeper) if self.folded else ())]


class Arrangements:
    """`weights` has the positions of the inputs that stay the same for many calls."""

    def __init__(
        self, module: fx.GraphModule, options: BackendOptions, is_inference: bool, weights: Collection[int]
    ) -> None:
        self._module, self._options, self._is_inference, self._weights = module, options, is_inference, weights
        self._made: dict[bool, Arrangement] = {}
        self.inputs = module.graph.find_nodes(op="placeholder")
        # Stands for the choice between the two. Its verdict has the time with channels last as its kernel's.
        self.whole: GraphRegion | None = None
        if is_inference and has_convolutions(module.graph):
            self.whole = whole_region(module.graph, options.is_relaxed)
        self._wants_channels_last = self.whole is not None and wants_channels_last(module.graph)

    def all(self) -> list[Arrangement]:
        return [self.arranged(each) for each in ((False, True) if self.whole else (False,))]

    def chosen(self) -> Arrangement:
        return self.arranged(self.has_channels_last())

    def has_channels_last(self) -> bool:
        if not self.whole or self._options.policy is not None:
            return self._wants_channels_last
        fetch_verdicts([self.whole])
        verdict = recorded_verdict(self.whole, self._options.shipped)
        return verdict.merit > 0 if verdict else self._wants_channels_last

    def arranged(self, has_channels_last: bool) -> Arrangement:
        if has_channels_last not in self._made:
            graph = prepared_graph(self._module)
            if has_channels_last:
                put_channels_last(graph)
            inputs = graph.find_nodes(op="placeholder")
            weights = [inputs[position] for position in self._weights]
            folded, values = fold(graph, weights)
            for node in (*weights, *values):
                node.meta[FROZEN] = True
            for node in graph.nodes:
                node.meta[RELAXED] = self._options.is_relaxed
            self._made[has_channels_last] = Arrangement(Partitioner(graph, self._is_inference), folded)
        return self._made[has_channels_last]
