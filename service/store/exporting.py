"""From a database to an export. Equal contents give equal text, on either kind of database."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection, Select, Table, select

from polyevo.service.store.export_format import (
    DeviceRecord,
    Export,
    JobRecord,
    KernelRecord,
    Placed,
    ResultRecord,
    TrialRecord,
)
from polyevo.service.store.jobs import HAS_ENDED, HOLDS_A_RESULT, IS_FINALIST
from polyevo.service.store.tables import bests, devices, jobs, kernels, trials, workloads

_Record = TypeVar("_Record", bound=BaseModel)


def export(connection: Connection, history: bool = False) -> Export:
    """Every best result, with its job and that job's default and best trials; or with all ended jobs and trials."""

    def records(kind: type[_Record], query: Select[Any], order: Callable[[_Record], Any]) -> list[_Record]:
        rows = connection.execute(query).mappings()
        return sorted((kind(**{field: row[field] for field in kind.model_fields}) for row in rows), key=order)

    is_wanted = HAS_ENDED if history else HOLDS_A_RESULT
    of_jobs = select(trials).join(jobs).where(is_wanted)
    found = records(JobRecord, _with_sizes(jobs).where(is_wanted), lambda job: (job.created, job.id))
    kernel_ids, device_ids = {job.kernel_id for job in found}, {job.device_id for job in found}
    return Export(
        kernels=[each for each in records(KernelRecord, select(kernels), _id) if each.id in kernel_ids],
        devices=[each for each in records(DeviceRecord, select(devices), _id) if each.id in device_ids],
        results=records(ResultRecord, _with_sizes(bests), _place),
        jobs=found,
        trials=records(
            TrialRecord, of_jobs if history else of_jobs.where(IS_FINALIST), lambda trial: (trial.job_id, trial.number)
        ),
    )


def _with_sizes(table: Table) -> Select[Any]:
    sizes = (workloads.c[name] for name in Placed.model_fields if name not in table.c)
    return select(table, *sizes).join_from(table, workloads)


def _id(record: KernelRecord | DeviceRecord) -> str:
    return record.id


def _place(result: ResultRecord) -> tuple[object, ...]:
    return result.kernel_id, result.shapes, result.constants, result.layouts, result.device_id
