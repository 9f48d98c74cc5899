"""The server's child processes. Each ends when its standard input closes, so none outlives a killed server."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

Child = subprocess.Popen[bytes]


def start(module: str, *arguments: str, stdout: int | None = None) -> Child:
    # -P keeps the current folder's modules from shadowing ours. A session of its own keeps Ctrl-C for the server.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stdout, start_new_session=True)


def stop(child: Child, grace: float) -> None:
    """Ask the child to end, and after `grace` seconds kill it with all that it started."""
    assert child.stdin
    with suppress(BrokenPipeError):
        child.stdin.close()
    try:
        child.wait(grace)
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
