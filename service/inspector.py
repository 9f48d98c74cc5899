"""The server's side of `inspection`: a child process that checks submissions, one at a time and within a limit."""

import signal
import subprocess
import threading
from contextlib import suppress

from pydantic import BaseModel, RootModel

from polyevo._core.records import Device, Workload
from polyevo.service import children
from polyevo.service.documents import Genes, Output, Problem
from polyevo.service.submission import Submission

INSPECTION_SECONDS = 30.0


class Question(BaseModel):
    submission: Submission
    device: Device
    seconds: float


class Inspected(BaseModel):
    name: str
    text: str  # the def as it was written
    workload: Workload
    pin: Genes
    outputs: list[Output]
    warnings: list[str]
    options: Genes | None  # these two for "compile_only"
    source: str | None


class Answer(RootModel[Inspected | Problem]):
    pass


class Inspector:
    def __init__(self, seconds: float = INSPECTION_SECONDS) -> None:
        self._seconds = seconds
        self._turn = threading.Lock()
        self._child: children.Child | None = None

    def start(self) -> children.Child:
        """Have the child ready. The first inspection does this too, and so does the one after a child's death."""
        if self._child is None or self._child.poll() is not None:
            self.close()
            self._child = children.start("polyevo.service.inspection", stdout=subprocess.PIPE)
        return self._child

    def inspect(self, submission: Submission, device: Device) -> Inspected | Problem:
        question = Question(submission=submission, device=device, seconds=self._seconds)
        with self._turn:
            child = self.start()
            assert child.stdin and child.stdout
            with suppress(BrokenPipeError):
                child.stdin.write(question.model_dump_json().encode() + b"\n")
                child.stdin.flush()
            if (line := child.stdout.readline()).endswith(b"\n"):
                return Answer.model_validate_json(line).root
            status = child.wait()
        if status == -signal.SIGALRM:
            return Problem.of(422, f"the program takes more than {self._seconds:g} s to analyse; split it into parts")
        return Problem.of(422, f"polyevo cannot process this program: its analysis ended with status {status}")

    def close(self) -> None:
        if child := self._child:
            child.terminate()  # it holds nothing that could be lost
            children.stop(child, grace=1)
            assert child.stdout
            child.stdout.close()
