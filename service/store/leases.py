"""The right to drive a job.

A lease has a token and a deadline. Once the deadline has passed, another process may take the job over under a new
token, and whatever the old holder then tries to write is refused. So a trial is never recorded twice.
"""

import math
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, update

from polyevo._core.deadlines import scaled
from polyevo._core.errors import Error
from polyevo._core.records import Device
from polyevo.service.documents import Phase
from polyevo.service.results import Versions, storable
from polyevo.service.store import bests, jobs, tables
from polyevo.service.store.database import now
from polyevo.service.store.lookup import StoredResult
from polyevo.tuner.trials import Task, Trial, Tuning, busy_seconds

LEASE_SECONDS = scaled(10)
MAX_LOST_LEASES = 3  # in a row with no trial between: a job that kills its driver must not block the queue for ever
_MOST_BLOCKAGES = 100


class LeaseLost(Error):
    """Another process has taken the job over, or ended it."""


@dataclass(frozen=True)
class Lease:
    job_id: str
    token: str
    task: Task
    versions: Versions


def undriven(connection: Connection, device_ids: Sequence[str] | None = None) -> str | None:
    """The oldest job that is queued, or whose driver has gone: for one of these devices, or for any."""
    job = tables.jobs.c
    is_free = (job.state == "queued") | ((job.state == "running") & (job.lease_expires <= now(connection)))
    query = select(job.id).where(is_free).order_by(job.number).limit(1)
    if device_ids is not None:
        query = query.where(job.device_id.in_(device_ids))
    job_id: str | None = connection.scalar(query)
    return job_id


def driven(connection: Connection) -> dict[str, int]:
    """How many jobs are being run for each device, by any process."""
    job = tables.jobs.c
    is_driven = (job.state == "running") & (job.lease_expires > now(connection))
    counts = connection.execute(select(job.device_id, func.count()).where(is_driven).group_by(job.device_id))
    return {row[0]: row[1] for row in counts}


def last_toolchain(connection: Connection, device: Device) -> str:
    """That of the device's latest job to have stored a result."""
    job = tables.jobs.c
    query = select(job.toolchain_version).where(job.device_id == device.id, job.kept).order_by(job.number.desc())
    return connection.scalar(query.limit(1)) or ""


def claim(connection: Connection, job_id: str, versions: Versions) -> Lease | None:
    """Take the job, unless it is driven or has ended. One that cannot go on is ended here."""
    row, time = jobs.find_row(connection, job_id), now(connection)
    if row is None or row.state not in ("queued", "running") or jobs.is_driven(row, time):
        return None
    lost = row.lost_leases + (row.state == "running")
    if row.cancel_requested:
        jobs.end_cancelled(connection, row)
    elif lost > MAX_LOST_LEASES:
        error = (
            f"The process that ran this job was killed or froze {lost} times, with no trial between. "
            "The server's log has the status of each; -9 is often for want of memory."
        )
        jobs.end(connection, job_id, "failed", error=error)
    elif row.trials and row.space_version != versions.space:
        error = "The job was interrupted, and polyevo's search space has changed since. Submit it again."
        jobs.end(connection, job_id, "failed", error=error)
    else:
        lease = Lease(job_id, secrets.token_hex(16), jobs.task_of(row), versions)
        jobs.change(
            connection,
            job_id,
            state="running",
            phase="preparing",
            lease_token=lease.token,
            lease_expires=time + LEASE_SECONDS,
            lost_leases=lost,
            started=row.started or time,
            spent_seconds=busy_seconds(jobs.list_trials(connection, job_id)),  # where the search's clock starts too
            counted=time,
            **bests.version_columns(versions),
        )
        return lease
    return None


def is_cancelled(connection: Connection, lease: Lease) -> bool:
    return bool(_held(connection, lease).cancel_requested)


def renew(connection: Connection, lease: Lease, phase: Phase, obstacle: str = "") -> None:
    """`obstacle` is the cause of the phase "blocked"."""
    row, time = _held(connection, lease), now(connection)
    clock: dict[str, Any] = _clock(row, time) | {"counted": None if phase == "waiting" else time}
    if phase == "blocked" and (row.phase != phase or not row.blocked or row.blocked[-1]["cause"] != obstacle):
        begun = {"started": time, "finished": time, "cause": storable(obstacle)}
        clock["blocked"] = [*clock["blocked"], begun][-_MOST_BLOCKAGES:]
    jobs.change(connection, lease.job_id, phase=phase, lease_expires=time + LEASE_SECONDS, **clock)


def record(connection: Connection, lease: Lease, trial: Trial) -> None:
    """Keep a trial. One that is delivered again changes nothing."""
    row = _held(connection, lease)
    if trial.number < row.trials:
        return
    predicted = trial.predicted_seconds if math.isfinite(trial.predicted_seconds or 0) else None
    values = asdict(trial) | {"job_id": lease.job_id, "predicted_seconds": predicted}
    connection.execute(insert(tables.trials).values(values))
    standing: dict[str, object] = {"trials": trial.number + 1, "generation": trial.generation, "lost_leases": 0}
    if trial.number == 0:
        standing["default_seconds"] = trial.seconds
    if trial.seconds is not None and (row.best_seconds is None or trial.seconds < row.best_seconds):
        standing |= {"best_trial": trial.number, "best_seconds": trial.seconds}
    jobs.change(connection, lease.job_id, **standing)


def finish(connection: Connection, lease: Lease, tuning: Tuning, defended: StoredResult | None) -> bool:
    """End the job and store its best, together. Returns whether the best was stored."""
    _stop_clock(connection, lease)
    task, best, kept, reason = lease.task, tuning.best, False, tuning.reason
    default_seconds = tuning.default.seconds if tuning.default else None
    # Workers may differ in their toolchains. That of the finals counts.
    versions = replace(lease.versions, toolchain=tuning.toolchain or lease.versions.toolchain)
    configurations = tuning.tuned_range.configurations if tuning.tuned_range else ()
    serving = tables.trials.c.job_id == lease.job_id, tables.trials.c.number.in_(each.trial for each in configurations)
    connection.execute(update(tables.trials).where(*serving).values(serves=True))
    if tuning.keep and best and best.seconds is not None:
        times = best.seconds, default_seconds
        result = StoredResult(task.workload, task.device, best.options, *times, versions, lease.job_id, configurations)
        if not (kept := bests.offer(connection, result, defended)):
            reason += " Its best is not stored: another job has stored one meanwhile, which is no slower."
    jobs.end(
        connection,
        lease.job_id,
        "cancelled" if tuning.stop in ("cancelled", "interrupted") else "done",
        stop=tuning.stop,
        reason=reason,
        kept=kept,
        best_trial=best.number if best else None,
        best_seconds=best.seconds if best else None,
        default_seconds=default_seconds,
        toolchain_version=versions.toolchain,
        configurations=[each.to_json() for each in configurations],
        best_timings=best.timings if best else (),
        default_timings=tuning.default.timings if tuning.default else (),
    )
    return kept


def fail(connection: Connection, lease: Lease, error: str) -> None:
    _stop_clock(connection, lease)
    jobs.end(connection, lease.job_id, "failed", error=error)


def release(connection: Connection, lease: Lease) -> None:
    """Put the job back in the queue, with its trials."""
    _stop_clock(connection, lease)
    jobs.change(connection, lease.job_id, state="queued", phase=None, lease_token=None, lease_expires=None)


def disown(connection: Connection, lease: Lease) -> None:
    """For a driver that was cut off from the database. Since it lives, the job is not one that kills its drivers."""
    with suppress(LeaseLost):
        _held(connection, lease)
        jobs.change(connection, lease.job_id, counted=None)
        release(connection, lease)
    jobs.change(connection, lease.job_id, lost_leases=0)


def extend_all(connection: Connection, since: float) -> None:
    """For a writer that has held the lock since then, so that no lease could be renewed."""
    job = tables.jobs.c
    held = update(tables.jobs).where(job.state == "running", job.lease_expires > since)
    connection.execute(held.values(lease_expires=job.lease_expires + (now(connection) - since)))


def _stop_clock(connection: Connection, lease: Lease) -> None:
    jobs.change(connection, lease.job_id, **_clock(_held(connection, lease), now(connection)), counted=None)


def _clock(row: Row[Any], time: float) -> dict[str, Any]:
    """The job's time, and a blockage that lasts, brought up to `time`."""
    blocked = (
        [*row.blocked[:-1], row.blocked[-1] | {"finished": time}] if row.phase == "blocked" and row.blocked else None
    )
    spent = (row.spent_seconds or 0) + max(time - (row.counted or time), 0)
    return {"spent_seconds": spent, "blocked": blocked or row.blocked}


def _held(connection: Connection, lease: Lease) -> Row[Any]:
    job = tables.jobs
    row = connection.execute(select(job).where(job.c.id == lease.job_id, job.c.lease_token == lease.token)).first()
    if row is None:
        raise LeaseLost(f"Job {lease.job_id} is no longer this process's to run.")
    return row
