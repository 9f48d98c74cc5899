"""A fleet of real processes on loopback."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.service.samples import SIZES, SOURCE, eventually

ROOT = Path(__file__).parents[2]
RESUME_SECONDS = 30


class Rig:
    """Each process has a home of its own, as in a container. All start in one folder, which marks their children."""

    def __init__(self, folder, broker_url, database_url):
        self.folder, self.broker_url, self.database_url = folder, broker_url, database_url
        self._processes, self._numbers = [], itertools.count()
        self.gate = folder / "gate"

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for process in self._processes:
            process.terminate()
        try:
            if not failure:
                eventually(lambda: not self.running(), seconds=30)
        finally:
            for process in self._processes:
                process.kill()
                process.wait()
                print(f"--- {process.args[1:]}\n{process.log.read_text()}")  # shown with a failure

    def start(self, *arguments, **variables):
        return self.launch([sys.executable, *arguments], **variables)

    def launch(self, command, **variables):
        name = f"process{next(self._numbers)}"
        own = {"POLYEVO_HOME": str(self.folder / name), "POLYEVO_BROKER_URL": self.broker_url, "PYTHONPATH": str(ROOT)}
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                env=os.environ | own | variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self._processes.append(process)
        return process

    def server(self, **variables):
        process = self.start(
            "-m", "polyevo", "serve", "--port", "0", POLYEVO_DATABASE_URL=self.database_url, **variables
        )
        return Server(process, said(process, "Serving on ").split()[0])

    def worker(self, hardware=None, kind="scripted", variables=None, **script):
        """`kind` is a measurer of `stand_in`, or "real" for `polyevo worker`. By default each has its own hardware."""
        hardware = hardware or f"machine{next(self._numbers)}"
        if kind == "real":
            return self.start("-m", "polyevo", "worker", "--hardware", hardware, **variables or {})
        return self.start("-m", "tests.fleet.stand_in", kind, hardware, json.dumps(script), **variables or {})

    def events(self, kind):
        """What scripted workers have noted: "begin" and "end" of each measurement, and "compare"."""
        lines = (line for path in self.folder.glob("*.events") for line in path.read_text().split("\n")[:-1])
        return sorted((each for each in map(json.loads, lines) if each["event"] == kind), key=lambda each: each["time"])

    def running(self):
        """The command lines of all that was started here and lives, orphans too."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "cwd").readlink() == self.folder:
                    found[int(entry.name)] = (entry / "cmdline").read_text()
        return found

    def sandboxes(self):
        return [pid for pid, command in self.running().items() if "polyevo.tuner.measure.sandbox" in command]


def said(process, words):
    """The rest of the first line of its log with these words."""

    def rest():
        has_ended, log = process.poll() is not None, process.log.read_text()
        line, newline, _ = log.partition(words)[2].partition("\n")
        assert newline or not has_ended, log
        return newline and [line]

    return eventually(rest)[0]


def id_of(worker):
    return said(worker, "Worker ").split()[0]


class Server:
    def __init__(self, process, url, token=None):
        self.process = process
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False)

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def submit(self, trials=None, seconds=None, size=SIZES["M"], **fields):
        budget = {name: value for name, value in {"trials": trials, "seconds": seconds}.items() if value}
        body = {"source": SOURCE, "sizes": SIZES | {"M": size}, "budget": budget, "strategy": "random"} | fields
        return self.http.post("/kernels", json=body).raise_for_status().json()["job_id"]

    def job(self, job_id):
        return self.get(f"/jobs/{job_id}")

    def trials(self, job_id):
        return self.get(f"/jobs/{job_id}/trials", limit=1000)["items"]

    def workers(self):
        return {worker["id"]: worker for worker in self.get("/workers")["items"]}

    def await_workers(self, *processes):
        names = [id_of(process) for process in processes]
        eventually(lambda: all(self.workers().get(name, {}).get("alive") for name in names))
        return names

    def await_trials(self, job_id, count, seconds=120):
        """The job's trials, once there are at least this many."""

        def has_enough():
            job = self.job(job_id)
            assert job["state"] != "failed", job["error"]
            return job["trials"] >= count

        eventually(has_enough, seconds)
        return self.trials(job_id)

    def await_end(self, job_id):
        return eventually(lambda: (job := self.job(job_id))["state"] not in ("queued", "running") and job, 240)

    def best(self, job):
        shapes = ",".join("x".join(map(str, shape)) for shape in job["shapes"])
        return self.get(f"/kernels/{job['kernel_id']}/best", shapes=shapes, device=job["device"])

    def assert_whole(self, job_id, budget, before=()):
        """The job ends with exactly its budget of distinct trials, `before` first, and its best is served."""
        job, trials = self.await_end(job_id), self.trials(job_id)
        assert (job["state"], job["stop"], job["trials"]) == ("done", "trials", budget), job
        assert [trial["number"] for trial in trials] == list(range(budget))
        assert len({json.dumps(trial["options"], sort_keys=True) for trial in trials}) == budget
        assert trials[: len(before)] == list(before)
        assert self.best(job)["options"] == trials[job["best_trial"]]["options"]
        return trials
