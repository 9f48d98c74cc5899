"""A worker's measurers. Each takes seconds to set up, so they are kept while jobs take turns."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from polyevo._core.records import Device, Workload
from polyevo.service.fleet.messages import Order
from polyevo.tuner.measure.measurer import Measurer
from polyevo.tuner.samples import Samples

KEPT_WORKLOADS = 4

OpenMeasurer = Callable[[Workload, Device, Samples], AbstractContextManager[Measurer]]


@dataclass(frozen=True)
class _Kept:
    measurer: Measurer
    stack: ExitStack


class MeasurerCache:
    """For one thread, with which the measurers' processes die."""

    def __init__(self, open_measurer: OpenMeasurer) -> None:
        self._open = open_measurer
        self._kept: dict[str, _Kept] = {}  # by search, the least recently used first

    @property
    def searches(self) -> list[str]:
        return list(self._kept)

    def measurer_for(self, order: Order) -> Measurer:
        kept = self._kept.pop(order.search) if order.search in self._kept else self._set_up(order)
        self._kept[order.search] = kept
        return kept.measurer

    def discard(self, *searches: str) -> None:
        for search in searches:
            if kept := self._kept.pop(search, None):
                kept.stack.close()

    def _set_up(self, order: Order) -> _Kept:
        self.discard(*self.searches[: -(KEPT_WORKLOADS - 1)])
        stack = ExitStack()
        return _Kept(stack.enter_context(self._open(order.workload, order.device, order.samples)), stack)
