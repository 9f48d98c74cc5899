"""The page's views of the store: jobs with their names and progress, and kernels with their speed-ups."""

from collections.abc import Sequence
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, ScalarSelect, Text, and_, case, cast, func, select, true

from polyevo.service import documents
from polyevo.service.store import catalog, jobs, models, peaks, tables
from polyevo.service.store.peaks import Peaks
from polyevo.service.store.tables import aliases, bests, kernels, trials, workloads

Order = Literal["newest", "name", "speedup"]

OPEN_JOBS = 12  # of each state that the overview shows
_OPEN = ("running", "queued")
_SIGNATURE_LENGTH = 240
_OTHER_NAMES = 3
_SPEEDUP = bests.c.default_seconds / func.nullif(bests.c.seconds, 0)
_IS_PINNED = (tables.jobs.c.id == bests.c.job_id) & (cast(tables.jobs.c.pin, Text) != "{}")


class ListedJob(documents.Job):
    stored_job: str | None  # whose result calls use, for this workload and device


class ListedKernel(documents.Document):
    id: str
    name: str
    aliases: list[documents.Alias]
    signature: str
    tuned: int  # workloads and devices
    pinned: int  # those of them whose jobs had pins
    least_speedup: float | None
    most_speedup: float | None
    updated: float


class ListedDevice(documents.DeviceDocument):
    peaks: Peaks | None


class Counted(documents.Document):
    items: list[ListedJob] | list[ListedKernel] | list[models.ModelSummary]
    total: int


class Overview(documents.Document):
    running: Counted
    queued: Counted
    kernels: int
    tuned: int
    trials: int
    devices: list[ListedDevice]
    revision: str  # changes with the lists of kernels and their names, of models, and of the jobs that have ended


def overview(connection: Connection) -> Overview:
    job = tables.jobs.c
    running, queued = (_jobs(connection, job.state == state, [job.number.asc()], 0, OPEN_JOBS) for state in _OPEN)
    count, tried, finished = connection.execute(
        select(func.count(), func.sum(job.trials), func.max(job.finished))
    ).one()
    changes = (connection.scalar(select(func.max(each))) for each in (aliases.c.submitted, tables.models.c.updated))
    return Overview(
        running=running,
        queued=queued,
        kernels=connection.scalar(select(func.count()).select_from(kernels)) or 0,
        tuned=connection.scalar(select(func.count()).select_from(bests)) or 0,
        trials=tried or 0,
        devices=list_devices(connection),
        revision="/".join(map(str, [count, finished, *changes])),
    )


def list_devices(connection: Connection) -> list[ListedDevice]:
    measured = peaks.by_device(connection)
    return [
        ListedDevice(id=each.id, peaks=measured.get(each.id), **each.to_json())
        for each in catalog.list_devices(connection)
    ]


def list_jobs(connection: Connection, kernel_id: str | None, offset: int, limit: int) -> Counted:
    """All of one kernel's, or else those that have ended. The open ones come first, then the last to have ended."""
    job = tables.jobs.c
    of_kernel = job.workload_key.in_(select(workloads.c.key).where(workloads.c.kernel_id == kernel_id))
    order = job.finished.desc().nulls_first(), job.number.desc()
    return _jobs(connection, of_kernel if kernel_id else jobs.HAS_ENDED, order, offset, limit)


def described(connection: Connection, job: documents.Job) -> ListedJob:
    row = tables.jobs.c
    same = (bests.c.workload_key == row.workload_key) & (bests.c.device_id == row.device_id)
    stored = connection.scalar(select(bests.c.job_id).where(same, row.id == job.id))
    return ListedJob.model_validate(dict(job) | {"stored_job": stored})


def list_models(connection: Connection, offset: int, limit: int) -> Counted:
    found = models.list_models(connection)
    return Counted(items=found[offset : offset + limit], total=len(found))


def timed_points(connection: Connection, job_id: str) -> list[tuple[int, ...]]:
    """The open sizes' values at which a range's trials are timed."""
    timed = select(trials.c.timings).where(trials.c.job_id == job_id, trials.c.seconds.is_not(None))
    return [tuple(sizes) for sizes, _ in connection.scalar(timed.order_by(trials.c.number).limit(1)) or ()]


def list_kernels(connection: Connection, search: str, order: Order, offset: int, limit: int) -> Counted:
    """Those whose id, or whose source under any of its names, holds every word of `search`."""
    words = search.split()
    matches = list(map(catalog.mentions, words))
    results = select().select_from(bests).where(bests.c.kernel_id == kernels.c.id)

    def over_results(aggregate: ColumnElement[Any]) -> ScalarSelect[Any]:
        return results.add_columns(aggregate).scalar_subquery()

    orders: dict[Order, list[ColumnElement[Any]]] = {
        "newest": [],
        "name": [func.lower(kernels.c.name)],
        "speedup": [func.coalesce(over_results(func.max(_SPEEDUP)), 0).desc()],
    }
    query = select(
        kernels.c.id,
        kernels.c.name,
        kernels.c.source,
        over_results(func.count()).label("tuned"),
        over_results(func.count()).where(_IS_PINNED).label("pinned"),
        over_results(func.min(_SPEEDUP)).label("least_speedup"),
        over_results(func.max(_SPEEDUP)).label("most_speedup"),
        func.coalesce(over_results(func.max(bests.c.updated)), kernels.c.created).label("updated"),
    )
    rows = connection.execute(
        query.where(true(), *matches).order_by(*orders[order], kernels.c.number.desc()).offset(offset).limit(limit)
    )
    items = [
        ListedKernel.model_validate(
            row._asdict()
            | {"signature": _signature(row.source), "aliases": _other_names(connection, row.id, row.name, words)}
        )
        for row in rows.all()
    ]
    total = connection.scalar(select(func.count()).select_from(kernels).where(true(), *matches))
    return Counted(items=items, total=total or 0)


def _jobs(
    connection: Connection, condition: ColumnElement[bool], order: Sequence[ColumnElement[Any]], offset: int, limit: int
) -> Counted:
    ids = connection.scalars(select(tables.jobs.c.id).where(condition).order_by(*order).offset(offset).limit(limit))
    items = [described(connection, jobs.get(connection, job_id)) for job_id in ids.all()]
    total = connection.scalar(select(func.count()).select_from(tables.jobs).where(condition))
    return Counted(items=items, total=total or 0)


def _other_names(connection: Connection, kernel_id: str, name: str, words: Sequence[str]) -> list[documents.Alias]:
    """One alias for each of a few other names: those that hold the words, and then the latest."""
    holds = and_(true(), *(aliases.c.source.icontains(word, autoescape=True) for word in words))
    query = select(aliases.c.id, aliases.c.name, aliases.c.submitted).where(aliases.c.kernel_id == kernel_id)
    order = case((holds, 0), else_=1), aliases.c.submitted.desc()
    found: dict[str, documents.Alias] = {}
    for row in connection.execute(query.where(aliases.c.name != name).order_by(*order)):
        found.setdefault(row.name, documents.Alias.model_validate(row._asdict()))
    return list(found.values())[:_OTHER_NAMES]


def _signature(source: str) -> str:
    """A def's parameters and outputs."""
    head = " ".join(word for line in source.splitlines() for word in line.partition("#")[0].split())
    return head[max(head.find("("), 0) :].partition("{")[0].strip()[:_SIGNATURE_LENGTH]
