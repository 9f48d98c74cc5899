"""A region's kernel against PyTorch's own calls, on the tensors that the model gave it."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.runs.run import KernelRun
from polyevo.torch._backend.weights.keeper import Keeper
from polyevo.tuner.measure.contention import Sentry

_READING_SECONDS = 0.002
_TURNS = 7
_LEAST_DOUBT = 0.1  # of the shorter time. Times move more between runs than within one
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-8}  # by the bytes of the narrowest float


@dataclass(frozen=True)
class Comparison:
    kernel_seconds: float
    pytorch_seconds: float
    doubt: float  # the seconds by which their difference may be off


def agrees(region: GraphRegion, kernel: RegionKernel, inputs: Sequence[Any]) -> bool:
    values = [each for each in inputs if isinstance(each, torch.Tensor)] + [node.meta["val"] for node in region.outputs]
    tolerance = _TOLERANCES[min((value.element_size() for value in values if value.is_floating_point()), default=8)]
    pairs = zip(kernel.run(*inputs), kernel.in_pytorch(*inputs), strict=True)
    return all(_agree(got, want, tolerance) for got, want in pairs)


def compare(region: GraphRegion, kernel: RegionKernel, inputs: Sequence[Any]) -> Comparison:
    """They take turns, so that a change in the machine's pace hits both. Allocation is included.

    Raises Busy where other work disturbs the readings.
    """
    sentry, readers = Sentry(), []
    run = KernelRun({region: kernel}, (), Keeper(is_promised=True))  # as in a model, where weights are packed once
    run.run(*inputs)
    for rival in partial(run.run, *inputs), partial(kernel.in_pytorch, *inputs):
        once = sentry.watching(partial(_reading, rival, 1, region.device))()
        calls = max(1, int(_READING_SECONDS / once))
        readers.append(sentry.watching(partial(_reading, rival, calls, region.device)))
    turns = [[read() for read in readers] for _ in range(_TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    low, _, high = statistics.quantiles([their_turn - our_turn for our_turn, their_turn in turns])
    return Comparison(ours, theirs, max(_LEAST_DOUBT * min(ours, theirs), high - low))


def _reading(call: Callable[[], object], calls: int, device: torch.device) -> float:
    _wait_for(device)
    start = time.perf_counter()
    for _ in range(calls):
        call()
    _wait_for(device)
    return (time.perf_counter() - start) / calls


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def _agree(got: torch.Tensor, want: torch.Tensor, tolerance: float) -> bool:
    """Loosely, since sums are ordered differently. The tuner has held the kernel to much tighter bounds."""
    if not want.is_floating_point():
        return bool(torch.equal(got, want))
    scale = want.nan_to_num(0, 0, 0).abs().max().item()
    return bool(torch.allclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True))
