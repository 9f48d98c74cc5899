"""The client of a server's jobs. The lookup that a call makes is in `remote`."""

import time
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from pydantic import BaseModel, ValidationError

from polyevo._core.errors import ArgumentError, Error, Position, ProgramError
from polyevo._core.records import Workload
from polyevo._lookup.bodies import submission
from polyevo._lookup.endpoint import Endpoint
from polyevo._lookup.errors import ServerError, ServerUnavailable
from polyevo.dsl.program import Program
from polyevo.service import documents
from polyevo.service.documents import Health, Job, Page, Problem, Receipt, as_stored
from polyevo.tuner.trials import Observer, Task, Trial, Tuning

_TIMEOUT = 90.0  # a submission may wait for the analysis of others
_LONGEST_SUBMISSION = 600.0  # at a server that is in health, and waits for an import to end
_POLL_SECONDS = 0.2
_BUSY_SECONDS = 1.0
_PAGE_SIZE = 1000
_MOST_BYTES = 2**28

_Document = TypeVar("_Document", bound=BaseModel)


class _Busy(ServerUnavailable):
    """The server has too many requests or jobs just now."""


class Client:
    """Raises ProgramError and ArgumentError for what the server refuses, and ServerError for its own faults."""

    def __init__(self, url: str, token: str | None = None, patience: float = 60) -> None:
        """`patience` is how many seconds to wait for a server that is busy, or that has gone during a job."""
        self._server, self._patience = Endpoint(url, token), patience

    def tune(self, program: Program, task: Task, *, retune: bool = False, observer: Observer | None = None) -> Tuning:
        """Submit the task and follow its job. Ctrl-C cancels a job that this call started, and keeps its best."""
        receipt = self.submit(program, task, retune=retune)
        if receipt.job_id is None:
            raise self._server.nonsense(200)
        try:
            tuning = self.follow(receipt.job_id, observer, task.workload)
        except KeyboardInterrupt:
            if receipt.joined or receipt.best:
                return self.job(receipt.job_id).tuning(self.trials(receipt.job_id), task.workload)
            self.cancel(receipt.job_id)
            tuning = self.follow(receipt.job_id, observer, task.workload)
            return replace(tuning, stop="interrupted") if tuning.stop == "cancelled" else tuning
        return as_stored(tuning) if receipt.best else tuning

    def submit(self, program: Program, task: Task, *, retune: bool = False) -> Receipt:
        """Waits for a server that is busy, but not for one that has gone."""
        body, started = submission(program, task) | {"retune": retune}, time.monotonic()
        while True:
            sent = time.monotonic()
            try:
                return self._request(Receipt, "POST", "/kernels", body=body)
            except _Busy:
                if time.monotonic() > started + self._patience:
                    raise
            except ServerUnavailable:
                if not sent + _TIMEOUT <= time.monotonic() <= started + _LONGEST_SUBMISSION:
                    raise
                self.health()  # the next attempt joins the job, should this one still make it
            time.sleep(_BUSY_SECONDS)

    def follow(self, job_id: str, observer: Observer | None = None, workload: Workload | None = None) -> Tuning:
        """Wait for the job to end, through a restart of the server if need be. A range needs its `workload`."""
        last_seen = time.monotonic()
        while True:
            try:
                job = self.job(job_id)
                if job.state == "failed":
                    raise Error(f"The tuning job failed on the server: {job.error}")
                if job.has_ended:
                    return job.tuning(self.trials(job_id), workload)
            except ServerUnavailable as error:
                if time.monotonic() - last_seen > self._patience:
                    raise ServerError(f"{error} Job {job_id} goes on when the server is back.") from None
            else:
                last_seen = time.monotonic()
                if observer:
                    observer(job.progress())
            time.sleep(_POLL_SECONDS)

    def health(self) -> Health:
        return self._request(Health, "GET", "/healthz")

    def job(self, job_id: str) -> Job:
        return self._request(Job, "GET", _job_path(job_id))

    def cancel(self, job_id: str) -> Job:
        return self._request(Job, "POST", f"{_job_path(job_id)}/cancel")

    def trials(self, job_id: str) -> list[Trial]:
        found: list[Trial] = []
        cursors = [""]
        while True:
            query = urlencode({"after": cursors[-1], "limit": _PAGE_SIZE})
            page = self._request(Page[documents.TrialDocument], "GET", f"{_job_path(job_id)}/trials?{query}")
            found += [trial.trial() for trial in page.items]
            if page.next is None:
                return found
            if page.next in cursors or not page.items:
                raise self._server.nonsense(200)
            cursors.append(page.next)

    def _request(self, kind: type[_Document], method: str, target: str, body: Any = None) -> _Document:
        response = self._server.request(method, target, _TIMEOUT, body=body, most_bytes=_MOST_BYTES)
        try:
            if 200 <= response.status < 300:
                return kind.model_validate_json(response.body)
            failure = self._error(Problem.model_validate_json(response.body), body)
        except ValidationError:
            failure = self._server.nonsense(response.status)
        if response.status == 429:
            raise _Busy(*failure.args)
        raise ServerUnavailable(*failure.args) if response.status in (502, 503, 504) else failure

    def _error(self, problem: Problem, body: Any) -> Error:
        if body and problem.line and problem.column:
            text = "".join(body["source"].splitlines()[problem.line - 1 : problem.line])
            message = problem.detail.removeprefix(f"line {problem.line}, column {problem.column}: ")
            return ProgramError(message, Position(problem.line, min(problem.column, len(text) + 1), text), problem.cure)
        if problem.status in (413, 422):
            return ArgumentError(f"The server at {self._server} refused the request: {problem.detail}")
        return self._server.refusal(problem.status, problem.detail)


def _job_path(job_id: str) -> str:
    return f"/jobs/{quote(job_id, safe='')}"
