"""A real server, from a call's miss to its pick-up of the result, with 32 other clients asking all the while."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo._lookup import remote
from polyevo.runtime.device import host_device
from tests.api.programs import floats
from tests.service.samples import PROGRAM, SHAPES, SOURCE, eventually, store_result, task
from tests.service.test_server import Server

CLIENTS = 32
TOKEN = "never-in-a-log"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:polyevo cannot get tuned options")  # a first lookup waits only a second
def test_a_miss_is_tuned_and_taken_while_no_other_request_fails(database, home, monkeypatch, capfd):
    monkeypatch.setenv("POLYEVO_TOKEN", TOKEN)
    store_result(database, task(host_device()))
    a, b, ended = floats(20, 12), floats(28, 12), threading.Event()

    def ask(number):
        targets = [f"/kernels/{PROGRAM.kernel_id}/best?shapes={SHAPES}", "/jobs"]
        statuses = Counter()
        while not statuses or not ended.wait(0.5):
            statuses[http.get(targets[number % 8 == 0]).status_code] += 1
        return statuses

    def newest_job():
        return http.get("/jobs").json()["items"][0]

    with (
        Server(home) as server,
        httpx.Client(
            base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120, trust_env=False
        ) as http,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        monkeypatch.setenv("POLYEVO_SERVER", server.url)
        monkeypatch.setenv("POLYEVO_TUNE_ON_MISS", "1")
        monkeypatch.setenv("POLYEVO_REFRESH_SECONDS", "1")
        kernel = polyevo.define(SOURCE).tmm
        assert_array_equal(kernel(a, b), a @ b.T)
        assert kernel.compile(a, b).origin != "tuned"
        clients = [pool.submit(ask, number) for number in range(CLIENTS)]
        try:
            job = eventually(lambda: (job := newest_job())["shapes"] == [[20, 12], [28, 12]] and job["trials"] and job)
            http.post(f"/jobs/{job['id']}/cancel").raise_for_status()
            eventually(lambda: kernel.compile(a, b).origin == "tuned")
        finally:
            ended.set()
        assert set(sum((client.result() for client in clients), Counter())) == {200}
        assert_array_equal(kernel(a, b), a @ b.T)

        workload = kernel.compile(a, b)._workload
        best = remote.find_best(server.url, TOKEN, workload, host_device(), timeout=60)
        assert remote.find_best(server.url, TOKEN, workload, host_device(), best, timeout=60) is best
        assert http.get("/jobs", headers={"Authorization": f"Bearer not-{TOKEN}"}).status_code == 401
    log = capfd.readouterr().err
    assert job["id"] in log
    assert TOKEN not in log
