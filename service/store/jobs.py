"""Jobs and their trials, as those who ask for them see them. `leases` is the side of those who run them."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from sqlalchemy import Connection, Row, exists, func, insert, select, update

from polyevo._core.errors import Error
from polyevo._core.records import Device, Workload
from polyevo.service.documents import Job, Speedup, State
from polyevo.service.results import Versions
from polyevo.service.store import bests, catalog, tables, workers
from polyevo.service.store.database import now
from polyevo.service.store.lookup import StoredResult
from polyevo.service.store.tables import aliases, devices, jobs, kernels, trials, workloads
from polyevo.tuner.trials import NO_FINALS, Budget, Task, Trial, Tuning, Weighted, timings_from

# A job with all that its task is made of.
_ROWS = (
    select(jobs, workloads, kernels.c.program, *(column for column in devices.c if column.name != "id"))
    .add_columns(func.coalesce(aliases.c.name, kernels.c.name).label("name"))
    .join_from(jobs, workloads)
    .join_from(workloads, kernels)
    .join_from(jobs, devices)
    .outerjoin_from(jobs, aliases, aliases.c.id == jobs.c.alias)
)
HAS_ENDED = jobs.c.state.not_in(["queued", "running"])
HOLDS_A_RESULT = exists().where(tables.bests.c.job_id == jobs.c.id).correlate(jobs)
IS_FINALIST = (trials.c.number == 0) | (trials.c.number == func.coalesce(jobs.c.best_trial, 0)) | trials.c.serves

MAX_QUEUED = 1000


class QueueFull(Error):
    """No job can be added until some have been run or cancelled."""


@dataclass(frozen=True)
class Queued:
    job_id: str
    joined: bool  # an equal job was queued or running already


def submit(
    connection: Connection, task: Task, name: str, source: str, versions: Versions, retune: bool, waits: bool = False
) -> Queued | StoredResult:
    """The job that does the task, or the stored result where no search is needed."""
    stored = bests.find(connection, task.workload, task.device)
    is_answer = stored and not retune and stored.answers(task.pin, versions)
    if stored and is_answer and task.weights in ((), task_of(_row(connection, stored.job_id)).weights):
        catalog.add_alias(connection, task.workload.kernel_id, name, source)
        return stored
    return enqueue(connection, task, name, source, waits)


def enqueue(connection: Connection, task: Task, name: str, source: str, waits: bool) -> Queued:
    """Join an equal job, or add one. One that `waits` for a worker, not run by the caller, needs room in the queue."""
    key = _open_key(task)
    if job_id := connection.scalar(select(jobs.c.id).where(jobs.c.open_key == key)):
        catalog.add_alias(connection, task.workload.kernel_id, name, source)
        return Queued(job_id, joined=True)
    if waits and connection.execute(select(func.count()).where(jobs.c.state == "queued")).scalar_one() >= MAX_QUEUED:
        raise QueueFull(f"the queue is full, with {MAX_QUEUED:,} jobs; wait for some to run, or cancel some")
    catalog.add_workload(connection, task.workload, name, source)
    catalog.add_device(connection, task.device)
    job_id = secrets.token_hex(8)
    connection.execute(
        insert(jobs).values(
            id=job_id,
            workload_key=task.workload.key,
            device_id=task.device.id,
            budget_seconds=task.budget.seconds,
            budget_trials=task.budget.trials,
            seed=task.seed,
            strategy=task.strategy,
            pin=dict(task.pin),
            weights=task.weights,
            open_key=key,
            alias=catalog.add_alias(connection, task.workload.kernel_id, name, source),
            state="queued",
            cancel_requested=False,
            lost_leases=0,
            trials=0,
            generation=0,
            kept=False,
            created=now(connection),
        )
    )
    return Queued(job_id, joined=False)


def find(connection: Connection, job_id: str) -> Job | None:
    row = find_row(connection, job_id)
    return _documents(connection, [row])[0] if row else None


def get(connection: Connection, job_id: str) -> Job:
    """A job that is known to exist."""
    return _documents(connection, [_row(connection, job_id)])[0]


def find_row(connection: Connection, job_id: str) -> Row[Any] | None:
    return connection.execute(_ROWS.where(jobs.c.id == job_id)).first()


def list_jobs(
    connection: Connection, after: int | None, limit: int, state: State | None = None, kernel_id: str | None = None
) -> list[tuple[int, Job]]:
    """Numbered jobs, newest first, from the one after the number `after`."""
    query = _ROWS.order_by(jobs.c.number.desc()).limit(limit)
    if after is not None:
        query = query.where(jobs.c.number < after)
    if state is not None:
        query = query.where(jobs.c.state == state)
    if kernel_id is not None:
        query = query.where(workloads.c.kernel_id == kernel_id)
    rows = connection.execute(query).all()
    return [(row.number, job) for row, job in zip(rows, _documents(connection, rows), strict=True)]


def open_job(connection: Connection, workload_key: str, device_id: str) -> str | None:
    """The id of a job that is queued or running for the workload."""
    same = (jobs.c.workload_key == workload_key) & (jobs.c.device_id == device_id)
    job_id: str | None = connection.scalar(select(jobs.c.id).where(same, jobs.c.open_key.is_not(None)).limit(1))
    return job_id


def pinned(connection: Connection, job_ids: Sequence[str]) -> set[str]:
    """Those of these jobs that had pins."""
    return {
        row.id for row in connection.execute(select(jobs.c.id, jobs.c.pin).where(jobs.c.id.in_(job_ids))) if row.pin
    }


def list_trials(connection: Connection, job_id: str, after: int | None = None, limit: int | None = None) -> list[Trial]:
    columns = (trials.c[field.name] for field in fields(Trial))
    query = select(*columns).where(trials.c.job_id == job_id).order_by(trials.c.number).limit(limit)
    if after is not None:
        query = query.where(trials.c.number > after)
    return [replace(Trial(**row._asdict()), timings=timings_from(row.timings)) for row in connection.execute(query)]


def tuning_of(connection: Connection, job_id: str) -> Tuning:
    row = _row(connection, job_id)
    return _documents(connection, [row])[0].tuning(list_trials(connection, job_id), task_of(row).workload)


def cancel(connection: Connection, job_id: str) -> None:
    """End a job. Its driver, if it has one, holds brief finals first. A job that has ended stays as it is."""
    row = find_row(connection, job_id)
    if row is None or row.state not in ("queued", "running"):
        return
    if is_driven(row, now(connection)):
        # Its driver ends it. An equal request from now on wants a search of its own.
        change(connection, job_id, cancel_requested=True, open_key=None)
    else:
        end_cancelled(connection, row)


def end_cancelled(connection: Connection, row: Row[Any]) -> None:
    """End a job that nobody drives. No finals can be run, and the best of its trials is partly luck."""
    unconfirmed = "" if row.best_trial is None else f" {NO_FINALS}"
    end(connection, row.id, "cancelled", stop="cancelled", reason=f"The job was cancelled.{unconfirmed}")


def end(connection: Connection, job_id: str, state: State, **outcome: object) -> None:
    unleased = {"lease_token": None, "lease_expires": None, "phase": None, "counted": None}
    change(connection, job_id, state=state, open_key=None, finished=now(connection), **unleased, **outcome)


def change(connection: Connection, job_id: str, **values: object) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job_id).values(values))


def is_driven(row: Row[Any], time: float) -> bool:
    return bool(row.state == "running" and row.lease_expires > time)


def task_of(row: Row[Any]) -> Task:
    workload, device = Workload.from_json(row._asdict()), Device.from_json(row._asdict())
    weights = tuple(Weighted(tuple(sizes), weight) for sizes, weight in row.weights)
    budget = Budget(row.budget_seconds, row.budget_trials)
    return Task(workload, device, budget, row.seed, row.strategy, row.pin, weights)


def _row(connection: Connection, job_id: str) -> Row[Any]:
    return connection.execute(_ROWS.where(jobs.c.id == job_id)).one()


def _open_key(task: Task) -> str:
    seconds = task.budget.seconds and float(task.budget.seconds)
    request = [task.workload.key, task.device.id, seconds, task.budget.trials, task.seed, task.strategy, dict(task.pin)]
    return hashlib.sha256(json.dumps([*request, *task.weights], sort_keys=True).encode()).hexdigest()[:32]


def _documents(connection: Connection, rows: Sequence[Row[Any]]) -> list[Job]:
    time = workers.last_roll_call(connection).taken  # since when no lease may have been renewable
    awaited = {Device.from_json(row._asdict()) for row in rows if row.state == "queued"}
    queues = {device.id: workers.waiting_for(connection, device) for device in awaited}

    def document(row: Row[Any]) -> Job:
        budget = {"seconds": row.budget_seconds, "trials": row.budget_trials}
        waiting_for = queues[row.device_id] if row.state == "queued" else _holding_up(row, time)
        had_finals = row.state in ("done", "cancelled") and NO_FINALS not in (row.reason or "")
        derived = {
            "speedup": Speedup.of(row.best_seconds, row.default_seconds, bool(row.pin), had_finals),
            "spent_seconds": _spent_seconds(row),
            "counted": row.counted if is_driven(row, time) else None,
        }
        return Job.model_validate(
            row._asdict() | {"device": row.device_id, "budget": budget, "waiting_for": waiting_for} | derived
        )

    return list(map(document, rows))


def _spent_seconds(row: Row[Any]) -> float:
    """Earlier releases kept only a job's start and its end."""
    if row.spent_seconds is not None:
        return float(row.spent_seconds)
    return float(row.finished - row.started) if row.finished and row.started else 0.0


def _holding_up(row: Row[Any], time: float) -> str | None:
    if row.state == "running" and not is_driven(row, time):
        return f"a worker for the device {row.device_id} to resume it, since its own has gone"
    if row.phase == "blocked":
        return f"its machine. {row.blocked[-1]['cause'] if row.blocked else ''}".strip()
    return "another search on the same machine to end" if row.phase == "waiting" else None
