"""Deleting old history. A job that stored a result stays, with its default and best trials."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, func, select

from polyevo.service.store.database import Database, now
from polyevo.service.store.jobs import HAS_ENDED, HOLDS_A_RESULT, IS_FINALIST
from polyevo.service.store.tables import aliases, jobs, kernels, misses, trials, workloads

_JOBS_IN_A_TRANSACTION = 100  # running jobs wait for each
# Also where the result has been replaced: by its job, an import knows not to bring it back.
_STAYS = jobs.c.kept | HOLDS_A_RESULT


@dataclass(frozen=True)
class Pruned:
    jobs: int
    trials: int


def prune(database: Database, older_than: float, dry_run: bool = False) -> Pruned:
    """Of the jobs that ended more than `older_than` seconds ago."""
    with database.read() as connection:
        is_old = HAS_ENDED & (jobs.c.finished <= now(connection) - older_than)
        if dry_run:
            return Pruned(
                _count(connection, jobs, _spare_job(is_old)), _count(connection, trials, _spare_trial(is_old))
            )
        has_spare_trials = exists().where(trials.c.job_id == jobs.c.id, ~IS_FINALIST)
        job_ids = list(connection.scalars(select(jobs.c.id).where(is_old, ~_STAYS | has_spare_trials)))
    deleted_jobs = deleted_trials = 0
    for start in range(0, len(job_ids), _JOBS_IN_A_TRANSACTION):
        batch = job_ids[start : start + _JOBS_IN_A_TRANSACTION]
        with database.write() as connection:
            spare = delete(trials).where(trials.c.job_id.in_(batch), _spare_trial(is_old))
            deleted_trials += connection.execute(spare).rowcount
            deleted_jobs += connection.execute(delete(jobs).where(jobs.c.id.in_(batch), _spare_job(is_old))).rowcount
    with database.write() as connection:
        connection.execute(delete(workloads).where(~exists().where(jobs.c.workload_key == workloads.c.key)))
        for kernel_id in aliases.c.kernel_id, misses.c.kernel_id, kernels.c.id:
            connection.execute(delete(kernel_id.table).where(~exists().where(workloads.c.kernel_id == kernel_id)))
    return Pruned(deleted_jobs, deleted_trials)


def _spare_job(is_old: ColumnElement[bool]) -> ColumnElement[bool]:
    return is_old & ~_STAYS


def _spare_trial(is_old: ColumnElement[bool]) -> ColumnElement[bool]:
    return exists().where(jobs.c.id == trials.c.job_id, is_old, ~(_STAYS & IS_FINALIST))


def _count(connection: Connection, table: Table, condition: ColumnElement[Any]) -> int:
    return connection.execute(select(func.count()).select_from(table).where(condition)).scalar_one()
