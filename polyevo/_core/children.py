"""A function of ours in a process of its own, and the connection to it.

The child is a plain subprocess: `multiprocessing` would run the user's script again, and is refused to daemons.
"""

import os
import pkgutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from polyevo._core.forks import no_fork

# The child sees the parent's import path, and nothing of the folder that it happens to start in.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[3:]; from polyevo._core.children import run; run()"
_EXIT_SECONDS = 1.0  # from the end of the connection to that of the process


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
        self.pid = self._process.pid
        self.send(arguments)

    @property
    def status(self) -> int | None:
        """None while it runs, and the negated signal if one ended it."""
        return self._process.poll()

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` tells that it has ended
            self.connection.send(message)

    def receive(self) -> Any:
        """Wait for the next message. Raises ChildEnded, after which the child is to be stopped."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            raise ChildEnded from None

    def has_news(self) -> bool:
        """Whether `receive` would not wait."""
        return self.connection.poll()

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
