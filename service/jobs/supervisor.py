"""Keeps the server's runners: one always, and more while jobs wait and all are busy."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic

from polyevo._core.children import Child, ChildEnded
from polyevo.service import stopping
from polyevo.service.results import StoreError
from polyevo.service.store import leases
from polyevo.service.store.database import Database

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 2.0
_SURPLUS_SECONDS = 60.0  # for which a runner may idle beside others
_GRACE_SECONDS = stopping.CHILD_SECONDS + 0.5

_log = logging.getLogger("polyevo.server")


class _Runner(Child):
    """It sends the ids of each job and its device as it begins, and none when it has done."""

    def __init__(self, name: str) -> None:
        super().__init__("polyevo.service.jobs.runner:serve", name)
        self.job: tuple[str, ...] = ()
        self.since = monotonic()

    def listen(self) -> None:
        self.kill_if_frozen()
        with suppress(ChildEnded):
            while self.has_news():
                self.since, self.job = monotonic(), self.receive()


class Supervisor:
    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._runners: tuple[_Runner, ...] = ()
        self._ended = threading.Event()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def job_on(self, device_id: str) -> str | None:
        return next((job[0] for runner in self._runners if (job := runner.job)[1:] == (device_id,)), None)

    def end(self) -> None:
        """Tell the runners at once, though the thread that keeps them may be waiting for the database."""
        self._ended.set()
        for runner in self._runners:
            runner.terminate()

    @contextmanager
    def running(self, database: Database) -> Iterator[None]:
        thread = threading.Thread(target=self._supervise, args=[database], name="polyevo-supervisor")
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()

    def _supervise(self, database: Database) -> None:
        while not self._ended.is_set():
            try:
                self._retire()
                if self._needs_another(database):
                    self._runners += (_Runner(self._name),)
            except OSError as error:
                _log.error("No process could be started to run jobs: %s", error)
                self._ended.wait(_RETRY_SECONDS)
            self._ended.wait(_POLL_SECONDS)
        with ThreadPoolExecutor(self._most) as pool:
            for runner in self._runners:
                pool.submit(runner.stop, _GRACE_SECONDS)
        self._runners = ()

    def _retire(self) -> None:
        for runner in self._runners:
            runner.listen()
            has_died = runner.status is not None
            is_surplus = len(self._runners) > 1 and not runner.job and monotonic() > runner.since + _SURPLUS_SECONDS
            if has_died or is_surplus:
                self._runners = tuple(other for other in self._runners if other is not runner)
                runner.stop(_GRACE_SECONDS)
            if has_died and not self.has_ended:
                how = "stood still, and was killed" if runner.has_hung else f"ended with status {runner.status}"
                _log.error("A process that runs jobs %s.", how)
                self._ended.wait(_RETRY_SECONDS)

    def _needs_another(self, database: Database) -> bool:
        if not self._runners:
            return not self.has_ended
        if len(self._runners) < self._most and all(runner.job for runner in self._runners):
            with suppress(StoreError), database.read() as connection:
                return leases.undriven(connection) is not None
        return False
