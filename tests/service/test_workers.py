"""The list of workers, what it tells of waiting jobs, and the metrics. No worker runs here."""

import threading
from dataclasses import replace
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from polyevo._core.errors import ArgumentError
from polyevo.service import fleet
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.jobs.driver import versions_for
from polyevo.service.jobs.runner import next_job
from polyevo.service.presence import Presence
from polyevo.service.store import workers
from polyevo.service.workers import hardware, turns
from polyevo.service.workers.workforce import Capacity
from tests.service.samples import DEVICE, job_of, start, store_result, submit, task

IDLE = Presence("idle", DEVICE, "host", "board", 4, version("polyevo"), "cc 2.0")


def report(database, silences):
    with database.write() as connection:
        workers.report(connection, silences)


@pytest.fixture
def http(database):
    app = create_app(database, DEVICE, Tokens("secret"))
    with TestClient(app, headers={"Authorization": "Bearer secret"}) as client:
        yield client


def test_workers_are_listed_with_their_states_and_counted(database, http):
    report(database, {IDLE: 0, replace(IDLE, id="ancient"): 100_000, replace(IDLE, id="busy"): 0})
    changes = {"busy": {"job_id": "j"}, "stopped": {"stopped": True}}
    report(database, {replace(IDLE, id=name, **change): -60 for name, change in changes.items()} | {IDLE: -60})
    report(database, {replace(IDLE, id="lost", job_id="j"): 11})
    first = http.get("/workers?limit=3").json()
    listed = first["items"] + http.get(f"/workers?after={first['next']}").json()["items"]
    assert [(each["id"], each["state"], each["alive"], each["job_id"]) for each in listed] == [
        ("lost", "lost", False, None),
        ("stopped", "stopped", False, None),
        ("busy", "busy", True, "j"),
        ("idle", "idle", True, None),
    ]

    store_result(database, task())
    job_id = submit(database, task(M=32)).job_id
    http.get(f"/jobs/{job_id}")
    http.get("/no/such/route")
    assert http.get("/metrics", headers={"Authorization": ""}).status_code == 401
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert {
        ("polyevo_jobs", "queued"): 1,
        ("polyevo_jobs", "running"): 0,
        ("polyevo_jobs", "done"): 1,
        ("polyevo_trials",): 2,
        ("polyevo_workers", DEVICE.id, "lost"): 1,
        ("polyevo_database_up",): 1,
        ("polyevo_http_requests_total", "GET", "/jobs/{job_id}", "200"): 1,
        ("polyevo_http_requests_total", "GET", "other", "404"): 1,
        ("polyevo_http_requests_total", "GET", "other", "401"): 1,
    }.items() <= samples.items()
    assert samples["polyevo_oldest_queued_seconds",] > 0


def test_a_queued_job_says_what_it_waits_for(database):
    job_id = submit(database, task(replace(DEVICE, threads=2))).job_id
    for presence, silence, words in [
        (replace(IDLE, id="small", device=replace(DEVICE, threads=1), cores=1), -60, "none is connected"),
        (replace(IDLE, id="lost"), 11, "none is connected"),
        (replace(IDLE, id="old", compiler_version="0.0.1"), -60, "not 0.0.1"),
        (IDLE, -60, "a free worker"),
    ]:
        report(database, {presence: silence})
        assert words in job_of(database, job_id).waiting_for


def test_results_are_judged_by_the_toolchain_of_the_workers(database, monkeypatch):
    def toolchain():
        with database.read() as connection:
            return versions_for(connection, DEVICE).toolchain

    monkeypatch.setenv("POLYEVO_BROKER_URL", "redis://127.0.0.1")  # never contacted
    store_result(database, task())
    assert toolchain() == "cc 1.0"
    report(database, {replace(IDLE, id="gone", toolchain_version="cc 1.5"): 60, IDLE: -60})
    assert toolchain() == "cc 2.0"


def test_a_long_queue_for_one_device_holds_up_no_other(database):
    other = replace(DEVICE, model="Another CPU")
    start(database, task())
    older, newer = submit(database, task(M=32)).job_id, submit(database, task(other)).job_id
    with database.read() as connection:
        assert next_job(connection, {DEVICE.id: Capacity("cc", 2), other.id: Capacity("cc", 2)}) == newer
        assert next_job(connection, {DEVICE.id: Capacity("cc", 2)}) == older
        assert next_job(connection, {DEVICE.id: Capacity("cc", 1)}) is None


def test_each_physical_device_has_a_lock_of_its_own(home):
    never, waited = threading.Event(), threading.Event()
    with turns.locked("GPU-1", never), turns.locked("GPU-2", never) as is_ours:
        assert is_ours
        with turns.locked("GPU-1", waited, waited.set) as is_ours:
            assert not is_ours


def test_gpus_are_named_by_ordinal_and_locked_by_uuid(monkeypatch):
    from polyevo.runtime.cuda import gpu

    device = replace(DEVICE, kind="cuda", isa="sm_90")
    cards = [SimpleNamespace(ordinal=ordinal, device=device, uuid=f"GPU-{ordinal}") for ordinal in range(2)]
    monkeypatch.setattr(gpu, "all_gpus", lambda: cards)
    assert [hardware.named(name).id for name in ("cuda", "cuda:1")] == ["GPU-0", "GPU-1"]
    assert hardware.running(device) == hardware.named("cuda:0")
    with pytest.raises(ArgumentError, match="only cpu, cuda:0, cuda:1"):
        hardware.named("cuda:2")


@pytest.mark.parametrize(("name", "words"), [("cpu", "POLYEVO_BROKER_URL"), ("gpu", "cuda:N"), ("cuda:x", "cuda:N")])
def test_a_worker_that_cannot_start_says_why(name, words):
    with pytest.raises(ArgumentError, match=words):
        fleet.serve_device(name, None, None)
