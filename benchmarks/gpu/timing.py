"""Rivals in turns on a GPU: as users call them, and replayed from graphs, which leaves only the GPU's own time.

A GPU's L2 cache holds tens of megabytes, so a memory-bound call that is repeated on the same tensors never reaches the
memory. Here each call takes the next of many copies of its tensors, which the calls since have pushed out of the cache.
"""

import collections
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from benchmarks.harness import ROUNDS, outputs_of

Rivals = Mapping[str, Callable[..., Any]]

_BURST_SECONDS = 0.03
_MOST_COPIES = 64
_MOST_BYTES = 3 << 30  # of all the copies together


def check(name: str, result: Any, expected: Any) -> None:
    for got, want in zip(outputs_of(result), outputs_of(expected), strict=True):
        tolerance = max(1e-4, 2 * torch.finfo(want.dtype).eps)
        error, want = (got.double() - want.double()).abs(), want.double()
        is_close = error.norm() <= tolerance * want.norm() and error.max() <= 10 * tolerance * want.abs().max()
        if got.shape != want.shape or not is_close:
            raise RuntimeError(f"{name} gives a wrong result")


def copies_for(tensors: Sequence[torch.Tensor]) -> int:
    """How many sets of a call's inputs and outputs to go round. On a CPU one, as in the other benchmarks there."""
    if not tensors[0].is_cuda:
        return 1
    return max(2, min(_MOST_COPIES, _MOST_BYTES // sum(each.nbytes for each in tensors)))


def interleaved(
    rivals: Rivals, inputs: Sequence[torch.Tensor], expected: Any, rounds: int = ROUNDS
) -> dict[str, float]:
    """Each rival's seconds for one of many calls in a row, with its launches. Its outputs are checked first."""
    for name, rival in rivals.items():
        check(name, rival(*inputs), expected)
    copies = _copies_of(inputs, expected)
    # Outputs are kept for a whole round, or the allocator would hand out the same cached memory each time.
    coming, kept = itertools.cycle(copies), collections.deque(maxlen=len(copies) - 1)
    calls = {name: lambda rival=rival: kept.append(rival(*next(coming))) for name, rival in rivals.items()}
    return _in_turns(calls, rounds, inputs[0].device)


def replayed(rivals: Rivals, inputs: Sequence[torch.Tensor], expected: Any, rounds: int = ROUNDS) -> dict[str, float]:
    """The same without Python's share. The rivals must have been called before."""
    copies, graphs, kept = _copies_of(inputs, expected), {}, {}
    for name, rival in rivals.items():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kept[name] = [rival(*each) for each in copies]
        graph.replay()
        check(f"{name}, in a graph,", kept[name][-1], expected)
        graphs[name] = graph.replay
    return {name: seconds / len(copies) for name, seconds in _in_turns(graphs, rounds, inputs[0].device).items()}


def _copies_of(inputs: Sequence[torch.Tensor], expected: Any) -> list[Sequence[torch.Tensor]]:
    others = range(copies_for([*inputs, *outputs_of(expected)]) - 1)
    return [inputs, *([each.detach().clone().requires_grad_(each.requires_grad) for each in inputs] for _ in others)]


def _in_turns(calls: Mapping[str, Callable[[], object]], rounds: int, device: torch.device) -> dict[str, float]:
    def burst(call: Callable[[], object], count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    counts = {name: max(1, int(_BURST_SECONDS / min(burst(call, 1) for _ in range(3)))) for name, call in calls.items()}
    turns = [[burst(call, counts[name]) for name, call in calls.items()] for _ in range(rounds)]
    return dict(zip(calls, map(min, zip(*turns, strict=True)), strict=True))
