"""The options that a workload is built with. The disk cache holds the last ones that a source gave."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

from polyevo._core.records import Device, GeneValue, TunedRange, Workload
from polyevo._lookup.survey import surveyed
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.service.results import Best, Inventory

if TYPE_CHECKING:
    from polyevo.tuner.trials import Tuning

Origin = Literal["tuned", "nearest", "default", "given"]


@dataclass(frozen=True)
class Choice:
    """Options as they were found or given. They may belong to another shape, device or release."""

    origin: Origin
    values: Mapping[str, GeneValue] = field(default_factory=dict)
    # Where a tuned range covers the workload. `values` are then for the range's own binary, which serves the call.
    tuned_range: TunedRange | None = None

    @classmethod
    def of(cls, best: Best) -> Self:
        return cls(best.origin, best.options.values, best.tuned_range)

    @classmethod
    def within(cls, tuned_range: TunedRange, workload: Workload) -> Self:
        return cls("tuned", tuned_range.values_for(workload), tuned_range)

    @classmethod
    def found_by(cls, tuning: "Tuning") -> Self:
        assert tuning.best is not None
        if tuning.tuned_range:
            return cls.within(tuning.tuned_range, tuning.tuned_range.workload)
        return cls("tuned", tuning.best.options)


def remember(workload: Workload, device: Device, choice: Choice, disk: DiskCache) -> None:
    """A range is kept once for its kernel, so that it also serves the shapes that have never been asked about."""
    if choice.tuned_range:
        surveyed(Inventory(ranges=(choice.tuned_range,)), workload, device, disk)
        return
    disk.put(_key(workload, device), json.dumps([choice.origin, dict(choice.values)]).encode())
    if choice.origin == "tuned":
        surveyed(Inventory(exact=frozenset([workload.key])), workload, device, disk)


def choose(best: Best | None, workload: Workload, device: Device, disk: DiskCache) -> Choice:
    """Between a source's answer and the remembered one. The last resort is the default."""
    found = Choice.of(best) if best else None
    remembered = _remembered(workload, device, disk)
    if found is None or (remembered and (remembered.origin, found.origin) == ("tuned", "nearest")):
        return remembered or Choice("default")
    if found != remembered:
        remember(workload, device, found, disk)
    return found


def _remembered(workload: Workload, device: Device, disk: DiskCache) -> Choice | None:
    entry = disk.get(_key(workload, device))
    own = Choice(*json.loads(entry)) if entry else None
    if own and own.origin == "tuned":
        return own
    covering = surveyed(None, workload, device, disk).covering(workload)
    return Choice.within(covering, workload) if covering else own


def _key(workload: Workload, device: Device) -> str:
    return cache_key("choice", workload.key, device.id)
