"""Whether other work took the machine away during a reading.

Time alone does not show it. Beside busy processes every reading of a threaded kernel may be a hundred times too long,
and the threads that wait for the displaced one spin, so they look as if they worked. The scheduler's accounts show it.
"""

import contextlib
import functools
import math
import os
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Reader = Callable[[], float]  # takes one reading: the seconds of one call

_TOLERANCE = 0.1  # of an interval, that may be lost
_WAKING_SECONDS = 0.0002  # which an idle core may need to start a thread
_MEMORY_SECONDS = 0.05  # over which disturbances fade
_MOSTLY = 0.5  # of the recent time. If more was disturbed, a clean reading has only slipped between other programs
_PATIENCE_SECONDS = 0.3
_TRIES = 3
_LEAST_SPIN_SECONDS = 0.00025  # before one of OpenMP's threads sleeps, under the default policy
_THREADS = Path("/proc/self/task")
_ALL = resource.RUSAGE_SELF
_CALLER = getattr(resource, "RUSAGE_THREAD", _ALL)


class Busy(Exception):
    """No undisturbed reading could be taken just now."""


def is_watched() -> bool:
    """The project's tests share their cores, so those that are not about timing opt out, with their subprocesses."""
    return not os.environ.get("_POLYEVO_ASSUME_QUIET")


@dataclass(frozen=True)
class _Account:
    """One thread's, in seconds."""

    read_at: float
    ran: float
    queued: float  # ready to run, with no core
    turns: int  # that it has had on a core


_UNSTARTED = _Account(0, 0, 0, 0)  # a thread that is new, or still waits for its first turn


@dataclass(frozen=True)
class Loss:
    """What became of an interval, in seconds."""

    length: float
    displaced: float  # the longest that any thread wanted a core and had none
    asleep: float  # for which the calling thread slept, or was stopped
    sleeps: int  # the calling thread's
    ran: float  # the calling thread
    all_ran: float  # summed over the threads

    def is_small(self, seconds: float) -> bool:
        return seconds <= _TOLERANCE * self.length + _WAKING_SECONDS + 2 * _clock_tick()

    @property
    def is_stalled(self) -> bool:
        """Whether time was lost for certain. The calling thread may also sleep because it waits for the others."""
        return is_watched() and not self.is_small(max(self.displaced, self.length - self.all_ran))


class Watch:
    """An interval on the calling thread, from now until `loss`."""

    def __init__(self) -> None:
        self._accounts, self._sleeps, self._all_sleeps = _accounts(), _sleeps(_CALLER), _sleeps(_ALL)
        self._start, self._all_ran, self._ran = time.perf_counter(), time.process_time(), time.thread_time()

    def loss(self) -> Loss:
        ran, all_ran = time.thread_time() - self._ran, time.process_time() - self._all_ran
        length = time.perf_counter() - self._start
        accounts, sleeps, all_sleeps = _accounts(), _sleeps(_CALLER) - self._sleeps, _sleeps(_ALL) - self._all_sleeps
        displaced = 0.0
        for thread, after in accounts.items():
            before = self._accounts.get(thread, _UNSTARTED)
            displaced = max(displaced, after.queued - before.queued)
            if not all_sleeps and after.turns == before.turns and after.ran > before.ran:
                # It never gave its core up, so whatever it did not get was taken, as by the hypervisor.
                displaced = max(displaced, (after.read_at - before.read_at) - (after.ran - before.ran))
        away = max(length - ran, 0)
        if not sleeps and accounts:
            displaced = max(displaced, away)
        return Loss(length, displaced, max(away - displaced, 0), sleeps, ran, all_ran)


class Sentry:
    """Lets only undisturbed readings through. It is for one thread.

    `spinning` promises that readers only compute, on threads that spin for a while before they sleep.
    """

    def __init__(self, spinning: bool = False) -> None:
        self._spinning = spinning and bool(_accounts())  # Linux's threads do so
        self._disturbed_share = 0.0  # of the recent time

    def watching(self, reader: Reader) -> Reader:
        """The reader, repeated until it is undisturbed. It raises Busy if that takes long."""
        own_sleeps: list[float] = []

        def read() -> tuple[float, bool]:
            watch = Watch()
            seconds = reader()
            return seconds, self._is_clean(watch.loss(), own_sleeps)

        return self.repeating(read, "other programs kept its cores busy")

    def repeating(self, read: Callable[[], tuple[float, bool]], cause: str) -> Reader:
        """The same, for a reader that tells by itself whether a reading was clean."""

        def read_clean() -> float:
            tries, end = 0, time.perf_counter() + _PATIENCE_SECONDS
            while (start := time.perf_counter()) < end or tries < _TRIES:
                seconds, is_clean = read()
                weight = 1 - math.exp((start - time.perf_counter()) / _MEMORY_SECONDS)
                self._disturbed_share += weight * ((not is_clean) - self._disturbed_share)
                if (is_clean and self._disturbed_share < _MOSTLY) or not is_watched():
                    return seconds
                tries += 1
            raise Busy(f"The machine was too busy to time on: {cause}.")

        return read_clean

    def _is_clean(self, loss: Loss, own_sleeps: list[float]) -> bool:
        """A reader may sleep by itself, as where another thread has more of its work.

        That is believed once it has slept in several readings, for the shares in `own_sleeps`, and plain work between
        them has not.
        """
        if not is_watched() or loss.is_small(loss.displaced + loss.asleep):
            own_sleeps.clear()
            return True
        if not loss.is_small(loss.displaced):
            return False
        if self._spinning and (loss.is_stalled or loss.ran < _LEAST_SPIN_SECONDS * loss.sleeps):
            return False
        if len(own_sleeps) < _TRIES:
            if _is_calm_for(loss.length):
                own_sleeps.append(loss.asleep / loss.length)
            else:
                own_sleeps.clear()
        if len(own_sleeps) < _TRIES:
            return False
        if loss.is_small(loss.displaced + loss.asleep - sorted(own_sleeps)[_TRIES // 2] * loss.length):
            return True
        own_sleeps.pop(0)
        return False


def seconds_run(process: int) -> float:
    """By the main thread of a process, which may have died just now. Infinite where the system does not say."""
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{process}/schedstat").read_bytes().split()[0]) / 1e9 or math.inf
    return math.inf


def _is_calm_for(seconds: float) -> bool:
    watch, end = Watch(), time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    loss = watch.loss()
    return loss.is_small(loss.displaced + loss.asleep)


def _accounts() -> dict[int, _Account]:
    """By thread. There are none outside Linux, where the calling thread's clock must do."""
    accounts = {}
    for thread in _threads():
        with contextlib.suppress(OSError):  # it may just have ended
            with open(f"{_THREADS}/{thread}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123 (much quicker)
                _, queued, turns = map(int, file.read(128).split())
            # The file's own time of running lags by a tick. This is the clock that pthread_getcpuclockid would give.
            ran = time.clock_gettime(~thread << 3 | 6)
            if turns:  # or else the kernel keeps no such accounts
                accounts[thread] = _Account(time.perf_counter(), ran, queued / 1e9, turns)
    return accounts


def _threads() -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, os.listdir(_THREADS)))  # noqa: PTH208
    return []


def _sleeps(whose: int) -> int:
    return resource.getrusage(whose).ru_nvcsw


@functools.cache
def _clock_tick() -> float:
    """The step of a thread's clock. Sandboxes such as gVisor have one of 10 ms, whatever resolution they state."""
    steps: list[float] = []
    last = time.thread_time()
    while len(steps) < 3:
        if (now := time.thread_time()) > last:
            steps.append(now - last)
            last = now
    return min(steps)
