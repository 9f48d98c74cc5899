"""The built-in worker: a process beside the server's that runs queued jobs, one at a time.

In a process of its own, a search neither slows the server's answers nor takes the server with it if it dies.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from polyevo._core.errors import Error
from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo.runtime.device import host_device
from polyevo.service import children
from polyevo.service.driver import LOCK_POLL_SECONDS, current_versions, drive
from polyevo.service.store import leases
from polyevo.service.store.database import Database

_IDLE_SECONDS = 4 * LOCK_POLL_SECONDS  # also between jobs, where it lets a waiting process have the machine
_RETRY_SECONDS = 2.0
_GRACE_SECONDS = 8.0  # container engines allow ten

_log = logging.getLogger("polyevo.worker")


def served_devices(host: Device) -> list[Device]:
    """The host with each number of threads that it can give a kernel."""
    return [replace(host, threads=threads) for threads in range(1, max(host.threads, os.cpu_count() or 1) + 1)]


def work(database: Database, host: Device, shutdown: threading.Event) -> None:
    """Run jobs until `shutdown`. The one that is running then goes back to the queue."""
    device_ids = [device.id for device in served_devices(host)]
    while not shutdown.is_set():
        try:
            _run_next(database, device_ids, shutdown)
        except Exception as error:
            _log.error("%s", error, exc_info=not isinstance(error, Error))
            shutdown.wait(_RETRY_SECONDS)
        shutdown.wait(_IDLE_SECONDS)


def _run_next(database: Database, device_ids: list[str], shutdown: threading.Event) -> None:
    with database.read() as connection:
        job_id = leases.undriven(connection, device_ids)
    if job_id is None:
        return
    versions = current_versions()
    with database.write() as connection:
        lease = leases.claim(connection, job_id, versions)
    if lease:
        _log.info("Job %s: tuning %s at %s", job_id, lease.task.workload.kernel_id, lease.task.workload.shapes)
        tuning = drive(database, lease, lambda progress: None, shutdown)
        _log.info("Job %s: %s", job_id, tuning.reason if tuning else "left for another worker, or the next start.")


@contextmanager
def built_in_worker() -> Iterator[None]:
    """Keep a worker process running for as long as the context lasts."""
    ended = threading.Event()
    thread = threading.Thread(target=_supervise, args=[ended], name="polyevo-worker-supervisor")
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _supervise(ended: threading.Event) -> None:
    while not ended.is_set():
        process = children.start(__name__)
        while process.poll() is None and not ended.wait(0.1):
            pass
        children.stop(process, _GRACE_SECONDS)
        if not ended.is_set():
            _log.error("The worker ended with status %s, and is started again.", process.returncode)
            ended.wait(_RETRY_SECONDS)


def _main() -> None:
    children.log_to_stderr()
    shutdown = threading.Event()

    def watch_server() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the server closes the pipe, or dies
        shutdown.set()

    threading.Thread(target=watch_server, daemon=True).start()
    # From a thread, since the handler may interrupt code that holds the event's own lock.
    signal.signal(signal.SIGTERM, lambda number, frame: threading.Thread(target=shutdown.set).start())
    with Database.open(settings().database_url) as database:
        work(database, host_device(), shutdown)


if __name__ == "__main__":
    _main()
