"""A job that the process which wants it runs by itself, as `kernel.tune` does where no server is set."""

import time
from dataclasses import replace

from polyevo._core.errors import ArgumentError, Error
from polyevo._core.settings import settings
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import sized_for
from polyevo.polyhedral.space import Space
from polyevo.service.documents import as_stored
from polyevo.service.jobs.driver import current_versions, drive
from polyevo.service.results import Versions
from polyevo.service.store import jobs, leases
from polyevo.service.store.database import Database
from polyevo.service.store.lookup import StoredResult
from polyevo.service.workers.built_in import BuiltInWorker
from polyevo.tuner.pins import checked_pin
from polyevo.tuner.samples import samples_of
from polyevo.tuner.trials import Observer, Task, Tuning

_POLL_SECONDS = 0.2


def tune_here(program: Program, task: Task, retune: bool, observer: Observer) -> Tuning:
    task, versions = _checked(program, task), current_versions(task.device)
    with Database.open(settings().database_url) as database:
        # Submitted and claimed together, so that a server's worker does not take it from under its owner.
        with database.write() as connection:
            outcome = jobs.submit(connection, task, program.name, program.source, versions, retune)
            if isinstance(outcome, StoredResult):
                return as_stored(jobs.tuning_of(connection, outcome.job_id))
            lease = leases.claim(connection, outcome.job_id, versions)
        tuning = drive(database, lease, BuiltInWorker(), observer) if lease else None
        return tuning or _follow(database, outcome.job_id, versions, observer)


def _checked(program: Program, task: Task) -> Task:
    """Every fault that can be found before a job is stored, in the user's own names and lines."""
    for name, number in ("seed", task.seed), ("trials", task.budget.trials or 0):
        if not -(2**63) <= number < 2**63:
            raise ArgumentError(f"{name} must fit in a signed integer of 64 bits")
    space = Space(sized_for(program, task.workload), task.device)
    samples_of(task.workload, task.weights, program)
    return replace(task, pin=checked_pin(space, task.pin))


def _follow(database: Database, job_id: str, versions: Versions, observer: Observer) -> Tuning:
    """Wait for a job that another process drives, and take it over if that one goes. Ctrl-C leaves it running."""
    try:
        while True:
            with database.read() as connection:
                job = jobs.get(connection, job_id)
            if job.state == "failed":
                raise Error(f"The tuning job failed: {job.error}")
            if job.has_ended:
                break
            observer(job.progress())
            with database.write() as connection:
                lease = leases.claim(connection, job_id, versions)
            if lease and (tuning := drive(database, lease, BuiltInWorker(), observer)):
                return tuning
            time.sleep(_POLL_SECONDS)
    except KeyboardInterrupt:
        pass
    with database.read() as connection:
        return jobs.tuning_of(connection, job_id)
