"""Rivals in turns on a GPU: as users call them, and replayed from graphs, which leaves only the GPU's own time."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from benchmarks.harness import ROUNDS, outputs_of

Rivals = Mapping[str, Callable[..., Any]]

_BURST_SECONDS = 0.03
_GRAPH_CALLS = 20


def check(name: str, result: Any, expected: Any) -> None:
    for got, want in zip(outputs_of(result), outputs_of(expected), strict=True):
        tolerance = max(1e-4, 2 * torch.finfo(want.dtype).eps)
        error, want = (got.double() - want.double()).abs(), want.double()
        is_close = error.norm() <= tolerance * want.norm() and error.max() <= 10 * tolerance * want.abs().max()
        if got.shape != want.shape or not is_close:
            raise RuntimeError(f"{name} gives a wrong result")


def interleaved(
    rivals: Rivals, inputs: Sequence[torch.Tensor], expected: Any, rounds: int = ROUNDS
) -> dict[str, float]:
    """Each rival's seconds for one of many calls in a row, with its launches. Its outputs are checked first."""
    for name, rival in rivals.items():
        check(name, rival(*inputs), expected)
    return _in_turns(rivals, inputs, rounds, inputs[0].device)


def replayed(rivals: Rivals, inputs: Sequence[torch.Tensor], expected: Any, rounds: int = ROUNDS) -> dict[str, float]:
    """The same without Python's share. The rivals must be warm."""
    graphs = {}
    for name, rival in rivals.items():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(_GRAPH_CALLS):
                result = rival(*inputs)
        graph.replay()
        check(f"{name}, in a graph,", result, expected)
        graphs[name] = graph.replay
    return {name: seconds / _GRAPH_CALLS for name, seconds in _in_turns(graphs, (), rounds, inputs[0].device).items()}


def _in_turns(rivals: Rivals, inputs: Sequence[torch.Tensor], rounds: int, device: torch.device) -> dict[str, float]:
    def burst(rival: Callable[..., Any], calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            rival(*inputs)
        wait()
        return (time.perf_counter() - start) / calls

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    calls = {name: max(1, int(_BURST_SECONDS / burst(rival, 3))) for name, rival in rivals.items()}
    turns = [[burst(rival, calls[name]) for name, rival in rivals.items()] for _ in range(rounds)]
    return dict(zip(rivals, map(min, zip(*turns, strict=True)), strict=True))
