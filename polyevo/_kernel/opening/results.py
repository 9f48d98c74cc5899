"""What is tuned for a kernel whose calls no longer ask about each shape."""

from typing import TYPE_CHECKING

from polyevo._core.errors import Error
from polyevo._core.locks import compiler_lock
from polyevo._core.records import Workload
from polyevo._core.settings import settings
from polyevo._kernel.opening.openings import covers
from polyevo._kernel.opening.upgrades import Upgrades
from polyevo._kernel.slots import Slot, SlotKey, SlotOwner
from polyevo._lookup import source_for
from polyevo.runtime.targets import find_target

if TYPE_CHECKING:
    from polyevo._lookup.survey import Survey


class KnownResults:
    """On one target. The source is asked once, and then in the background for as long as this lives."""

    def __init__(self, kernel: SlotOwner, call: Workload, place: tuple[str, int | None]) -> None:
        self._kernel, self._place, self.config = kernel, place, settings()
        self.upgrades = Upgrades(kernel, self.config)
        target = find_target(*place)
        adopt = self._adopt if target.mode in ("cpu", "gpu") else None
        self._call, self._device = call, target.device
        self._survey = self._widened(source_for(self.config).survey(call, target.device, self.config, adopt))

    def exact_slot(self, call: Workload, may_come_later: bool) -> Slot | None:
        exact = self._survey.exact
        return self.slot(call, may_come_later) if exact and call.key in exact else None

    def range_for(self, call: Workload) -> Workload | None:
        """The narrowest."""
        return next((each.workload for each in self._survey.ranges if covers(each.workload, call)), None)

    def slot(self, workload: Workload, may_come_later: bool) -> Slot | None:
        """None unless the workload's own result is built by now. A survey may list a workload that has none."""
        slots, key = self._kernel._slots, SlotKey(workload, *self._place)
        if key not in slots and self.upgrades.is_untried(key):
            with compiler_lock():
                try:
                    if key not in slots and (slot := Slot(self._kernel, key)).has_own_result:
                        if may_come_later and not slot.is_cached:
                            self.upgrades.request(key, self._kernel._forget_calls)
                        else:
                            slot.fill()
                except Error:
                    self.upgrades.decline(key)
        found = slots.get(key)
        return found if found and found.has_own_result else None

    def _widened(self, survey: "Survey") -> "Survey":
        shipped = self._kernel._shipped
        return shipped.widened(survey, self._call, self._device) if shipped else survey

    def _adopt(self, survey: "Survey") -> None:
        self._survey = self._widened(survey)
        self._kernel._forget_calls()
