"""Asking again, on a background thread, for the workloads that this process runs. No call waits for it."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

_FIRST_SECONDS = 2.0  # a workload's interval doubles from this up to the setting, since a job is often under way
_PAUSE_SECONDS = 0.1  # between requests, so that a process with many workloads spares its server

_random = random.SystemRandom()  # the global generator is the user's


@dataclass(eq=False)
class _Watch:
    revalidate: Callable[[], bool]
    longest: float
    interval: float
    due: float = 0.0

    def postpone(self, seconds: float) -> None:
        # Spread out, so that processes which started together do not keep asking together.
        self.due = time.monotonic() + seconds * _random.uniform(0.75, 1)


class Revalidator:
    """The thread that keeps asking one source. It runs only while something is watched."""

    def __init__(self) -> None:
        self._watches: set[_Watch] = set()
        self._changed = threading.Condition()
        self._is_running = False

    def watch(self, revalidate: Callable[[], bool], seconds: float) -> None:
        """Call `revalidate` at least every `seconds`, until it returns False.

        If it raises, the source has failed, and nothing asks it for a whole interval.
        """
        watch = _Watch(revalidate, seconds, min(_FIRST_SECONDS, seconds))
        watch.postpone(watch.interval)
        with self._changed:
            self._watches.add(watch)
            self._changed.notify()
            self._start()

    def restart(self) -> None:
        """A forked child, such as a web server's worker, has the kernels but not the thread."""
        self._changed, self._is_running = threading.Condition(), False
        self._start()

    def _start(self) -> None:
        if self._watches and not self._is_running:
            try:
                threading.Thread(target=self._run, name="polyevo-revalidation", daemon=True).start()
            except RuntimeError:  # the interpreter is ending, or has no thread to spare
                return
            self._is_running = True

    def _run(self) -> None:
        while watch := self._next_due():
            watch.interval = min(2 * watch.interval, watch.longest)
            try:
                goes_on = watch.revalidate()
            except Exception:
                with self._changed:
                    for other in self._watches:
                        other.postpone(max(watch.interval, other.interval))
            else:
                watch.postpone(watch.interval)
                if not goes_on:
                    with self._changed:
                        self._watches.discard(watch)
            time.sleep(_PAUSE_SECONDS)

    def _next_due(self) -> _Watch | None:
        """Wait for it. None, which ends the thread, once nothing is watched."""
        with self._changed:
            while self._watches:
                watch = min(self._watches, key=lambda each: each.due)
                if (wait := watch.due - time.monotonic()) <= 0:
                    return watch
                self._changed.wait(wait)
            self._is_running = False
            return None
