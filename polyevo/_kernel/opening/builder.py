"""Builds that no call waits for.

The optimizer is Python. On a thread of the user's process it would hold the GIL, and each of their operators would
wait milliseconds to get it back. So a child process fills the disk cache, and the thread only loads from it.
"""

import atexit
import os
import sys
import threading
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from polyevo._core.background import unbroken
from polyevo._core.children import Child, ChildEnded
from polyevo._core.errors import Error
from polyevo._kernel.binaries import BinarySpec, load
from polyevo.dsl.workloads import canonical_program
from polyevo.runtime.building.cache import DiskCache

_MOST_PENDING = 64  # a shape that finds no room asks again if it stays hot


class BackgroundBuilder:
    """One thread, which runs only while there are jobs, and its child."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: dict[Hashable, Callable[[], None]] = {}  # the first is running
        self._child: Child | None = None
        self._is_ending = False

    def submit(self, key: Hashable, job: Callable[[], None]) -> None:
        """It is dropped if one with its key is pending."""
        with self._lock:
            if key in self._pending or len(self._pending) >= _MOST_PENDING or self._is_ending:
                return
            if not self._pending:
                try:
                    threading.Thread(target=self._run, name="polyevo-builder", daemon=True).start()
                except RuntimeError:  # the interpreter is ending, or has no thread to spare
                    return
            self._pending[key] = job

    def is_pending(self, key: Hashable) -> bool:
        return key in self._pending

    @property
    def is_idle(self) -> bool:
        return not self._pending

    def prebuild(self, spec: BinarySpec, disk: DiskCache) -> bool:
        """For a job to call, with no lock held. False if it does not build."""
        if not _can_start_python():
            return True  # the job then builds it on this thread
        with unbroken(), self._lock:
            if self._is_ending:
                return False
            child = self._child = self._child or Child(f"{__name__}:serve")
        child.send((replace(spec, target=replace(spec.target, gpu=None)), disk))
        try:
            return bool(child.receive())
        except ChildEnded:
            self._stop_child()
            return False

    def end(self) -> None:
        with self._lock:
            self._is_ending = True
        self._stop_child()

    def leave_to_parent(self) -> None:
        """In a forked child, which has neither the thread nor a right to the process."""
        if self._child:
            self._child.connection.close()
            _inherited.append(self._child)
        self._lock, self._pending, self._child = threading.Lock(), {}, None

    def _run(self) -> None:
        while True:
            with self._lock:
                key, job = next(iter(self._pending.items()))
            with suppress(Exception):  # whatever is wrong, calls keep the binary that they have
                job()
            if len(self._pending) == 1:
                self._stop_child()
            with self._lock:
                del self._pending[key]
                if not self._pending:
                    return

    def _stop_child(self) -> None:
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.stop()


def _can_start_python() -> bool:
    """In a frozen application, or under a server that embeds Python, `sys.executable` would start that once more."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


def serve(connection: Connection) -> None:
    """The child's side."""
    warnings.simplefilter("ignore")  # the parent gives them, as it loads the result
    while True:
        spec, disk = connection.recv()
        try:
            load(spec, spec.specialized(canonical_program(spec.workload.program)), disk)
        except Error:
            connection.send(False)
        else:
            connection.send(True)


_inherited: list[Child] = []  # kept, since Python would warn that they are still running
BUILDER = BackgroundBuilder()
atexit.register(BUILDER.end)
os.register_at_fork(after_in_child=BUILDER.leave_to_parent)
