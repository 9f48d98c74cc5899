"""Real servers on loopback, with their workers, the real tuner and the client."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Workload
from polyevo._lookup import remote
from polyevo._lookup.client import Client
from polyevo._lookup.errors import ServerError
from polyevo.dsl.load import load_programs
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device
from polyevo.service import local
from polyevo.service.server import serve
from polyevo.tuner.trials import Task
from tests.service.samples import PROGRAM, SIZES, SOURCE, eventually, task, workload

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the servers' processes in /proc")

HOST = host_device()


class Server:
    def __init__(self, home, port=0, preamble="", **variables):
        script = f"{preamble}\nfrom polyevo.service.server import serve; serve(port={port})"
        environment = os.environ | {"POLYEVO_HOME": str(home)} | variables
        self.process = subprocess.Popen(
            [sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().split()[-1]
        self.port = httpx.URL(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self.process:
            self.process.terminate()

    def family(self):
        """The server's process and all below it."""
        found = [self.process.pid]
        parents = {int(path.name): status(path.name)[1] for path in Path("/proc").glob("[0-9]*")}
        for pid in found:
            found += [child for child, parent in parents.items() if parent == pid]
        return found

    def end(self, number):
        """Send the signal to the server alone, and wait until none of its processes is left."""
        family = self.family()
        assert len(family) > 2
        self.process.send_signal(number)
        self.process.wait(60)
        eventually(lambda: all(status(pid)[0] == "Z" for pid in family), seconds=30)
        return self.process.returncode


def status(pid):
    """A process's state and parent. One that has gone counts as a zombie."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return "Z", 0
    return state, int(parent)


def first_trials(client, job_id):
    job = eventually(lambda: (job := client.job(job_id)) and (job.trials or job.has_ended) and job)
    assert not job.has_ended, job.error
    return client.trials(job_id)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), POLYEVO_TOKEN="writer", POLYEVO_READ_TOKEN="reader") as server:
        yield server


@pytest.fixture
def client(server):
    return Client(server.url, "writer")


@pytest.fixture
def gate(tmp_path, monkeypatch):
    """While this file exists the C compiler hangs after eight kernels, so a job of twelve trials cannot end."""
    gate, count, compiler = (tmp_path / name for name in ("gate", "count", "cc"))
    compiler.write_text(f"""#!/bin/sh
if [ "$1" != --version ]; then
    echo >> '{count}'
    if [ "$(wc -l < '{count}')" -gt 8 ]; then while [ -e '{gate}' ]; do sleep 0.05; done; fi
fi
exec {shlex.join(find_toolchain().command)} "$@"
""")
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", shlex.quote(str(compiler)))
    gate.touch()
    yield gate
    gate.unlink(missing_ok=True)


def test_a_job_is_tuned_and_its_result_served(server, client):
    wanted, seen = task(HOST, trials=3, layouts=((1, 0), (0, 1))), []
    tuning = client.tune(PROGRAM, wanted, observer=seen.append)
    assert [(each.number, each.status) for each in tuning.trials] == [(0, "ok"), (1, "ok"), (2, "ok")]
    assert (tuning.stop, tuning.keep, bool(seen)) == ("trials", True, True)
    assert tuning.best.seconds <= tuning.default.seconds
    best = remote.find_best(server.url, "reader", wanted.workload, HOST, timeout=30)
    assert (best.origin, best.options.values, best.seconds) == ("tuned", tuning.best.options, tuning.best.seconds)
    assert remote.find_best(server.url, "reader", workload(M=99), HOST, timeout=30).origin == "nearest"
    assert remote.find_best(server.url, "reader", workload(), replace(HOST, isa="other"), timeout=30) is None
    again = client.tune(PROGRAM, replace(wanted, seed=1))
    assert (again.best, again.trials) == (tuning.best, tuning.trials)
    listed = httpx.get(f"{server.url}/workers", headers={"Authorization": "Bearer reader"}, trust_env=False).json()
    (worker,) = [each for each in listed["items"] if each["device"] == HOST.id]
    assert worker["state"] in ("idle", "busy") and {each.worker for each in tuning.trials} == {worker["id"]}


@pytest.mark.slow
def test_equal_requests_at_once_make_one_job_and_cancel_keeps_its_best(server, client):
    def post(_):
        body = {"source": SOURCE, "sizes": SIZES | {"M": 40}, "budget": {"trials": 200}}
        return httpx.post(
            f"{server.url}/kernels", json=body, headers={"Authorization": "Bearer writer"}, timeout=60, trust_env=False
        )

    with ThreadPoolExecutor(20) as pool:
        (job_id,) = {response.raise_for_status().json()["job_id"] for response in pool.map(post, range(20))}
    first_trials(client, job_id)
    client.cancel(job_id)
    tuning = client.follow(job_id)
    assert (client.job(job_id).state, tuning.stop) == ("cancelled", "cancelled")
    best = remote.find_best(server.url, "reader", workload(M=40), HOST, timeout=30)
    assert (best.origin, best.options.values) == ("tuned", tuning.best.options)


@pytest.mark.slow
def test_ctrl_c_in_the_client_cancels_its_job(client):
    interrupts = [KeyboardInterrupt()]

    def observer(progress):
        if progress.trials and interrupts:
            raise interrupts.pop()

    tuning = client.tune(PROGRAM, task(replace(HOST, threads=1), trials=200, M=48), observer=observer)
    assert (tuning.stop, tuning.keep, tuning.best.status) == ("interrupted", True, "ok")


def test_the_client_sends_constants_and_derived_dimensions(client):
    source = "def f(float(2 * N - 1, 3) K, float(N) X, float a, int s) -> (Y) { Y(i) = a * X(s * i) * K(i, 2) }"
    program = load_programs(source)["f"]
    receipt = client.submit(program, Task(Workload(program.canonical, ((15, 3), (8,)), (2,)), HOST))
    job = client.cancel(receipt.job_id)
    assert (job.kernel_id, job.shapes, job.constants) == (program.kernel_id, [[15, 3], [8]], [2])


def test_refusals_become_polyevos_errors(server, client):
    with pytest.raises(ArgumentError, match="nonesuch"):
        client.submit(PROGRAM, task(HOST, pin={"nonesuch": 1}))
    with pytest.raises(ArgumentError, match=HOST.id):
        client.submit(PROGRAM, task())
    program = load_programs("def f(float(N) A) -> (B) {\n    B(i) = A(i + 1) where i in 0:N\n}")["f"]
    with pytest.raises(ProgramError, match=r"A\(i \+ 1\) where") as caught:
        client.submit(program, Task(Workload(program.canonical, ((4,),)), HOST))
    assert caught.value.line == 2
    reader = Client(server.url, "reader")
    with pytest.raises(ServerError, match="403"):
        reader.submit(PROGRAM, task(HOST))
    with pytest.raises(ServerError, match="POLYEVO_TOKEN"):
        remote.find_best(server.url, None, workload(), HOST, timeout=30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "exit_status"),
    [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -signal.SIGKILL)],
)
def test_a_stopped_server_leaves_no_process_and_its_job_resumes(home, gate, number, exit_status):
    with ThreadPoolExecutor() as pool, Server(home) as first:
        client = Client(first.url)
        job_id = client.submit(PROGRAM, task(HOST, trials=12)).job_id
        following = pool.submit(client.follow, job_id)
        before = first_trials(client, job_id)
        assert first.end(number) == exit_status
        assert local.find_best(workload(), HOST) is None
        gate.unlink()
        with Server(home, first.port):
            tuning = following.result(180)
    assert [each.number for each in tuning.trials] == list(range(12))
    assert list(tuning.trials[: len(before)]) == before
    assert local.find_best(workload(), HOST).options.values == tuning.best.options


@pytest.mark.slow
@pytest.mark.long
def test_the_job_of_a_killed_worker_ends_once_among_two_servers(home, gate):
    with Server(home) as first:
        client = Client(first.url)
        job_id = client.submit(PROGRAM, task(HOST, trials=12)).job_id
        before = first_trials(client, job_id)
        (worker,) = [pid for pid in first.family() if b"service.jobs.runner" in command_of(pid)]
        os.kill(worker, signal.SIGKILL)
        gate.unlink()
        with Server(home):
            tuning = client.follow(job_id)
    assert [each.number for each in tuning.trials] == list(range(12))
    assert list(tuning.trials[: len(before)]) == before
    assert len({str(each.options) for each in tuning.trials}) == 12


def command_of(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def test_serving_beyond_loopback_needs_a_token(home):
    with pytest.raises(ArgumentError, match="POLYEVO_TOKEN"):
        serve("0.0.0.0", port=-1)  # no such port, so that nothing is exposed should the check ever fail
    assert not home.exists()


def test_a_server_on_one_core_has_no_device_of_two_threads(home):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        server = Server(home, POLYEVO_THREADS="2")
    finally:
        os.sched_setaffinity(0, allowed)
    with server:
        client = Client(server.url)
        devices = httpx.get(f"{server.url}/devices", timeout=60, trust_env=False).json()["items"]
        assert [device["threads"] for device in devices if device["kind"] == "cpu"] == [1]
        with pytest.raises(ArgumentError, match="knows no device"):
            client.submit(PROGRAM, task(replace(HOST, threads=2)))


def test_a_busy_port_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ArgumentError, match=r"in use.*--port"):
        serve(port=taken.getsockname()[1])


def test_a_body_that_is_too_large_gets_its_answer_over_a_real_connection(server):
    headers = {"Authorization": "Bearer writer", "Content-Type": "application/json"}
    for content in b" " * 2**23, iter([b" " * 2**16] * 2**7):
        response = httpx.post(f"{server.url}/kernels", content=content, headers=headers, timeout=60, trust_env=False)
        assert response.status_code == 413


@pytest.mark.slow
@pytest.mark.parametrize(("proxies", "is_believed"), [("", True), ("none", False), ("127.0.0.0/8, ::1", True)])
def test_the_rate_limit_believes_only_trusted_proxies(home, proxies, is_believed):
    def is_refused(address):
        return http.post("/jobs/x/cancel", headers={"X-Forwarded-For": address}).status_code == 429

    limit = "from polyevo.service.api import rates; rates.CHANGES = rates.Rate(0, 1)"
    with (
        Server(home, preamble=limit, POLYEVO_TOKEN="writer", POLYEVO_TRUSTED_PROXIES=proxies) as server,
        httpx.Client(
            base_url=server.url, headers={"Authorization": "Bearer writer"}, timeout=60, trust_env=False
        ) as http,
    ):
        # A proxy appends its client's address to whatever that claims.
        refusals = list(map(is_refused, ["192.0.2.1", "192.0.2.9, 192.0.2.1", "192.0.2.2"]))
    assert refusals == [False, True, not is_believed]


def test_trusted_proxies_must_be_addresses(home, monkeypatch):
    monkeypatch.setenv("POLYEVO_TRUSTED_PROXIES", "proxy.example")
    with pytest.raises(ArgumentError, match="POLYEVO_TRUSTED_PROXIES must"):
        serve(port=-1)
