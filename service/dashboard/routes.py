"""The routes that only the page uses. They are private: OpenAPI omits them, and any release may change them."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Body, FastAPI, HTTPException, Path, Query, Request, Response
from pydantic import BaseModel, StrictStr
from sqlalchemy import Connection

from polyevo.service.api import problems
from polyevo.service.api.context import Service, TheService
from polyevo.service.api.kernels import known_kernel
from polyevo.service.dashboard import files, listings
from polyevo.service.dashboard.explanations import Explanations
from polyevo.service.dashboard.questions import (
    AboutAlgorithm,
    AboutRange,
    AboutText,
    AboutTrial,
    AboutWorkload,
    Subject,
)
from polyevo.service.documents import Page, Problem
from polyevo.service.store import jobs, peaks
from polyevo.service.store.database import now
from polyevo.tuner.trials import Task, Trial

_MOST_ROWS = 100
_NO_NUL = r"^[^\x00]*$"  # which PostgreSQL refuses

Id = Annotated[str, Path(pattern=_NO_NUL)]
Number = Annotated[int, Path(ge=0, lt=2**31)]
Words = Annotated[str, Query(max_length=200, pattern=_NO_NUL)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Rows = Annotated[int, Query(ge=1, le=_MOST_ROWS)]


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    explanations = app.state.explanations = Explanations()
    with closing(explanations.inspector):
        yield


router = APIRouter(prefix=files.PREFIX, lifespan=_lifespan)


def install(app: FastAPI) -> None:
    for routes in files.router, router:
        app.include_router(routes, include_in_schema=False)


@router.api_route("/token", methods=["GET", "POST"], status_code=204)
async def try_token() -> None:
    """The guard's answer tells whether a token reads, or writes."""


@router.get("/overview")
def get_overview(service: TheService, request: Request) -> Response:
    with service.database.read() as connection:
        return _polled(listings.overview(connection), connection, request)


@router.get("/devices")
def list_devices(service: TheService, request: Request) -> Response:
    """The one that a submission gets by default comes first."""
    with service.database.read() as connection:
        usual = None
        with suppress(HTTPException):  # a fleet may have no default
            usual = service.find_device(connection, None)
        devices = sorted(listings.list_devices(connection), key=lambda device: not usual or device.id != usual.id)
        return _polled(Page(items=devices, next=None), connection, request)


@router.post("/devices/{device_id}/forget-peaks", status_code=204)
def forget_peaks(device_id: Id, service: TheService) -> None:
    """Its worker measures them again when it is next idle."""
    with service.database.write() as connection:
        peaks.forget(connection, device_id)


@router.get("/kernels")
def list_kernels(
    service: TheService,
    request: Request,
    search: Words = "",
    order: listings.Order = "newest",
    offset: Offset = 0,
    limit: Rows = _MOST_ROWS,
) -> Response:
    with service.database.read() as connection:
        return _polled(listings.list_kernels(connection, search, order, offset, limit), connection, request)


@router.get("/models")
def list_models(service: TheService, request: Request, offset: Offset = 0, limit: Rows = _MOST_ROWS) -> Response:
    with service.database.read() as connection:
        return _polled(listings.list_models(connection, offset, limit), connection, request)


@router.get("/jobs")
def list_jobs(
    service: TheService, request: Request, kernel: Words = "", offset: Offset = 0, limit: Rows = _MOST_ROWS
) -> Response:
    with service.database.read() as connection:
        return _polled(listings.list_jobs(connection, kernel, offset, limit), connection, request)


@router.get("/jobs/{job_id}")
def get_job(job_id: Id, service: TheService, request: Request, names: Words = "") -> Response:
    with service.database.read() as connection:
        if (job := jobs.find(connection, job_id)) is None:
            raise _unknown_job(job_id)
        if names:
            job = job.model_copy(update={"alias": names, "name": known_kernel(connection, job.kernel_id, names).name})
        return _polled(listings.described(connection, job), connection, request)


@router.post("/outline")
async def outline_text(source: Annotated[StrictStr, Body(embed=True)], request: Request) -> Response:
    return await _explained(AboutText(source=source), request)


@router.get("/kernels/{kernel_id}/outline")
async def outline_kernel(kernel_id: Id, service: TheService, request: Request, names: Words = "") -> Response:
    def subject(connection: Connection) -> Subject:
        return AboutText(source=known_kernel(connection, kernel_id, names).source)

    return await _explained_from(service, subject, request)


@router.get("/jobs/{job_id}/analysis")
async def analyze_job(job_id: Id, server: Words, service: TheService, request: Request, names: Words = "") -> Response:
    def subject(connection: Connection) -> Subject:
        about, task = _about(connection, job_id, names)
        return AboutWorkload(**about, pin=dict(task.pin), server=server, needs_token="authorization" in request.headers)

    return await _explained_from(service, subject, request)


@router.get("/jobs/{job_id}/work")
async def count_work(job_id: Id, service: TheService, request: Request, names: Words = "") -> Response:
    """At each size at which a range has been timed."""

    def subject(connection: Connection) -> Subject:
        return AboutRange(**_about(connection, job_id, names)[0], points=listings.timed_points(connection, job_id))

    return await _explained_from(service, subject, request)


@router.get("/jobs/{job_id}/trials/{number}/variant")
async def get_variant(job_id: Id, number: Number, service: TheService, request: Request, names: Words = "") -> Response:
    def subject(connection: Connection) -> Subject:
        return AboutAlgorithm(
            **_about(connection, job_id, names)[0], options=_trial(connection, job_id, number).options
        )

    return await _explained_from(service, subject, request)


@router.get("/jobs/{job_id}/trials/{number}/code")
async def get_code(job_id: Id, number: Number, service: TheService, request: Request, names: Words = "") -> Response:
    def subject(connection: Connection) -> Subject:
        about, trial = _about(connection, job_id, names)[0], _trial(connection, job_id, number)
        return AboutTrial(**about, options=trial.options, digest=trial.digest)

    return await _explained_from(service, subject, request)


def _polled(document: BaseModel, connection: Connection, request: Request) -> Response:
    """With no body where the page has it already. The store's clock comes along, since the browser's may be off."""
    body = document.model_dump_json().encode()
    headers = {"ETag": files.entity_tag(body), "Cache-Control": "no-store", "Polyevo-Time": repr(now(connection))}
    if request.headers.get("if-none-match") == headers["ETag"]:
        return Response(None, 304, headers)
    return Response(body, 200, headers, "application/json")


async def _explained(subject: Subject, request: Request) -> Response:
    explanations: Explanations = request.app.state.explanations
    answer = await explanations.of(subject)
    return problems.respond(answer) if isinstance(answer, Problem) else Response(answer, media_type="application/json")


async def _explained_from(service: Service, subject: Callable[[Connection], Subject], request: Request) -> Response:
    def read() -> Subject:
        with service.database.read() as connection:
            return subject(connection)

    return await _explained(await to_thread.run_sync(read), request)


def _about(connection: Connection, job_id: str, names: str) -> tuple[dict[str, Any], Task]:
    """What every question about a job has, and the job's task. `names` is an alias, in place of the job's own."""
    if (row := jobs.find_row(connection, job_id)) is None:
        raise _unknown_job(job_id)
    task = jobs.task_of(row)
    source = known_kernel(connection, task.workload.kernel_id, names or row.alias).source
    return {"source": source, "workload": task.workload, "device": task.device}, task


def _trial(connection: Connection, job_id: str, number: int) -> Trial:
    found = jobs.list_trials(connection, job_id, after=number - 1, limit=1)
    if not found or found[0].number != number:
        raise HTTPException(404, f"the job {job_id!r} has no trial {number}")
    return found[0]


def _unknown_job(job_id: str) -> HTTPException:
    return HTTPException(404, f"there is no job {job_id!r}")
