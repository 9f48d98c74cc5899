"""Asking again, on a background thread, for the workloads that this process runs. No call waits for it."""

import os
import random
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

_FIRST_SECONDS = 2.0  # a workload's interval doubles from this up to the setting, since a job is often under way
_PAUSE_SECONDS = 0.1  # between requests, so that a process with many workloads spares its server


@dataclass
class _Watch:
    source: str
    revalidate: Callable[[], bool]
    longest: float
    interval: float
    due: float = 0.0

    def postpone(self, seconds: float) -> None:
        # Spread out, so that processes which started together do not keep asking together.
        self.due = time.monotonic() + seconds * _random.uniform(0.75, 1)


_random = random.SystemRandom()  # the global generator is the user's, and a search's
_watches: dict[Hashable, _Watch] = {}
_changed = threading.Condition()
_is_running = False


def watch(key: Hashable, source: str, revalidate: Callable[[], bool], seconds: float) -> None:
    """Call `revalidate` at least every `seconds`, until it returns False or another is given for the key.

    If it raises, its source has failed, and nothing asks that source for a whole interval.
    """
    entry = _Watch(source, revalidate, seconds, min(_FIRST_SECONDS, seconds))
    entry.postpone(entry.interval)
    with _changed:
        _watches[key] = entry
        _changed.notify()
        _start()


def is_watching(key: Hashable, revalidate: Callable[[], bool]) -> bool:
    return (entry := _watches.get(key)) is not None and entry.revalidate is revalidate


def _start() -> None:
    global _is_running
    if _watches and not _is_running:
        try:
            threading.Thread(target=_run, name="polyevo-revalidation", daemon=True).start()
        except RuntimeError:  # the interpreter is ending, or has no thread to spare
            return
        _is_running = True


def _run() -> None:
    while due := _next_due():
        key, entry = due
        entry.interval = min(2 * entry.interval, entry.longest)
        try:
            goes_on = entry.revalidate()
        except Exception:
            with _changed:
                for other in _watches.values():
                    if other.source == entry.source:
                        other.postpone(entry.interval if other is entry else max(entry.interval, other.interval))
        else:
            entry.postpone(entry.interval)
            with _changed:
                if not goes_on and _watches.get(key) is entry:
                    del _watches[key]
        time.sleep(_PAUSE_SECONDS)


def _next_due() -> tuple[Hashable, _Watch] | None:
    """Wait for it. None, which ends the thread, once nothing is watched."""
    global _is_running
    with _changed:
        while _watches:
            key, entry = min(_watches.items(), key=lambda item: item[1].due)
            if (wait := entry.due - time.monotonic()) <= 0:
                return key, entry
            _changed.wait(wait)
        _is_running = False
        return None


def _restart() -> None:
    """A forked child, such as a web server's worker, has the kernels but not the thread."""
    global _changed, _is_running
    _changed, _is_running = threading.Condition(), False
    _start()


os.register_at_fork(after_in_child=_restart)
