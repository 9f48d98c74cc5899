"""From a database to an export. Equal contents give equal text, on either kind of database.

Each record is checked against its key, and as an import would check it. So damage is named, and the rest is saved.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from sqlalchemy import Connection, Table

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Workload, kernel_id_of
from polyevo.dsl.load import load_programs
from polyevo.runtime.device import host_device
from polyevo.service.results import Damaged
from polyevo.service.store import lookup, tables
from polyevo.service.store.transfer import rebuilding
from polyevo.service.store.transfer.export_format import (
    JOB_HISTORY,
    AliasRecord,
    DeviceRecord,
    Export,
    JobRecord,
    KernelRecord,
    ModelRecord,
    RegionRecord,
    ResultRecord,
    TrialRecord,
    fault_of,
)
from polyevo.service.store.transfer.importing import Reader
from polyevo.service.store.transfer.scanning import Row, decoded, rows_of, structural_fault

_Record = TypeVar("_Record", bound=BaseModel)


@dataclass(frozen=True)
class Salvage:
    export: Export
    damage: list[str]  # each begins with the name of its table


def export(connection: Connection, history: bool = False) -> Export:
    """Every best result, with its job and that job's default and serving trials; or with all ended jobs and trials."""
    found = salvage(connection, history)
    if found.damage:
        raise Damaged(f"The database is damaged: {found.damage[0]}")
    return found.export


def salvage(connection: Connection, history: bool = False) -> Salvage:
    """Of the export, all that is whole."""
    return _Exporter(connection, history, is_thorough=False).run()


def damage_in(connection: Connection) -> list[str]:
    """Also in what no export holds."""
    damage = _Exporter(connection, history=False, is_thorough=True).run().damage
    return damage or [f"the file: {fault}" for fault in [structural_fault(connection)] if fault]


class _Exporter:
    def __init__(self, connection: Connection, history: bool, is_thorough: bool) -> None:
        self._connection, self._history, self._is_thorough = connection, history, is_thorough
        self._reader = Reader()
        self._damage: list[tuple[Table, str]] = []
        self._kernels: dict[str, KernelRecord] = {}
        self._devices: dict[str, DeviceRecord] = {}
        self._workloads: dict[str, Workload] = {}
        self._jobs: dict[str, JobRecord] = {}
        self._trials: dict[tuple[str, int], TrialRecord] = {}
        self._results: list[ResultRecord] = []
        self._regions: list[RegionRecord] = []
        self._aliases: list[AliasRecord] = []
        self._models: list[ModelRecord] = []

    def run(self) -> Salvage:
        self._read(tables.kernels, self._kernel)
        self._read(tables.devices, self._device)
        if self._is_damaged(tables.devices):  # most results are of this machine, whose id vouches for its fields
            self._device(host_device().to_json() | {"id": host_device().id})
        self._read(tables.workloads, self._workload)
        self._read(tables.jobs, self._job)
        self._read(tables.trials, self._trial, self._is_wanted_trial)
        self._read(tables.bests, self._best)
        if self._is_damaged(tables.bests):
            self._results += rebuilding.lost_results(self._results, self._jobs.values(), self._trials)
        self._read(tables.regions, lambda row: self._regions.append(_record(RegionRecord, row)))
        if self._history or self._is_thorough:
            self._read(tables.aliases, self._alias)
            self._read(tables.models, self._model)
        if self._is_thorough:
            for table in tables.workers, tables.roll_call, tables.peaks, tables.misses:
                self._read(table, lambda row: None)
        results = [result for result in self._results if self._is_verified(result)]
        return Salvage(self._export(results), [f"{table.name}: {fault}" for table, fault in self._damage])

    def _read(self, table: Table, take: Callable[[Row], None], is_wanted: Callable[[Row], bool] = bool) -> None:
        if fault := structural_fault(self._connection, table):
            self._damage.append((table, f"its pages or its indexes are broken ({fault})"))
        for row in filter(is_wanted, rows_of(self._connection, table, lambda why: self._damage.append((table, why)))):
            names = (row["id"],) if "id" in row else (row[column.name] for column in table.primary_key)
            with self._noting(table, f"the row {', '.join(f'{name!r:.50}' for name in names)}"):
                take(decoded(table, row))

    @contextmanager
    def _noting(self, table: Table, subject: str) -> Iterator[None]:
        try:
            yield
        except ValidationError as error:
            self._damage.append((table, f"{subject}: {fault_of(error.errors()[0])}"))
        except ProgramError as error:
            self._damage.append((table, f"{subject}: in line {error.line} of its source, {error.message}"))
        except (ArgumentError, ValueError, TypeError) as error:
            self._damage.append((table, f"{subject}: {error}"))

    def _is_damaged(self, table: Table) -> bool:
        return any(table is damaged for damaged, _ in self._damage)

    def _kernel(self, row: Row) -> None:
        """The source and the canonical text each stand in for the other."""
        is_canonical = kernel_id_of(row["program"]) == row["id"]
        try:
            self._keep_kernel(row)
        except (ArgumentError, ProgramError, ValueError):
            if is_canonical:
                (name,) = load_programs(row["program"], stored=True)
                self._keep_kernel(row | {"name": name, "source": row["program"]})
            raise
        if not is_canonical:
            raise ValueError("its canonical text does not match its id")

    def _keep_kernel(self, row: Row) -> None:
        self._reader.kernel(record := _record(KernelRecord, row))
        self._kernels[record.id] = record

    def _alias(self, row: Row) -> None:
        self._reader.alias(record := _record(AliasRecord, row))
        self._aliases.append(record)

    def _model(self, row: Row) -> None:
        self._reader.model(record := _record(ModelRecord, row))
        self._models.append(record)

    def _device(self, row: Row) -> None:
        self._reader.device(record := _record(DeviceRecord, row))
        self._devices[record.id] = record

    def _workload(self, row: Row) -> None:
        if row["kernel_id"] not in self._kernels:
            raise ValueError("its kernel is lost")
        workload = Workload.from_json(row | {"program": self._reader.rows.kernels[row["kernel_id"]]["program"]})
        if workload.key != row["key"]:
            raise ValueError("its sizes do not match its key")
        self._workloads[workload.key] = workload

    def _job(self, row: Row) -> None:
        row = self._placed(row) | ({} if self._history or self._is_thorough else JOB_HISTORY)
        if row["state"] not in ("queued", "running"):
            self._reader.job(record := _record(JobRecord, row))
            self._jobs[record.id] = record

    def _is_wanted_trial(self, row: Row) -> bool:
        return self._history or self._is_thorough or self._is_finalist(row["job_id"], row["number"])

    def _is_finalist(self, job_id: str, number: int) -> bool:
        job = self._jobs.get(job_id)
        return job is not None and number in (0, job.best_trial, *(each.trial for each in job.configurations))

    def _trial(self, row: Row) -> None:
        record = _record(TrialRecord, row)
        if record.job_id in self._jobs and (self._history or self._is_finalist(record.job_id, record.number)):
            self._keep_trial(record)

    def _keep_trial(self, record: TrialRecord) -> None:
        self._reader.trial(record)
        self._trials[record.job_id, record.number] = record

    def _best(self, row: Row) -> None:
        record = _record(ResultRecord, self._placed(row))
        if (job := self._jobs.get(record.job_id)) is None and not self._is_damaged(tables.jobs):
            raise ValueError("it names a job that is not there")
        if job and job.place != record.place:
            raise ValueError("its job is for another workload or device")
        self._results.append(record)
        scale, device = lookup.scale(self._workloads[row["workload_key"]]), self._devices[record.device_id]
        if (row["kernel_id"], row["isa"]) != (record.kernel_id, device.isa) or not math.isclose(row["scale"], scale):
            raise ValueError("its copies of the kernel's id, the ISA and the scale are wrong")
        if not lookup.index_columns(self._workloads[row["workload_key"]]).items() <= row.items():
            raise ValueError("its copies of the sizes are wrong")
        if self._is_thorough and job and not rebuilding.is_as_measured(record, job):
            raise ValueError("its times or versions are not its job's. Calls are not affected, and a retune cures it")

    def _placed(self, row: Row) -> Row:
        if (workload := self._workloads.get(row["workload_key"])) is None or row["device_id"] not in self._devices:
            raise ValueError("its workload or its device is lost")
        return row | workload.to_json() | {"kernel_id": workload.kernel_id}

    def _is_verified(self, result: ResultRecord) -> bool:
        with self._noting(tables.bests, f"the result of {self._kernels[result.kernel_id].name} at {result.shapes}"):
            if result.job_id not in self._jobs:
                self._reader.job(job := rebuilding.job_of(result))
                self._jobs[job.id] = job
            job = self._jobs[result.job_id]
            for winner in rebuilding.winners_of(result, job) if self._damage else ():
                if (job.id, winner.number) not in self._trials:
                    self._keep_trial(winner)
            self._reader.result(result)
            return True
        return False

    def _export(self, results: list[ResultRecord]) -> Export:
        wanted = self._jobs.keys() if self._history else {result.job_id for result in results}
        jobs = sorted((self._jobs[name] for name in wanted), key=lambda job: (job.created, job.id))
        kernel_ids = {job.kernel_id for job in jobs}
        return Export(
            kernels=[self._kernels[name] for name in sorted(kernel_ids)],
            devices=[self._devices[name] for name in sorted({job.device_id for job in jobs})],
            results=sorted(results, key=lambda result: result.place),
            jobs=jobs,
            trials=[self._trials[key] for key in sorted(self._trials) if key[0] in wanted],
            regions=sorted(self._regions, key=lambda region: region.key),
            aliases=sorted((each for each in self._aliases if each.kernel_id in kernel_ids), key=lambda each: each.id),
            models=sorted(self._models, key=lambda model: model.id),
        )


def _record(kind: type[_Record], row: dict[str, Any]) -> _Record:
    return kind(**{field: row[field] for field in kind.model_fields})
