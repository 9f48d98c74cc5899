"""Checking an export, and putting it in the terms of this release's tables. `merging` then stores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Configuration, Device, TunedRange, Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import sizes_of, workload_of
from polyevo.service.results import Versions, layouts_fit
from polyevo.service.store import bests, catalog, models
from polyevo.service.store.lookup import StoredResult
from polyevo.service.store.transfer.export_format import (
    AliasRecord,
    ConfigurationRecord,
    DeviceRecord,
    Export,
    JobRecord,
    KernelRecord,
    ModelRecord,
    Placed,
    RegionRecord,
    ResultRecord,
    TrialRecord,
    fault_of,
)
from polyevo.tuner.trials import Budget

Row = dict[str, Any]
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Rows:
    """Each table's rows, by key."""

    kernels: dict[str, Row] = field(default_factory=dict)
    devices: dict[str, Row] = field(default_factory=dict)
    workloads: dict[str, Row] = field(default_factory=dict)
    jobs: dict[str, Row] = field(default_factory=dict)
    trials: dict[tuple[str, int], Row] = field(default_factory=dict)
    bests: list[Row] = field(default_factory=list)  # a file that was merged may have two for one place
    regions: dict[tuple[str, ...], Row] = field(default_factory=dict)
    aliases: dict[str, Row] = field(default_factory=dict)
    models: dict[str, Row] = field(default_factory=dict)


def checked_rows(export: Export) -> Rows:
    """Raises ArgumentError for the first record that does not fit the others."""
    reader = Reader()
    _read_each("kernels", export.kernels, reader.kernel)
    _read_each("devices", export.devices, reader.device)
    _read_each("jobs", export.jobs, reader.job)
    _read_each("trials", export.trials, reader.trial)
    _read_each("results", export.results, reader.result)
    _read_each("regions", export.regions, reader.region)
    _read_each("aliases", export.aliases, reader.alias)
    _read_each("models", export.models, reader.model)
    return reader.rows


def place(row: Mapping[Any, Any]) -> tuple[str, str]:
    """Of a job or a best result."""
    return row["workload_key"], row["device_id"]


class Reader:
    """Takes records in the order of `checked_rows`. Each method raises ArgumentError or ProgramError."""

    def __init__(self) -> None:
        self.rows = Rows()
        self._programs: dict[str, Program] = {}
        self._devices: dict[str, Device] = {}

    def kernel(self, record: KernelRecord) -> None:
        program = _named(load_programs(record.source, stored=True), record.name, "def in its source")
        if record.id != program.kernel_id:
            raise ArgumentError(f"its source is not that of the kernel {record.id}, so its results would not hold")
        self._programs[record.id] = program
        self.rows.kernels.setdefault(record.id, record.model_dump() | {"program": program.canonical})

    def device(self, record: DeviceRecord) -> None:
        device = Device.from_json(record.model_dump())
        if device.id != record.id:
            raise ArgumentError(f"its fields are not those of the device {record.id}")
        self._devices[device.id] = device
        self.rows.devices[device.id] = record.model_dump()

    def job(self, record: JobRecord) -> None:
        Budget(record.budget_seconds, record.budget_trials)  # which checks itself
        workload, device = self._workload_and_device(record)
        _check_configurations(workload, record.configurations)
        if any(len(sizes) != len(workload.open_sizes) for sizes, _ in record.weights):
            raise ArgumentError("each of its weights must have a value for each open size")
        row = record.model_dump(exclude=set(Placed.model_fields))
        row |= {"workload_key": workload.key, "device_id": device.id, "cancel_requested": False, "lost_leases": 0}
        if self.rows.jobs.setdefault(record.id, row) != row:
            raise ArgumentError(f"another job has the id {record.id} too")

    def trial(self, record: TrialRecord) -> None:
        job = _named(self.rows.jobs, record.job_id, "job")
        row = record.model_dump() | {"serves": any(each["trial"] == record.number for each in job["configurations"])}
        if self.rows.trials.setdefault((record.job_id, record.number), row) != row:
            raise ArgumentError(f"another trial of the job {record.job_id} has the number {record.number} too")

    def result(self, record: ResultRecord) -> None:
        workload, device = self._workload_and_device(record)
        job = _named(self.rows.jobs, record.job_id, "job")
        winner = self.rows.trials.get((record.job_id, job["best_trial"]))
        if place(job) != (workload.key, device.id) or not winner or winner["status"] != "ok":
            raise ArgumentError(f"the job {record.job_id} has no verified best trial for this workload and device")
        if winner["options"] != record.options:
            raise ArgumentError(f"its options are not those that the job {record.job_id} verified")
        configurations = [each.model_dump() for each in record.configurations]
        if configurations != job["configurations"] or bool(configurations) != bool(workload.ranges):
            raise ArgumentError(f"its configurations are not those that the job {record.job_id} found")
        for each in record.configurations:
            trial = self.rows.trials.get((record.job_id, each.trial))
            if not trial or (trial["status"], trial["options"]) != ("ok", each.options):
                raise ArgumentError(f"one of its configurations is not a trial that the job {record.job_id} verified")
        versions = Versions(record.space_version, record.compiler_version, record.toolchain_version)
        times, served = (record.seconds, record.default_seconds), tuple(map(Configuration.from_json, configurations))
        result = StoredResult(workload, device, record.options, *times, versions, job["id"], served)
        self.rows.bests.append(bests.row_of(result, record.updated))

    def region(self, record: RegionRecord) -> None:
        if record.updated >= self.rows.regions.get(record.key, {}).get("updated", 0):
            self.rows.regions[record.key] = record.model_dump()

    def alias(self, record: AliasRecord) -> None:
        kernel = _named(self._programs, record.kernel_id, "kernel")
        program = _named(load_programs(record.source, stored=True), record.name, "def in its source")
        if (program.kernel_id, catalog.alias_of(record.source)) != (kernel.kernel_id, record.id):
            raise ArgumentError(f"its source is not that of the alias {record.id} of the kernel {record.kernel_id}")
        self.rows.aliases[record.id] = record.model_dump()

    def model(self, record: ModelRecord) -> None:
        fields = record.model_dump(exclude={"device_id", "updated"}) | {"device": record.device_id}
        try:
            offer = models.ModelOffer.model_validate(fields)
        except ValidationError as error:
            raise ArgumentError(fault_of(error.errors()[0])) from None
        self.rows.models[record.id] = record.model_dump() | offer.model_dump(include={"kernels"})

    def _workload_and_device(self, record: Placed) -> tuple[Workload, Device]:
        program = _named(self._programs, record.kernel_id, "kernel")
        if not layouts_fit(record.shapes, record.layouts):
            raise ArgumentError("its layouts must list the dimensions of each shape once, counting from 0")
        workload = Workload.from_json(vars(record) | {"program": program.canonical})
        if workload.key not in self.rows.workloads:
            if workload != workload_of(program, sizes_of(program, workload), layouts=workload.layouts):
                raise ArgumentError("its ranges do not fit its shapes and constants")
            self.rows.workloads[workload.key] = catalog.workload_row(workload)
        return workload, _named(self._devices, record.device_id, "device")


def _check_configurations(workload: Workload, records: Sequence[ConfigurationRecord]) -> None:
    configurations = tuple(Configuration.from_json(each.model_dump()) for each in records)
    if configurations and not TunedRange(workload, configurations).is_sound():
        raise ArgumentError("the boxes of its configurations must fill its range, without overlap")


def _read_each(section: str, records: Sequence[_Item], read: Callable[[_Item], None]) -> None:
    for number, record in enumerate(records):
        try:
            read(record)
        except ArgumentError as error:
            raise ArgumentError(f"{section}[{number}]: {error}") from None
        except ProgramError as error:
            raise ArgumentError(f"{section}[{number}]: in line {error.line} of the source, {error.message}") from None


def _named(items: Mapping[str, _Item], name: str, what: str) -> _Item:
    if name not in items:
        raise ArgumentError(f"no {what} is called {name!r:.80}")
    return items[name]
