"""The server's side of `checks`: a child process that checks submissions, one at a time and within a limit."""

import signal
import subprocess
import threading
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel, RootModel

from polyevo._core.records import Device, Workload
from polyevo.service import children
from polyevo.service.documents import Genes, Output, Problem
from polyevo.service.intake.submission import Submission
from polyevo.tuner.advisor.report import Report

INSPECTION_SECONDS = 30.0

Result = TypeVar("Result")


class Timed(BaseModel):
    """Any question to a child, which ends if it has no answer in time."""

    seconds: float


class Question(Timed):
    submission: Submission
    device: Device


class Inspected(BaseModel):
    name: str
    text: str  # the def as it was written
    workload: Workload
    pin: Genes
    outputs: list[Output]
    warnings: list[str]
    report: Report
    options: Genes | None  # these two for "compile_only"
    source: str | None


class Answer(RootModel[Inspected | Problem]):
    pass


class Inspector:
    def __init__(self, seconds: float = INSPECTION_SECONDS, module: str = "polyevo.service.intake.checks") -> None:
        """`module` is the child's, and answers through `checks.serve`."""
        self.seconds = seconds
        self._module = module
        self._turn = threading.Lock()
        self._child: children.Child | None = None

    def start(self) -> children.Child:
        """Have the child ready. The first inspection does this too, and so does the one after a child's death."""
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._child = children.start(self._module, stdout=subprocess.PIPE)
        return self._child

    def inspect(self, submission: Submission, device: Device) -> Inspected | Problem:
        return self.ask(Question(submission=submission, device=device, seconds=self.seconds), Answer)

    def ask(self, question: Timed, answer: type[RootModel[Result]]) -> Result | Problem:
        with self._turn:
            child = self.start()
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError):
                child.stdin.write(question.model_dump_json().encode() + b"\n")
                child.stdin.flush()
            if (line := child.stdout.readline()).endswith(b"\n"):
                return answer.model_validate_json(line).root
            status = child.wait()
        if status == -signal.SIGALRM:
            return Problem.of(422, f"the program takes more than {self.seconds:g} s to analyse; split it into parts")
        return Problem.of(422, f"polyevo cannot process this program: its analysis ended with status {status}")

    def close(self) -> None:
        if child := self._child:
            child.terminate()  # it holds nothing that could be lost
            children.stop(child, grace=1)
            assert child.stdout
            child.stdout.close()
