"""Reading best results.

A process's first call waits for this, and importing SQLAlchemy would take several times as long as the rest of that
call. So these queries are plain SQL, which runs on a bare `sqlite3` connection as well as through the store's own.
"""

import hashlib
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from polyevo._core.records import Configuration, Device, GeneValue, Options, TunedRange, Workload
from polyevo.service.results import MOST_SURVEYED, Best, Inventory, Versions

REVISION = "0004"  # of the schema that this release reads and writes

# Runs a statement with named parameters, and gives rows that are indexed by column name.
Query = Callable[[str, Mapping[str, object]], Iterable[Any]]

_NEIGHBOURS = 64  # on each side in scale; this bounds the cost of a lookup, however many shapes are tuned
# Distances, in doublings of one extent. A layout decides which axis can be vectorised, so it counts the most.
_OTHER_LAYOUT = 32.0
_OTHER_MODEL = 1.0

_RESULTS = """
    SELECT CAST(options AS TEXT) AS options, CAST(shapes AS TEXT) AS shapes, CAST(constants AS TEXT) AS constants,
           CAST(layouts AS TEXT) AS layouts, CAST(ranges AS TEXT) AS ranges,
           CAST(least_numbers AS TEXT) AS least_numbers, CAST(configurations AS TEXT) AS configurations,
           kind, model, devices.isa, threads, workload_key, device_id,
           seconds, default_seconds, space_version, compiler_version, toolchain_version, job_id
    FROM bests JOIN workloads ON workload_key = workloads.key JOIN devices ON device_id = devices.id
"""
_EXACT = "workload_key = :key AND device_id = :device"
_ALIKE = f"bests.kernel_id = :kernel AND bests.isa = :isa AND NOT ({_EXACT})"
_OWN = "bests.kernel_id = :kernel AND device_id = :device"
_NEXT_PLACES = f"SELECT fixed_places FROM bests WHERE {_OWN} AND fixed_places > :places ORDER BY fixed_places LIMIT 1"
_SIZES = "shapes", "constants", "layouts", "ranges", "least_numbers"
_COMPARED = "shapes", "constants", "layouts", "least_numbers"
_SIDES = "bests.scale >= :scale ORDER BY bests.scale", "bests.scale < :scale ORDER BY bests.scale DESC"
# A lookup reads many of these, and so from an index alone. Only sizes that are too long for one come from the workload.
_SIDE = f"""
    SELECT * FROM (
        SELECT workload_key, device_id, COALESCE(NULLIF(sizes, ''), (
            SELECT {" || ';' || ".join(f"CAST({name} AS TEXT)" for name in _COMPARED)}
            FROM workloads WHERE workloads.key = workload_key
        )) AS sizes
        FROM bests WHERE {_ALIKE} AND {{}} LIMIT :neighbours
    ) AS side
"""
_AROUND = "UNION ALL".join(map(_SIDE.format, _SIDES))
_MOST_INDEXED = 1500  # characters. PostgreSQL limits the length of what it indexes
_NUMBER = re.compile(r"-?\d+")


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
    configurations: tuple[Configuration, ...] = ()  # of a range, whose `values` are the first one's

    @property
    def tuned_range(self) -> TunedRange | None:
        return TunedRange(self.workload, self.configurations) if self.configurations else None

    @property
    def options(self) -> Options:
        return Options(self.values, self.versions.space)

    def answers(self, pin: Mapping[str, GeneValue], versions: Versions) -> bool:
        """Whether a request to tune needs no search. A result from other versions must first prove itself again."""
        served = [each.values for each in self.configurations] or [self.values]
        return self.versions == versions and all(own.get(gene) == pin[gene] for own in served for gene in pin)

    def options_near(self, workload: Workload) -> Options:
        """Of a range, those of the configuration that serves the nearest sizes."""
        middle = _middle(workload)
        sizes = [min(max(middle[place], least), greatest) for place, least, greatest in self.workload.open_sizes]
        values = next((each.values for each in self.configurations if each.serves(sizes)), self.values)
        return Options(values, self.versions.space)

    def as_best(self) -> Best:
        seconds = self.seconds, self.default_seconds
        return Best("tuned", self.options, *seconds, self.device.id, tuned_range=self.tuned_range)


def best_for(query: Query, workload: Workload, device: Device) -> Best | None:
    """Its own result, or else the narrowest range that covers it, or else the nearest result."""
    if result := exact(query, workload, device) or covering(query, workload, device):
        return _serving(result, workload)
    return _lent(nearest(query, workload, device, 1), workload)


def best_among(results: Sequence[StoredResult], workload: Workload, device: Device) -> Best | None:
    """As `best_for`, of one kernel's results that are in no database. Of two for one place, the faster."""
    own = sorted((each for each in results if each.device == device), key=lambda each: each.seconds)
    covers = sorted((each for each in own if each.workload.covers(workload)), key=lambda each: each.workload.breadth)
    if found := [each for each in own if each.workload.key == workload.key] or covers:
        return _serving(found[0], workload)
    alike = [each for each in results if each.device.isa == device.isa]
    rows = [{"sizes": _sizes_text(each.workload), "device_id": each.device.id} for each in alike]
    return _lent([alike[at] for _, at in sorted(_distances(rows, workload, device))], workload)


def _serving(result: StoredResult, workload: Workload) -> Best:
    if not (tuned_range := result.tuned_range) or result.workload.ends == workload.ends:
        return result.as_best()
    options = Options(tuned_range.values_for(workload), result.versions.space)
    return Best("tuned", options, None, None, result.device.id, tuned_range=tuned_range)


def _lent(lenders: Sequence[StoredResult], workload: Workload) -> Best | None:
    return next((Best("nearest", each.options_near(workload), None, None, each.device.id) for each in lenders), None)


def program_of(query: Query, kernel_id: str) -> str | None:
    return next(
        (row["program"] for row in query("SELECT program FROM kernels WHERE id = :id", {"id": kernel_id})), None
    )


def exact(query: Query, workload: Workload, device: Device) -> StoredResult | None:
    found = _results(query, workload.program, _EXACT, {"key": workload.key, "device": device.id})
    return found[0] if found else None


def covering(query: Query, workload: Workload, device: Device) -> StoredResult | None:
    """The index is read once for each way in which the kernel's tuned ranges leave sizes fixed, and those are few."""
    parameters = {"kernel": workload.kernel_id, "device": device.id, "places": ""}
    found: list[StoredResult] = []
    while rows := list(query(_NEXT_PLACES, parameters)):
        parameters["places"] = rows[0]["fixed_places"]
        places = json.loads(parameters["places"])
        if max(places, default=-1) < len(workload.numbers):
            condition = f"{_OWN} AND fixed_places = :places AND fixed_values = :values"
            found += _results(query, workload.program, condition, parameters | {"values": _values(workload, places)})
    covers = (each for each in found if each.workload.covers(workload))
    return min(covers, key=lambda each: each.workload.breadth, default=None)


def inventory(query: Query, kernel_id: str, program: str, device_id: str) -> Inventory:
    parameters = {"kernel": kernel_id, "device": device_id, "limit": MOST_SURVEYED + 1}
    ranged = ranges_of(query, kernel_id, program, device_id)
    fixed = query(f"SELECT workload_key FROM bests WHERE {_OWN} AND fixed_places = '' LIMIT :limit", parameters)
    keys = frozenset(row["workload_key"] for row in fixed)
    if max(len(ranged), len(keys)) > MOST_SURVEYED:
        return Inventory(is_whole=False)
    ranged.sort(key=lambda each: each.workload.breadth)
    return Inventory(tuple(TunedRange(each.workload, each.configurations) for each in ranged), keys)


def ranges_of(query: Query, kernel_id: str, program: str, device_id: str) -> list[StoredResult]:
    """Up to one more than an inventory holds."""
    parameters = {"kernel": kernel_id, "device": device_id, "limit": MOST_SURVEYED + 1}
    return _results(query, program, f"{_OWN} AND fixed_places > '' LIMIT :limit", parameters)


def nearest(query: Query, workload: Workload, device: Device, limit: int) -> list[StoredResult]:
    """Results of the same program at other shapes, or on other devices of the same ISA, nearest first."""
    parameters = {"key": workload.key, "kernel": workload.kernel_id, "scale": scale(workload)}
    parameters |= {"device": device.id, "isa": device.isa, "neighbours": _NEIGHBOURS}
    rows = list(query(_AROUND, parameters))
    ranked = [(far, rows[at]["workload_key"], rows[at]["device_id"]) for far, at in _distances(rows, workload, device)]
    places = ({"key": key, "device": device_id} for _, key, device_id in sorted(ranked)[:limit])
    return [result for place in places for result in _results(query, workload.program, _EXACT, place)]


def of_kernel(query: Query, kernel_id: str, program: str, limit: int) -> list[StoredResult]:
    """The kernel's results, smallest workload first."""
    condition = "workloads.kernel_id = :kernel ORDER BY workloads.scale LIMIT :limit"
    return _results(query, program, condition, {"kernel": kernel_id, "limit": limit})


def scale(workload: Workload) -> float:
    """Two fixed workloads are at least as far apart as their scales are. A range has that of its middle."""
    return sum(map(_coordinate, _middle(workload)))


def index_columns(workload: Workload) -> dict[str, str]:
    """Those by which `covering` finds a range, and `nearest` ranks a result."""
    sizes = {"sizes": text if len(text := _sizes_text(workload)) <= _MOST_INDEXED else ""}
    if not workload.ranges:
        return sizes | {"fixed_places": "", "fixed_values": ""}
    places = [each.place for each in workload.ranges if each.least == each.greatest]
    return sizes | {"fixed_places": json.dumps(places), "fixed_values": _values(workload, places)}


def _sizes_text(workload: Workload) -> str:
    return ";".join(json.dumps(getattr(workload, name)) for name in _COMPARED)


def _values(workload: Workload, places: Sequence[int]) -> str:
    """A digest, since PostgreSQL limits the length of what it indexes."""
    text = json.dumps([[workload.numbers[place] for place in places], workload.layouts])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _results(query: Query, program: str, condition: str, parameters: Mapping[str, object]) -> list[StoredResult]:
    return [_result(row, program) for row in query(f"{_RESULTS} WHERE {condition}", parameters)]


def _result(row: Mapping[str, Any], program: str) -> StoredResult:
    return StoredResult(
        Workload.from_json({"program": program, **{field: json.loads(row[field]) for field in _SIZES}}),
        Device.from_json(row),
        dict(json.loads(row["options"])),
        row["seconds"],
        row["default_seconds"],
        Versions(row["space_version"], row["compiler_version"], row["toolchain_version"]),
        row["job_id"],
        tuple(map(Configuration.from_json, json.loads(row["configurations"]))),
    )


def _middle(workload: Workload) -> list[int]:
    """Of each of its numbers, by ratio."""
    return [high if low == high or high < 1 else math.isqrt(max(low, 1) * high) for low, high in workload.ends]


@lru_cache(maxsize=4096)
def _coordinate(number: int | str) -> float:
    """On an axis along which a doubling is a step of 1."""
    return math.log2(abs(int(number)) or 0.5)


def _distances(rows: Sequence[Any], workload: Workload, device: Device) -> Iterator[tuple[float, int]]:
    """How far each result is, or the nearest sizes of its range, with its place. Some have nothing to lend.

    A row has a `device_id`, and `sizes` from `_sizes_text`. Parsing each would take most of a lookup's time, so only
    its numbers are picked out: all results of a kernel have the same ranks.
    """
    if not rows:
        return
    shapes, constants = map(json.loads, rows[0]["sizes"].split(";")[:2])
    if [*map(len, shapes), len(constants)] != [*map(len, workload.shapes), len(workload.constants)]:
        return
    middle = _middle(workload)
    point, orders = list(map(_coordinate, middle)), json.dumps(workload.layouts)
    machines = {device_id: _machine_distance(device_id, device) for device_id in {row["device_id"] for row in rows}}
    for place, row in enumerate(rows):
        if (machine := machines[row["device_id"]]) is None:
            continue
        listed, layouts, leasts = row["sizes"].rsplit(";", 2)
        numbers = _NUMBER.findall(listed)
        if leasts != "[]":
            numbers = [sorted(three)[1] for three in zip(json.loads(leasts), middle, map(int, numbers), strict=True)]
        sizes = sum(map(abs, map(operator.sub, map(_coordinate, numbers), point)))
        yield sizes + _OTHER_LAYOUT * (layouts != orders) + machine, place


def _machine_distance(device_id: str, device: Device) -> float | None:
    """An id has the kind, the ISA, the threads and a digest of the model."""
    kind, *_, threads, model = device_id.split("-")
    if kind != device.kind:
        return None
    return _OTHER_MODEL * (not device.id.endswith(model)) + abs(math.log2(int(threads[:-1]) / device.threads))
