"""A region's kernel against PyTorch's own calls, on the tensors that the model gave it."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.regions import Region
from polyevo.torch._backend.verdicts import Verdict

_READING_SECONDS = 0.002
_TURNS = 7
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-8}  # by the bytes of the narrowest float


def compare(region: Region, kernel: RegionKernel, inputs: Sequence[torch.Tensor]) -> Verdict:
    """They take turns, so that a change in the machine's pace hits both. Allocation is included."""
    ours, theirs = partial(kernel.run, *inputs), partial(region.module().forward, *inputs)
    values = [*inputs, *(node.meta["val"] for node in region.outputs)]
    tolerance = _TOLERANCES[min((value.element_size() for value in values if value.is_floating_point()), default=8)]
    is_right = all(_agree(got, want, tolerance) for got, want in zip(ours(), theirs(), strict=True))
    rivals = [(rival, max(1, int(_READING_SECONDS / _reading(rival, 1, region.device)))) for rival in (ours, theirs)]
    turns = [[_reading(rival, calls, region.device) for rival, calls in rivals] for _ in range(_TURNS)]
    our_seconds, their_seconds = map(statistics.median, zip(*turns, strict=True))
    return Verdict(our_seconds if is_right else None, their_seconds)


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
