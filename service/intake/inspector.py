"""The server's side of `checks`: a child process that checks submissions, one at a time and within a limit."""

import signal
import threading
from dataclasses import dataclass
from typing import Any

from polyevo._core.children import Child, ChildEnded
from polyevo._core.records import Device, Workload
from polyevo.service.documents import Genes, Output, Problem, VariantDocument
from polyevo.service.intake.submission import Submission
from polyevo.service.results import Best
from polyevo.tuner.advisor.report import Report
from polyevo.tuner.trials import Weighted

INSPECTION_SECONDS = 30.0
_START_SECONDS = 60.0  # before the child's own alarm is set


@dataclass(frozen=True)
class Inspected:
    name: str
    text: str  # the def as it was written
    workload: Workload
    pin: Genes
    weights: tuple[Weighted, ...]
    outputs: list[Output]
    warnings: list[str]
    report: Report
    variant: VariantDocument | None  # for the modes that store nothing
    options: Genes | None  # these two for "compile_only"
    source: str | None


@dataclass(frozen=True)
class AboutVariant:
    """Asks which variant a call runs, given what is stored for it."""

    source: str  # the answer has its names
    workload: Workload
    best: Best | None


class Inspector:
    def __init__(
        self, seconds: float = INSPECTION_SECONDS, answerer: str = "polyevo.service.intake.checks:answer"
    ) -> None:
        """`answerer` names the function that the child calls for each question."""
        self._seconds, self._answerer = seconds, answerer
        self._turn = threading.Lock()
        self._child: Child | None = None

    def start(self) -> Child:
        """Have the child ready. The first inspection does this too, and so does the one after a child's death."""
        if self._child is None or self._child.status is not None:
            self.close()
            self._child = Child("polyevo.service.intake.answering:serve", self._answerer, self._seconds)
        return self._child

    def inspect(self, submission: Submission, device: Device) -> Inspected | Problem:
        answer: Inspected | Problem = self.ask(submission, device)
        return answer

    def ask(self, *question: object) -> Any:
        """What the answerer gives for these arguments, or else a Problem."""
        with self._turn:
            child = self.start()
            child.send(question)
            try:
                return child.receive(self._seconds + _START_SECONDS)
            except ChildEnded:
                status = child.reap()
        if child.has_hung:
            return Problem.of(503, "the process that checks programs hung, and has been replaced; try again")
        if status == -signal.SIGALRM:
            return Problem.of(422, f"the program takes more than {self._seconds:g} s to analyse; split it into parts")
        return Problem.of(422, f"polyevo cannot process this program: its analysis ended with status {status}")

    def close(self) -> None:
        if self._child:
            self._child.stop(grace=1)
