"""What an operator watches: `/healthz`, and `/metrics` for Prometheus."""

import time
from collections import Counter as Tally
from collections.abc import Iterator
from http import HTTPMethod
from importlib.metadata import version
from typing import get_args

from anyio import CapacityLimiter, move_on_after, to_thread
from fastapi import APIRouter, FastAPI
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection, func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from polyevo._core.settings import settings
from polyevo.service import fleet
from polyevo.service.api.context import PROMPT_SECONDS, TheService
from polyevo.service.documents import Health, State
from polyevo.service.results import StoreError
from polyevo.service.store import catalog, tables, workers
from polyevo.service.store.database import Database, now
from polyevo.service.workers.workforce import Unavailable


class _Exposition(PlainTextResponse):
    media_type = "text/plain; version=0.0.4; charset=utf-8"


def install(app: FastAPI, database: Database) -> None:
    """After all other middleware, so that the requests which that refuses are counted too."""
    standing, registry, router = _Standing(database), CollectorRegistry(), APIRouter(tags=["server"])
    registry.register(standing)
    ProcessCollector(registry=registry)
    probes, release = CapacityLimiter(2), version("polyevo")

    @router.get("/healthz", openapi_extra={"security": [{}]})
    async def get_health(service: TheService) -> Health:
        """Whether the server can read its database, and write to its broker if it has one. Needs no token."""
        await service.read_promptly(lambda connection: catalog.list_kernels(connection, after=None, limit=1))
        is_whole = not service.has_fleet
        if service.has_fleet:
            with move_on_after(PROMPT_SECONDS / 2):
                is_whole = bool(await to_thread.run_sync(standing.is_broker_up, abandon_on_cancel=True, limiter=probes))
        return Health(status="ok" if is_whole else "degraded", version=release)

    @router.get("/metrics", response_class=_Exposition)
    def get_metrics() -> _Exposition:
        """In Prometheus's text format. Requests are this server's own; the rest is the same on all of a database."""
        return _Exposition(generate_latest(registry))

    app.include_router(router)
    app.add_middleware(_Counting, registry=registry)


class _Standing(Collector):
    def __init__(self, database: Database) -> None:
        url = settings().broker_url
        self._database, self._broker = database, fleet.connect(url) if url else None

    def is_broker_up(self) -> bool | None:
        if self._broker is None:
            return None
        try:
            self._broker.probe()
        except Unavailable:
            return False
        return True

    def collect(self) -> Iterator[Metric]:
        try:
            with self._database.read() as connection:
                stored = list(_stored(connection))
        except StoreError:
            stored = []
        yield from stored
        yield GaugeMetricFamily("polyevo_database_up", "Whether the database can be read.", bool(stored))
        if (is_up := self.is_broker_up()) is not None:
            yield GaugeMetricFamily("polyevo_broker_up", "Whether the broker takes writes.", is_up)


def _stored(connection: Connection) -> Iterator[Metric]:
    job = tables.jobs.c
    totals = select(job.state, func.count().label("jobs"), func.sum(job.trials).label("trials")).group_by(job.state)
    by_state = {row.state: row for row in connection.execute(totals)}
    jobs = GaugeMetricFamily("polyevo_jobs", "Jobs in the database.", labels=["state"])
    for state in get_args(State):
        jobs.add_metric([state], by_state[state].jobs if state in by_state else 0)
    yield jobs
    yield GaugeMetricFamily("polyevo_trials", "Trials of those jobs.", sum(row.trials for row in by_state.values()))
    oldest = connection.scalar(select(func.min(job.created)).where(job.state == "queued"))
    age = now(connection) - oldest if oldest else 0
    yield GaugeMetricFamily("polyevo_oldest_queued_seconds", "The age of the oldest queued job.", age)
    tally = Tally((worker.device, worker.state) for _, worker in workers.list_workers(connection))
    crews = GaugeMetricFamily("polyevo_workers", "Workers heard from in the last day.", labels=["device", "state"])
    for device in sorted({device for device, _ in tally}):
        for state in get_args(workers.WorkerState):
            crews.add_metric([device, state], tally[device, state])
    yield crews


class _Counting:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        labels = ["method", "route"]
        self._requests = Counter("polyevo_http_requests", "Requests answered.", [*labels, "status"], registry=registry)
        self._seconds = Histogram("polyevo_http_request_seconds", "The time to answer.", labels, registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, noting)
        except Exception:
            status = status or 500
            raise
        finally:
            # Labels come from fixed sets, or any client could make them without end.
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            route = getattr(scope.get("route"), "path", "other")
            if status:
                self._requests.labels(method, route, status).inc()
                self._seconds.labels(method, route).observe(time.perf_counter() - start)
