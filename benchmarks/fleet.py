"""One job's trials per second on one worker and on many, whose measurer only sleeps. All else is real.

Each worker is a process that poses as its own physical device. Needs `redis-server`.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import httpx

from polyevo._core.records import Device
from polyevo.runtime.device import host_device
from polyevo.service import fleet
from polyevo.service.workers import hardware
from polyevo.tuner.measure.measurer import Batch, Outcome
from polyevo.tuner.trials import Values
from tests.servers import Redis

_SOURCE = "def tmm(float(M, K) A, float(N, K) B) -> (C) { C(m, n) +=! A(m, k) * B(n, k) }"
_SIZES = {"M": 128, "N": 1024, "K": 1024}


@dataclass(frozen=True)
class Sleeper:
    trial_seconds: float
    toolchain = "none"
    width = 1

    def measure(self, batch: Batch, cancel: threading.Event) -> Iterator[Outcome]:
        for values in batch.candidates:
            started = time.time()
            if cancel.wait(self.trial_seconds):
                return
            yield replace(_made_up(values), started=started, finished=time.time())

    def compare(self, candidates: Sequence[Values], seconds: float) -> list[Outcome]:
        time.sleep(seconds)
        return list(map(_made_up, candidates))


def _made_up(values: Values) -> Outcome:
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
    return Outcome("ok", 1e-3 * (1 + int(digest[:4], 16) / 2**16), digest=digest)


def _device(crew: int) -> Device:
    return replace(host_device(), model=f"a stand-in, of which there are {crew}")


def _work(crew: int, trial_seconds: float) -> None:
    from polyevo.service.fleet.worker import work

    name = hardware.new_process_name()
    presence = hardware.Hardware("cpu", _device(crew), name).presence(name, cores=1)
    work(fleet.connect(os.environ["POLYEVO_BROKER_URL"]), presence, lambda *_: nullcontext(Sleeper(trial_seconds)))


@contextmanager
def _running(crews: Sequence[int], trial_seconds: float) -> Iterator[httpx.Client]:
    """A server with a device for each size of crew."""
    with ExitStack() as stack:
        home, redis = stack.enter_context(tempfile.TemporaryDirectory()), stack.enter_context(Redis())
        environment = {name: text for name, text in os.environ.items() if not name.startswith("POLYEVO_")}
        environment |= {"POLYEVO_HOME": home, "POLYEVO_BROKER_URL": redis.url}

        def start(*arguments: str) -> subprocess.Popen[str]:
            output = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen([sys.executable, "-m", *arguments], env=environment, text=True, **output)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        url = start("polyevo", "serve", "--port", "0").stdout.readline().split()[-1]
        for crew in crews:
            for _ in range(crew):
                start("benchmarks.fleet", "--work", str(crew), "--trial-seconds", str(trial_seconds))
        http = stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
        deadline = time.monotonic() + 120
        while len(http.get("/workers?limit=1000").json()["items"]) < sum(crews):
            assert time.monotonic() < deadline, "the workers did not start"
            time.sleep(0.5)
        yield http


def _rate(http: httpx.Client, crew: int, request: dict[str, Any]) -> float:
    """From the job's start to its end, so with its first trial, all breeding, and the finals."""
    body = {"source": _SOURCE, "sizes": _SIZES, "device": _device(crew).id, "retune": True} | request
    job_id = http.post("/kernels", json=body).raise_for_status().json()["job_id"]
    while (job := http.get(f"/jobs/{job_id}").json())["state"] in ("queued", "running"):
        time.sleep(0.5)
    assert job["state"] == "done", job
    return job["trials"] / (job["finished"] - job["started"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--trial-seconds", type=float, default=0.4, help="how long the measurer sleeps")
    parser.add_argument("--seconds", type=float, default=30, help="each job's budget")
    parser.add_argument("--trials", type=int, help="a budget of trials instead")
    parser.add_argument("--strategy", choices=["genetic", "random"], default="genetic")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--work", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return _work(arguments.work, arguments.trial_seconds)

    budget = {"trials": arguments.trials} if arguments.trials else {"seconds": arguments.seconds}
    crews, ratios = (1, arguments.workers), []
    with _running(crews, arguments.trial_seconds) as http:
        for seed in range(arguments.rounds):
            request = {"budget": budget, "strategy": arguments.strategy, "seed": seed}
            one, many = (_rate(http, crew, request) for crew in crews)
            ratios.append(many / one)
            print(f"trials a second: {one:.2f} on 1 worker, {many:.2f} on {arguments.workers}", flush=True)
    print(f"{statistics.median(ratios):.2f} times as many ({arguments.strategy}, {budget})")
    return None


if __name__ == "__main__":
    main()
