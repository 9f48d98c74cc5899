"""From comparisons to recorded verdicts, on a machine that may be busy."""

import statistics
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import Any

from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.verdicts import Verdict, record_verdicts
from polyevo.torch._model_tuning.comparison import Comparison, agrees, compare
from polyevo.tuner.measure.contention import Busy

_PAUSE_SECONDS = 0.25


class Judge:
    """Waits for a calm machine for `patience` seconds in all."""

    def __init__(self, recording: Recording, kernels: Mapping[GraphRegion, RegionKernel], patience: float) -> None:
        self.waited = 0.0
        self._calls, self._kernels, self._patience = recording.calls, kernels, patience
        self._in_use = {region.key for candidates in recording.graphs for region in chosen_regions(candidates)}

    def judge(self, regions: Iterable[GraphRegion]) -> dict[GraphRegion, Verdict]:
        """Records the times of all; or raises Busy and records none, since regions that overlap compete."""
        is_right = {
            region: all(agrees(region, self._kernels[region], inputs) for inputs in self._calls[region.key])
            for region in regions
        }
        if wrong := [region for region in is_right if not is_right[region]]:  # which holds however busy the machine is
            record_verdicts(dict.fromkeys(wrong, Verdict(None, 0.0)), self._calls)
        verdicts = {}
        for region in is_right:
            each_shape = [astuple(self._compare(region, inputs)) for inputs in self._calls[region.key]]
            timed = Comparison(*map(statistics.fmean, zip(*each_shape, strict=True)))
            lean = timed.doubt if region.key in self._in_use else -timed.doubt
            verdicts[region] = Verdict(timed.kernel_seconds if is_right[region] else None, timed.pytorch_seconds, lean)
        record_verdicts(verdicts, self._calls)
        return verdicts

    def _compare(self, region: GraphRegion, inputs: Sequence[Any]) -> Comparison:
        while True:
            started = time.perf_counter()
            try:
                return compare(region, self._kernels[region], inputs)
            except Busy:
                self.waited += time.perf_counter() - started + _PAUSE_SECONDS
                if self.waited > self._patience:
                    raise
            time.sleep(_PAUSE_SECONDS)
