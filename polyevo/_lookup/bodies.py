"""The JSON of a submission and of a best result, without Pydantic, which a first call has no time to import."""

import math
from dataclasses import asdict
from typing import Any

from polyevo._core.records import Options
from polyevo.dsl.program import Program
from polyevo.dsl.sizes.shapes import bind_sizes
from polyevo.service.results import Best, storable
from polyevo.tuner.trials import Task


def submission(program: Program, task: Task) -> dict[str, Any]:
    """The task as the body of `POST /kernels`."""
    workload = task.workload
    values, _ = bind_sizes(program, workload.shapes, workload.constants)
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
    }


def best_from(document: Any, etag: str | None) -> Best:
    """It trusts nothing that a server has sent."""
    origin, values, version, device = (document[key] for key in ("origin", "options", "space_version", "device"))
    times = document["seconds"], document["default_seconds"]
    if not (
        origin in ("tuned", "nearest")
        and isinstance(values, dict)
        and all(isinstance(value, int | str) for value in values.values())
        and type(version) is int
        and isinstance(device, str)
        and all(time is None or (math.isfinite(time) and time >= 0) for time in times)
    ):
        raise ValueError("not a best result")
    return Best(origin, Options(values, version), *times, device, etag if etag and etag.isprintable() else None)
