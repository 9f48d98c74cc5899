"""POLYEVO_TUNE_ON_MISS: queueing a job, away from the calling thread, for a workload that is not tuned."""

import math
import os
import threading
import time
from collections import deque
from contextlib import suppress

from polyevo import _remote_lookup
from polyevo._core.background import precede_fork_hook_of, unbroken
from polyevo._core.notices import warn
from polyevo._core.settings import Settings
from polyevo.dsl.program import Program
from polyevo.service import local
from polyevo.tuner.trials import Task

_EXIT_SECONDS = 5.0  # for which a process that has ended goes on submitting

_lock = threading.Lock()
_pending: deque[tuple[Program, Task, Settings]] = deque()  # the first is being submitted
_asked: set[tuple[str, str, str]] = set()
_warned: set[str] = set()


def queue_job(program: Program, task: Task, config: Settings) -> None:
    """Once for each workload and device, unless the source could not take it then."""
    with _lock:
        if (key := _key(task, config)) in _asked:
            return
        if not _pending:
            try:
                # No daemon, so that a short script's jobs are queued too.
                threading.Thread(target=_submit_pending, name="polyevo-misses", daemon=False).start()
            except RuntimeError:  # the interpreter is ending, or has no thread to spare
                return
        _asked.add(key)
        _pending.append((program, task, config))


def _submit_pending() -> None:
    deadline = math.inf
    while True:
        with _lock:
            program, task, config = _pending[0]
        failure = _submit(program, task, config)
        if not threading.main_thread().is_alive():
            deadline = min(deadline, time.monotonic() + _EXIT_SECONDS)
        with _lock:
            # The others would wait for the same failure. Revalidation asks for them again.
            if time.monotonic() > deadline or (failure and not isinstance(failure, _remote_lookup.Refused)):
                _asked.difference_update(_key(task, config) for _, task, config in _pending)
                _pending.clear()
            else:
                _pending.popleft()
            if not _pending:
                return


def _submit(program: Program, task: Task, config: Settings) -> Exception | None:
    try:
        if config.server:
            _remote_lookup.submit(config.server, config.token or config.read_token, program, task)
        else:
            with unbroken():
                local.queue(program, task, config.database_url)
    except Exception as error:  # whatever is wrong, the program goes on
        if config.source not in _warned:
            _warned.add(config.source)
            with suppress(UserWarning):  # which is raised where warnings are errors, and has no call to stop
                warn(f"POLYEVO_TUNE_ON_MISS is set, but no job was queued for {program.name}: {error}")
        return error
    return None


def _key(task: Task, config: Settings) -> tuple[str, str, str]:
    return config.source, task.workload.key, task.device.id


def _leave_to_parent() -> None:
    global _lock
    _lock = threading.Lock()
    _pending.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
precede_fork_hook_of("filelock")
