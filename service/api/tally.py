"""Counts the lookups that find nothing tuned. They count in memory, so that no lookup waits for a write."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from polyevo.service.api.lull import Lull
from polyevo.service.logs import Outage
from polyevo.service.store import misses
from polyevo.service.store.database import Database

_FLUSH_SECONDS = 5.0
_LAST_FLUSH_SECONDS = 1.0  # for which a server that stops waits
_MOST_COUNTED = 10_000  # distinct ones, between two flushes

_log = logging.getLogger("polyevo.server")


class MissTally:
    """Any thread may use it. Counts that the database does not take are dropped."""

    def __init__(self, database: Database, lull: Lull) -> None:
        self._database, self._lull = database, lull
        self._counts: Counter[misses.Wish] = Counter()
        self._lock = threading.Lock()

    def add(self, wish: misses.Wish) -> None:
        with self._lock:
            if len(self._counts) < _MOST_COUNTED or wish in self._counts:
                self._counts[wish] += 1

    def flush(self) -> None:
        with self._lock:
            counts, self._counts = self._counts, Counter()
        misses.record(self._database, counts, self._lull.pause)

    @contextmanager
    def flushing(self) -> Iterator[None]:
        """Every few seconds, and as the context ends."""
        ended, outage = threading.Event(), Outage(_log, "The list of missed shapes")

        def run() -> None:
            is_last = False
            while not is_last:
                is_last = ended.wait(_FLUSH_SECONDS)
                try:
                    self.flush()
                    outage.end()
                except Exception as error:
                    outage.note(error)

        thread = threading.Thread(target=run, name="polyevo-tally", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join(_LAST_FLUSH_SECONDS)
