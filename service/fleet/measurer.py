"""The measurer that spreads a batch over all the workers of a device, and sends again what a dead one held."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from polyevo._core.deadlines import scaled
from polyevo._core.errors import Error
from polyevo.service.fleet.dispatch import Attempt, OrderDispatcher, width_of
from polyevo.service.workers.workforce import Unavailable
from polyevo.tuner.measure.measurer import Batch, Control, Outcome
from polyevo.tuner.trials import Values, best_timings

MOST_LOSSES = 3  # of workers, to one candidate

_BUILDS_PER_CORE = 2  # in one order. More would keep cores busier, and other jobs waiting longer
_MOST_KNOWN = 2000  # digests in an order. They only save compiling: the search itself knows a repeat
_OVERTIME_SECONDS = 2.0  # for workers to end by themselves, which leaves them ready for the finals
_MOST_OPINIONS = 3  # of workers, on a failure that no control can vouch for
_CANCELLED_SECONDS = scaled(20)  # for which a cancelled job waits for a worker to take its finals


class FleetMeasurer:
    def __init__(self, dispatcher: OrderDispatcher, stop: threading.Event) -> None:
        self._dispatcher, self._stop = dispatcher, stop

    @property
    def toolchain(self) -> str:
        return self._dispatcher.toolchain

    @property
    def width(self) -> int:
        return width_of(self._dispatcher.crew)

    def measure(self, batch: Batch, cancel: threading.Event) -> Iterator[Outcome]:
        end = time.monotonic() + (math.inf if batch.seconds is None else batch.seconds)
        is_first = not batch.known and batch.control is None
        rest = replace(batch, seconds=None, known=frozenset(itertools.islice(batch.known, _MOST_KNOWN)))
        # All workers must time on one scale, so candidates go singly until one is right and can be the control.
        while rest.control is None and rest.candidates:
            values, *others = rest.candidates
            outcome = self._alone(replace(rest, candidates=[values]), math.inf if is_first else end, cancel)
            if outcome is None:
                return
            is_first = False
            if outcome.is_blocked:
                yield from [outcome] * len(rest.candidates)
                return
            yield outcome
            control = Control(values, outcome.seconds, outcome.timings) if outcome.seconds else None
            known = rest.known | ({outcome.digest} - {""})
            rest = replace(rest, candidates=others, known=known, control=control)
            rest = _informed(rest, [outcome])
        yield from _BatchInFlight(self._dispatcher, rest, end).outcomes(cancel)

    def compare(self, candidates: Sequence[Values], seconds: float) -> list[Outcome]:
        """Finalists have been right before. Where all fail, their worker is doubted, and another is asked."""
        doubted: set[str] = set()
        while True:
            attempt = self._race(candidates, seconds, doubted)
            outcomes = [attempt.outcomes[place] for place in range(len(candidates))]
            if not (all(outcome.has_failed for outcome in outcomes) and self._doubts(attempt.worker, doubted)):
                return outcomes

    def _alone(self, batch: Batch, end: float, cancel: threading.Event) -> Outcome | None:
        """With no control, only another worker can tell whether a failure is the candidate's."""
        doubted: set[str] = set()
        while True:
            flight = _BatchInFlight(self._dispatcher, batch, end, doubted)
            if not (outcomes := list(flight.outcomes(cancel))):
                return None
            if not outcomes[0].has_failed or flight.has_killed or not self._doubts(outcomes[0].worker, doubted):
                return outcomes[0]

    def _doubts(self, worker: str, doubted: set[str]) -> bool:
        """Add it to them, and say whether another is to be asked."""
        is_new = worker not in doubted
        doubted.add(worker)
        return is_new and len(doubted) < _MOST_OPINIONS and self._dispatcher.has_others_than(doubted)

    def _race(self, candidates: Sequence[Values], seconds: float, avoided: Collection[str]) -> Attempt:
        losses, limit = 0, math.inf
        while losses < MOST_LOSSES:
            attempt = self._dispatcher.send(Batch(candidates), race_seconds=seconds, avoided=avoided)
            while not attempt.ending:
                if self._stop.is_set():
                    limit = min(limit, time.monotonic() + _CANCELLED_SECONDS)
                if (not attempt.worker or attempt.waits_since < math.inf) and time.monotonic() > limit:
                    raise Unavailable("No worker was free for its finals.")
                self._dispatcher.wait()
            if attempt.ending == "done":
                return attempt
            losses += attempt.ending == "lost"
        raise Error(f"{losses} workers died in turn while they compared the finalists.")


def _informed(batch: Batch, outcomes: Collection[Outcome]) -> Batch:
    """With the best times that are known by now."""
    seconds = min(filter(None, [batch.best_seconds, *(outcome.seconds for outcome in outcomes)]), default=None)
    timings = best_timings(itertools.chain(batch.best_timings, *(outcome.timings for outcome in outcomes)))
    return replace(batch, best_seconds=seconds, best_timings=timings)


@dataclass(frozen=True)
class _Share:
    places: Sequence[int]  # in the batch
    losses: int = 0


class _BatchInFlight:
    """One batch on its way. It has no more orders out than there are workers, so jobs take turns in the queue."""

    def __init__(self, dispatcher: OrderDispatcher, batch: Batch, end: float, avoided: Collection[str] = ()) -> None:
        self.has_killed = False  # whether a candidate has been blamed for the deaths of workers
        self._dispatcher, self._batch, self._end, self._avoided = dispatcher, batch, end, avoided
        self._unsent = deque(self._shares())
        self._out: dict[Attempt, _Share] = {}
        self._outcomes: dict[int, Outcome] = {}

    def outcomes(self, cancel: threading.Event) -> Iterator[Outcome]:
        try:
            self._send()
            for place in range(len(self._batch.candidates)):
                while place not in self._outcomes and self._may_come(place) and not cancel.is_set():
                    self._advance()
                if place not in self._outcomes:
                    break
                yield self._outcomes[place]
            # A worker whose order is withdrawn, even just before its last word, discards what it has built.
            self._unsent.clear()
            while self._out and time.monotonic() < self._end + _OVERTIME_SECONDS and not cancel.is_set():
                self._advance()
        finally:
            self._dispatcher.withdraw(self._out)

    def _advance(self) -> None:
        self._dispatcher.wait()
        for attempt, share in list(self._out.items()):
            for index, outcome in attempt.outcomes.items():
                self._outcomes.setdefault(share.places[index], outcome)
            if attempt.ending:
                del self._out[attempt]
                self._settle(attempt, share)
        self._send()

    def _shares(self) -> Iterator[_Share]:
        """Dealt like cards, so that the first outcomes, which are recorded first, also come first."""
        crew, places = self._dispatcher.crew, range(len(self._batch.candidates))
        hands = width_of(crew)
        size = hands * _BUILDS_PER_CORE * min(presence.cores for presence in crew)
        for start in places[::size]:
            dealt = places[start : start + size]
            yield from (_Share(dealt[hand::hands]) for hand in range(min(hands, len(dealt))))

    def _send(self) -> None:
        while self._unsent and len(self._out) < width_of(self._dispatcher.crew) and time.monotonic() < self._end:
            share = self._unsent.popleft()
            batch = _informed(self._batch, self._outcomes.values())
            candidates = [self._batch.candidates[place] for place in share.places]
            attempt = self._dispatcher.send(replace(batch, candidates=candidates), self._end, avoided=self._avoided)
            self._out[attempt] = share

    def _may_come(self, place: int) -> bool:
        """Once the time is up, an outcome may be missing for good."""
        late = time.monotonic() - self._end
        if any(place in share.places for share in self._out.values()):
            return late < _OVERTIME_SECONDS
        return late < 0 and any(place in share.places for share in self._unsent)

    def _settle(self, attempt: Attempt, share: _Share) -> None:
        """What must be sent again goes first, since later outcomes wait for it."""
        missing = [place for place in share.places if place not in self._outcomes]
        if not missing or attempt.ending == "done":
            return
        if attempt.ending == "left":
            self._unsent.appendleft(_Share(missing, share.losses))
        elif share.losses + 1 < MOST_LOSSES:  # singly, to find the one that is to blame
            self._unsent.extendleft(_Share([place], share.losses + 1) for place in reversed(missing))
        else:
            message, now = f"{MOST_LOSSES} workers died in turn while they held it", time.time()
            self._outcomes[missing[0]] = Outcome("crashed", None, message, "", now, now, attempt.worker)
            self.has_killed = True
