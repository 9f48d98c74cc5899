"""All that is tuned for one kernel on one device, so that a call at a new shape need not ask the source.

The disk cache keeps whatever a source has told, for when it has nothing or cannot be reached.
"""

import json
from collections.abc import Container
from dataclasses import dataclass

from polyevo._core.records import Device, TunedRange, Workload
from polyevo.runtime.building.cache import DiskCache, cache_key
from polyevo.service.results import MOST_SURVEYED, Inventory


@dataclass(frozen=True)
class _AnyKey:
    def __contains__(self, key: object) -> bool:
        return True


@dataclass(frozen=True)
class Survey:
    ranges: tuple[TunedRange, ...] = ()  # the narrowest first
    # The keys of the fixed workloads that may have results. Where a source cannot list them all, it holds any key.
    exact: Container[str] = frozenset()

    def covering(self, workload: Workload) -> TunedRange | None:
        return next((each for each in self.ranges if each.workload.covers(workload)), None)


def surveyed(news: Inventory | None, workload: Workload, device: Device, disk: DiskCache) -> Survey:
    """What is known of the workload's kernel, once the news is added to the disk cache."""
    key = cache_key("survey", workload.kernel_id, device.id)
    entry = disk.get(key)
    known = Inventory.from_json(json.loads(entry), workload.program) if entry else Inventory()
    if news:
        renewed = {each.workload for each in news.ranges}
        ranges = [*news.ranges, *(each for each in known.ranges if each.workload not in renewed)][:MOST_SURVEYED]
        exact = [*sorted(news.exact), *sorted(known.exact - news.exact)][: 2 * MOST_SURVEYED]
        merged = Inventory(tuple(sorted(ranges, key=lambda each: each.workload.breadth)), frozenset(exact))
        if merged != known:
            disk.put(key, json.dumps(merged.to_json()).encode())
        known = merged
    return Survey(known.ranges, _AnyKey() if news and not news.is_whole else known.exact)
