"""The rules of jobs, leases and best results, in the store alone."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from polyevo.service.store import jobs, leases, workers
from polyevo.service.store.leases import LeaseLost
from polyevo.service.store.lookup import StoredResult
from polyevo.tuner.trials import Budget, Tuning
from tests.service.samples import DEVICE, VERSIONS, job_of, result_of, start, store_result, submit, task, trial


def write(database, function, *arguments, **keywords):
    with database.write() as connection:
        return function(connection, *arguments, **keywords)


def expire(database, lease):
    write(database, jobs.change, lease.job_id, lease_expires=0)


def finish(database, lease, best, defended=None, **fields):
    return write(database, leases.finish, lease, Tuning(best, trial(0, 1.0), **fields), defended)


def test_equal_submissions_at_once_make_one_job(database):
    with ThreadPoolExecutor(20) as pool:
        outcomes = list(pool.map(lambda _: submit(database, task()), range(20)))
    assert len({outcome.job_id for outcome in outcomes}) == 1
    assert sum(not outcome.joined for outcome in outcomes) == 1


def test_each_difference_makes_another_job_but_the_spelling_of_a_number_does_not(database):
    tasks = [task(), task(M=17), task(seed=1), task(trials=5), task(pin={"tile": 1}), task(layouts=((1, 0), (0, 1)))]
    tasks += [task(replace(DEVICE, threads=1)), replace(task(), strategy="random"), replace(task(), budget=Budget(5))]
    assert not any(submit(database, each).joined for each in tasks)
    assert submit(database, replace(task(), budget=Budget(5.0))).joined


def test_a_tuned_workload_needs_no_job_unless_retuned_or_pinned_otherwise(database):
    job_id = store_result(database, task(), tile=8)
    assert submit(database, task(seed=9)).job_id == job_id
    assert isinstance(submit(database, task(pin={"tile": 8})), StoredResult)
    assert isinstance(submit(database, task(pin={"tile": 4})), jobs.Queued)
    assert isinstance(submit(database, task(), retune=True), jobs.Queued)


@pytest.mark.parametrize("change", [{"space": 0}, {"compiler": "0.0.1"}, {"toolchain": "cc 0.9"}])
def test_a_result_from_other_versions_is_neither_trusted_nor_dropped(database, change):
    store_result(database, task(), versions=replace(VERSIONS, **change), tile=8)
    assert isinstance(submit(database, task()), jobs.Queued)
    assert result_of(database, task()).values == {"tile": 8}


def test_trials_come_back_as_recorded_and_once(database):
    trials = [trial(0, 1.0), replace(trial(1, None), message="signal 11", digest="d"), trial(2, 0.25), trial(3, 0.5)]
    lease = start(database, task(seed=-(2**63)), *trials, trial(2, 0.001))
    job = job_of(database, lease.job_id)
    assert write(database, jobs.list_trials, lease.job_id) == trials
    assert (job.trials, job.generation, job.best_trial, job.best_seconds, job.default_seconds) == (4, 1, 2, 0.25, 1.0)
    assert lease.task == task(seed=-(2**63))


def test_what_no_database_can_hold_does_not_lose_a_trial(database):
    lease = start(database, task(), replace(trial(0, None), message="a\0b\udcff", predicted_seconds=math.inf))
    (stored,) = write(database, jobs.list_trials, lease.job_id)
    assert (stored.message, stored.predicted_seconds) == ("a\ufffdb\ufffd", None)


def test_a_job_has_one_driver_and_an_old_one_can_write_nothing(database):
    old = start(database, task(), trial(0, 1.0))
    assert write(database, leases.undriven, [DEVICE.id]) is None
    assert write(database, leases.claim, old.job_id, VERSIONS) is None
    expire(database, old)
    assert "resume" in job_of(database, old.job_id).waiting_for
    assert write(database, leases.undriven, ["another device"]) is None
    assert write(database, leases.undriven, [DEVICE.id]) == old.job_id
    new = write(database, leases.claim, old.job_id, VERSIONS)
    late = Tuning(trial(1, 0.1), trial(0, 1.0))
    for function, *arguments in [
        (leases.record, trial(1, 0.1)),
        (leases.renew, "searching"),
        (leases.finish, late, None),
        (leases.fail, "late"),
        (leases.release,),
    ]:
        with pytest.raises(LeaseLost):
            write(database, function, old, *arguments)
    write(database, leases.record, new, trial(1, 0.7))
    assert job_of(database, old.job_id).best_seconds == 0.7


@pytest.mark.parametrize("progresses", [False, True])
def test_a_job_that_keeps_killing_its_driver_fails_unless_it_progresses(database, progresses):
    lease = first = start(database, task())
    for number in range(leases.MAX_LOST_LEASES + 1):
        if progresses:
            write(database, leases.record, lease, trial(number, 1.0))
        expire(database, lease)
        lease = write(database, leases.claim, lease.job_id, VERSIONS)
    assert job_of(database, first.job_id).state == ("running" if progresses else "failed")


def test_a_driver_that_outlives_its_lease_clears_the_job_and_leaves_it_to_its_successor(database):
    lease = start(database, task())
    for _ in range(leases.MAX_LOST_LEASES + 2):
        expire(database, lease)
        earlier, lease = lease, write(database, leases.claim, lease.job_id, VERSIONS)
        write(database, leases.disown, earlier)
        assert job_of(database, lease.job_id).state == "running"
    write(database, leases.disown, lease)
    assert job_of(database, lease.job_id).state == "queued"


def test_trials_of_another_search_space_are_not_resumed(database):
    lease = start(database, task(), trial(0, 1.0))
    write(database, leases.release, lease)
    assert write(database, leases.claim, lease.job_id, replace(VERSIONS, space=2)) is None
    assert "Submit it again" in job_of(database, lease.job_id).error


def test_a_best_that_was_not_timed_again_yields_only_to_a_faster_one(database):
    slower, faster = start(database, task(seed=1)), start(database, task(seed=2))
    store_result(database, task(), seconds=0.5)
    assert not finish(database, slower, trial(1, 0.6))
    assert result_of(database, task()).seconds == 0.5
    assert "not stored" in job_of(database, slower.job_id).reason
    assert finish(database, faster, trial(1, 0.4))
    assert result_of(database, task()).job_id == faster.job_id


def test_a_revalidation_replaces_the_best_even_with_a_longer_time(database):
    store_result(database, task(), seconds=0.5, versions=replace(VERSIONS, toolchain="cc 0.9"))
    assert finish(database, start(database, task()), trial(1, 0.8), defended=result_of(database, task()))
    assert (result_of(database, task()).seconds, result_of(database, task()).versions) == (0.8, VERSIONS)


@pytest.mark.parametrize("best", [None, trial(1, 0.1)])
def test_what_the_tuner_does_not_keep_is_not_stored(database, best):
    lease = start(database, task())
    assert not finish(database, lease, best, keep=False)
    assert result_of(database, task()) is None
    assert job_of(database, lease.job_id).state == "done"


def test_cancel_leaves_a_driven_job_to_its_driver_but_nobody_joins_it(database):
    lease = start(database, task())
    write(database, jobs.cancel, lease.job_id)
    assert write(database, leases.is_cancelled, lease)
    assert job_of(database, lease.job_id).state == "running"
    assert not submit(database, task()).joined
    expire(database, lease)
    assert write(database, leases.claim, lease.job_id, VERSIONS) is None
    assert job_of(database, lease.job_id).state == "cancelled"


def test_a_job_that_is_cancelled_without_finals_stores_nothing(database):
    lease = start(database, task(), trial(0, 1.0), trial(1, 0.001), trial(2, 0.9))
    write(database, leases.release, lease)
    write(database, jobs.cancel, lease.job_id)
    job = job_of(database, lease.job_id)
    assert (job.state, job.kept, result_of(database, task())) == ("cancelled", False, None)
    assert "nothing is stored" in job.reason


def test_a_job_says_that_it_waits_for_a_busy_machine(database):
    lease = start(database, task())
    write(database, leases.renew, lease, "blocked", "It was too busy.")
    job = job_of(database, lease.job_id)
    assert "busy" in job.waiting_for
    assert job.progress().phase == "blocked"


def test_cancel_leaves_an_ended_job_alone(database):
    job_id = store_result(database, task())
    before = job_of(database, job_id)
    write(database, jobs.cancel, job_id)
    assert job_of(database, job_id) == before


def test_a_jobs_clock_leaves_out_waits_and_outages_and_it_keeps_when_it_was_blocked(database, monkeypatch):
    time = 1000.0
    for module in jobs, leases, workers:
        monkeypatch.setattr(module, "now", lambda connection: time)
    lease = start(database, task(), trial(0, 1.0))  # a trial of one second
    for seconds, *standing in (1, "waiting"), (50, "searching"), (2, "blocked", "Busy."), (3, "blocked", "Busy."):
        time += seconds
        write(database, leases.renew, lease, *standing)
    time += 1
    write(database, leases.renew, lease, "searching")
    job = job_of(database, lease.job_id)
    assert (job.spent_seconds, job.counted) == (7, time)
    assert [dict(each) for each in job.blocked] == [{"started": 1053, "finished": 1057, "cause": "Busy."}]

    time += 500
    assert job_of(database, lease.job_id).counted is None
    lease = write(database, leases.claim, lease.job_id, VERSIONS)
    time += 4
    finish(database, lease, trial(0, 1.0))
    job = job_of(database, lease.job_id)
    assert (job.spent_seconds, job.counted, len(job.blocked)) == (5, None, 1)


def test_a_speedup_says_what_it_is_against_and_where_it_was_timed(database):
    def speedup(lease):
        return tuple(dict(job_of(database, lease.job_id).speedup).values())

    pinned, plain = (start(database, task(pin=pin), trial(0, 1.0), trial(1, 0.25)) for pin in ({"tile": 1}, {}))
    assert speedup(pinned) == (4, "pinned default", "search")
    finish(database, pinned, trial(1, 0.5))
    assert speedup(pinned) == (2, "pinned default", "finals")
    write(database, leases.release, plain)
    write(database, jobs.cancel, plain.job_id)
    assert speedup(plain) == (4, "default", "search")
