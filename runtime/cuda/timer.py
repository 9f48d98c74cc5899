"""Timing on a GPU, between events. Many kernels end sooner than Python can launch them, so a graph replays them."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from polyevo.runtime.cuda import driver
from polyevo.runtime.cuda.gpu import LocalGpu

Work = Callable[[Any], object]  # queues one call on a pycuda stream

_BURST_SECONDS = 0.001
_LONG_CALL_SECONDS = 0.01  # beside which a launch takes no time
_MOST_CALLS = 64
_RESOLUTION_SECONDS = 0.5e-6


class GpuTimer:
    """Make it and use it within `LocalGpu.current`."""

    def __init__(self, gpu: LocalGpu) -> None:
        with gpu.current() as cuda:
            self._stream, self._start, self._end = cuda.Stream(), cuda.Event(), cuda.Event()

    def once(self, work: Work) -> float:
        """The seconds that it takes, with those of its launches."""
        self._start.record(self._stream)
        work(self._stream)
        self._end.record(self._stream)
        self._end.synchronize()
        return max(float(self._end.time_since(self._start)) / 1e3, _RESOLUTION_SECONDS)

    def replayer(self, work: Work, keep: object = None) -> Callable[[], float]:
        """A function that gives the seconds of one call among many. `keep` lives as long as it does."""
        estimate = self.once(work)
        calls = min(math.ceil(_BURST_SECONDS / estimate), _MOST_CALLS)
        graph = self._captured(work, calls)

        def replay(stream: Any) -> None:
            driver.call("cuGraphLaunch", graph, stream.handle)

        def read() -> float:
            if estimate < _LONG_CALL_SECONDS:
                replay(self._stream)  # keeps the GPU busy while the first event and the timed replay are queued
            return self.once(replay) / calls

        weakref.finalize(read, _destroy, graph, keep).atexit = False
        return read

    def _captured(self, work: Work, calls: int) -> Any:
        handle = self._stream.handle
        driver.call("cuStreamBeginCapture", handle, driver.relaxed_capture())
        try:
            for _ in range(calls):
                work(self._stream)
        finally:
            graph = driver.call("cuStreamEndCapture", handle)
        try:
            return driver.call("cuGraphInstantiate", graph, 0)
        finally:
            driver.call("cuGraphDestroy", graph)


def _destroy(graph: Any, kept: object) -> None:
    driver.api().cuGraphExecDestroy(graph)  # after a fault, this fails like all else
