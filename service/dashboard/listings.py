"""The page's views of the store: jobs with their names and progress, and kernels with their speed-ups."""

from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, func, or_, select, true

from polyevo.service import documents
from polyevo.service.store import catalog, jobs, peaks, tables
from polyevo.service.store.leases import LEASE_SECONDS
from polyevo.service.store.peaks import Peaks
from polyevo.service.store.tables import bests, kernels, trials, workloads

Order = Literal["newest", "name", "speedup"]

OPEN_JOBS = 12  # of each state that the overview shows
_OPEN = ("running", "queued")
_SIGNATURE_LENGTH = 240
_SPEEDUP = bests.c.default_seconds / func.nullif(bests.c.seconds, 0)


class ListedJob(documents.Job):
    name: str
    spent_seconds: float  # of the budget, as the last trial ended
    last_trial_finished: float | None


class ListedKernel(documents.Document):
    id: str
    name: str
    signature: str
    tuned: int  # workloads and devices
    least_speedup: float | None
    most_speedup: float | None
    updated: float


class ListedDevice(documents.DeviceDocument):
    peaks: Peaks | None


class Counted(documents.Document):
    items: list[ListedJob] | list[ListedKernel]
    total: int


class Overview(documents.Document):
    running: Counted
    queued: Counted
    kernels: int
    tuned: int
    trials: int
    devices: list[ListedDevice]
    revision: str  # changes with the list of kernels, and with that of the jobs that have ended


def overview(connection: Connection) -> Overview:
    job = tables.jobs.c
    running, queued = (_jobs(connection, job.state == state, job.number.asc(), 0, OPEN_JOBS) for state in _OPEN)
    count, tried, finished = connection.execute(
        select(func.count(), func.sum(job.trials), func.max(job.finished))
    ).one()
    return Overview(
        running=running,
        queued=queued,
        kernels=connection.scalar(select(func.count()).select_from(kernels)) or 0,
        tuned=connection.scalar(select(func.count()).select_from(bests)) or 0,
        trials=tried or 0,
        devices=list_devices(connection),
        revision=f"{count}/{finished}",
    )


def list_devices(connection: Connection) -> list[ListedDevice]:
    measured = peaks.by_device(connection)
    return [
        ListedDevice(id=each.id, peaks=measured.get(each.id), **each.to_json())
        for each in catalog.list_devices(connection)
    ]


def list_jobs(connection: Connection, kernel_id: str | None, offset: int, limit: int) -> Counted:
    """Newest first: all of one kernel's, or else those that have ended."""
    job = tables.jobs.c
    of_kernel = job.workload_key.in_(select(workloads.c.key).where(workloads.c.kernel_id == kernel_id))
    return _jobs(connection, of_kernel if kernel_id else job.state.not_in(_OPEN), job.number.desc(), offset, limit)


def described(connection: Connection, job: documents.Job) -> ListedJob:
    name = connection.scalar(select(kernels.c.name).where(kernels.c.id == job.kernel_id))
    spent, last = (0.0, None) if job.has_ended else _spent(connection, job.id)
    return ListedJob.model_validate(dict(job) | {"name": name, "spent_seconds": spent, "last_trial_finished": last})


def list_kernels(connection: Connection, search: str, order: Order, offset: int, limit: int) -> Counted:
    """Those whose id or source holds every word of `search`."""
    holders = kernels.c.id, kernels.c.source
    matches = [or_(*(each.icontains(word, autoescape=True) for each in holders)) for word in search.split()]
    results = select().select_from(bests).where(bests.c.kernel_id == kernels.c.id)

    def over_results(aggregate: ColumnElement[Any]) -> ColumnElement[Any]:
        return results.add_columns(aggregate).scalar_subquery()

    orders: dict[Order, list[ColumnElement[Any]]] = {
        "newest": [],
        "name": [func.lower(kernels.c.name)],
        "speedup": [func.coalesce(over_results(func.max(_SPEEDUP)), 0).desc()],
    }
    query = select(
        kernels.c.id,
        kernels.c.name,
        func.substr(kernels.c.source, 1, _SIGNATURE_LENGTH).label("signature"),
        over_results(func.count()).label("tuned"),
        over_results(func.min(_SPEEDUP)).label("least_speedup"),
        over_results(func.max(_SPEEDUP)).label("most_speedup"),
        func.coalesce(over_results(func.max(bests.c.updated)), kernels.c.created).label("updated"),
    )
    rows = connection.execute(
        query.where(true(), *matches).order_by(*orders[order], kernels.c.number.desc()).offset(offset).limit(limit)
    )
    items = [ListedKernel.model_validate(row._asdict() | {"signature": _signature(row.signature)}) for row in rows]
    total = connection.scalar(select(func.count()).select_from(kernels).where(true(), *matches))
    return Counted(items=items, total=total or 0)


def _jobs(
    connection: Connection, condition: ColumnElement[bool], order: ColumnElement[Any], offset: int, limit: int
) -> Counted:
    ids = connection.scalars(select(tables.jobs.c.id).where(condition).order_by(order).offset(offset).limit(limit))
    items = [described(connection, jobs.get(connection, job_id)) for job_id in ids.all()]
    total = connection.scalar(select(func.count()).select_from(tables.jobs).where(condition))
    return Counted(items=items, total=total or 0)


def _spent(connection: Connection, job_id: str) -> tuple[float, float | None]:
    """From the first trial's start to the last one's end, less the outages: they do not count against a budget."""
    spans = select(func.min(trials.c.started), func.max(trials.c.finished)).where(trials.c.job_id == job_id)
    spent, last = 0.0, None
    for started, finished in connection.execute(spans.group_by(trials.c.generation).order_by(trials.c.generation)):
        is_unbroken = last is not None and started - last < LEASE_SECONDS
        spent += finished - (last if is_unbroken else started)
        last = finished
    return spent, last


def _signature(source: str) -> str:
    """A def's parameters and outputs."""
    head = " ".join(word for line in source.splitlines() for word in line.partition("#")[0].split())
    return head[max(head.find("("), 0) :].partition("{")[0].strip()
