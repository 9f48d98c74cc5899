"""Lookups and tuning with no server. But for the last test, a scripted search stands in for the tuner."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from polyevo._core.errors import ArgumentError, Error
from polyevo._core.records import Options
from polyevo.runtime.device import host_device
from polyevo.service import local
from polyevo.service.jobs import driver
from polyevo.service.results import Best
from polyevo.service.store import jobs
from polyevo.tuner.trials import Tuning
from tests.service.samples import DEVICE, PROGRAM, eventually, job_of, start, store_result, task, trial, workload


class ScriptedSearch:
    """Records trials that get faster, pausing after the first until `go` is set."""

    def __init__(self):
        self.go, self.histories, self.fault = threading.Event(), [], None
        self.go.set()

    def __call__(self, task, history, observer, cancel):
        self.histories.append(history)
        history.best()
        trials = list(history.trials())
        while len(trials) < task.budget.trials and not cancel.is_set():
            trials.append(trial(len(trials), 1 / (len(trials) + 1)))
            history.record(trials[-1])
            if self.fault:
                raise self.fault
            eventually(lambda: self.go.is_set() or cancel.is_set())
        stop = "cancelled" if cancel.is_set() else "trials"
        return Tuning(
            replace(trials[-1], seconds=0.125),
            trials[0],
            tuple(trials),
            stop,
            "Spent.",
            toolchain=history.lease.versions.toolchain,
        )


@pytest.fixture
def search(monkeypatch, home):
    scripted = ScriptedSearch()
    monkeypatch.setattr("polyevo.tuner.search.loop.tune", scripted)
    yield scripted
    scripted.go.set()


def all_jobs(database):
    with database.read() as connection:
        return [job for _, job in jobs.list_jobs(connection, None, 100)]


def test_a_lookup_creates_nothing(home):
    assert local.find_best(workload(), DEVICE) is None
    assert not home.exists()


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_lookup_loads_no_heavy_library(database):
    store_result(database, task())
    script = f"""
import sys
from polyevo._core.records import Device, Workload
from polyevo._lookup import remote
from polyevo.service import local
print(local.find_best({workload()!r}, {DEVICE!r}).origin, *{{"sqlalchemy", "pydantic", "httpx"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "tuned"


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_lookup_reads_a_home_that_is_read_only(database, home):
    store_result(database, task())
    database.close()
    script = f"""
import os
from polyevo._core.records import Device, Workload
from polyevo.service import local
if os.geteuid() == 0:  # root may write anywhere
    os.setuid(65534)
print(local.find_best({workload()!r}, {DEVICE!r}).origin)
"""
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        Path(shutil.copy(home / "polyevo.db", folder)).chmod(0o444)
        Path(folder).chmod(0o555)
        environment = os.environ | {"POLYEVO_HOME": folder, "POLYEVO_DATABASE_URL": ""}
        assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment).strip() == "tuned"


def test_a_lookup_prefers_the_exact_result_and_then_the_nearest(database):
    one_thread, other_isa = replace(DEVICE, threads=1), replace(DEVICE, isa="neon")
    store_result(database, task(other_isa), name="never")
    assert local.find_best(workload(), DEVICE) is None
    for name, each in [
        ("transposed", task(layouts=((1, 0), (0, 1)))),
        ("far", task(M=1024)),
        ("one thread", task(one_thread)),
        ("smaller", task(M=8)),
        ("larger", task(M=20)),
    ]:
        store_result(database, each, name=name)
        assert local.find_best(workload(), DEVICE) == Best(
            "nearest", Options({"name": name}, 1), None, None, each.device.id
        )
    store_result(database, task(), name="exact")
    assert local.find_best(workload(), DEVICE) == Best("tuned", Options({"name": "exact"}, 1), 0.5, 1.0, DEVICE.id)


def test_a_search_is_told_of_the_stored_best_and_its_neighbours(database, search):
    for size in 16, 256, 32, 64:
        store_result(database, task(M=size), size=size)
    search.go.clear()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(local.tune, PROGRAM, task(), retune=True)
        (history,) = eventually(lambda: search.histories)
        seen = history.best(), history.nearest(2)
        search.go.set()
        running.result()
    assert seen == (Options({"size": 16}, 1), [Options({"size": 32}, 1), Options({"size": 64}, 1)])


def test_a_tuned_workload_gives_its_stored_result_with_the_trials(search):
    first = local.tune(PROGRAM, task())
    again = local.tune(PROGRAM, task(seed=5))
    assert len(search.histories) == 1
    assert (again.best, again.default, again.trials) == (first.best, first.default, first.trials)
    assert "tuned already" in again.reason
    assert local.find_best(workload(), DEVICE).seconds == first.best.seconds == 0.125
    assert len(local.tune(PROGRAM, task(trials=6), retune=True).trials) == 6


@pytest.mark.parametrize(("bad", "cause"), [(task(pin={"nonesuch": 1}), "nonesuch"), (task(seed=2**70), "seed")])
def test_a_bad_task_stores_nothing(home, bad, cause):
    with pytest.raises(ArgumentError, match=cause):
        local.tune(PROGRAM, bad)
    assert not home.exists()


def test_a_search_that_raises_fails_its_job_and_frees_the_machine(database, search):
    search.fault = Error("too little memory")
    with pytest.raises(Error, match="too little memory"):
        local.tune(PROGRAM, task())
    assert [(job.state, job.error, job.trials) for job in all_jobs(database)] == [("failed", "too little memory", 1)]
    search.fault = None
    assert local.tune(PROGRAM, task()).keep


def test_searches_take_turns_on_the_machine_and_equal_ones_share_a_job(database, search):
    search.go.clear()
    followed = []
    with ThreadPoolExecutor() as pool:
        first = pool.submit(local.tune, PROGRAM, task())
        eventually(lambda: search.histories)
        equal = pool.submit(local.tune, PROGRAM, task(), observer=followed.append)
        other = pool.submit(local.tune, PROGRAM, task(M=32))
        eventually(lambda: followed and "same machine" in (all_jobs(database)[0].waiting_for or ""))
        assert len(search.histories) == 1
        search.go.set()
    assert first.result() == equal.result()
    assert other.result().keep
    assert len(search.histories) == len(all_jobs(database)) == 2


def test_ctrl_c_while_waiting_for_the_machine_cancels_only_that_job(database, search):
    def interrupt(progress):
        raise KeyboardInterrupt

    search.go.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(local.tune, PROGRAM, task())
        eventually(lambda: [job for job in all_jobs(database) if job.trials])
        waiting, following = (local.tune(PROGRAM, each, observer=interrupt) for each in (task(M=32), task()))
        search.go.set()
    assert (waiting.stop, waiting.best) == ("interrupted", None)
    assert (following.stop, len(following.trials), following.keep) == ("interrupted", 1, False)
    assert [job.state for job in all_jobs(database)] == ["cancelled", "done"]


def test_the_job_of_a_killed_process_is_resumed_by_an_equal_call(database, search):
    lease = start(database, task(), trial(0, 1.0), trial(1, 0.75), versions=driver.current_versions())
    with database.write() as connection:
        jobs.change(connection, lease.job_id, lease_expires=0)
    assert [each.seconds for each in local.tune(PROGRAM, task()).trials] == [1.0, 0.75, 1 / 3, 1 / 4]
    assert job_of(database, lease.job_id).state == "done"


def test_a_lease_is_renewed_while_a_trial_runs(database, search, monkeypatch):
    monkeypatch.setattr(driver, "_RENEW_SECONDS", 0)

    def deadline():
        with database.read() as connection:
            return jobs.find_row(connection, search.histories[0].lease.job_id).lease_expires

    search.go.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(local.tune, PROGRAM, task())
        eventually(lambda: search.histories)
        first = deadline()
        renewed = eventually(lambda: deadline() != first and deadline(), seconds=30)
        search.go.set()
    assert renewed > first


@pytest.mark.slow
def test_a_real_search_is_recorded_whole(database):
    real = task(host_device(), trials=3)
    tuning = local.tune(PROGRAM, real)
    stored = local.tune(PROGRAM, real)
    assert [each.status for each in tuning.trials] == ["ok"] * 3
    assert (stored.best, stored.default, stored.trials) == (tuning.best, tuning.default, tuning.trials)
    assert stored.toolchain == tuning.toolchain
    assert local.find_best(real.workload, real.device).options.values == tuning.best.options
