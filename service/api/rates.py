"""How often one address may ask."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

_MAX_ADDRESSES = 10_000


@dataclass(frozen=True)
class Rate:
    per_second: int
    burst: int  # the requests that may come at once


CHANGES = Rate(20, 400)
READS = Rate(1000, 20_000)


class Allowance:
    """A token bucket for each address. Only the event loop uses it, so it has no lock."""

    def __init__(self, rate: Rate, clock: Callable[[], float] = time.monotonic) -> None:
        self.rate = rate
        self._clock = clock
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()  # what was left, and when

    def take(self, address: str) -> bool:
        now = self._clock()
        left, then = self._buckets.pop(address, (self.rate.burst, now))
        left = min(self.rate.burst, left + (now - then) * self.rate.per_second)
        self._buckets[address] = (left - 1 if left >= 1 else left), now
        if len(self._buckets) > _MAX_ADDRESSES:
            self._buckets.popitem(last=False)
        return left >= 1
