"""POLYEVO_TUNE_ON_MISS: queueing a job, away from the calling thread, for a workload that is not tuned."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from polyevo._core.background import precede_fork_hook_of
from polyevo._core.notices import warn
from polyevo._lookup.errors import RequestRefused
from polyevo.dsl.program import Program
from polyevo.tuner.trials import Task

_EXIT_SECONDS = 5.0  # for which a process that has ended goes on submitting


class MissQueue:
    """The jobs that one source is yet to be given."""

    def __init__(self, submit: Callable[[Program, Task], None]) -> None:
        self._submit = submit
        self._lock = threading.Lock()
        self._pending: deque[tuple[Program, Task]] = deque()  # the first is being submitted
        self._asked: set[tuple[str, str]] = set()
        self._has_warned = False

    def add(self, program: Program, task: Task) -> None:
        """Once for each workload and device, unless the source could not take it then."""
        _prepare_for_forks()
        with self._lock:
            if (key := _key(task)) in self._asked:
                return
            if not self._pending:
                try:
                    # No daemon, so that a short script's jobs are queued too.
                    threading.Thread(target=self._submit_pending, name="polyevo-misses", daemon=False).start()
                except RuntimeError:  # the interpreter is ending, or has no thread to spare
                    return
            self._asked.add(key)
            self._pending.append((program, task))

    def leave_to_parent(self) -> None:
        """In a forked child."""
        self._lock = threading.Lock()
        self._pending.clear()

    def _submit_pending(self) -> None:
        deadline = math.inf
        while True:
            with self._lock:
                program, task = self._pending[0]
            is_settled = self._offer(program, task)
            if not threading.main_thread().is_alive():
                deadline = min(deadline, time.monotonic() + _EXIT_SECONDS)
            with self._lock:
                if is_settled and time.monotonic() <= deadline:
                    self._pending.popleft()
                else:  # the others would wait for the same failure, and revalidation adds them again
                    self._asked.difference_update(_key(task) for _, task in self._pending)
                    self._pending.clear()
                if not self._pending:
                    return

    def _offer(self, program: Program, task: Task) -> bool:
        """Whether the job was taken, or refused for good."""
        try:
            self._submit(program, task)
        except Exception as error:  # whatever is wrong, the program goes on
            if not self._has_warned:
                self._has_warned = True
                with suppress(UserWarning):  # which is raised where warnings are errors, and has no call to stop
                    warn(f"POLYEVO_TUNE_ON_MISS is set, but no job was queued for {program.name}: {error}")
            return isinstance(error, RequestRefused)
        return True


def _key(task: Task) -> tuple[str, str]:
    return task.workload.key, task.device.id


@cache
def _prepare_for_forks() -> None:
    """A database is opened under a file lock. That library is slow to import, so only the first miss does."""
    precede_fork_hook_of("filelock")
