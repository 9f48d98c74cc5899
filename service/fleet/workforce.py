"""The fleet as a Workforce: the search stays in this process, and only its candidates travel."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from polyevo._core.records import Device
from polyevo.service.fleet.broker import Broker
from polyevo.service.fleet.dispatch import OrderDispatcher, living, width_of
from polyevo.service.fleet.measurer import FleetMeasurer
from polyevo.service.fleet.measurer_cache import KEPT_WORKLOADS
from polyevo.service.presence import Presence, served_devices
from polyevo.service.workers.workforce import Capacity
from polyevo.tuner.samples import samples_of
from polyevo.tuner.search import loop
from polyevo.tuner.trials import History, Observer, Progress, Task, Tuning

_WORKERS_PER_JOB = 8  # in a large fleet, where more jobs fill the gaps between each other's generations


class Fleet:
    def __init__(self, broker: Broker, shutdown: threading.Event) -> None:
        self._broker, self._shutdown = broker, shutdown

    def capacities(self) -> Mapping[str, Capacity]:
        crews: defaultdict[Device, list[Presence]] = defaultdict(list)
        for presence in living(self._broker):
            for device in served_devices(presence.device, presence.cores):
                crews[device].append(presence)
        return {
            device.id: Capacity(crew[0].toolchain_version, max(KEPT_WORKLOADS, width_of(crew) // _WORKERS_PER_JOB))
            for device, crew in crews.items()
        }

    def tune(
        self, job_id: str | None, task: Task, history: History | None, observer: Observer, stop: threading.Event
    ) -> Tuning:
        samples, last = samples_of(task.workload, task.weights), Progress("preparing")

        def observe(progress: Progress) -> None:
            nonlocal last
            observer(last := progress)

        def note(obstacle: str) -> None:
            observer(replace(last, phase="blocked", obstacle=obstacle) if obstacle else last)

        dispatcher = OrderDispatcher(self._broker, job_id, task.workload, task.device, self._shutdown, samples, note)
        with dispatcher:
            return loop.tune(task, history, observe, stop, FleetMeasurer(dispatcher, stop))

    def name_for(self, device: Device) -> str:
        return ""
