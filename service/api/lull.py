"""While a search times on this machine, lookups are answered in bunches, with quiet in between.

A search drops each reading that other work has disturbed. Under a steady stream of lookups it would have none left.
"""

from collections import Counter
from pathlib import Path
from time import monotonic, sleep

import anyio

from polyevo.tuner.measure import hush

_PERIOD_SECONDS = 0.2
# Over which a crowd is spread, since a search gives up on a long disturbance. A program's first call waits one second.
_PERIODS = 3
_UNHELD = 4  # lookups in a period, while none is held: so few cost a search only some readings


class Lull:
    def __init__(self, file: Path | None = None) -> None:
        """`file` is from `hush.listen`."""
        self._file = file
        self._bunches: Counter[int] = Counter()  # by the period at whose start each is answered

    def pause(self) -> None:
        """For a thread, between the steps of work that can wait."""
        if self._is_asked():
            sleep(2 * _PERIOD_SECONDS)

    async def wait(self) -> None:
        """Only the event loop calls it, so it has no lock."""
        if not self._is_asked():
            return
        present = int(monotonic() / _PERIOD_SECONDS)
        bunches = self._bunches = Counter({period: n for period, n in self._bunches.items() if period >= present})
        if bunches.total() == bunches[present] < _UNHELD:
            bunches[present] += 1
            return
        period = min(range(present + 1, present + 1 + _PERIODS), key=bunches.__getitem__)
        bunches[period] += 1
        await anyio.sleep(max(period * _PERIOD_SECONDS - monotonic(), 0))

    def _is_asked(self) -> bool:
        return self._file is not None and hush.is_asked(self._file)
