"""What a worker does with an order: claim it, wait for the hardware, measure, and reply."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from polyevo._core.errors import Error
from polyevo.service.fleet.broker import Broker
from polyevo.service.fleet.measurer_cache import MeasurerCache, OpenMeasurer
from polyevo.service.fleet.messages import Order, Reply
from polyevo.service.presence import Presence
from polyevo.service.results import describe, storable
from polyevo.service.workers import turns
from polyevo.service.workers.workforce import Unavailable
from polyevo.tuner.measure.measurer import Batch, Measurer, Outcome

_RENEW_SECONDS = 0.25
_LINE_POLL_SECONDS = 0.02
_SHUNNED_SECONDS = 0.25  # for another worker to take the order

_log = logging.getLogger("polyevo.worker")


class OrderHandler:
    """One device's worker. But for `presence`, it is for one thread."""

    def __init__(
        self, broker: Broker, presence: Presence, open_measurer: OpenMeasurer, shutdown: threading.Event
    ) -> None:
        self.presence = presence
        self._broker, self._shutdown = broker, shutdown
        self._measurers = MeasurerCache(open_measurer)
        self._obstacle = ""  # that was logged last, and still lasts

    def take(self, order: Order) -> None:
        try:
            if not self._broker.is_wanted(order):
                return
            if self._shutdown.is_set() or self.presence.id in order.shunned:
                self._broker.send(order)
                time.sleep(_SHUNNED_SECONDS)
            elif self._broker.claim(order, self.presence.id):
                self._fulfil(order)
        except Unavailable as error:
            _log.warning("An order of job %s is dropped. %s", order.job_id, error)

    def tidy(self) -> None:
        """Free the processes and memory of searches that have ended."""
        with suppress(Unavailable):
            self._measurers.discard(
                *(search for search in self._measurers.searches if not self._broker.is_open(search))
            )

    def close(self) -> None:
        self._measurers.discard(*self._measurers.searches)

    def _fulfil(self, order: Order) -> None:
        ending: dict[str, Any] = {"ending": "left"}
        with self._claimed(order) as stop:
            try:
                with self._turn(order, stop) as is_ours:
                    if is_ours:
                        ending = self._work_with_room(order, stop) or ending
            except Unavailable:
                raise
            except Exception as error:
                cause = str(error) if isinstance(error, Error) else f"A fault in polyevo: {error!r}"
                _log.error("Job %s: %s", order.job_id, cause, exc_info=not isinstance(error, Error))
                ending = {"ending": "error", "error": storable(cause)}
            finally:
                self._broker.reply(order, Reply(order=order.id, worker=self.presence.id, **ending))

    def _work_with_room(self, order: Order, stop: threading.Event) -> dict[str, Any] | None:
        others = [search for search in self._measurers.searches if search != order.search]
        try:
            return self._work(order, stop)
        except Error as error:
            if isinstance(error, Unavailable) or not others:
                raise
        self._measurers.discard(*others)  # their tensors may hold the memory that this one lacked
        return self._work(order, stop)

    def _work(self, order: Order, stop: threading.Event) -> dict[str, Any] | None:
        """The ending, or None if it was stopped."""
        if order.search not in self._measurers.searches:
            _log.info("Job %s: measuring %s at %s.", order.job_id, order.workload.kernel_id, describe(order.workload))
        is_done = False
        try:
            measurer, offset = self._measurers.measurer_for(order), self._broker.clock_offset()
            for place, outcome in enumerate(_vouched(_outcomes(measurer, order, offset, stop), measurer, order, stop)):
                # Had the claim lapsed, another worker might have used the hardware meanwhile.
                if not self._broker.renew(order, self.presence.id):
                    return None
                self._reply(order, place, outcome, offset)
            is_done = not stop.is_set()
            return {"ending": "done", "toolchain": measurer.toolchain} if is_done else None
        finally:
            if not is_done:  # a kernel may still be running, and must not once the hardware is another's
                self._measurers.discard(order.search)

    def _reply(self, order: Order, place: int, outcome: Outcome, offset: float) -> None:
        if outcome.is_blocked:
            if outcome.message != self._obstacle:
                _log.warning("Job %s: %s", order.job_id, outcome.message)
        elif outcome.status not in ("ok", "duplicate"):
            _log.info("Job %s: a candidate is %s: %s", order.job_id, outcome.status, outcome.message.partition("\n")[0])
        self._obstacle = outcome.message if outcome.is_blocked else ""
        outcome = replace(outcome, started=outcome.started + offset, finished=outcome.finished + offset)
        outcome = replace(outcome, worker=self.presence.id, message=storable(outcome.message))
        self._broker.reply(order, Reply(order=order.id, worker=self.presence.id, place=place, outcome=outcome))

    @contextmanager
    def _claimed(self, order: Order) -> Iterator[threading.Event]:
        """Renews the claim from a thread, and gives an event that is set as soon as the work should end."""
        stop, ended = threading.Event(), threading.Event()

        def renew() -> None:
            while not ended.wait(_RENEW_SECONDS):
                try:
                    if not self._broker.renew(order, self.presence.id) or self._shutdown.is_set():
                        stop.set()
                except Unavailable:
                    stop.set()

        thread = threading.Thread(target=renew, name="polyevo-claim", daemon=True)
        thread.start()
        self.presence = replace(self.presence, job_id=order.job_id)
        try:
            yield stop
        finally:
            ended.set()
            thread.join()
            self.presence = replace(self.presence, job_id=None)

    @contextmanager
    def _turn(self, order: Order, stop: threading.Event) -> Iterator[bool]:
        """The hardware, from other workers by the broker's line, and from `kernel.tune` by the lock in the home."""
        name, has_waited = self.presence.hardware, False

        def tell(waits: bool) -> None:
            nonlocal has_waited
            if waits != has_waited:
                self._broker.reply(order, Reply(order=order.id, worker=self.presence.id, waits=waits))
            has_waited = waits

        self._broker.join_line(name, order)
        try:
            while not (self._broker.is_first(name, order) or stop.wait(_LINE_POLL_SECONDS)):
                pass
            with turns.locked(name, stop, lambda: tell(True)) as is_ours:
                tell(False)
                yield is_ours
        finally:
            self._broker.leave_line(name, order)


def _outcomes(measurer: Measurer, order: Order, clock_offset: float, stop: threading.Event) -> Iterable[Outcome]:
    if order.race_seconds is not None:
        return measurer.compare(order.batch.candidates, order.race_seconds)
    seconds = None if order.deadline is None else order.deadline - time.time() - clock_offset
    return measurer.measure(replace(order.batch, seconds=seconds), stop)


def _vouched(outcomes: Iterable[Outcome], measurer: Measurer, order: Order, stop: threading.Event) -> Iterator[Outcome]:
    """A failure is a candidate's only where the control, which is known to be right, runs here. Raises Error."""
    control = order.batch.control
    for outcome in outcomes:
        # The last worker's shortage is worth waiting for.
        if control and outcome.has_failed and (order.has_others or not outcome.is_blocked):
            if not (checks := list(measurer.measure(Batch([control.options]), stop))):
                return
            if checks[0].has_failed:
                raise Error(
                    f"A candidate that is known to be right fails here ({checks[0].status}): {checks[0].message}"
                )
        if outcome.has_failed or outcome.status == "ok":
            control = None  # once is enough for an order
        yield outcome
