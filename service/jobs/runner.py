"""A process beside the server's that takes queued jobs, one at a time, and searches with the workers.

In a process of its own, a search neither slows the server's answers nor takes the server with it if it dies.
"""

import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import connection as pipes
from time import monotonic

from sqlalchemy import Connection

from polyevo._core.errors import Error
from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo.service import fleet, logs, stopping
from polyevo.service.jobs import roofline
from polyevo.service.jobs.driver import drive, is_outage, versions_with
from polyevo.service.results import StoreError, describe
from polyevo.service.store import jobs, leases, peaks
from polyevo.service.store.database import Database
from polyevo.service.store.leases import Lease
from polyevo.service.workers.built_in import BuiltInWorker
from polyevo.service.workers.turns import LOCK_POLL_SECONDS
from polyevo.service.workers.workforce import Capacity, Unavailable, Workforce
from polyevo.tuner.trials import Task, Tuning

_IDLE_SECONDS = 4 * LOCK_POLL_SECONDS  # also between jobs, where it lets a waiting process have the machine
_RETRY_SECONDS = 1.0
_PEAKS_SECONDS = 15.0  # of idleness first: whoever has just tuned a kernel is likely to be timing it
_PEAKS_RETRY_SECONDS = 600.0  # after a machine was too busy for them

_log = logging.getLogger("polyevo.jobs")


class JobRunner:
    def __init__(
        self, database: Database, workforce: Workforce, shutdown: threading.Event, report: Callable[..., None]
    ) -> None:
        """`report` is given the ids of each job and its device as it begins, and none when it has ended."""
        self._report = report
        self._database, self._workforce, self._shutdown = database, workforce, shutdown
        self._peaks_after: dict[str, float] = {}  # by device, where measuring them has failed
        self._cut_off: Lease | None = None  # of a job that an outage of the database has interrupted

    def run(self) -> None:
        """Until `shutdown`. The job that is running then goes back to the queue."""
        outage, worked = logs.Outage(_log, "Tuning"), monotonic()
        while not self._shutdown.is_set():
            try:
                self._hand_back()
                capacities = self._workforce.capacities()
                lease = self._claim(capacities)
                outage.end()
                if lease:
                    self._drive(lease)
                    worked = monotonic()
                elif monotonic() > worked + _PEAKS_SECONDS:
                    self._measure_peaks(list(capacities))
                    worked = monotonic()
            except Exception as error:
                outage.note(error)
                self._shutdown.wait(_RETRY_SECONDS)
            self._shutdown.wait(_IDLE_SECONDS)

    def _hand_back(self) -> None:
        if self._cut_off:
            with self._database.write() as connection:
                leases.disown(connection, self._cut_off)
            self._cut_off = None

    def _claim(self, capacities: Mapping[str, Capacity]) -> Lease | None:
        with self._database.read() as connection:
            if next_job(connection, capacities) is None:
                return None
        with self._database.write() as connection:
            if (job_id := next_job(connection, capacities)) is None:
                return None
            toolchain = capacities[jobs.get(connection, job_id).device].toolchain
            return leases.claim(connection, job_id, versions_with(toolchain))

    def _drive(self, lease: Lease) -> None:
        workload, device = lease.task.workload, lease.task.device
        _log.info("Job %s: tuning %s at %s on %s.", lease.job_id, workload.kernel_id, describe(workload), device.id)
        self._report(lease.job_id, device.id)
        try:
            tuning = drive(self._database, lease, self._workforce, lambda progress: None, self._shutdown)
        except Exception as error:
            if is_outage(error):
                self._cut_off = lease
                raise
            _log.error("Job %s has failed. %s", lease.job_id, error, exc_info=not isinstance(error, Error))
        else:
            ending = f"ended after {len(tuning.trials)} trials. {tuning.reason}" if tuning else "will be resumed."
            _log.info("Job %s %s", lease.job_id, ending)
        finally:
            self._report()

    def _measure_peaks(self, device_ids: list[str]) -> None:
        """The roofs that the dashboard draws, in time that no job wants."""
        due = [each for each in device_ids if self._peaks_after.get(each, -math.inf) < monotonic()]
        with self._database.read() as connection:
            device = peaks.wanted(connection, due)
        if device is None or self._is_needless(device, device_ids):
            return
        with self._until_needless(device, device_ids) as stop:
            try:
                found = roofline.measure(device, lambda task: self._tune_for_peaks(task, stop))
            except Unavailable:
                return
            except Error as error:
                self._peaks_after[device.id] = math.inf
                _log.warning("%s", error)
                return
        if found:
            with self._database.write() as connection:
                peaks.record(connection, device, found)

    def _tune_for_peaks(self, task: Task, stop: threading.Event) -> Tuning:
        tuning = self._workforce.tune(None, task, None, lambda _: None, stop)
        if tuning.stop == "blocked":
            self._peaks_after[task.device.id] = monotonic() + _PEAKS_RETRY_SECONDS
            raise Unavailable(tuning.reason)
        return tuning

    def _is_needless(self, device: Device, device_ids: list[str]) -> bool:
        with suppress(StoreError), self._database.read() as connection:
            has_job = leases.undriven(connection, device_ids) or leases.driven(connection).keys() & device_ids
            return bool(has_job or self._shutdown.is_set() or not peaks.wanted(connection, [device.id]))
        return True

    @contextmanager
    def _until_needless(self, device: Device, device_ids: list[str]) -> Iterator[threading.Event]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(_IDLE_SECONDS):
                if self._is_needless(device, device_ids):
                    stop.set()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield stop
        finally:
            stop.set()
            thread.join()


def next_job(connection: Connection, capacities: Mapping[str, Capacity]) -> str | None:
    """The oldest for the devices on which the fewest are running, so that no device's queue holds up another's."""
    running = leases.driven(connection)
    loads = {name: running.get(name, 0) for name, each in capacities.items() if running.get(name, 0) < each.jobs}
    levels = ([name for name in loads if loads[name] == level] for level in sorted(set(loads.values())))
    return next(filter(None, (leases.undriven(connection, names) for names in levels)), None)


def serve(server: pipes.Connection, name: str) -> None:
    """Be a child of the server's."""
    logs.to_stderr()
    chosen, shutdown = settings(), threading.Event()

    def stop() -> None:
        stopping.begin(shutdown.set, stopping.CHILD_SECONDS)

    def watch_server() -> None:
        server.poll(None)  # it sends nothing, so this returns when it has died
        stop()

    def report(*ids: str) -> None:
        with suppress(ConnectionError):
            server.send(ids)

    threading.Thread(target=watch_server, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda number, frame: stop())
    workforce = fleet.workforce(chosen.broker_url, shutdown) if chosen.broker_url else BuiltInWorker(name)
    with Database(chosen.database_url) as database:  # the server has seen to the schema
        JobRunner(database, workforce, shutdown, report).run()
