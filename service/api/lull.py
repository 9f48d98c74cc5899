"""While a search times on this machine, lookups are answered in bunches, with quiet in between.

A search drops each reading that other work has disturbed. Under a steady stream of lookups it would have none left.
"""

from pathlib import Path
from time import monotonic

import anyio

from polyevo.tuner.measure import hush

_PERIOD_SECONDS = 0.3  # the longest that a lookup is held. A program's first call waits for one second
_UNHELD = 4  # lookups in a period: so few cost a search only some readings


class Lull:
    """Only the event loop uses it, so it has no lock."""

    def __init__(self, file: Path | None = None) -> None:
        """`file` is from `hush.listen`."""
        self._file = file
        self._period_end, self._arrivals = 0.0, 0

    async def wait(self) -> None:
        if (now := monotonic()) >= self._period_end:
            self._period_end, self._arrivals = now + _PERIOD_SECONDS, 0
        self._arrivals += 1
        if self._file and self._arrivals > _UNHELD and hush.is_asked(self._file):
            await anyio.sleep(self._period_end - now)
