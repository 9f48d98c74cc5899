"""`GET /kernels/{id}/best` on real servers: against the number of stored workloads, and under load during a job."""

import argparse
import http.client
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks import report
from polyevo._core.records import Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_device
from polyevo.service.results import as_query
from polyevo.service.store.database import Database
from polyevo.service.store.transfer import export_format, importing, merging

_KERNELS = 10
_SOURCES = [
    f"def tmm(float(M, K) A, float(N, K) B) -> (C) {{ C(m, n) +=! A(m, k) * B(n, k) + {number} }}"
    for number in range(_KERNELS)
]
_PROGRAMS = [load_programs(source)["tmm"] for source in _SOURCES]
_DEVICE = host_device()
_FOREIGN = replace(_DEVICE, kind="cuda", isa="sm_90")
# Each kind of lookup, with the status that it must get.
_KINDS = {"Tuned": 200, "Revalidated": 304, "Nearest": 200, "Nothing for this architecture": 404}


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
    rows = importing.checked_rows(export_format.parse(_export(count)))
    with Database.open(url) as database:
        started = time.perf_counter()
        with database.write() as connection:
            merging.merge(connection, rows)
        print(f"Importing {count:,} results held the write lock for {time.perf_counter() - started:.1f} s.", flush=True)


@contextmanager
def _serving(url: str, home: str) -> Iterator[str]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POLYEVO_")}
    environment |= {"POLYEVO_HOME": home, "POLYEVO_DATABASE_URL": url, "POLYEVO_THREADS": str(_DEVICE.threads)}
    command = [sys.executable, "-m", "polyevo", "serve", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split("//")[1].strip()
        finally:
            server.terminate()


class _Client:
    def __init__(self, address: str, stored: int, seed: int = 0) -> None:
        self._connection = http.client.HTTPConnection(address, timeout=60)
        self._stored, self._random = stored, random.Random(seed)

    def close(self) -> None:
        self._connection.close()

    def send(self, target: str, body: object = None, etag: str = "") -> tuple[http.client.HTTPResponse, bytes]:
        headers = {"Content-Type": "application/json", "If-None-Match": etag}
        self._connection.request("POST" if body else "GET", target, json.dumps(body) if body else None, headers)
        response = self._connection.getresponse()
        return response, response.read()

    def look_up(self, kind: str) -> tuple[bool, float]:
        """Whether a lookup of a random workload got the right status, and its seconds."""
        workload = _workload(self._random.randrange(self._stored), is_stored=kind != "Nearest")
        device = _FOREIGN if _KINDS[kind] == 404 else _DEVICE
        target = f"/kernels/{workload.kernel_id}/best?shapes={as_query(workload)['shapes']}&device={device.id}"
        etag = self.send(target)[0].getheader("ETag", "") if kind == "Revalidated" else ""
        started = time.perf_counter()
        status = self.send(target, etag=etag)[0].status
        return status == _KINDS[kind], time.perf_counter() - started


def growth(addresses: dict[int, str], requests: int) -> dict[str, list[float]]:
    """For each kind of lookup, each server's median seconds. The servers are asked in turn."""
    samples: dict[str, list[list[float]]] = {kind: [[] for _ in addresses] for kind in _KINDS}
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(_Client(address, count))) for count, address in addresses.items()]
        for _ in range(requests):
            for kind, by_server in samples.items():
                for client, seconds in zip(clients, by_server, strict=True):
                    is_right, elapsed = client.look_up(kind)
                    if not is_right:
                        raise SystemExit(f"A lookup got the wrong status: {kind}")
                    seconds.append(elapsed)
    return {kind: list(map(statistics.median, by_server)) for kind, by_server in samples.items()}


def load(address: str, stored: int, clients: int, seconds: float) -> dict[str, float]:
    """Clients that look up without a pause, for `seconds` of a job's search."""
    outcomes: Counter[bool] = Counter()
    times: list[float] = []

    def ask(seed: int) -> list[tuple[bool, float]]:
        answers, kinds = [], cycle(["Tuned", "Nearest"])
        with closing(_Client(address, stored, seed)) as client:
            while time.monotonic() < deadline:
                try:
                    answers.append(client.look_up(next(kinds)))
                except (OSError, http.client.HTTPException):
                    answers.append((False, 0.0))
                    client.close()
        return answers

    def job() -> Any:
        with closing(_Client(address, stored)) as client:
            return json.loads(client.send(f"/jobs/{job_id}")[1])

    body = {"source": _SOURCES[0], "sizes": {"M": 250, "N": 250, "K": 250}, "budget": {"trials": 100_000}}
    with closing(_Client(address, stored)) as client:
        job_id = json.loads(client.send("/kernels", body)[1])["job_id"]
    while not (before := job())["trials"] and not before["finished"]:
        time.sleep(0.2)
    deadline = time.monotonic() + seconds
    with ThreadPoolExecutor(clients) as pool:
        for answers in pool.map(ask, range(clients)):
            outcomes.update(is_right for is_right, _ in answers)
            times += [elapsed for is_right, elapsed in answers if is_right]
    if (after := job())["state"] != "running":
        raise SystemExit(f"The job did not last through the load: {after}")
    counts = {"requests": outcomes.total(), "failed": outcomes[False], "trials": after["trials"] - before["trials"]}
    return counts | {"median": statistics.median(times), "slowest": max(times)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lookup", description=__doc__)
    parser.add_argument("--workloads", type=int, nargs=2, default=(1000, 100_000), metavar=("FEW", "MANY"))
    parser.add_argument("--requests", type=int, default=400, help="of each kind, to each server")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=15, help="of the load")
    parser.add_argument("--postgresql", action="store_true", help="start a private PostgreSQL, in place of SQLite")
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    few, many = arguments.workloads

    with ExitStack() as stack:
        if arguments.postgresql:
            from tests.servers import Postgres

            postgres = stack.enter_context(Postgres())
        addresses = {}
        for count in few, many:
            home = stack.enter_context(tempfile.TemporaryDirectory())
            url = postgres.new_database() if arguments.postgresql else f"sqlite:///{home}/polyevo.db"
            _fill(url, count)
            addresses[count] = stack.enter_context(_serving(url, home))
        medians = growth(addresses, arguments.requests)
        loaded = load(addresses[many], many, arguments.clients, arguments.seconds)

    rows = [[kind, f"{a * 1e3:.2f}", f"{b * 1e3:.2f}", f"{b / a:.2f}"] for kind, (a, b) in medians.items()]
    print("\n" + report.table(["Median, ms", f"{few:,} workloads", f"{many:,}", "Ratio"], rows))
    print(
        f"\n{arguments.clients} clients for {arguments.seconds:g} s, while a job ran {loaded['trials']} trials: "
        f"{loaded['requests']:,} requests, {loaded['failed']} failed, median {loaded['median'] * 1e3:.0f} ms, "
        f"slowest {loaded['slowest'] * 1e3:.0f} ms.\n\n{report.machine()}."
    )
    report.save(arguments.json, {"medians": medians, "load": loaded})


if __name__ == "__main__":
    main()
