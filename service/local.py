"""The service with no server: look up and tune in this process, against the database that `polyevo serve` opens.

Importing this loads no more than a lookup needs.
"""

import os
from typing import TYPE_CHECKING

from polyevo._core.records import Device, Workload
from polyevo._core.settings import settings
from polyevo.service.results import Best
from polyevo.service.store import embedded, lookup

if TYPE_CHECKING:
    from polyevo.dsl.program import Program
    from polyevo.tuner.trials import Observer, Task, Tuning

_LOOKUP_PATIENCE = 1.0
_QUEUE_PATIENCE = 5.0


def find_best(workload: Workload, device: Device, url: str | None = None) -> Best | None:
    """What is tuned for the workload, or else the nearest result. Never creates a database. Raises StoreError."""
    url = url or settings().database_url
    if file := embedded.sqlite_file(url):
        if not os.path.exists(file):  # noqa: PTH110 (Path.exists raises where a folder cannot be searched)
            return None
        with embedded.reading(file, _LOOKUP_PATIENCE) as query:
            if embedded.revision(query) == lookup.REVISION:
                return lookup.exact_or_nearest(query, workload, device)

    from polyevo.service.store.bests import query_of
    from polyevo.service.store.database import Database

    with Database(url, _LOOKUP_PATIENCE) as database:
        if database.revision() is None:
            return None
        database.prepare()
        with database.read() as connection:
            return lookup.exact_or_nearest(query_of(connection), workload, device)


def queue(program: "Program", task: "Task", url: str) -> None:
    """Leave a job for `polyevo serve`, unless the workload has a result or an equal job."""
    from polyevo.service.store import bests, jobs
    from polyevo.service.store.database import Database

    with Database(url, _QUEUE_PATIENCE) as database:
        database.prepare()
        with database.write() as connection:
            if not bests.find(connection, task.workload, task.device):
                jobs.enqueue(connection, task, program.name, program.source, waits=True)


def tune(program: "Program", task: "Task", *, retune: bool = False, observer: "Observer | None" = None) -> "Tuning":
    """Run the task as a job, here. A workload that is tuned already gives its stored result, unless `retune` is set."""
    from polyevo.service.jobs.foreground import tune_here

    return tune_here(program, task, retune, observer or (lambda progress: None))
