"""Driving one leased job through the tuner to its end."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from time import monotonic

from sqlalchemy import Connection

from polyevo._core.errors import Error, ToolchainError
from polyevo._core.records import Device, Options, TunedRange
from polyevo._core.settings import settings
from polyevo.polyhedral.genes import SPACE_VERSION
from polyevo.runtime.device import host_device
from polyevo.runtime.targets import toolchain_version
from polyevo.service.documents import Phase
from polyevo.service.logs import Outage
from polyevo.service.results import Damaged, StoreError, Versions
from polyevo.service.store import bests, jobs, leases, lookup, workers
from polyevo.service.store.database import Database
from polyevo.service.store.leases import Lease, LeaseLost
from polyevo.service.workers.workforce import Unavailable, Workforce
from polyevo.tuner.trials import Observer, Progress, Trial, Tuning

_WATCH_SECONDS = 0.25
_RENEW_SECONDS = leases.LEASE_SECONDS / 5

_log = logging.getLogger("polyevo.jobs")


def versions_with(toolchain: str) -> Versions:
    return Versions(SPACE_VERSION, version("polyevo"), toolchain)


def current_versions(device: Device | None = None) -> Versions:
    """Under which this machine would measure."""
    return versions_with(toolchain_version(device or host_device()))


def versions_for(connection: Connection, device: Device) -> Versions:
    """Under which a job for the device would be measured, by whichever workers have it."""
    if toolchain := workers.toolchain_of(connection, device):
        return versions_with(toolchain)
    if not settings().broker_url:
        with suppress(ToolchainError):
            return current_versions(device)
    # Nothing here could measure it again, so a result is not doubted for its toolchain.
    return versions_with(leases.last_toolchain(connection, device))


def is_outage(error: Exception) -> bool:
    """Of the database, which is no fault of a job's."""
    return isinstance(error, StoreError) and not isinstance(error, Damaged)


def drive(
    database: Database, lease: Lease, workforce: Workforce, observer: Observer, shutdown: threading.Event | None = None
) -> Tuning | None:
    """Run the job, and store its outcome.

    None where it goes on later or elsewhere: after `shutdown`, the loss of its lease, or that of its workers.
    What else the search raises is raised again, and fails the job unless it `is_outage`.
    """
    history = _StoredHistory(database, lease, workforce.name_for(lease.task.device))
    try:
        with _Heartbeat(database, lease, shutdown or threading.Event()).beating() as heartbeat:

            def observe(progress: Progress) -> None:
                heartbeat.standing = progress.phase, progress.obstacle
                observer(progress)

            try:
                tuning = workforce.tune(lease.job_id, lease.task, history, observe, heartbeat.stop)
            except Unavailable as error:
                _log.info("Job %s is interrupted. %s", lease.job_id, error)
                return _conclude(history, None)
            return _conclude(history, tuning)
    except LeaseLost:
        with database.write() as connection:
            leases.disown(connection, lease)
        return None
    except KeyboardInterrupt:  # before or after the search, which deals with its own
        with database.write() as connection:
            with suppress(LeaseLost):
                leases.release(connection, lease)
                jobs.cancel(connection, lease.job_id)
            return replace(jobs.tuning_of(connection, lease.job_id), stop="interrupted", reason="Interrupted.")
    except Exception as error:
        if is_outage(error):
            raise
        with suppress(LeaseLost), database.write() as connection:
            cause = str(error) if isinstance(error, Error) else f"A fault in polyevo: {error!r}"
            leases.fail(connection, lease, cause)
        raise


@dataclass
class _StoredHistory:
    """The tuner's History, for one job."""

    database: Database
    lease: Lease
    worker: str
    defended: lookup.StoredResult | None = None  # what `best` last gave

    def best(self) -> Options | TunedRange | None:
        with self.database.read() as connection:
            self.defended = bests.find(connection, self.lease.task.workload, self.lease.task.device)
        return (self.defended.tuned_range or self.defended.options) if self.defended else None

    def nearest(self, limit: int) -> Sequence[Options]:
        with self.database.read() as connection:
            found = lookup.nearest(bests.query_of(connection), self.lease.task.workload, self.lease.task.device, limit)
        return [result.options_near(self.lease.task.workload) for result in found]

    def trials(self) -> Sequence[Trial]:
        with self.database.read() as connection:
            return jobs.list_trials(connection, self.lease.job_id)

    def record(self, trial: Trial) -> None:
        with self.database.write() as connection:
            leases.record(connection, self.lease, replace(trial, worker=trial.worker or self.worker))


class _Heartbeat:
    """Renews a lease from a thread of its own, and sets `stop` as soon as the search should end."""

    def __init__(self, database: Database, lease: Lease, shutdown: threading.Event) -> None:
        self.standing: tuple[Phase, str] = "preparing", ""  # the phase, and its obstacle
        self.stop = threading.Event()
        self._database, self._lease, self._shutdown = database, lease, shutdown
        self._ended = threading.Event()

    @contextmanager
    def beating(self) -> Iterator["_Heartbeat"]:
        thread = threading.Thread(target=self._beat, name="polyevo-heartbeat", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._ended.set()
            thread.join()

    def _beat(self) -> None:
        renewed, reported = monotonic(), self.standing
        outage = Outage(_log, f"The renewal of job {self._lease.job_id}'s lease")
        while not self._ended.wait(_WATCH_SECONDS):
            if self._shutdown.is_set():
                self.stop.set()
            try:
                if self.standing != reported or monotonic() - renewed > _RENEW_SECONDS:
                    renewed, reported = monotonic(), self.standing
                    with self._database.write() as connection:
                        leases.renew(connection, self._lease, *reported)
                with self._database.read() as connection:
                    if leases.is_cancelled(connection, self._lease):
                        self.stop.set()
                outage.end()
            except LeaseLost:
                self.stop.set()
                with suppress(StoreError), self._database.write() as connection:
                    leases.disown(connection, self._lease)
                return
            except StoreError as error:
                outage.note(error)


def _conclude(history: _StoredHistory, tuning: Tuning | None) -> Tuning | None:
    lease = history.lease
    with history.database.write() as connection:
        is_cancelled = leases.is_cancelled(connection, lease)
        if tuning and (is_cancelled or tuning.stop != "cancelled"):
            return replace(tuning, keep=leases.finish(connection, lease, tuning, history.defended))
        leases.release(connection, lease)
        if not is_cancelled:
            return None
        jobs.cancel(connection, lease.job_id)
        return jobs.tuning_of(connection, lease.job_id)
