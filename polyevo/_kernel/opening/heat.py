"""Noticing, at almost no cost to a call, that a shape which runs an open binary stays in use."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

from polyevo.runtime.arrays.families import Family
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.building.library import Fault
from polyevo.runtime.executable import Caller, Executable

# A build takes about a second of a core. So it waits for that much running, or that many calls, within one window.
HOT_SECONDS, HOT_CALLS = 1.0, 1000
_WINDOW_SECONDS = 60.0
_SAMPLE_SECONDS, _LONGEST_STRIDE = 1e-3, 50  # of quick calls, only one in several is timed


class Heat:
    """Calls `on_hot` each time that enough has gathered. Threads may lose each other's counts, which only delays it."""

    def __init__(self, on_hot: Callable[[], None], counts_calls: bool) -> None:
        self._on_hot, self._counts_calls = on_hot, counts_calls
        self._since, self._calls, self._seconds = perf_counter(), 0, 0.0

    def add(self, calls: int, seconds: float, now: float) -> None:
        if now - self._since > _WINDOW_SECONDS + seconds:
            self._since, self._calls, self._seconds = now, 0, 0.0
        self._calls += calls
        self._seconds += seconds
        # One long call does not show that others will follow.
        if (self._seconds >= HOT_SECONDS and self._calls > 2) or (self._counts_calls and self._calls >= HOT_CALLS):
            self._since, self._calls, self._seconds = now, 0, 0.0
            self._on_hot()


@dataclass(frozen=True)
class Warming(Executable):
    """Another executable, whose calls warm the heats."""

    inner: Executable
    heats: Sequence[Heat]

    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Fault | None:
        return self.inner._compute(inputs, outputs)

    def run(self, inputs: Sequence[Array], outputs: Mapping[str, Array], family: Family) -> bool:
        started = perf_counter()
        is_uncopied = self.inner.run(inputs, outputs, family)
        self.warm(1, perf_counter() - started)
        return is_uncopied

    def caller(self, family: Family, on_host: Collection[int]) -> Caller | None:
        if (call := self.inner.caller(family, on_host)) is None:
            return None
        left, stride, previous = 1, 1, _SAMPLE_SECONDS

        def counted(addresses: list[int]) -> None:
            nonlocal left, stride, previous
            left -= 1
            if left > 0:
                return call(addresses)
            started = perf_counter()
            call(addresses)
            seconds = perf_counter() - started
            # A call that was held up must not stand for those that were not timed.
            self.warm(stride, seconds + (stride - 1) * min(seconds, previous))
            left = stride = 1 + int(min(_SAMPLE_SECONDS / (seconds + 1e-9), _LONGEST_STRIDE - 1))
            previous = seconds
            return None

        return counted

    def warm(self, calls: int, seconds: float) -> None:
        now = perf_counter()
        for heat in self.heats:
            heat.add(calls, seconds, now)
