"""What the backend notes during a dry run: the regions of every policy, and what they are given."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from polyevo.torch._backend.partition import Partitioner
from polyevo.torch._backend.regions import GraphRegion

_active: ContextVar["Recording | None"] = ContextVar("recording", default=None)


@dataclass
class Recording:
    graphs: list[Mapping[GraphRegion, Sequence[str]]] = field(default_factory=list)  # the candidates, once for each run
    inputs: dict[str, list[torch.Tensor]] = field(default_factory=dict)  # of the first region with each key

    def run(self, module: fx.GraphModule, partitioner: Partitioner, arguments: list[Any]) -> Any:
        """Run a graph with PyTorch's operators."""
        self.graphs.append(partitioner.candidates)
        first = {region.key: region for region in reversed(partitioner.candidates) if region.key not in self.inputs}
        watcher = _Watcher(module, partitioner.graph, {node for region in first.values() for node in region.inputs})
        result = watcher.run(*arguments)
        self.inputs |= {key: [watcher.seen[node] for node in region.inputs] for key, region in first.items()}
        return result


class _Watcher(fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: fx.GraphModule, graph: fx.Graph, wanted: set[fx.Node]) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self._wanted = wanted
        self.seen: dict[fx.Node, torch.Tensor] = {}

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if node in self._wanted:
            self.seen[node] = value.detach()
        return value


@contextlib.contextmanager
def recording_graphs() -> Iterator[Recording]:
    token = _active.set(recording := Recording())
    try:
        yield recording
    finally:
        _active.reset(token)


def active_recording() -> Recording | None:
    return _active.get()
