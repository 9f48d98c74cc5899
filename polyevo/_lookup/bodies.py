"""The JSON of a submission and of what is tuned, without Pydantic, which a first call has no time to import."""

import math
from dataclasses import asdict
from typing import Any

from polyevo._core.records import Options, TunedRange, Workload
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import open_names, sizes_of
from polyevo.service.results import Best, Inventory, layouts_fit, storable
from polyevo.tuner.trials import Task


def submission(program: Program, task: Task) -> dict[str, Any]:
    """The task as the body of `POST /kernels`."""
    workload = task.workload
    values, names = sizes_of(program, workload), open_names(program, workload)
    weights = [{"sizes": dict(zip(names, sizes, strict=True)), "weight": weight} for sizes, weight in task.weights]
    return {
        "source": storable(program.source),
        "sizes": {name: values[name] for name in program.size_names},
        "constants": {name: value for name, value in values.items() if name not in program.size_names},
        "layouts": workload.layouts,
        "device": task.device.id,
        "budget": asdict(task.budget),
        "seed": task.seed,
        "strategy": task.strategy,
        "pin": dict(task.pin),
        **({"weights": weights} if weights else {}),
    }


def best_from(workload: Workload, document: Any, etag: str | None) -> Best:
    """Like `inventory_from`, it trusts nothing that a server has sent."""
    origin, values, version, device = (document[key] for key in ("origin", "options", "space_version", "device"))
    times = document["seconds"], document["default_seconds"]
    if not (
        origin in ("tuned", "nearest")
        and _are_genes(values)
        and type(version) is int
        and isinstance(device, str)
        and all(time is None or (math.isfinite(time) and time >= 0) for time in times)
    ):
        raise ValueError("not a best result")
    tuned_range = _range_from(document["tuned_range"], workload) if document.get("tuned_range") else None
    if tuned_range and not (origin == "tuned" and tuned_range.workload.covers(workload)):
        raise ValueError("not a range of this workload")
    return Best(origin, Options(values, version), *times, device, _printable(etag), tuned_range)


def inventory_from(workload: Workload, document: Any, etag: str | None) -> Inventory:
    ranges = tuple(_range_from(each, workload) for each in document["ranges"])
    if not all(isinstance(key, str) for key in document["exact"]):
        raise ValueError("not a survey")
    return Inventory(ranges, frozenset(document["exact"]), bool(document["is_whole"]), _printable(etag))


def _range_from(document: Any, workload: Workload) -> TunedRange:
    found = TunedRange.from_json(document, workload.program)
    own, served = found.workload, found.configurations
    lists = own.numbers, own.least_numbers, *own.ranges, *own.layouts, *(e for c in served for b in c.boxes for e in b)
    if not (
        all(type(number) is int for numbers in lists for number in numbers)
        and all(_are_genes(each.values) and type(each.trial) is int for each in served)
        and list(map(len, own.shapes)) == list(map(len, workload.shapes))
        and len(own.constants) == len(workload.constants)
        and layouts_fit(own.shapes, own.layouts)
        and found.is_sound()
    ):
        raise ValueError("not a tuned range")
    return found


def _are_genes(values: object) -> bool:
    return isinstance(values, dict) and all(isinstance(value, int | str) for value in values.values())


def _printable(etag: str | None) -> str | None:
    return etag if etag and etag.isprintable() else None
