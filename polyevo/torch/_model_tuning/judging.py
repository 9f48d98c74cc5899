"""From comparisons to verdicts, on a machine that may be busy."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple
from functools import partial
from typing import TypeVar

from polyevo.torch._backend.kernels import RegionKernel
from polyevo.torch._backend.operators.decomposition import plain_tracing
from polyevo.torch._backend.recording import Recording
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.selection import chosen_regions
from polyevo.torch._backend.verdicts import Verdict, record_verdicts
from polyevo.torch._model_tuning.comparison import Comparison, agrees, compare
from polyevo.tuner.measure.contention import Busy

_PAUSE_SECONDS = 0.25

Result = TypeVar("Result")


class Judge:
    """Waits for a calm machine for `patience` seconds in all."""

    def __init__(self, recording: Recording, kernels: Mapping[GraphRegion, RegionKernel], patience: float) -> None:
        self.waited = 0.0
        self._calls, self._kernels, self._patience = recording.calls, kernels, patience
        arrangements = (each for graph in dict.fromkeys(recording.graphs) for each in graph.all())
        self._in_use = {region.key for each in arrangements for region in chosen_regions(each.partitioner.candidates)}

    @plain_tracing()
    def judge(self, regions: Iterable[GraphRegion]) -> dict[GraphRegion, Verdict]:
        """Raises Busy. It records only that a kernel's results differ, which holds however busy the machine is."""
        verdicts = {}
        for region in regions:
            kernel, calls = self._kernels[region], self._calls[region.key]
            if not (is_right := all(agrees(region, kernel, inputs) for inputs in calls)):
                record_verdicts({region: Verdict(None, 0.0)}, self._calls)
            each_shape = [astuple(self.when_calm(partial(compare, region, kernel, inputs))) for inputs in calls]
            timed = Comparison(*map(statistics.fmean, zip(*each_shape, strict=True)))
            lean = timed.doubt if region.key in self._in_use else -timed.doubt
            verdicts[region] = Verdict(timed.kernel_seconds if is_right else None, timed.pytorch_seconds, lean)
        return verdicts

    def when_calm(self, measure: Callable[[], Result]) -> Result:
        while True:
            started = time.perf_counter()
            try:
                return measure()
            except Busy:
                self.waited += time.perf_counter() - started + _PAUSE_SECONDS
                if self.waited > self._patience:
                    raise
            time.sleep(_PAUSE_SECONDS)
