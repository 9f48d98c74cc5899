"""Keeps a fork on one thread, such as a DataLoader's, out of a short stretch of work on another.

A child inherits every open pipe, so that the parent's reader waits for the child to exit. It also inherits the locks of
a half-done import, but not the thread that would release them.
"""

import logging  # noqa: F401  (its hook takes a lock that imports use, so it must be registered first, and run last)
import os
import threading
from contextlib import suppress

from polyevo._core.background import precede_fork_hook_of

_PATIENCE = 10.0

_lock = threading.RLock()


def no_fork() -> threading.RLock:
    """To hold while a process is started, or the optimizer is imported and run. Take no other lock of ours within."""
    return _lock


def _hold() -> None:
    _lock.acquire(timeout=_PATIENCE)


def _release() -> None:
    with suppress(RuntimeError):  # its patience had run out
        _lock.release()


def _renew() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_renew)
precede_fork_hook_of(__name__)
