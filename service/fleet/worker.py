"""`polyevo worker`: a Celery worker for one device, with its heartbeat, until SIGTERM or Ctrl-C."""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from celery.worker import state
from celery.worker.consumer import Consumer

from polyevo._core.errors import Error
from polyevo.service import logs, stopping
from polyevo.service.fleet.broker import TASK, Broker, PasswordRefused, queue_of
from polyevo.service.fleet.handler import OrderHandler
from polyevo.service.fleet.measurer_cache import OpenMeasurer
from polyevo.service.fleet.messages import Order
from polyevo.service.presence import SILENCE_SECONDS, Presence, served_devices
from polyevo.service.workers.workforce import Unavailable

_BEAT_SECONDS = SILENCE_SECONDS / 10
_GRACE_SECONDS = 0.6 * stopping.SECONDS  # for finals, which cannot be cancelled

_log = logging.getLogger("polyevo.worker")


def work(broker: Broker, presence: Presence, open_measurer: OpenMeasurer, heartbeat_file: Path | None = None) -> None:
    """Serve orders, in the main thread. A broker that is down is waited for."""
    logs.to_stderr()
    shutdown = _stopped_by_signals()
    try:
        broker.clock_offset()
    except PasswordRefused:
        raise
    except Unavailable:
        pass  # the heartbeat says so
    handler = OrderHandler(broker, presence, open_measurer, shutdown)

    @broker.celery.task(name=TASK, shared=False)  # type: ignore[untyped-decorator]
    def take(order: dict[str, Any]) -> None:
        handler.take(Order.model_validate(order))

    broker.celery.set_current()  # where the pool looks for the task
    # The solo pool works in this thread. Sandboxes already keep crashes and hangs away, and must end with it.
    controller = broker.celery.WorkController(
        hostname=presence.id,
        pool_cls="solo",
        concurrency=1,
        queues=[queue_of(device) for device in served_devices(presence.device, presence.cores)],
        consumer_cls=_consumer_of(broker),
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    controller.timer.call_repeatedly(_BEAT_SECONDS, handler.tidy)
    _log.info("Worker %s serves %s for %s.", presence.id, presence.device.id, broker)
    try:
        with _beating(broker, handler, heartbeat_file):
            controller.start()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        handler.close()
    if not shutdown.is_set():
        raise Error("The worker cannot go on, for the cause in its log.")
    _log.info("Worker %s has stopped.", presence.id)


def _stopped_by_signals() -> threading.Event:
    shutdown = threading.Event()

    def stop(number: int, frame: object) -> None:
        state.should_stop = 0  # Celery's loop then ends, with this status
        stopping.begin(shutdown.set)
        signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda number, frame: state.maybe_shutdown())
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, stop)
    return shutdown


def _consumer_of(broker: Broker) -> type:
    class PromptConsumer(Consumer):  # type: ignore[misc]
        """Celery's own pauses between attempts to connect grow to half a minute."""

        def ensure_connected(self, connection: object) -> object:
            while True:
                state.maybe_shutdown()
                with suppress(Unavailable):
                    broker.probe()
                    return super().ensure_connected(connection)
                time.sleep(_BEAT_SECONDS / 2)

    return PromptConsumer


@contextmanager
def _beating(broker: Broker, handler: OrderHandler, file: Path | None) -> Iterator[None]:
    ended, outage = threading.Event(), logs.Outage(_log, "The heartbeat")

    def beat() -> None:
        while not ended.is_set():
            try:
                broker.announce(handler.presence)
                if file:
                    file.touch()
                outage.end()
            except Unavailable as error:
                outage.note(error)
            except OSError as error:
                outage.note(Error(f"--heartbeat-file cannot be written: {error}"))
            ended.wait(_BEAT_SECONDS)
        with suppress(Unavailable):
            broker.announce(replace(handler.presence, stopped=True))

    thread = threading.Thread(target=beat, name="polyevo-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
