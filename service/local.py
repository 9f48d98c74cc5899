"""The service with no server: look up and tune in this process, against the database that `polyevo serve` opens.

Importing this loads no more than a lookup needs.
"""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar

from polyevo._core.records import Device, Workload
from polyevo._core.settings import settings
from polyevo.service.results import Best, Inventory
from polyevo.service.store import embedded, lookup

if TYPE_CHECKING:
    from polyevo.dsl.program import Program
    from polyevo.tuner.trials import Observer, Task, Tuning

_LOOKUP_PATIENCE = 1.0
_QUEUE_PATIENCE = 5.0

_Answer = TypeVar("_Answer")


def find_best(workload: Workload, device: Device, url: str | None = None) -> Best | None:
    """What is tuned for the workload, or else the nearest result."""
    return _read(url, lambda query: lookup.best_for(query, workload, device))


def inventory(workload: Workload, device: Device, url: str | None = None) -> Inventory | None:
    """Of the workload's kernel."""
    return _read(url, lambda query: lookup.inventory(query, workload.kernel_id, workload.program, device.id))


def queue(program: "Program", task: "Task", url: str) -> None:
    """Leave a job for `polyevo serve`, unless the workload has a result or an equal job."""
    from polyevo.service.store import bests, jobs
    from polyevo.service.store.database import Database

    with Database(url, _QUEUE_PATIENCE) as database:
        database.prepare()
        with database.write() as connection:
            if not bests.find(connection, task.workload, task.device):
                jobs.enqueue(connection, task, program.name, program.source, waits=True)


def keep_model(model: Mapping[str, object], url: str) -> None:
    """`model` is the body of `POST /models`."""
    from polyevo.service.store import models
    from polyevo.service.store.database import Database

    with Database(url, _QUEUE_PATIENCE) as database:
        database.prepare()
        with database.write() as connection:
            models.keep(connection, models.ModelOffer.model_validate(model))


def tune(program: "Program", task: "Task", *, retune: bool = False, observer: "Observer | None" = None) -> "Tuning":
    """Run the task as a job, here. A workload that is tuned already gives its stored result, unless `retune` is set."""
    from polyevo.service.jobs.foreground import tune_here

    return tune_here(program, task, retune, observer or (lambda progress: None))


def _read(url: str | None, read: Callable[[lookup.Query], _Answer]) -> _Answer | None:
    """None where there is no database, which this never creates. Raises StoreError."""
    url = url or settings().database_url
    if file := embedded.sqlite_file(url):
        if not os.path.exists(file):  # noqa: PTH110 (Path.exists raises where a folder cannot be searched)
            return None
        with embedded.reading(file, _LOOKUP_PATIENCE) as query:
            if embedded.revision(query) == lookup.REVISION:
                return read(query)

    from polyevo.service.store.bests import query_of
    from polyevo.service.store.database import Database

    with Database(url, _LOOKUP_PATIENCE) as database:
        if database.revision() is None:
            return None
        database.prepare()
        with database.read() as connection:
            return read(query_of(connection))
