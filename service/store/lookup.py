"""Reading best results.

A process's first call waits for this, and importing SQLAlchemy would take several times as long as the rest of that
call. So these queries are plain SQL, which runs on a bare `sqlite3` connection as well as through the store's own.
"""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from polyevo._core.records import Device, GeneValue, Options, Workload
from polyevo.service.results import Best, Versions

REVISION = "0002"  # of the schema that this release reads and writes

# Runs a statement with named parameters, and gives rows that are indexed by column name.
Query = Callable[[str, Mapping[str, object]], Iterable[Any]]

_NEIGHBOURS = 64  # on each side in scale; this bounds the cost of a lookup, however many shapes are tuned
# Distances, in doublings of one extent. A layout decides which axis can be vectorised, so it counts the most.
_OTHER_LAYOUT = 32.0
_OTHER_MODEL = 1.0

_RESULTS = """
    SELECT CAST(options AS TEXT) AS options, CAST(shapes AS TEXT) AS shapes, CAST(constants AS TEXT) AS constants,
           CAST(layouts AS TEXT) AS layouts, kind, model, devices.isa, threads, workload_key, device_id,
           seconds, default_seconds, space_version, compiler_version, toolchain_version, job_id
    FROM bests JOIN workloads ON workload_key = workloads.key JOIN devices ON device_id = devices.id
"""
_EXACT = "workload_key = :key AND device_id = :device"
_ALIKE = f"bests.kernel_id = :kernel AND bests.isa = :isa AND NOT ({_EXACT})"
_SIDES = "bests.scale >= :scale ORDER BY bests.scale", "bests.scale < :scale ORDER BY bests.scale DESC"


@dataclass(frozen=True)
class StoredResult:
    """The best verified options of a workload on a device."""

    workload: Workload
    device: Device
    values: Mapping[str, GeneValue]
    seconds: float
    default_seconds: float | None
    versions: Versions
    job_id: str

    @property
    def options(self) -> Options:
        return Options(self.values, self.versions.space)

    def answers(self, pin: Mapping[str, GeneValue], versions: Versions) -> bool:
        """Whether a request to tune needs no search. A result from other versions must first prove itself again."""
        return self.versions == versions and all(self.values.get(gene) == value for gene, value in pin.items())

    def as_best(self, origin: Literal["tuned", "nearest"]) -> Best:
        if origin == "nearest":
            return Best(origin, self.options, None, None, self.device.id)
        return Best(origin, self.options, self.seconds, self.default_seconds, self.device.id)


def exact_or_nearest(query: Query, workload: Workload, device: Device) -> Best | None:
    if result := exact(query, workload, device):
        return result.as_best("tuned")
    return next((result.as_best("nearest") for result in nearest(query, workload, device, 1)), None)


def exact(query: Query, workload: Workload, device: Device) -> StoredResult | None:
    found = _results(query, workload.program, _EXACT, {"key": workload.key, "device": device.id})
    return found[0] if found else None


def nearest(query: Query, workload: Workload, device: Device, limit: int) -> list[StoredResult]:
    """Results of the same program at other shapes, or on other devices of the same ISA, nearest first."""
    parameters = {"key": workload.key, "kernel": workload.kernel_id, "scale": scale(workload)}
    parameters |= {"device": device.id, "isa": device.isa}
    distance_of = _distance_from(workload, device)
    ranked = [
        (distance, row["workload_key"], row["device_id"], row)
        for side in _SIDES
        for row in query(f"{_RESULTS} WHERE {_ALIKE} AND {side} LIMIT {_NEIGHBOURS}", parameters)
        if (distance := distance_of(row)) is not None
    ]
    return [_result(row, workload.program) for *_, row in sorted(ranked, key=lambda entry: entry[:3])[:limit]]


def of_kernel(query: Query, kernel_id: str, program: str, limit: int) -> list[StoredResult]:
    """The kernel's results, smallest workload first."""
    condition = "workloads.kernel_id = :kernel ORDER BY workloads.scale LIMIT :limit"
    return _results(query, program, condition, {"kernel": kernel_id, "limit": limit})


def scale(workload: Workload) -> float:
    """Two workloads are at least as far apart as their scales are."""
    return sum(_coordinates(workload.shapes, workload.constants))


def _results(query: Query, program: str, condition: str, parameters: Mapping[str, object]) -> list[StoredResult]:
    return [_result(row, program) for row in query(f"{_RESULTS} WHERE {condition}", parameters)]


def _result(row: Mapping[str, Any], program: str) -> StoredResult:
    sizes = {field: json.loads(row[field]) for field in ("shapes", "constants", "layouts")}
    return StoredResult(
        Workload.from_json({"program": program, **sizes}),
        Device.from_json(row),
        dict(json.loads(row["options"])),
        row["seconds"],
        row["default_seconds"],
        Versions(row["space_version"], row["compiler_version"], row["toolchain_version"]),
        row["job_id"],
    )


def _coordinates(shapes: Sequence[Sequence[int]], constants: Sequence[int]) -> list[float]:
    """A workload as a point, on axes along which a doubling is a step of 1."""
    return [math.log2(abs(number) or 0.5) for numbers in (*shapes, constants) for number in numbers]


def _distance_from(workload: Workload, device: Device) -> Callable[[Mapping[str, Any]], float | None]:
    """How far a row is; None where it has nothing to lend."""
    point = _coordinates(workload.shapes, workload.constants)
    ranks = [*map(len, workload.shapes), len(workload.constants)]
    orders = list(map(list, workload.layouts))

    def distance(row: Mapping[str, Any]) -> float | None:
        shapes, constants, layouts = json.loads(f"[{row['shapes']}, {row['constants']}, {row['layouts']}]")
        if row["kind"] != device.kind or [*map(len, shapes), len(constants)] != ranks:
            return None
        sizes = sum(abs(a - b) for a, b in zip(_coordinates(shapes, constants), point, strict=True))
        machine = _OTHER_MODEL * (row["model"] != device.model) + abs(math.log2(row["threads"] / device.threads))
        return float(sizes + _OTHER_LAYOUT * (layouts != orders) + machine)

    return distance
