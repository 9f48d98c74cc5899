"""The limits on rates and queues. Those on one request's size are in `test_api`."""

import logging
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from fastapi.testclient import TestClient

from polyevo.runtime.device import host_device
from polyevo.service.api import lull, rates
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.documents import Problem
from polyevo.service.store import jobs, lookup
from polyevo.tuner.measure import hush
from polyevo.tuner.measure.sandbox import Sandbox
from polyevo.tuner.search import loop
from tests.service.samples import PROGRAM, SHAPES, SIZES, SOURCE, contents, eventually, problem, store_result, task

HOST = host_device()
BODY = {"source": SOURCE, "sizes": SIZES}
BEST = f"/kernels/{PROGRAM.kernel_id}/best?shapes={SHAPES}"
SQLITE_ONLY = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def serving(database, tokens=None, **options):
    return TestClient(create_app(database, HOST, tokens or Tokens()), base_url="http://localhost", **options)


def too_many(response):
    assert response.headers["retry-after"] == "1"
    return problem(response, 429)


def test_an_allowance_refills_at_its_rate_up_to_its_burst_for_each_address():
    now = 0.0
    allowance = rates.Allowance(rates.Rate(per_second=2, burst=3), clock=lambda: now)

    def granted(address="a"):
        return sum(allowance.take(address) for _ in range(10))

    assert (granted(), granted("b")) == (3, 3)
    now += 1
    assert granted() == 2
    now += 100
    assert granted() == 3


@SQLITE_ONLY
def test_a_flood_is_refused_but_for_lookups_and_strangers_use_up_nothing(database, monkeypatch, caplog):
    monkeypatch.setattr(rates, "CHANGES", rates.Rate(per_second=0, burst=2))
    monkeypatch.setattr(rates, "READS", rates.Rate(per_second=0, burst=3))
    caplog.set_level(logging.DEBUG, "polyevo")
    store_result(database, task(HOST))
    with serving(database, Tokens("secret-1"), headers={"Authorization": "Bearer secret-1"}) as api:
        refused = [api.post("/jobs/x/cancel", headers={"Authorization": "Bearer secret-2"}) for _ in range(3)]
        assert {answer.status_code for answer in refused} == {401}
        assert [api.post("/jobs/x/cancel").status_code for _ in range(3)] == [404, 404, 429]
        assert [api.get("/jobs").status_code for _ in range(4)] == [200, 200, 200, 429]
        assert "changes a second" in too_many(api.post("/kernels", json=BODY))
        assert api.get(BEST).status_code == api.get("/healthz").status_code == 200
    assert "secret-" not in caplog.text + refused[0].text


def test_a_full_queue_takes_no_new_job_but_lets_an_equal_one_join(database, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_QUEUED", 1)
    with serving(database) as api:
        job_id = api.post("/kernels", json=BODY).json()["job_id"]
        before, other = contents(database), BODY | {"sizes": SIZES | {"M": 3}}
        assert "queue is full" in too_many(api.post("/kernels", json=other))
        assert contents(database) == before
        assert api.post("/kernels", json=BODY).json()["job_id"] == job_id
        api.post(f"/jobs/{job_id}/cancel")
        assert api.post("/kernels", json=other).status_code == 202


@SQLITE_ONLY
def test_compilations_wait_in_a_bounded_line_and_hold_up_nothing_else(database, monkeypatch):
    store_result(database, task(HOST))
    compiled, body = threading.Event(), BODY | {"mode": "compile_only"}

    def compile_slowly(*_):
        compiled.wait(120)
        return Problem.of(422, "late")

    with serving(database) as api, ThreadPoolExecutor(64) as pool:
        lane = api.app.state.service.compilations
        monkeypatch.setattr(lane.inspector, "inspect", compile_slowly)
        try:
            waiting = [pool.submit(api.post, "/kernels", json=body) for _ in range(lane.room)]
            eventually(lambda: lane.taken == lane.room)
            assert "waiting already" in too_many(api.post("/kernels", json=body))
            assert api.get(BEST).status_code == 200
            assert api.post("/kernels", json=BODY | {"retune": True}).status_code == 202
            assert not any(each.done() for each in waiting)
        finally:
            compiled.set()
        assert {problem(each.result(), 422) for each in waiting} == {"late"}
        assert problem(api.post("/kernels", json=body), 422) == "late"


def test_changes_that_wait_for_another_writer_hold_up_no_lookup(database):
    store_result(database, task(HOST))
    with serving(database) as api, ThreadPoolExecutor(48) as pool:
        writers, retune = api.app.state.service.writers, BODY | {"retune": True}
        api.post("/kernels", json=retune)  # starts the child, so that the lock is held only briefly
        with database.write():
            waiting = [pool.submit(api.post, "/jobs/x/cancel") for _ in range(47)]
            waiting.append(pool.submit(api.post, "/kernels", json=retune))
            eventually(lambda: api.portal.call(writers.statistics).tasks_waiting == 48 - writers.total_tokens)
            assert api.get(BEST).status_code == 200
            assert not any(each.done() for each in waiting)
        assert [each.result().status_code for each in waiting] == 47 * [404] + [202]


@pytest.fixture
def api(database):
    with serving(database) as api:
        yield api


def test_equal_lookups_that_wait_share_a_read_and_none_joins_one_that_has_begun(api, database, monkeypatch):
    store_result(database, task(HOST, M=8))
    service, arrivals, reads, gate = api.app.state.service, [], [], threading.Event()
    best_for, answer = lookup.best_for, service.joining.answer

    def held(*arguments):
        reads.append(best := best_for(*arguments))
        gate.wait(60)
        return best

    def ask():
        body = {"workloads": [{"kernel_id": PROGRAM.kernel_id, "shapes": SHAPES}]}
        return api.post("/lookups", json=body).json()["bests"][0]["origin"]

    monkeypatch.setattr(lookup, "best_for", held)
    monkeypatch.setattr(service.joining, "answer", lambda *arguments: arrivals.append(0) or answer(*arguments))
    service.readers.total_tokens = 1
    with ThreadPoolExecutor(9) as pool:
        first = pool.submit(ask)
        eventually(lambda: reads)
        store_result(database, task(HOST))
        later = [pool.submit(ask) for _ in range(8)]
        eventually(lambda: len(arrivals) == 9)
        gate.set()
    assert (first.result(), {each.result() for each in later}, len(reads)) == ("nearest", {"tuned"}, 2)


def test_lookups_are_held_only_while_they_are_many_and_a_search_times(home, monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    def held(count):
        gate = lull.Lull(hush.listen())
        pauses.clear()
        for _ in range(count):
            anyio.run(gate.wait)
        return len(pauses)

    monkeypatch.setattr(lull, "monotonic", lambda: 1.1)
    monkeypatch.setattr(lull.anyio, "sleep", sleep)
    assert held(32) == 0
    with hush.asking(), hush.asking():
        assert (held(lull._UNHELD), held(32)) == (0, 32 - lull._UNHELD)
        assert Counter(round(each, 3) for each in pauses) == {0.1: 10, 0.3: 9, 0.5: 9}
    assert held(32) == 0


@pytest.mark.slow
def test_a_search_asks_for_quiet_while_it_times_and_not_while_it_compiles(home, monkeypatch):
    file, seen = hush.listen(), set()
    send = Sandbox.send

    def noting(self, method, *arguments, **keywords):
        seen.add((method in ("measure", "compare"), hush.is_asked(file)))
        send(self, method, *arguments, **keywords)

    monkeypatch.setattr(Sandbox, "send", noting)
    assert loop.tune(task(HOST, trials=1)).keep
    assert seen == {(True, True), (False, False)}
