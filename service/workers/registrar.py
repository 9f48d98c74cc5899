"""Copies the workers' heartbeats into the database, where the API and the dashboard find them."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic

from polyevo.service.logs import Outage
from polyevo.service.presence import SILENCE_SECONDS, Presence
from polyevo.service.store import workers
from polyevo.service.store.database import Database
from polyevo.service.workers.workforce import Unavailable

Roster = Callable[[], Mapping[Presence, float]]  # each last heartbeat, with its age

_POLL_SECONDS = 0.5
_REFRESH_SECONDS = SILENCE_SECONDS / 5  # between writes, while nothing changes

_log = logging.getLogger("polyevo.workers")


@contextmanager
def registering(database: Database, roster: Roster) -> Iterator[None]:
    """The database is up to date as the context begins and after it ends, and within a moment between."""
    registrar, ended = _Registrar(database, roster), threading.Event()

    def run() -> None:
        while not ended.wait(_POLL_SECONDS):
            registrar.update()

    registrar.update()
    thread = threading.Thread(target=run, name="polyevo-registrar")
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        registrar.update()


class _Registrar:
    def __init__(self, database: Database, roster: Roster) -> None:
        self._database, self._roster = database, roster
        self._outage = Outage(_log, "The list of workers")
        self._written: tuple[set[Presence], str | None] = set(), None
        self._due = 0.0
        self._alive: set[str] = set()

    def update(self) -> None:
        try:
            silences, obstacle = self._call_roll()
            self._log_changes(silences)
            if (set(silences), obstacle) != self._written or monotonic() > self._due:
                with self._database.write() as connection:
                    workers.report(connection, silences, obstacle)
                self._written, self._due = (set(silences), obstacle), monotonic() + _REFRESH_SECONDS
            if not obstacle:
                self._outage.end()
        except Exception as error:
            self._outage.note(error)

    def _call_roll(self) -> tuple[Mapping[Presence, float], str | None]:
        try:
            return self._roster(), None
        except Unavailable as error:
            self._outage.note(error)
            return {}, str(error)

    def _log_changes(self, silences: Mapping[Presence, float]) -> None:
        for presence, silence in silences.items():
            if not presence.stopped and silence < SILENCE_SECONDS:
                if presence.id not in self._alive:
                    _log.info("Worker %s serves %s.", presence.id, presence.device.id)
                self._alive.add(presence.id)
            elif presence.id in self._alive:
                self._alive.remove(presence.id)
                level, how = (logging.INFO, "stopped") if presence.stopped else (logging.WARNING, "fallen silent")
                _log.log(level, "Worker %s has %s.", presence.id, how)
