"""One search's orders: sending them, and learning what has become of each."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Literal, Self

from polyevo._core.errors import Error
from polyevo._core.records import Device, Workload
from polyevo.service.fleet.broker import Broker
from polyevo.service.fleet.messages import Order, Reply
from polyevo.service.presence import SILENCE_SECONDS, Presence, served_devices
from polyevo.service.workers.workforce import Unavailable
from polyevo.tuner.measure.measurer import Batch, Outcome
from polyevo.tuner.samples import Samples

_WAIT_SECONDS = 0.1
_PATROL_SECONDS = SILENCE_SECONDS / 10  # far less than a claim lasts, so that none comes and goes unseen
_RESEND_SECONDS = (4.0, 16.0)  # of an unclaimed order: a worker may have died just as it took it from the queue
_TURN_SECONDS = 1.5 * SILENCE_SECONDS  # for which an order waits for a machine that is held, if there are others
_HELD_SECONDS = 60.0  # for which that machine's worker then gets none
_MOST_SHUNNED = 3  # with no outcome from any worker: then the fault is the job's

_log = logging.getLogger("polyevo.jobs")


def living(broker: Broker) -> list[Presence]:
    """The workers that can take this release's orders."""
    release = version("polyevo")
    heard = (presence for presence, silence in broker.roster().items() if silence < SILENCE_SECONDS)
    return [presence for presence in heard if not presence.stopped and presence.compiler_version == release]


def width_of(crew: Collection[Presence]) -> int:
    return len({presence.hardware for presence in crew})


@dataclass(eq=False)
class Attempt:
    order: Order
    patience: float  # until it is sent again
    sent: float = field(default_factory=time.monotonic)
    worker: str = ""  # once one is known to have taken it
    waits_since: float = math.inf  # for its worker's machine, which another search holds
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    # "lost": its worker has died, perhaps of it. "left": its worker gave it up, and it is not to blame.
    ending: Literal["done", "left", "lost"] | None = None


class OrderDispatcher:
    """A context manager, inside which the search is open. Raises Unavailable without workers or without the broker."""

    def __init__(
        self,
        broker: Broker,
        job_id: str | None,
        workload: Workload,
        device: Device,
        shutdown: threading.Event,
        samples: Samples | None = None,
        on_obstacle: Callable[[str], None] = lambda obstacle: None,
    ) -> None:
        """`on_obstacle` is told what holds an order up, and "" once nothing does."""
        self._broker, self._shutdown, self._on_obstacle = broker, shutdown, on_obstacle
        self._obstacle = ""
        self._held_until: dict[str, float] = {}  # by worker
        self._job_id, self._workload, self._device = job_id, workload, device
        self._samples = samples or Samples()
        self._search = secrets.token_hex(8)
        self._attempts: dict[str, Attempt] = {}
        self._errors: dict[str, str] = {}  # of the workers that are shunned
        self._has_outcome = False
        self._patrolled = time.monotonic()
        self._closed = threading.Event()
        self._keeper = threading.Thread(target=self._keep_open, name="polyevo-search-keeper", daemon=True)
        self.crew: Sequence[Presence] = self._usable_workers()
        self.toolchain = self.crew[0].toolchain_version  # that of the last worker to finish an order

    def __enter__(self) -> Self:
        self._keeper.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._keeper.join()
        with suppress(Unavailable):
            self._broker.close(self._search)

    def has_others_than(self, workers: Collection[str]) -> bool:
        return any(presence.id not in workers for presence in self.crew)

    def send(
        self, batch: Batch, end: float = math.inf, race_seconds: float | None = None, avoided: Collection[str] = ()
    ) -> Attempt:
        """`end` is by the monotonic clock. The `avoided` workers get the order only if there is no other."""
        avoided = {*avoided, *self._held()}
        deadline = None if end == math.inf else time.time() + self._broker.clock_offset() + end - time.monotonic()
        order = Order(
            id=secrets.token_hex(8),
            search=self._search,
            job_id=self._job_id,
            workload=self._workload,
            device=self._device,
            samples=self._samples,
            batch=batch,
            deadline=deadline,
            race_seconds=race_seconds,
            shunned=frozenset(self._errors).union(avoided if self.has_others_than(avoided) else ()),
            has_others=len(self.crew) > 1,
        )
        self._broker.place(order)
        attempt = self._attempts[order.id] = Attempt(order, _RESEND_SECONDS[0])
        return attempt

    def withdraw(self, attempts: Collection[Attempt]) -> None:
        """Their workers stop, and whatever these still send is ignored."""
        names = [attempt.order.id for attempt in attempts if self._attempts.pop(attempt.order.id, None)]
        with suppress(Unavailable):  # then they expire with the search
            self._broker.withdraw(self._search, names)

    def wait(self) -> None:
        """For a moment, or until there is news. The attempts are brought up to date."""
        if self._shutdown.is_set():
            raise Unavailable("The server is stopping.")
        for reply in self._broker.replies(self._search, _WAIT_SECONDS):
            self._receive(reply)
        if time.monotonic() > self._patrolled + _PATROL_SECONDS:
            self._patrol()
        self.withdraw([attempt for attempt in self._attempts.values() if attempt.ending])
        waiting = [attempt.worker for attempt in self._attempts.values() if attempt.waits_since < math.inf]
        obstacle = f"Another search holds the machine of worker {min(waiting)}." if waiting else ""
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            self._on_obstacle(obstacle)

    def _receive(self, reply: Reply) -> None:
        attempt = self._attempts.get(reply.order)
        if attempt is None or attempt.ending:
            return
        attempt.worker = reply.worker
        if reply.waits is not None:
            attempt.waits_since = time.monotonic() if reply.waits else math.inf
        elif reply.outcome:
            attempt.outcomes.setdefault(reply.place, reply.outcome)
            self._has_outcome = True
        elif reply.ending == "done":
            attempt.ending, self.toolchain = "done", reply.toolchain or self.toolchain
        else:
            attempt.ending = "left"
            if reply.ending == "error":
                _log.warning("Job %s goes on without worker %s. %s", self._job_id, reply.worker, reply.error)
                self._errors[reply.worker] = reply.error
                self.crew = self._usable_workers()

    def _patrol(self) -> None:
        unended = [attempt for attempt in self._attempts.values() if not attempt.ending]
        workers = self._broker.claimants(self._search, [attempt.order.id for attempt in unended]) if unended else []
        if workers is None:
            return
        self._patrolled, self.crew = time.monotonic(), self._usable_workers()
        for attempt, worker in zip(unended, workers, strict=True):
            if worker:
                attempt.worker = worker
                if time.monotonic() > attempt.waits_since + _TURN_SECONDS and self.has_others_than(
                    {worker, *self._held()}
                ):
                    attempt.ending, self._held_until[worker] = "left", time.monotonic() + _HELD_SECONDS
            elif attempt.worker:
                _log.warning("Job %s has lost worker %s, whose candidates go to another.", self._job_id, attempt.worker)
                attempt.ending = "lost"
            elif not self.has_others_than(attempt.order.shunned):  # those that it was meant for have gone
                attempt.ending = "left"
            elif time.monotonic() > attempt.sent + attempt.patience:
                attempt.sent, attempt.patience = time.monotonic(), min(2 * attempt.patience, _RESEND_SECONDS[1])
                self._broker.send(attempt.order)

    def _held(self) -> list[str]:
        return [worker for worker, until in self._held_until.items() if time.monotonic() < until]

    def _usable_workers(self) -> list[Presence]:
        serving = [each for each in living(self._broker) if self._device in served_devices(each.device, each.cores)]
        crew = [presence for presence in serving if presence.id not in self._errors]
        if (serving and not crew) or (len(self._errors) >= _MOST_SHUNNED and not self._has_outcome):
            worker, error = [*self._errors.items()][-1]
            raise Error(f"{error} (on worker {worker})")
        if not crew:
            raise Unavailable(f"No worker for the device {self._device.id} is left.")
        return crew

    def _keep_open(self) -> None:
        while not self._closed.wait(_PATROL_SECONDS):
            with suppress(Unavailable):
                self._broker.keep_open(self._search)
