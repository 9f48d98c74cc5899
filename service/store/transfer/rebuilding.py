"""A best result is stored twice: by itself, and as its job's best trial. Where damage takes one, the other gives it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from pydantic import ValidationError

from polyevo.service.store.transfer.export_format import JobRecord, Placed, ResultRecord, TrialRecord

_REBUILT = "Rebuilt from its result, after damage to the database."
_VERSIONS = "space_version", "compiler_version", "toolchain_version"
_SHARED = {*Placed.model_fields, *_VERSIONS, "default_seconds", "configurations"}


def is_as_measured(result: ResultRecord, job: JobRecord) -> bool:
    return result.seconds == job.best_seconds and result.model_dump(include=_SHARED) == job.model_dump(include=_SHARED)


def lost_results(
    results: Iterable[ResultRecord], jobs: Iterable[JobRecord], trials: Mapping[tuple[str, int], TrialRecord]
) -> list[ResultRecord]:
    """For each workload and device that has none, that of the last job to have stored one."""
    places = {result.place for result in results}
    last = {
        job.place: job for job in sorted(jobs, key=lambda job: job.finished) if job.kept and job.place not in places
    }
    rebuilt = []
    for job in last.values():
        winner = trials.get((job.id, job.best_trial or 0))
        if winner and job.best_seconds is not None:
            outcome = {
                "seconds": job.best_seconds,
                "options": winner.options,
                "job_id": job.id,
                "updated": job.finished,
            }
            with suppress(ValidationError):  # the job is damaged too
                rebuilt.append(ResultRecord.model_validate(job.model_dump(include=_SHARED) | outcome))
    return rebuilt


def job_of(result: ResultRecord) -> JobRecord:
    """A job of no more trials than its result names, since what was asked for is lost."""
    numbers = [each.trial for each in result.configurations] or [0]
    return JobRecord(
        **result.model_dump(include=_SHARED),
        id=result.job_id,
        budget_seconds=None,
        budget_trials=1,
        seed=0,
        strategy="genetic",
        pin={},
        state="done",
        trials=1 + max(numbers),
        generation=0,
        best_trial=numbers[0],
        best_seconds=result.seconds,
        stop="trials",
        reason=_REBUILT,
        kept=True,
        error=None,
        created=result.updated,
        started=result.updated,
        finished=result.updated,
    )


def winners_of(result: ResultRecord, job: JobRecord) -> list[TrialRecord]:
    options = {each.trial: each.options for each in result.configurations} or {job.best_trial or 0: result.options}
    return [
        TrialRecord(
            job_id=job.id,
            number=number,
            generation=job.generation,
            status="ok",
            seconds=result.seconds,
            options=values,
            message=_REBUILT,
            predicted_seconds=None,
            started=result.updated,
            finished=result.updated,
            digest="",
            worker="",
        )
        for number, values in options.items()
    ]
