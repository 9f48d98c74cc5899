"""The lock around all lookups and builds of a process."""

import os
import threading

_lock = threading.RLock()


def compiler_lock() -> threading.RLock:
    """Held while a kernel is looked up and built, so that racing threads build it once. Warm calls never wait."""
    return _lock


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()  # the thread that held the old one at the fork does not exist in the child


os.register_at_fork(after_in_child=_renew_lock)
