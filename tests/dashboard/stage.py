"""A server with no worker, whose jobs the tests play out by hand."""

import os
import random
import socket
import threading
import time
from dataclasses import replace

import httpx
import uvicorn

from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import workload_of
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.store import bests, jobs, leases
from polyevo.tuner.trials import Budget, Task, Trial, Tuning
from tests.service.samples import DEVICE, SIZES, SOURCE, VERSIONS, eventually

FOREVER = 10**9


class Stage:
    def __init__(self, database, tokens=None, host=DEVICE):
        self.database, self._tokens, self._host, self._port = database, tokens or Tokens(), host, 0

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", self._port))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        app = create_app(self.database, self._host, self._tokens, os.geteuid())
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()
        eventually(lambda: self._server.started)
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        return self

    def __exit__(self, *exception):
        self.http.close()
        self._server.should_exit = True
        self._thread.join()

    def queue(self, source=SOURCE, sizes=SIZES, budget=None, device=DEVICE, layouts=(), pin=None):
        (program,) = load_programs(source).values()
        workload = workload_of(program, sizes, layouts=layouts)
        task = Task(workload, device, budget or Budget(None, 100), random.getrandbits(32), pin=pin or {})
        with self.database.write() as connection:
            return jobs.submit(connection, task, program.name, program.source, VERSIONS, retune=True).job_id

    def start(self, trials, **request):
        """The lease of a running job. It does not run out, however slow the test."""
        job_id = self.queue(**request)
        with self.database.write() as connection:
            lease = leases.claim(connection, job_id, VERSIONS)
            jobs.change(connection, job_id, phase="searching", lease_expires=time.time() + FOREVER)
        self.record(lease, trials)
        return lease

    def record(self, lease, trials):
        with self.database.write() as connection:
            for trial in trials:
                leases.record(connection, lease, trial)

    def finish(self, lease, stop="trials", finals=None):
        """`finals` has the finalists' second times, by their numbers."""
        with self.database.write() as connection:
            trials = jobs.list_trials(connection, lease.job_id)
            if finals:
                trials = [replace(each, seconds=finals.get(each.number)) for each in trials]
            best = min((trial for trial in trials if trial.seconds), key=lambda trial: trial.seconds)
            defended = bests.find(connection, lease.task.workload, lease.task.device)
            leases.finish(connection, lease, Tuning(best, trials[0], stop=stop, reason="It ended."), defended)
        return lease

    def tuned(self, speedup, **request):
        """The lease of a job that has stored a result."""
        return self.finish(self.start([trial(0, 1e-3), trial(1, 1e-3 / speedup)], **request))


def trial(number, seconds, options=None, **fields):
    """Each takes a second, from an hour ago."""
    started = 3600 * (time.time() // 3600 - 1) + number
    fields = {"status": "ok", "generation": number // 8, "started": started, "finished": started + 1} | fields
    return Trial(number=number, seconds=seconds, options=options or {"s0.rows": number + 1}, **fields)


def named(name, factor):
    """The source of a kernel of its own for each factor."""
    return SOURCE.replace("tmm", name).replace("* B", f"* {factor} * B")


def planted_search(count, idle_genes=2):
    """`s0.rows` decides the time. `s0.unroll` does nothing, but mostly goes with it, as after selection."""
    rng = random.Random(0)
    trials = []
    for number in range(count):
        rows = rng.choice([2, 4, 8]) if number else 2
        options = {"s0.unroll": rows if rng.random() < 0.8 else rng.choice([2, 4, 8]), "s0.rows": rows}
        options |= {f"s0.tile.i{axis}": rng.choice([8, 16, 32, "all"]) for axis in range(idle_genes)}
        seconds = 2e-3 / rows * rng.uniform(1, 1.1) if number else 1e-3
        fields = {"worker": f"worker-{number % 2}", "predicted_seconds": 2e-3 / rows if number >= 12 else None}
        if number % 10 == 9:
            seconds = None
            fields |= {"status": "wrong", "message": f"C[{number}, 0] is 1.5, not 2"}
        trials.append(trial(number, seconds, options, **fields))
    return trials
