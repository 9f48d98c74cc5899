"""Each part hangs, or is half broken. The others go on, or say truly what they wait for."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from redis import Redis
from sqlalchemy import insert

from polyevo._lookup import client
from polyevo.runtime.device import host_device
from polyevo.service.store import leases, tables
from polyevo.service.store.database import Database, now
from polyevo.service.workers import turns
from tests.fleet.rig import RESUME_SECONDS, id_of, said
from tests.fleet.test_faults import BUDGET, assert_resumes, held_job
from tests.servers import KINDS, Postgres, new_database
from tests.service.samples import PROGRAM, SHAPES, eventually, task

pytestmark = pytest.mark.slow

SCALE = 0.4
SILENCE, PATIENCE = 10 * SCALE, 30 * SCALE


@pytest.fixture(autouse=True)
def _short_deadlines(monkeypatch):
    monkeypatch.setenv("_POLYEVO_DEADLINE_SCALE", str(SCALE))


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def child_of(rig, module):
    return eventually(lambda: [pid for pid, command in rig.running().items() if module in command])[0]


def assert_stop(rig, *processes):
    for process in processes:
        process.terminate()
    assert [process.wait(10) for process in processes] == [0] * len(processes)
    eventually(lambda: not rig.running(), seconds=5)


def test_a_frozen_worker_does_not_keep_its_machine_from_another_with_the_same_home(rig):
    home = {"POLYEVO_HOME": str(rig.folder / "home")}
    sleeper, server = rig.worker("shared", variables=home, free=3), rig.server()
    job_id, before = held_job(rig, server)
    other = rig.worker("shared", variables=home)
    server.await_workers(other)
    with frozen(sleeper.pid):
        trials = assert_resumes(rig, server, job_id, before)
    assert {trial["worker"] for trial in trials[len(before) :]} == {id_of(other)}


@pytest.mark.long
def test_a_job_says_that_another_search_holds_its_worker_and_is_cancelled_or_moves(rig, monkeypatch):
    monkeypatch.setenv("POLYEVO_HOME", str(rig.folder / "home"))
    held, server = rig.worker("held", variables={"POLYEVO_HOME": str(rig.folder / "home")}, pause=0.2), rig.server()
    server.await_trials(job_id := server.submit(trials=5000), 3)

    def await_held(job_id):
        eventually(lambda: f"holds the machine of worker {id_of(held)}" in (server.job(job_id)["waiting_for"] or ""))

    with turns.locked("held", threading.Event()):
        await_held(job_id)
        server.http.post(f"/jobs/{job_id}/cancel")
        eventually(lambda: server.job(job_id)["state"] == "cancelled", RESUME_SECONDS)
        await_held(job_id := server.submit(trials=4, size=32))
        other = rig.worker()
        assert {trial["worker"] for trial in server.assert_whole(job_id, 4)} == {id_of(other)}


@pytest.mark.long
@pytest.mark.parametrize("module", ["service.jobs.runner", "tuner.measure.sandbox"])
def test_a_frozen_child_is_replaced(rig, module):
    server = rig.server(POLYEVO_BROKER_URL="")
    job_id = server.submit(trials=6)
    before = server.await_trials(job_id, 1)
    with frozen(child_of(rig, module)):
        assert {trial["status"] for trial in server.assert_whole(job_id, 6, before)} <= {"ok", "rejected"}


@pytest.mark.long
def test_a_frozen_inspector_is_replaced(rig):
    server = rig.server()
    server.submit(trials=1)
    with frozen(child_of(rig, "service.intake.answering")), pytest.raises(Exception, match="503"):
        server.submit(trials=2)
    assert server.submit(trials=2)


@pytest.mark.parametrize("status", ["shortage", "failed", "wrong", "crashed"])
def test_a_worker_on_which_everything_fails_is_passed_over(rig, status):
    broken, sound, server = rig.worker(status=status), rig.worker(), rig.server()
    server.await_workers(broken, sound)
    # Whichever takes the first trial and the finals, which have no control.
    for size, budget in (16, 12), (17, 1), (18, 1), (19, 2):
        trials = server.assert_whole(server.submit(trials=budget, size=size), budget)
        assert {(trial["status"], trial["worker"]) for trial in trials} == {("ok", id_of(sound))}
    assert status in said(server.process, f"goes on without worker {id_of(broken)}")


@pytest.mark.long
def test_a_worker_whose_compiler_makes_binaries_that_cannot_load_is_passed_over(rig):
    broken = rig.worker(kind="real", variables={"CC": "gcc -fsanitize=address"})
    sound, server = rig.worker(kind="real"), rig.server()
    server.await_workers(broken, sound)
    assert {trial["worker"] for trial in server.assert_whole(server.submit(trials=6), 6)} == {id_of(sound)}


@pytest.mark.long
def test_outages_of_the_database_do_not_count_against_a_job(rig):
    with Postgres() as postgres:
        rig.database_url = postgres.new_database()
        _, server = rig.worker(free=3), rig.server()
        job_id, before = held_job(rig, server)
        for _ in range(leases.MAX_LOST_LEASES + 2):
            postgres.stop()
            time.sleep(1.1 * SILENCE)
            postgres.start()
            eventually(lambda: server.http.get(f"/jobs/{job_id}").json().get("counted"), RESUME_SECONDS)
            time.sleep(SILENCE / 2)
        assert_resumes(rig, server, job_id, before)


@pytest.mark.long
def test_a_frozen_database_is_reported_and_the_job_resumes(rig):
    with Postgres() as postgres:
        rig.database_url = postgres.new_database()
        _, server = rig.worker(free=3), rig.server()
        job_id, before = held_job(rig, server)
        targets = ["/healthz", f"/kernels/{PROGRAM.kernel_id}/best?shapes={SHAPES}", *["/jobs"] * 60]
        with postgres.frozen(), ThreadPoolExecutor(len(targets)) as pool:
            assert {answer.status_code for answer in pool.map(server.http.get, targets)} == {503}
        eventually(lambda: server.http.get("/healthz").is_success, RESUME_SECONDS)
        assert_resumes(rig, server, job_id, before)


@pytest.mark.parametrize("hanging", ["writer", "database", "broker"])
def test_a_server_and_a_worker_stop_in_time_whatever_hangs(rig, redis, hanging):
    with Postgres() as postgres, Database.open(url := postgres.new_database()) as database:
        rig.database_url = url
        worker, server = rig.worker(free=3), rig.server()
        held_job(rig, server)
        with {"broker": redis.frozen, "database": postgres.frozen, "writer": database.write}[hanging]():
            time.sleep(1)
            assert_stop(rig, server.process, worker)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_submissions_and_jobs_wait_for_a_long_import_and_nobody_counts_as_lost(rig, kind, monkeypatch):
    rig.database_url = new_database(kind, rig.folder)
    worker, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    eventually(lambda: server.workers()[id_of(worker)]["state"] == "busy")
    monkeypatch.setattr(client, "_TIMEOUT", PATIENCE / 2)
    submitter = client.Client(str(server.http.base_url))
    with Database(rig.database_url) as database, ThreadPoolExecutor() as pool:
        with database.write() as connection:
            started = now(connection)
            submitted = pool.submit(submitter.submit, PROGRAM, task(host_device(), M=32))
            while (moment := now(connection)) < started + 1.5 * PATIENCE:
                row = {"id": str(moment), "name": "x" * 2**20, "source": "", "program": "", "created": 0}
                connection.execute(insert(tables.kernels).values(row))  # more than SQLite keeps in memory
                time.sleep(0.5)
                assert server.workers()[id_of(worker)]["state"] == "busy"
                assert server.job(job_id)["waiting_for"] is None
            assert not submitted.done()
            leases.extend_all(connection, started)
        assert submitted.result().job_id != job_id
    assert_resumes(rig, server, job_id, before)
    assert server.process.log.read_text().count(f"Job {job_id}: tuning") == 1


def test_a_broker_that_is_out_of_memory_is_named_and_the_job_resumes(rig, redis):
    worker, server = rig.worker(free=3), rig.server()
    job_id, before = held_job(rig, server)
    with Redis.from_url(redis.url) as administrator:
        administrator.config_set("maxmemory", 1)
        assert server.get("/healthz")["status"] == "degraded"
        eventually(lambda: "maxmemory" in (server.job(job_id)["waiting_for"] or ""), RESUME_SECONDS)
        eventually(lambda: server.workers()[id_of(worker)]["state"] == "unknown", RESUME_SECONDS)
        assert "maxmemory" in server.workers()[id_of(worker)]["reason"]
        administrator.config_set("maxmemory", 0)
    assert len(assert_resumes(rig, server, job_id, before)) == BUDGET
    assert server.get("/healthz")["status"] == "ok"


@pytest.mark.long
def test_a_fleet_works_with_options_in_the_brokers_url(rig, redis):
    rig.broker_url = redis.url.removesuffix("/0") + "?db=3&socket_timeout=5&client_name=tuner"
    _, server = rig.worker(), rig.server()
    server.assert_whole(server.submit(trials=4), 4)
    assert list(Redis.from_url(redis.url).info("keyspace")) == ["db3"]
