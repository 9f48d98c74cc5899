"""What the backend notes during a dry run: the regions of every policy, what they are given, and PyTorch's times."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from polyevo.torch._backend.layouts.arrangements import Arrangements
from polyevo.torch._backend.partition import Partitioner
from polyevo.torch._backend.preparation import is_repeatable
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.torch._lowering.symbols.forms import is_dense, is_number

_MOST_SHAPES = 8  # for each region, since each is kept and timed

_active: ContextVar["Recording | None"] = ContextVar("recording", default=None)


@dataclass
class Recording:
    graphs: list[Arrangements] = field(default_factory=list)  # once for each run
    calls: dict[str, list[list[Any]]] = field(default_factory=dict)  # by a region's key: its inputs, for each shape
    seconds: dict[fx.Node, float] = field(default_factory=dict)  # of each operator in PyTorch, in all the runs

    def run(self, module: fx.GraphModule, arrangements: Arrangements, keeper: Keeper, arguments: list[Any]) -> Any:
        """Run a graph with PyTorch's operators, in each arrangement."""
        self.graphs.append(arrangements)
        results = [self._run(module, each.partitioner, each.inputs(arguments, keeper)) for each in arrangements.all()]
        if whole := arrangements.whole:  # only their shapes matter
            given = dict(zip(arrangements.inputs, arguments, strict=True))
            self.calls.setdefault(whole.key, []).append([_like(given[node]) for node in whole.inputs])
        return results[0]

    def _run(self, module: fx.GraphModule, partitioner: Partitioner, arguments: list[Any]) -> Any:
        first = {region.key: region for region in reversed(partitioner.candidates) if self._wants(region)}
        wanted = {node for region in first.values() for node in region.inputs}
        watcher = _Watcher(module, partitioner.graph, wanted, self.seconds)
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


def _like(value: Any) -> Any:
    return torch.empty(value.shape, device="meta") if isinstance(value, torch.Tensor) else value


class _Watcher(fx.Interpreter):  # type: ignore[misc]
    def __init__(
        self, module: fx.GraphModule, graph: fx.Graph, wanted: set[fx.Node], seconds: dict[fx.Node, float]
    ) -> None:
        super().__init__(module, graph=graph)
        self.extra_traceback = False
        self._wanted, self._seconds = wanted, seconds
        self.seen: dict[fx.Node, Any] = {}

    def run_node(self, node: fx.Node) -> Any:
        if is_repeatable(node.target):
            super().run_node(node)  # a library's first call at a shape prepares it
        start = now()
        value = super().run_node(node)
        self._seconds[node] = self._seconds.get(node, 0) + now() - start
        if node in self._wanted:
            self.seen[node] = _copied(value) if isinstance(value, torch.Tensor) else value
        return value


def now() -> float:
    """Once the GPU has caught up."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    """While a view of a weight lives, a write to the weight could go unseen, and so it would be packed on each call."""
    if not is_dense(tensor):
        return tensor.detach()
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)
    return copy.copy_(tensor.detach())


@contextlib.contextmanager
def recording_graphs() -> Iterator[Recording]:
    token = _active.set(recording := Recording())
    try:
        yield recording
    finally:
        _active.reset(token)


def active_recording() -> Recording | None:
    return _active.get()
