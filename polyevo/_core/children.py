"""A function of ours in a process of its own, and the connection to it.

The child is a plain subprocess: `multiprocessing` would run the user's script again, and is refused to daemons.
"""

import math
import os
import pkgutil
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from polyevo._core.deadlines import scaled
from polyevo._core.forks import no_fork

# The child sees the parent's import path, and nothing of the folder that it happens to start in.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[3:]; from polyevo._core.children import run; run()"
_EXIT_SECONDS = 1.0  # from the end of the connection to that of the process
_FROZEN_SECONDS = scaled(10)  # for which a signal may keep it stopped
_SEND_SECONDS = 60  # for which it may leave a long message unread
_POLL_SECONDS = 0.5


class ChildEnded(Exception):
    """No message will come. The child's `status` tells why."""


class Child:
    """Runs `function(connection, *arguments)`, where `function` is named as "module:name". Messages are pickled.

    The function should return once its connection ends, so that it does not outlive a parent that is killed.
    """

    def __init__(self, function: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        with no_fork():  # a fork's child would hold the pipe open, and hide the death of this one
            self.connection, theirs = Pipe()
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _BOOTSTRAP, function, str(theirs.fileno()), *map(str, sys.path)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            with socket.socket(fileno=os.dup(self.connection.fileno())) as ours:
                ours.setblocking(True)  # whatever the program's default timeout
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _SEND_SECONDS, 0))
        self.pid = self._process.pid
        self.has_hung = False  # and was killed for that
        self._frozen, self._watched = 0.0, time.monotonic()
        self.send(arguments)

    @property
    def status(self) -> int | None:
        """None while it runs, and the negated signal if one ended it."""
        return self._process.poll()

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` tells that it has ended
            try:
                self.connection.send(message)
            except BlockingIOError:
                self._kill_as_hung()

    def receive(self, seconds: float = math.inf) -> Any:
        """Wait for the next message. Raises ChildEnded, after which the child is to be stopped.

        One that is frozen, or sends nothing within `seconds`, is killed.
        """
        deadline = time.monotonic() + seconds
        try:
            while not self.connection.poll(_POLL_SECONDS):
                self.kill_if_frozen()
                if self.has_hung or time.monotonic() > deadline:
                    self._kill_as_hung()
                    raise ChildEnded
            return self.connection.recv()
        except (EOFError, OSError):
            raise ChildEnded from None

    def has_news(self) -> bool:
        """Whether `receive` would not wait."""
        return self.connection.poll()

    def kill_if_frozen(self) -> None:
        """For whoever waits to call again and again. A time in which this process was stopped too does not count."""
        is_stopped, now = False, time.monotonic()
        with suppress(ChildProcessError, AttributeError):  # it has ended, or the system cannot tell
            is_stopped = os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
        self._frozen = self._frozen + min(now - self._watched, 2 * _POLL_SECONDS) if is_stopped else 0
        self._watched = now
        if self._frozen > _FROZEN_SECONDS:
            self._kill_as_hung()

    def terminate(self) -> None:
        """Send it SIGTERM, and do not wait."""
        self._process.terminate()

    def stop(self, grace: float = 0) -> int:
        """Kill it with all that it started, and give its status. `grace` seconds of SIGTERM come first."""
        if not self.connection.closed:
            if grace:
                self._process.terminate()
                self._wait(grace)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self.connection.close()
        return self._process.wait()

    def reap(self) -> int:
        """Stop one that has ended its connection, and give the status that it ended with."""
        self._wait(_EXIT_SECONDS)
        return self.stop()

    def _kill_as_hung(self) -> None:
        self.has_hung = True
        self._process.kill()

    def _wait(self, seconds: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)


def run() -> None:
    """The child's side. The parent may have had its signals ignored or blocked, which a child inherits."""
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    connection = Connection(int(sys.argv[2]))
    with suppress(EOFError, ConnectionError):  # the parent has gone
        pkgutil.resolve_name(sys.argv[1])(connection, *connection.recv())
