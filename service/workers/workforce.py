"""The workers as the rest of the service sees them, be they the built-in one or a fleet."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from polyevo._core.errors import Error
from polyevo._core.records import Device
from polyevo.tuner.trials import History, Observer, Task, Tuning


class Unavailable(Error):
    """Nothing can be measured just now, through no fault of the job's. It goes back to the queue."""


@dataclass(frozen=True)
class Capacity:
    """A device on which jobs can be run now."""

    toolchain: str
    jobs: float = math.inf  # how many may run at once


class Workforce(Protocol):
    def capacities(self) -> Mapping[str, Capacity]:
        """By the ids of the devices. Raises Unavailable."""

    def tune(
        self, job_id: str | None, task: Task, history: History | None, observer: Observer, stop: threading.Event
    ) -> Tuning:
        """Search, with these workers to measure. Raises Unavailable, also where it is stopped before it can begin."""

    def name_for(self, device: Device) -> str:
        """The worker of those trials that name none."""
