"""Runs steps side by side while they check and compile, and then one at a time while they measure."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from benchmarks.gpu.steps import Step

_READY_FILE = "BENCHMARK_READY_FILE"
_POLL_SECONDS = 0.05
_LAST_WORDS_SECONDS = 2  # after Ctrl-C, in which pytest prints the failures so far


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "FAILED", "skipped", "unfinished"]
    seconds: float  # less those that it waited for its turn
    output: str


def await_turn() -> None:
    """A step calls this once, before it measures. It returns when all the other steps are asleep or have ended."""
    if path := os.environ.pop(_READY_FILE, None):
        Path(path).touch()
        if not sys.stdin.readline():
            sys.exit("The check ended before this step's turn.")


def run_in_turns(
    steps: Sequence[Step], seconds: float, folder: Path, environment: Mapping[str, str]
) -> Iterator[tuple[Step, Outcome]]:
    """All end within `seconds`. One may use the time that earlier ones left, but not the turn of a later one."""
    end = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        processes = [_Process(step, folder, environment, stack) for step in steps]
        busy, ready = list(processes), []

        def spare_seconds() -> float:
            return end - _LAST_WORDS_SECONDS - sum(each.step.turn_seconds for each in ready) - time.monotonic()

        while busy and spare_seconds() > 0:
            time.sleep(_POLL_SECONDS)
            for process in [each for each in busy if each.is_ready() or each.has_ended()]:
                busy.remove(process)
                process.stop_clock()
                if process.has_ended():
                    yield process.step, process.outcome()
                else:
                    ready.append(process)
        yield from _cut_short(busy, end)
        for process in sorted(ready, key=processes.index):
            deadline = time.monotonic() + process.step.turn_seconds + max(spare_seconds(), 0)
            ready.remove(process)
            if process.take_turn(min(deadline, end - _LAST_WORDS_SECONDS)):
                yield process.step, process.outcome()
            else:
                yield from _cut_short([process], end)


def _cut_short(processes: Sequence["_Process"], end: float) -> Iterator[tuple[Step, Outcome]]:
    deadline = min(time.monotonic() + _LAST_WORDS_SECONDS, end)
    for process in processes:
        process.stop_clock()
        process.signal(signal.SIGINT)
    for process in processes:
        process.ends_by(deadline)
        yield process.step, replace(process.outcome(), status="unfinished")


class _Process:
    def __init__(self, step: Step, folder: Path, environment: Mapping[str, str], stack: contextlib.ExitStack) -> None:
        self.step, self._seconds, self._started = step, 0.0, time.monotonic()
        self._scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="polyevo-step-")))
        with (self._scratch / "output").open("w") as output, (self._scratch / "errors").open("w") as errors:
            self._child = subprocess.Popen(
                step.command,
                cwd=folder,
                env={**environment, _READY_FILE: str(self._scratch / "ready"), "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                bufsize=0,
                process_group=0,
            )
        stack.enter_context(self._child)
        stack.callback(self.signal, signal.SIGKILL)

    def is_ready(self) -> bool:
        return (self._scratch / "ready").exists()

    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def ends_by(self, deadline: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(max(deadline - time.monotonic(), 0))
        return self.has_ended()

    def take_turn(self, deadline: float) -> bool:
        """Whether it ended in time."""
        self._started = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            self._child.stdin.write(b"\n")
        has_ended = self.ends_by(deadline)
        self.stop_clock()
        return has_ended

    def stop_clock(self) -> None:
        self._seconds += time.monotonic() - self._started
        self._started = time.monotonic()

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._child.pid, number)

    def outcome(self) -> Outcome:
        """What it left running is ended, so that the next step has the machine to itself."""
        self.signal(signal.SIGKILL)
        output, errors = ((self._scratch / name).read_text(errors="replace") for name in ("output", "errors"))
        is_tests = "pytest" in self.step.command
        if self._child.wait():
            return Outcome("FAILED", self._seconds, errors + output if is_tests else output + errors)
        return Outcome("skipped" if is_tests and " passed" not in output else "passed", self._seconds, output)
