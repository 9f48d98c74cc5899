"""The application: its routes, guard, problems and OpenAPI document."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.middleware.gzip import GZipMiddleware

from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo.service import documents
from polyevo.service.api import best, jobs, kernels, metrics, models, problems, regions, workers
from polyevo.service.api.context import PAGE_SIZE, Limit, Service, TheService
from polyevo.service.api.guard import RequestGuard, Tokens
from polyevo.service.api.lull import Lull
from polyevo.service.api.tally import MissTally
from polyevo.service.dashboard import routes as dashboard
from polyevo.service.dashboard.files import is_public
from polyevo.service.store import catalog, misses
from polyevo.service.store.database import Database

_WORTH_COMPRESSING = 2**14  # bytes
_COMMON_PROBLEMS = {
    401: "The server has a token, and the request lacks it.",
    403: "A read token on a change; or, where the server has no token, another account, a proxy or another site.",
    422: "A parameter does not fit.",
    429: "Too many requests, or too many are waiting. Try again after `Retry-After` seconds.",
    503: "The database cannot be reached.",
}

router = APIRouter(tags=["server"])


@router.get("/devices")
def list_devices(service: TheService) -> documents.Page[documents.DeviceDocument]:
    """All that have or had a worker, a job or a result. There is only one page."""
    with service.database.read() as connection:
        items = [documents.DeviceDocument.model_validate(device) for device in catalog.list_devices(connection)]
    return documents.Page(items=items, next=None)


@router.get("/misses", tags=["kernels"])
def list_misses(
    service: TheService, kernel_id: str | None = None, limit: Limit = PAGE_SIZE
) -> documents.Page[documents.Miss]:
    """What lookups of known kernels asked for and did not find, the most wanted first. There is only one page."""
    with service.database.read() as connection:
        return documents.Page(items=misses.most_wanted(connection, kernel_id, limit), next=None)


def create_app(
    database: Database, host: Device, tokens: Tokens, account: int | None = None, hush_file: Path | None = None
) -> FastAPI:
    """The HTTP interface alone. Its jobs wait in the database for a worker.

    With no tokens, it answers only sockets of the uid `account`. That is None for requests made in this process.
    By `hush_file`, from `hush.listen`, it learns when a search is timing on this machine.
    """
    has_fleet = settings().broker_url is not None
    if not has_fleet:
        with database.write() as connection:
            catalog.add_device(connection, host)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        lull = Lull(hush_file)
        service = app.state.service = Service(database, host, MissTally(database, lull), has_fleet, lull)
        with closing(service.checks.inspector), closing(service.compilations.inspector), service.misses.flushing():
            service.checks.inspector.start()
            yield

    app = FastAPI(
        title="polyevo",
        summary="Tunes tensor comprehensions, and serves the best options for each workload and device.",
        version=version("polyevo"),
        lifespan=lifespan,
        responses=problems.documented(_COMMON_PROBLEMS),
        generate_unique_id_function=lambda route: route.name,
        docs_url=None,  # FastAPI's pages would run scripts from another site, with this server's origin
        redoc_url=None,
    )
    for routes in best.router, kernels.router, jobs.router, regions.router, models.router, workers.router, router:
        app.include_router(routes)
    dashboard.install(app)
    app.add_middleware(GZipMiddleware, minimum_size=_WORTH_COMPRESSING, compresslevel=1)
    app.add_middleware(RequestGuard, tokens=tokens, account=account, is_public=is_public)
    metrics.install(app, database)  # after the guard, so that it counts what that refuses
    problems.install(app)
    _complete_openapi(app)
    return app


def _complete_openapi(app: FastAPI) -> None:
    """Add what FastAPI cannot see: the problems' schema and the guard's tokens. It keeps the document that it made."""
    document = app.openapi()
    document["components"]["schemas"]["Problem"] = documents.Problem.model_json_schema()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"token": []}]
