"""A tuned model as a record, from which the dashboard shows where its time goes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from polyevo._core.errors import Error
from polyevo._core.settings import settings
from polyevo._lookup import source_for
from polyevo.service.results import MOST_MODEL_KERNELS, storable
from polyevo.torch._backend.regions import GraphRegion
from polyevo.torch._backend.verdicts import LIBRARY, device_of
from polyevo.torch._model_tuning.report import RegionChoice

_LONGEST_NAME = 200


def share(model: object, choices: Mapping[GraphRegion, RegionChoice]) -> None:
    """One record for each device that it runs on. No call depends on it, so a failure is passed over."""
    model = getattr(model, "_orig_mod", model)
    name = storable(str(getattr(model, "__name__", type(model).__name__)))[:_LONGEST_NAME] or "model"
    by_device: dict[str, list[GraphRegion]] = defaultdict(list)
    for region in choices:
        by_device[device_of(region).id].append(region)
    for device, regions in by_device.items():
        identity = json.dumps([name, device, LIBRARY, sorted(region.key for region in regions)])
        kernels = [_entry(choices[region]) for region in regions if choices[region].used]
        kernels.sort(key=lambda each: -each["count"] * each["seconds"])
        record = {"id": hashlib.sha256(identity.encode()).hexdigest()[:32], "name": name, "device": device}
        with suppress(Error):
            source_for(settings()).share_model(record | {"library": LIBRARY, "kernels": kernels[:MOST_MODEL_KERNELS]})


def _entry(choice: RegionChoice) -> dict[str, Any]:
    program = choice.task.kernel._program
    return {
        "kernel_id": program.kernel_id,
        "name": program.name[:_LONGEST_NAME],
        "operators": choice.task.operators,
        "shapes": choice.task.shapes,
        "count": choice.used,
        "seconds": choice.kernel_seconds or 0.0,
        "pytorch_seconds": choice.pytorch_seconds,
    }
