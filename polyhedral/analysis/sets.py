"""The one isl context, and the limits on its work."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import islpy as isl

MAX_OPERATIONS = 3_000_000  # for one question to isl; about a second
_RECURSION_LIMIT = 200_000  # a long flat sum is a deep tree, and Python's own frames need no C stack

context = isl.Context()
context.set_ast_build_atomic_upper_bound(1)
context.set_ast_build_scale_strides(0)
# The scheduler is to look for parallel loops that all statements share, with no skews and no shifts.
context.set_schedule_whole_component(1)
context.set_schedule_max_coefficient(1)
context.set_schedule_max_constant_term(0)

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@contextmanager
def compiling() -> Iterator[None]:
    """Every way into the optimizer goes through here: isl's context serves one thread at a time."""
    with _lock:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@contextmanager
def limited() -> Iterator[None]:
    """Make isl raise `isl.Error` rather than work on a question for minutes."""
    context.reset_operations()
    context.set_max_operations(MAX_OPERATIONS)
    try:
        yield
    finally:
        context.set_max_operations(0)


def conjunction(constraints: Iterable[str]) -> str:
    return " and ".join(constraints) or "true"
