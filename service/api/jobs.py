"""Following and cancelling jobs."""

from anyio import to_thread
from fastapi import APIRouter, HTTPException
from sqlalchemy import Connection

from polyevo.service.api import problems
from polyevo.service.api.context import PAGE_SIZE, After, Limit, TheService, page
from polyevo.service.documents import Job, Page, State, TrialDocument
from polyevo.service.store import jobs

router = APIRouter(prefix="/jobs", tags=["jobs"])

_UNKNOWN = problems.documented({404: "There is no such job."})


@router.get("")
def list_jobs(
    service: TheService,
    after: After = None,
    limit: Limit = PAGE_SIZE,
    state: State | None = None,
    kernel_id: str | None = None,
) -> Page[Job]:
    """Newest first."""
    with service.database.read() as connection:
        return page(jobs.list_jobs(connection, after, limit + 1, state, kernel_id), limit)


@router.get("/{job_id}", responses=_UNKNOWN)
def get_job(job_id: str, service: TheService) -> Job:
    """What a job was asked for, and how it stands."""
    with service.database.read() as connection:
        return _known_job(connection, job_id)


@router.get("/{job_id}/trials", responses=_UNKNOWN)
def list_trials(job_id: str, service: TheService, after: After = None, limit: Limit = PAGE_SIZE) -> Page[TrialDocument]:
    """Oldest first. A trial's cursor is its number, so `after` also fetches only what is new."""
    with service.database.read() as connection:
        found = jobs.list_trials(connection, _known_job(connection, job_id).id, after, limit + 1)
    return page([(trial.number, TrialDocument.model_validate(trial)) for trial in found], limit)


@router.post("/{job_id}/cancel", responses=_UNKNOWN)
async def cancel_job(job_id: str, service: TheService) -> Job:
    """End a job and keep its best so far. One that is running takes a moment; one that has ended stays as it is."""

    def cancel() -> Job:
        with service.database.write() as connection:
            jobs.cancel(connection, job_id)
            return _known_job(connection, job_id)

    return await to_thread.run_sync(cancel, limiter=service.writers)


def _known_job(connection: Connection, job_id: str) -> Job:
    job = jobs.find(connection, job_id)
    if job is None:
        raise HTTPException(404, f"there is no job {job_id!r}")
    return job
