"""Keeps a fork, or the exit, from cutting in two what our background threads do in the user's process.

A child inherits the locks of a half-done import or SQLite transaction, but not the thread that would release them.
"""

import atexit
import os
import threading
from contextlib import suppress
from importlib import import_module

_PATIENCE = 10.0

_lock = threading.RLock()


def unbroken() -> threading.RLock:
    """For a background thread to hold while it imports, builds or uses a database, but not while it asks a server."""
    return _lock


def precede_fork_hook_of(library: str) -> None:
    """For one that the work uses, and whose own hook takes a lock. The hook that is registered last runs first."""
    import_module(library)
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_renew)


def _hold() -> None:
    _lock.acquire(timeout=_PATIENCE)


def _release() -> None:
    with suppress(RuntimeError):  # its patience had run out
        _lock.release()


def _renew() -> None:
    global _lock
    _lock = threading.RLock()


precede_fork_hook_of("logging")
atexit.register(_hold)
