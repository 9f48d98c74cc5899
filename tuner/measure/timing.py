"""Timing on a machine that is never quite quiet.

A reading is the median of a short burst of calls. Readings are only ever compared with others taken just before or
after them, because a machine's pace can drift by tens of percent from one second to the next. A reader that is
watched gives only undisturbed readings, and raises Busy where it can get none.
"""

import random
import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence

from polyevo.tuner.measure.contention import Busy, Reader

_BURST_SECONDS = 0.003
_SAMPLE_SECONDS = 50e-6  # shorter calls are timed in batches, since reading the clock takes time too
_LONG_CALL_SECONDS = 0.01  # these gain nothing from a warm-up, and are read one at a time
_DISTURBED = 1.3  # times the usual reading
_CANDIDATE_SECONDS = 0.2
_LEAST_ROUNDS = 4  # of a race that was interrupted
_HOPELESS, _CONTENDING = 2.5, 1.06  # times the best


def reading(call: Callable[[], object], brevity: float = 1) -> float:
    """`brevity` is the share of the usual time that it takes, here and below."""
    start = time.perf_counter()
    call()
    if (warm_up := time.perf_counter() - start) > _LONG_CALL_SECONDS:
        return warm_up
    samples: list[float] = []
    calls = 1
    while not samples or time.perf_counter() - start < brevity * _BURST_SECONDS:
        before = time.perf_counter()
        for _ in range(calls):
            call()
        if (elapsed := time.perf_counter() - before) < _SAMPLE_SECONDS:
            calls *= 2
        else:
            samples.append(elapsed / calls)
    return statistics.median_low(samples)


def is_hopeless(first_call_seconds: float, best_seconds: float) -> bool:
    """Whether one cold call is already too slow for any disturbance to explain."""
    return first_call_seconds > 2 * _HOPELESS * best_seconds + 5 * _LONG_CALL_SECONDS


class PairedTimer:
    """Times candidates against one control, and learns from it when the machine is disturbed."""

    def __init__(self, control: Reader, brevity: float = 1) -> None:
        self._control = control
        self._seconds = brevity * _CANDIDATE_SECONDS
        self._recent: deque[float] = deque(maxlen=48)  # a slowdown that lasts becomes the usual

    def usual(self) -> float:
        """The control's undisturbed time."""
        while len(self._recent) < 9 and sum(self._recent) < self._seconds:
            self._recent.append(self._control())
        return _lower_quartile(self._recent)

    def ratio(self, candidate: Reader, best_ratio: float) -> float:
        """The candidate's time over the control's.

        A record is confirmed by a second series, and the slower one counts: a lucky reading would stay among the
        parents for the rest of the search.
        """
        ratio = self._series(candidate, best_ratio)
        return max(ratio, self._series(candidate, best_ratio)) if ratio < best_ratio else ratio

    def _series(self, candidate: Reader, best_ratio: float) -> float:
        """The closer the candidate comes to the best, the more often it is read."""
        calm: list[float] = []
        disturbed: list[float] = []
        spent = 0.0
        while True:
            usual = self.usual()
            control, own = self._control(), candidate()
            self._recent.append(control)
            (disturbed if control > _DISTURBED * usual else calm).append(own / control)
            # A disturbed control flatters the candidate, unless that was disturbed as well.
            ratio = statistics.median_low(calm) if calm else statistics.median_high(disturbed)
            wanted = 2 if ratio > _HOPELESS * best_ratio else 3 if ratio > _CONTENDING * best_ratio else 9
            spent += control + own
            if len(calm) >= wanted or len(disturbed) > wanted + 3 or spent > self._seconds * (1 if calm else 3):
                return ratio


def race(readers: Sequence[Reader], seconds: float) -> list[float]:
    """Each one's time, from rounds in which all are read in a shuffled order. Raises Busy if too few were whole."""
    rng = random.Random(0)
    end = time.perf_counter() + seconds
    rounds: list[list[float]] = []
    least = 2
    while len(rounds) < least or time.perf_counter() + sum(rounds[-1]) / 2 < end:
        try:
            readings = {place: readers[place]() for place in rng.sample(range(len(readers)), len(readers))}
            rounds.append([readings[place] for place in range(len(readers))])
        except Busy:
            least = _LEAST_ROUNDS
            if len(rounds) < least and time.perf_counter() > end:
                raise
    # A round's pace is how far most of its readings lie from their own usual values.
    usual = [_lower_quartile(own) for own in zip(*rounds, strict=True)]
    paces = [statistics.median_low(now / own for now, own in zip(row, usual, strict=True)) for row in rounds]
    limit = _DISTURBED * _lower_quartile(paces)
    calm = [[now / pace for now in row] for row, pace in zip(rounds, paces, strict=True) if pace <= limit]
    return [statistics.median_low(own) for own in zip(*calm, strict=True)]


def _lower_quartile(values: Sequence[float]) -> float:
    return sorted(values)[len(values) // 4]
