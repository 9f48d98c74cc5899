"""The built-in worker: the search measures on its own machine, which it holds until it ends."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from polyevo._core.cores import usable_cores
from polyevo._core.errors import Error
from polyevo._core.records import Device
from polyevo.service.presence import Presence, served_devices
from polyevo.service.workers import hardware, turns
from polyevo.service.workers.workforce import Capacity, Unavailable
from polyevo.tuner.trials import History, Observer, Progress, Task, Tuning


class BuiltInWorker:
    """A Workforce of each device of this machine that has a toolchain."""

    def __init__(self, process: str = "") -> None:
        """`process` names it in trials and in the list of workers. `kernel.tune` is in neither."""
        self._process = process
        self._presences: list[Presence] = []

    def presences(self) -> Sequence[Presence]:
        """Raises Error where there is no C compiler."""
        if not self._presences:
            cores = usable_cores()
            self._presences = [hardware.processor().presence(self._process, cores)]
            with suppress(Error, ImportError):  # no GPU, or nothing to compile for it with
                used = dict.fromkeys(hardware.running(card.device) for card in hardware.graphics_cards())
                self._presences += [card.presence(self._process, cores) for card in used]
        return self._presences

    def capacities(self) -> Mapping[str, Capacity]:
        return {
            device.id: Capacity(presence.toolchain_version)
            for presence in self.presences()
            for device in served_devices(presence.device, presence.cores)
        }

    def tune(
        self, job_id: str | None, task: Task, history: History | None, observer: Observer, stop: threading.Event
    ) -> Tuning:
        from polyevo.tuner.search import loop  # the server imports this module too, and never searches

        with turns.locked(hardware.running(task.device).id, stop, lambda: observer(Progress("waiting"))) as is_ours:
            if not is_ours:
                raise Unavailable("It was stopped while it waited for the machine.")
            return loop.tune(task, history, observer, stop)

    def name_for(self, device: Device) -> str:
        return self._process and hardware.running(device).worker_id(self._process)
