"""The options that a workload is built with. The disk cache holds the last ones that a source gave."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from polyevo._core.records import Device, GeneValue, Workload
from polyevo.runtime.building.cache import DiskCache, cache_key

if TYPE_CHECKING:
    from polyevo.service.results import Best

Origin = Literal["tuned", "nearest", "default", "given"]


@dataclass(frozen=True)
class Choice:
    """Options as they were found or given. They may belong to another shape, device or release."""

    origin: Origin
    values: Mapping[str, GeneValue] = field(default_factory=dict)


def remember(workload: Workload, device: Device, choice: Choice, disk: DiskCache) -> None:
    disk.put(_key(workload, device), json.dumps([choice.origin, dict(choice.values)]).encode())


def choose(best: "Best | None", workload: Workload, device: Device, disk: DiskCache) -> Choice:
    """Between a source's answer and the remembered one. The last resort is the default."""
    found = Choice(best.origin, best.options.values) if best else None
    remembered = _remembered(workload, device, disk)
    if found is None or (remembered and (remembered.origin, found.origin) == ("tuned", "nearest")):
        return remembered or Choice("default")
    if found != remembered:
        remember(workload, device, found, disk)
    return found


def _remembered(workload: Workload, device: Device, disk: DiskCache) -> Choice | None:
    entry = disk.get(_key(workload, device))
    return Choice(*json.loads(entry)) if entry else None


def _key(workload: Workload, device: Device) -> str:
    return cache_key("choice", workload.key, device.id)
