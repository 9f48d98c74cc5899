"""An object that lives in a process of its own, where a crash or a hang costs one call."""

import contextlib
import ctypes
import errno
import math
import os
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal, get_args

from polyevo._core.children import Child, ChildEnded
from polyevo._core.cores import allowed_processors
from polyevo._core.errors import Error
from polyevo.runtime.building.scratch import NO_ROOM, OutOfSpace
from polyevo.tuner.measure.contention import is_watched, seconds_run
from polyevo.tuner.measure.measurer import Obstacle

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.1
_SHORTAGES = (*NO_ROOM, errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE)


class Lost(Exception):
    """A call that gave no answer. The next one starts a fresh process.

    `doubt` is what the machine may have done to cause it, where only a second attempt can tell.
    """

    def __init__(
        self,
        status: Literal["rejected", "crashed", "timeout", "failed"] | Obstacle,
        message: str,
        doubt: Obstacle | None = None,
    ) -> None:
        super().__init__(status, message, doubt)
        self.status = status
        self.message = message
        self.doubt = doubt

    @property
    def is_blocked(self) -> bool:
        return self.status in get_args(Obstacle)

    def excused(self) -> "Lost":
        """The same, laid to the machine if it may be to blame."""
        return Lost(self.doubt, f"The machine failed a process of the tuner's: {self.message}.") if self.doubt else self


def shortage(cause: object) -> Lost:
    return Lost("shortage", f"The machine is short of disk, memory, open files or processes: {cause}.")


class Cancelled(Exception):
    """The caller stopped waiting."""


class Sandbox:
    """Calls the methods of `factory()`, one at a time. The child ends with the thread that started it."""

    def __init__(self, factory: Callable[[], object], environment: dict[str, str]) -> None:
        self._factory = factory
        self._environment = environment
        self._child: Child | None = None
        self._limit = self._deadline = math.inf
        self._ran = 0.0  # by the child, before the present call
        self._processors = allowed_processors()

    @property
    def is_running(self) -> bool:
        return self._child is not None

    @property
    def is_busy(self) -> bool:
        return self._deadline < math.inf

    def send(self, method: str, *arguments: object, limit: float) -> None:
        """Start a call that may take `limit` seconds. Raises Lost where no process can be started."""
        if self.is_busy:
            self.stop()  # nobody wants the earlier answer any more
        child = self.start()
        self._limit, self._deadline, self._ran = limit, time.monotonic() + limit, seconds_run(child.pid)
        child.send((method, arguments))

    def receive(self) -> Any:
        """The answer, once `finished` has named this sandbox. Raises Lost, or the call's own polyevo.Error."""
        assert self._child is not None
        if not self._child.has_news():
            self.stop()
            raise Lost("timeout", f"it took more than {self._limit:.3g} s")
        try:
            is_error, answer = self._child.receive()
        except ChildEnded:
            length = time.monotonic() - (self._deadline - self._limit)
            was_starved = is_watched() and seconds_run(self._child.pid) - self._ran < length / 2
            status, has_hung = self._child.reap(), self._child.has_hung
            self.stop()
            if has_hung:
                raise Lost("timeout", "its process stood still, stopped by a signal", "busy") from None
            raise _cause_of_death(status, was_starved) from None
        self._deadline = math.inf
        if is_error:
            self.stop()
            raise answer
        return answer

    def call(self, method: str, *arguments: object, limit: float, cancel: threading.Event | None = None) -> Any:
        self.send(method, *arguments, limit=limit)
        finished([self], cancel)
        return self.receive()

    def stop(self) -> None:
        """End the process, and any that it started."""
        if self._child is not None:
            self._child.stop()
        self._child, self._deadline = None, math.inf

    def start(self) -> Child:
        """Start the process, unless it is running. `send` does so too."""
        if self._child is None:
            try:
                self._child = Child(f"{__name__}:serve", os.getpid(), self._processors, environment=self._environment)
            except OSError as error:
                if error.errno in _SHORTAGES:
                    raise shortage(f"no process could be started ({error.strerror})") from None
                raise
            self._child.send(self._factory)
        return self._child


def finished(busy: Sequence[Sandbox], cancel: threading.Event | None, until: float = math.inf) -> list[Sandbox]:
    """Wait for some of these to answer, die or run out of time. Gives none once the monotonic clock passes `until`."""
    connections = {sandbox._child.connection: sandbox for sandbox in busy if sandbox._child}
    while not (cancel and cancel.is_set()):
        ready = wait(list(connections), _POLL_SECONDS)
        now = time.monotonic()
        for child in filter(None, (sandbox._child for sandbox in busy)):
            child.kill_if_frozen()
        done = [
            sandbox for connection, sandbox in connections.items() if connection in ready or now > sandbox._deadline
        ]
        if done or now > until:
            return done
    raise Cancelled


def _cause_of_death(status: int, was_starved: bool) -> Lost:
    match -status:
        case signal.SIGALRM:
            return Lost(
                "timeout", "it ran far longer than the default, and was stopped", "busy" if was_starved else None
            )
        case signal.SIGSEGV | signal.SIGBUS:
            return Lost("crashed", "segmentation fault: it wrote to an input, or went outside its tensors")
        case signal.SIGKILL:
            return Lost("crashed", "it was killed, perhaps for want of memory", "shortage")
    if status > 0:  # no kernel exits, but OpenMP does if it gets no threads, and Python if it cannot open its files
        return shortage(f"a process of the tuner's exited with status {status}, for the cause on the standard error")
    return Lost("crashed", f"it died: {signal.strsignal(-status)}")


def serve(connection: Connection, parent: int, processors: Collection[int]) -> None:
    """The child's main loop."""
    _detach_from(parent)
    if sys.platform == "linux":  # the thread that started this process may have been bound to one of them
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, processors)
    target, factory = None, connection.recv()
    while True:
        method, arguments = connection.recv()
        try:
            target = target or factory()
            answer = False, getattr(target, method)(*arguments)
        except Exception as error:
            answer = True, _for_parent(error)
        connection.send(answer)


def _for_parent(error: Exception) -> Exception:
    if isinstance(error, OutOfSpace):
        return Lost("shortage", str(error))
    if isinstance(error, Error | Lost):
        return error
    if isinstance(error, MemoryError):
        return Lost("rejected", "it needs more memory than there is")
    if isinstance(error, OSError) and error.errno in _SHORTAGES:
        return shortage(error.strerror)
    return Lost("failed", traceback.format_exc(limit=-3))


def _detach_from(parent: int) -> None:
    """Die with the parent, and before it where memory runs out; leave no core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")
    if os.getppid() != parent:
        sys.exit(1)
