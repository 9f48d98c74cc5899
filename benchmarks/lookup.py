"""Lookups on real servers, by 32 clients at once during a job; and what they do to that job's timings."""

import argparse
import http.client
import json
import math
import operator
import os
import random
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import report
from polyevo._core.records import Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_device
from polyevo.service.results import as_query
from polyevo.service.store import catalog
from polyevo.service.store.database import MAINTENANCE_PATIENCE, Database
from polyevo.service.store.transfer import export_format, importing, merging

_KERNELS = 10
_SOURCES = [
    f"def tmm(float(M, K) A, float(N, K) B) -> (C) {{ C(m, n) +=! A(m, k) * B(n, k) + {number} }}"
    for number in range(_KERNELS)
]
_PROGRAMS = [load_programs(source)["tmm"] for source in _SOURCES]
_DEVICE = host_device()
_HEALTH = "Health"
_ORIGINS = {_HEALTH: b'"status":"ok"', "Found": b'"origin":"tuned"', "Nearest": b'"origin":"nearest"'}  # in each answer
_TURN_SECONDS = 0.7
_MODEL_KERNELS = 50


def _workload(number: int, is_stored: bool = True) -> Workload:
    place, kernel = divmod(number, _KERNELS)
    m, n, k = 8 + 8 * (place % 100), 8 + 8 * (place // 100), 64 if is_stored else 72
    return Workload(_PROGRAMS[kernel].canonical, ((m, k), (n, k)))


def _export(count: int) -> bytes:
    """Each workload with a job, a trial and a result. Their times are made up, and no lookup depends on them."""
    options = Space(specialize_workload(_workload(0)), _DEVICE).default()
    common = {"default_seconds": 1.0, "space_version": 1, "compiler_version": "0", "toolchain_version": "0"}
    job = {"budget_seconds": None, "budget_trials": 1, "seed": 0, "strategy": "genetic", "pin": {}, "state": "done"}
    job |= {"trials": 1, "generation": 0, "best_trial": 0, "best_seconds": 1.0, "stop": "trials", "reason": ""}
    job |= {"kept": True, "error": None, "created": 0, "started": 0, "finished": 0}
    trial = {"number": 0, "generation": 0, "status": "ok", "seconds": 1.0, "options": options, "message": ""}
    trial |= {"predicted_seconds": None, "started": 0, "finished": 0, "digest": "", "worker": ""}
    document: dict[str, Any] = {"format": export_format.FORMAT, "version": 1, "results": [], "jobs": [], "trials": []}
    document["kernels"] = [{"id": p.kernel_id, "name": p.name, "source": p.source, "created": 0} for p in _PROGRAMS]
    document["devices"] = [{"id": _DEVICE.id, **_DEVICE.to_json()}]
    for number in range(count):
        workload, job_id = _workload(number), f"{number:016x}"
        sizes = {"shapes": workload.shapes, "constants": [], "layouts": []}
        placed = {"kernel_id": workload.kernel_id, "device_id": _DEVICE.id} | sizes | common
        document["results"].append(placed | {"seconds": 1.0, "options": options, "job_id": job_id, "updated": 0})
        document["jobs"].append(placed | job | {"id": job_id})
        document["trials"].append(trial | {"job_id": job_id})
    return json.dumps(document).encode()


def _fill(url: str, count: int) -> None:
    with Database.open(url, MAINTENANCE_PATIENCE) as database:
        with database.read() as connection:
            if catalog.find_kernel(connection, _PROGRAMS[0].kernel_id):
                return
        rows = importing.checked_rows(export_format.parse(_export(count)))
        started = time.perf_counter()
        with database.write() as connection:
            merging.merge(connection, rows)
        print(f"Importing {count:,} results held the write lock for {time.perf_counter() - started:.1f} s.", flush=True)


@dataclass(frozen=True)
class _Server:
    address: str
    stored: int

    def ask(self, target: str, body: object = None) -> Any:
        with closing(http.client.HTTPConnection(self.address, timeout=60)) as connection:
            content = None if body is None else json.dumps(body)
            connection.request("POST" if content else "GET", target, content, {"Content-Type": "application/json"})
            if (response := connection.getresponse()).status >= 300:
                raise SystemExit(f"{target}: {response.read().decode()}")
            return json.load(response)

    def target(self, kind: str, rng: random.Random) -> str:
        workload = _workload(rng.randrange(self.stored), is_stored=kind != "Nearest")
        lookup = f"/kernels/{workload.kernel_id}/best?shapes={as_query(workload)['shapes']}&device={_DEVICE.id}"
        return "/healthz" if kind == _HEALTH else lookup

    def submit(self, trials: int) -> str:
        """The same candidates each time: the store has no result for this kernel to lend."""
        source = _SOURCES[0].replace("+ 0", f"+ {random.randrange(1000, 2**20)}")
        body = {
            "source": source,
            "sizes": dict.fromkeys("MNK", 250),
            "budget": {"trials": trials},
            "strategy": "random",
        }
        return str(self.ask("/kernels", body)["job_id"])


@contextmanager
def _serving(url: str, home: Path, stored: int) -> Iterator[_Server]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POLYEVO_")}
    environment |= {"POLYEVO_HOME": str(home), "POLYEVO_DATABASE_URL": url, "POLYEVO_THREADS": str(_DEVICE.threads)}
    command = [sys.executable, "-m", "polyevo", "serve", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield _Server(server.stdout.readline().split("//")[1].strip(), stored)
        finally:
            server.terminate()


def _load(server: _Server, kinds: list[str], clients: int, goes_on: Callable[[], bool]) -> list[float]:
    """The seconds of each request, from clients that ask without a pause.

    They are bare sockets on one thread, so that the server's cost is not lost in theirs.
    """
    rng, times = random.Random(), []
    host, port = server.address.split(":")

    def send(client: socket.socket) -> None:
        target = server.target(kind := rng.choice(kinds), rng)
        selector.register(client, selectors.EVENT_READ, (kind, time.perf_counter(), bytearray()))
        client.sendall(f"GET {target} HTTP/1.1\r\nHost: {server.address}\r\n\r\n".encode())

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(clients):
            send(stack.enter_context(socket.create_connection((host, int(port)))))
        while selector.get_map():
            for key, _ in selector.select(60) or sys.exit("The server has stopped answering."):
                client: Any = key.fileobj
                kind, started, answer = key.data
                answer += client.recv(2**16) or sys.exit("The server has closed a connection.")
                if answer.endswith(b"}") and answer.count(b"{") == answer.count(b"}"):
                    times.append(time.perf_counter() - started)
                    if _ORIGINS[kind] not in answer:
                        raise SystemExit(f"A request got the wrong answer: {answer.decode()}")
                    selector.unregister(client)
                    if goes_on():
                        send(client)
    return times


def _for(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


@contextmanager
def _during_a_job(server: _Server) -> Iterator[None]:
    job_id = server.submit(trials=100_000)
    while not (job := server.ask(f"/jobs/{job_id}"))["trials"] and not job["finished"]:
        time.sleep(0.2)
    yield
    if (job := server.ask(f"/jobs/{job_id}/cancel", {}))["state"] != "running":
        raise SystemExit(f"The job did not last through the load: {job}")
    while not server.ask(f"/jobs/{job_id}")["finished"]:
        time.sleep(0.2)


def latencies(servers: list[_Server], clients: int, seconds: float) -> dict[str, list[list[float]]]:
    """For each route and server, the requests' times. They all take turns."""
    samples = defaultdict[tuple[str, _Server], list[float]](list)
    turns = [(kind, server) for kind in _ORIGINS for server in servers]
    for _ in range(math.ceil(seconds / _TURN_SECONDS)):
        for kind, server in random.sample(turns, len(turns)):
            samples[kind, server] += _load(server, [kind], clients, _for(min(seconds, _TURN_SECONDS)))
    return {kind: [samples[kind, server] for server in servers] for kind in _ORIGINS}


def model_seconds(server: _Server, clients: int) -> dict[str, float]:
    """For a model's kernels, of which half are tuned."""
    times = defaultdict[str, list[float]](list)

    def timed(name: str, ask: Callable[..., Any], *arguments: Any) -> Any:
        started = time.perf_counter()
        answer = ask(*arguments)
        times[name].append(time.perf_counter() - started)
        return answer

    with ThreadPoolExecutor(clients) as pool:
        for _ in range(5):
            workloads = [_workload(random.randrange(server.stored), bool(at % 2)) for at in range(_MODEL_KERNELS)]
            body = {"workloads": [{"kernel_id": w.kernel_id, **as_query(w)} for w in workloads]}
            targets = [f"/kernels/{w.kernel_id}/best?shapes={as_query(w)['shapes']}" for w in workloads]
            singly = timed("one by one", list, map(server.ask, targets))
            found = [timed("in one request", server.ask, "/lookups", body)]
            crowd = [partial(server.ask, "/lookups", body)] * clients
            found += timed(f"for {clients} clients at once", lambda asks: list(pool.map(operator.call, asks)), crowd)
            if any(each["bests"] != singly for each in found):
                raise SystemExit("One request and many give different answers.")
    return {name: statistics.median(each) for name, each in times.items()}


def timed_job(server: _Server, trials: int, clients: int) -> dict[str, Any]:
    """One job from its start to its end, with its trials' times, while so many clients look up."""
    job_id, due = server.submit(trials), 0.0
    job = server.ask(f"/jobs/{job_id}")

    def goes_on() -> bool:
        nonlocal job, due
        if time.monotonic() > due:
            job, due = server.ask(f"/jobs/{job_id}"), time.monotonic() + 1
        return not job["finished"]

    while goes_on():
        _load(server, ["Found", "Nearest"], clients, goes_on) if clients else time.sleep(0.2)
    return dict(job, times=[trial["seconds"] for trial in server.ask(f"/jobs/{job_id}/trials")["items"]])


def _latency_table(title: str, times: dict[str, list[list[float]]], few: int, many: int) -> str:
    medians = {kind: list(map(statistics.median, by_server)) for kind, by_server in times.items()}
    rows = []
    for kind, (a, b) in medians.items():
        ratios = f"{b / a:.2f}", f"{b / medians[_HEALTH][1]:.2f}"
        slowest, count = max(times[kind][1]), len(times[kind][1])
        rows.append([kind, f"{a * 1e3:.0f}", f"{b * 1e3:.0f}", *ratios, f"{slowest * 1e3:.0f}", f"{count:,}"])
    return report.table(
        [f"{title}: median, ms", f"{few:,} results", f"{many:,}", "Growth", "Over health", "Slowest", "Requests"], rows
    )


def _job_table(jobs: dict[str, dict[str, Any]]) -> str:
    """Each trial's time is compared with its own in the first job."""
    first, rows = next(iter(jobs.values())), []
    for name, job in jobs.items():
        pairs = zip(job["times"], first["times"], strict=False)
        ratios = [own / other for own, other in pairs if own and other] or [math.nan]
        finals = f"{job['default_seconds'] * 1e6:.0f}" if job["kept"] else job["stop"]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([name, str(job["trials"]), f"{job['spent_seconds']:.0f}", finals, spread])
    return report.table(
        ["A job", "Trials", "Seconds", "Default in the finals, us", "Trials' times, to the first"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lookup", description=__doc__)
    parser.add_argument("--workloads", type=int, nargs=2, default=(10_000, 100_000), metavar=("FEW", "MANY"))
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=4, help="of the load, on each route and server; 0 for none")
    parser.add_argument("--trials", type=int, default=12, help="of the jobs whose timings are compared; 0 for none")
    parser.add_argument("--postgresql", action="store_true", help="start a private PostgreSQL, in place of SQLite")
    parser.add_argument("--home", type=Path, help="keep SQLite's databases here, for the next run")
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    results: dict[str, Any] = {}

    with ExitStack() as stack:
        if arguments.postgresql:
            from tests.servers import Postgres

            postgres = stack.enter_context(Postgres())
        # One home, so that both servers give way to the one job.
        home = (arguments.home or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        servers = []
        for count in arguments.workloads:
            url = postgres.new_database() if arguments.postgresql else f"sqlite:///{home}/{count}.db"
            _fill(url, count)
            servers.append(stack.enter_context(_serving(url, home, count)))
        if arguments.seconds:
            for title, setting in ("No job", nullcontext()), ("During a job", _during_a_job(servers[0])):
                with setting:
                    times = results[title] = latencies(servers, arguments.clients, arguments.seconds)
                    model = results[f"{title}: a model"] = model_seconds(servers[1], arguments.clients)
                print(f"\n{_latency_table(title, times, *arguments.workloads)}\n")
                ways = ", ".join(f"{seconds * 1e3:.0f} ms {name}" for name, seconds in model.items())
                print(f"{_MODEL_KERNELS} kernels: {ways}.", flush=True)
        if arguments.trials:
            loads = {"Alone": 0, "Under load": arguments.clients, "Alone again": 0}
            jobs = results["jobs"] = {
                name: timed_job(servers[1], arguments.trials, each) for name, each in loads.items()
            }
            print(f"\n{_job_table(jobs)}")
    print(f"\n{report.machine()}.")
    report.save(arguments.json, results)


if __name__ == "__main__":
    main()
