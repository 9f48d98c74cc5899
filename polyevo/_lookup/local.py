"""The source of a process that has no server."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from polyevo._core.background import unbroken
from polyevo._core.records import Device, Workload
from polyevo._lookup.source import Source
from polyevo.dsl.program import Program
from polyevo.service import local
from polyevo.service.results import Best, Inventory
from polyevo.tuner.trials import Observer, Task, Tuning


class LocalSource(Source):
    noun = "database"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url

    def _find(self, workload: Workload, device: Device, known: Best | None = None) -> Best | None:
        return local.find_best(workload, device, self._url)

    def _inventory(self, workload: Workload, device: Device, known: Inventory | None = None) -> Inventory | None:
        return local.inventory(workload, device, self._url)

    def _queue(self, program: Program, task: Task) -> None:
        local.queue(program, task, self._url)

    def share_model(self, model: Mapping[str, object]) -> None:
        local.keep_model(model, self._url)

    def _tune(self, program: Program, task: Task, retune: bool, observer: Observer) -> Tuning:
        return local.tune(program, task, retune=retune, observer=observer)

    def _in_background(self) -> AbstractContextManager[object]:
        return unbroken()
