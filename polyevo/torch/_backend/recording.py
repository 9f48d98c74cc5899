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
from polyevo.torch._lowering.symbols.forms import is_number

_MOST_SHAPES = 8  # for each region, since each is kept and timed

_active: ContextVar["Recording | None"] = ContextVar("recording", default=None)


@dataclass
class Recording:
    graphs: list[Mapping[GraphRegion, Sequence[str]]] = field(default_factory=list)  # the candidates, once for each run
    calls: dict[str, list[list[Any]]] = field(
        default_factory=dict
    )  # by each region's key: its inputs, once for each shape

    def run(self, module: fx.GraphModule, partitioner: Partitioner, arguments: list[Any]) -> Any:
        """Run a graph with PyTorch's operators."""
        self.graphs.append(partitioner.candidates)
        first = {region.key: region for region in reversed(partitioner.candidates) if self._wants(region)}
        watcher = _Watcher(module, partitioner.graph, {node for region in first.values() for node in region.inputs})
        result = watcher.run(*arguments)
        for key, region in first.items():
            inputs, calls = [watcher.seen[node] for node in region.inputs], self.calls.setdefault(key, [])
            if _numbers(inputs) not in map(_numbers, calls):
                calls.append(inputs)
        return result

    def _wants(self, region: GraphRegion) -> bool:
        return len(self.calls.get(region.key, ())) < (_MOST_SHAPES if is_number(region.inputs[-1]) else 1)


def _numbers(inputs: Sequence[Any]) -> list[Any]:
    return [each for each in inputs if not isinstance(each, torch.Tensor)]


class _Watcher(fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: fx.GraphModule, graph: fx.Graph, wanted: set[fx.Node]) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self._wanted = wanted
        self.seen: dict[fx.Node, Any] = {}

    def run_node(self, node: fx.Node) -> Any:
        value = super().run_node(node)
        if node in self._wanted:
            self.seen[node] = value.detach() if isinstance(value, torch.Tensor) else value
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
