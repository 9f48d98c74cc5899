"""Each part dies in the middle of a job, which then resumes and ends with exactly its budget of trials."""

import os
import signal

import pytest

from tests.fleet.rig import RESUME_SECONDS, id_of, said
from tests.fleet.stand_in import seconds_of
from tests.servers import Postgres
from tests.service.samples import eventually

pytestmark = pytest.mark.slow

BUDGET = 16


def held_job(rig, server):
    """A job that has recorded some trials, and whose worker stays in mid-trial until the gate is removed."""
    rig.gate.touch()
    job_id = server.submit(trials=BUDGET)
    before = server.await_trials(job_id, 3)
    eventually(lambda: len(rig.events("begin")) > len(rig.events("end")))
    return job_id, before


def assert_resumes(rig, server, job_id, before):
    stood = server.job(job_id)["trials"]
    rig.gate.unlink()
    server.await_trials(job_id, stood + 1, RESUME_SECONDS)
    return server.assert_whole(job_id, BUDGET, before)


@pytest.mark.long
def test_a_worker_is_killed_while_a_kernel_runs(rig):
    first, server = rig.worker("shared", "planted", variants=["right", "right", "hang for good"]), rig.server()
    job_id = server.submit(trials=6)
    before = server.await_trials(job_id, 2)
    eventually((rig.folder / "hanging").exists)
    assert rig.sandboxes()
    first.kill()
    eventually(lambda: not rig.sandboxes(), seconds=30)

    # On the same hardware, so the dead worker's hold on that must lapse too.
    second = rig.worker("shared", "real")
    server.await_workers(second)
    server.await_trials(job_id, len(before) + 1, RESUME_SECONDS)
    trials = server.assert_whole(job_id, 6, before)
    assert {(each["status"], each["worker"]) for each in trials[len(before) :]} == {("ok", id_of(second))}
    eventually(lambda: server.workers()[id_of(first)]["state"] == "lost", seconds=30)
    eventually(lambda: not rig.sandboxes())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_server_dies_in_mid_generation(rig, number):
    worker, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    server.process.send_signal(number)
    assert server.process.wait(30) == (0 if number == signal.SIGTERM else -number)
    eventually(lambda: list(rig.running()) == [worker.pid], seconds=30)
    assert_resumes(rig, rig.server(), job_id, before)


@pytest.mark.long
def test_the_process_that_runs_the_search_is_killed(rig):
    _, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    (runner,) = [pid for pid, command in rig.running().items() if "polyevo.service.jobs.runner" in command]
    os.kill(runner, signal.SIGKILL)
    assert_resumes(rig, server, job_id, before)


def test_redis_comes_back_empty(rig, redis):
    worker, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    redis.stop()
    eventually(lambda: server.job(job_id)["state"] == "queued")
    said(worker, "The heartbeat is held up.")
    assert server.get("/healthz")["status"] == "degraded"
    assert "polyevo_broker_up 0.0" in server.http.get("/metrics").text
    redis.start()
    assert_resumes(rig, server, job_id, before)
    assert server.get("/healthz")["status"] == "ok"


@pytest.mark.long
def test_postgresql_restarts_as_a_trial_is_to_be_recorded(rig):
    with Postgres() as postgres:
        rig.database_url = postgres.new_database()
        _, server = rig.worker(free=3), rig.server()
        job_id, before = held_job(rig, server)
        postgres.stop()
        rig.gate.unlink()
        said(server.process, "Tuning is held up.")
        assert server.http.get("/healthz").status_code == 503
        assert "polyevo_database_up 0.0" in server.http.get("/metrics").text
        postgres.start()
        server.await_trials(job_id, len(before) + 1, RESUME_SECONDS)
        server.assert_whole(job_id, BUDGET, before)


@pytest.mark.long
def test_candidates_that_segfault_hang_or_eat_memory_cost_one_trial_each(rig):
    variants = ["right", "write far past the end", "hang", "eats memory"]
    worker, server = rig.worker(kind="planted", variants=variants), rig.server()
    trials = server.assert_whole(server.submit(trials=6), 6)
    assert [trial["status"] for trial in trials] == ["ok", "crashed", "timeout", "rejected", "ok", "ok"]
    eventually(lambda: not rig.sandboxes())
    assert worker.poll() is None


@pytest.mark.long
def test_results_that_come_twice_and_late_count_once(rig):
    processes, server = [rig.worker(stutters=True), rig.worker(stutters=True)], rig.server()
    server.await_workers(*processes)
    trials = server.assert_whole(server.submit(trials=40), 40)
    assert [trial["seconds"] for trial in trials] == [seconds_of(trial["options"]) for trial in trials]


@pytest.mark.long
def test_a_worker_that_was_given_up_wakes_and_delivers_nothing_twice(rig):
    sleeper, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    other = rig.worker(free=2)
    server.await_workers(other)
    sleeper.send_signal(signal.SIGSTOP)
    try:
        said(server.process, f"has lost worker {id_of(sleeper)}")
        before = server.await_trials(job_id, len(before) + 1, RESUME_SECONDS)
    finally:
        sleeper.send_signal(signal.SIGCONT)
    trials = assert_resumes(rig, server, job_id, before)
    assert trials[3]["worker"] == id_of(other)
    eventually(lambda: server.workers()[id_of(sleeper)]["alive"])


def test_a_stopped_worker_hands_its_order_back_and_the_job_waits_for_the_next(rig):
    worker, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    worker.terminate()
    assert worker.wait(30) == 0
    eventually(lambda: "none is connected" in (server.job(job_id)["waiting_for"] or ""), seconds=30)
    server.await_workers(rig.worker())
    assert_resumes(rig, server, job_id, before)
    assert "has lost worker" not in server.process.log.read_text()


@pytest.mark.long
def test_a_worker_stops_even_in_finals_that_do_not_end(rig):
    (rig.folder / "finals gate").touch()
    worker, server = rig.worker(), rig.server()
    job_id = server.submit(trials=4)
    eventually(lambda: rig.events("compare"))
    worker.terminate()
    assert worker.wait(30) == 0
    rig.worker(free=100)
    server.assert_whole(job_id, 4)
    assert "has lost worker" not in server.process.log.read_text()


def test_a_worker_waits_for_a_broker_that_is_down_and_can_be_stopped_meanwhile(rig, redis):
    redis.stop()
    patient, stopped = rig.worker(), rig.worker()
    for worker in patient, stopped:
        said(worker, "The heartbeat is held up.")
    stopped.send_signal(signal.SIGINT)
    assert stopped.wait(30) == 0
    server = rig.server()
    job_id = server.submit(trials=4)
    redis.start()
    server.await_trials(job_id, 1, RESUME_SECONDS)
    server.assert_whole(job_id, 4)
