"""A server, Redis and workers, all in good health."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from polyevo.runtime.device import host_device
from polyevo.service.store import peaks
from polyevo.service.store.database import Database
from tests.fleet.rig import id_of, said
from tests.fleet.stand_in import Scripted, seconds_of
from tests.service.samples import eventually


def overlaps(measurements):
    ordered = sorted(measurements, key=lambda each: each["started"])
    return sum(later["started"] < earlier["time"] for earlier, later in itertools.pairwise(ordered))


@pytest.mark.slow
def test_a_job_waits_for_workers_and_then_spreads_over_those_of_its_device(rig):
    server = rig.server()
    job_id = server.submit(trials=24)
    assert server.job(job_id)["waiting_for"] == f"a worker for the device {host_device().id}: none is connected"
    rig.gate.touch()
    processes = [rig.worker(free=1), rig.worker(free=1), rig.worker(device={"model": "Another CPU"})]
    *ours, other = server.await_workers(*processes)
    eventually(lambda: any(worker["job_id"] == job_id for worker in server.workers().values()))
    rig.gate.unlink()

    trials = server.assert_whole(job_id, 24)
    assert {trial["worker"] for trial in trials} == set(ours)
    assert [trial["seconds"] for trial in trials] == [seconds_of(trial["options"]) for trial in trials]
    assert [each["control"] for each in rig.events("begin")] == [None] + 23 * [trials[0]["options"]]
    job = server.job(job_id)
    finalists = rig.events("compare")[-1]["candidates"]
    assert trials[0]["options"] in finalists and trials[job["best_trial"]]["options"] in finalists
    assert job["toolchain_version"] == Scripted.toolchain
    assert server.submit(trials=5, device=job["device"]) == job_id  # tuned already, under the workers' toolchain

    processes[-1].send_signal(signal.SIGTERM)
    assert processes[-1].wait(30) == 0
    eventually(lambda: server.workers()[other]["state"] == "stopped")
    assert f'polyevo_workers{{device="{job["device"]}",state="lost"}} 0.0' in server.http.get("/metrics").text
    said(server.process, f"Job {job_id} ended after 24 trials")


@pytest.mark.slow
@pytest.mark.long
def test_an_idle_fleet_measures_the_peaks_of_a_device_that_has_a_result(rig):
    _, server = rig.worker(), rig.server()
    job = server.await_end(server.submit(trials=2))

    def has_peaks():
        with database.read() as connection:
            return job["device"] in peaks.by_device(connection)

    with Database(rig.database_url) as database:
        eventually(has_peaks)


@pytest.mark.slow
@pytest.mark.long
def test_workers_of_one_physical_device_take_turns_though_they_share_no_file(rig):
    processes = [rig.worker("shared", pause=0.1), rig.worker("shared", pause=0.1), rig.worker("apart", pause=0.1)]
    server = rig.server()
    *sharing, _ = server.await_workers(*processes)
    for job_id in [server.submit(trials=30, size=size) for size in (16, 32)]:
        server.assert_whole(job_id, 30)
    shared = [each for each in rig.events("end") if each["worker"] in sharing]
    assert {each["worker"] for each in shared} == set(sharing)
    assert overlaps(shared) == 0 < overlaps(rig.events("end"))


@pytest.mark.slow
@pytest.mark.long
def test_jobs_share_a_worker_evenly_and_cancel_keeps_the_best_so_far(rig):
    worker, server = rig.worker(pause=0.15), rig.server()
    long = server.submit(trials=5000)
    server.await_trials(long, 1)
    short = server.assert_whole(server.submit(trials=24, size=32), 24)
    meanwhile = [each for each in server.trials(long) if short[0]["started"] < each["started"] < short[-1]["started"]]
    assert 8 <= len(meanwhile) <= 72

    server.http.post(f"/jobs/{long}/cancel").raise_for_status()
    job = server.await_end(long)
    assert (job["state"], job["kept"]) == ("cancelled", True)
    assert server.best(job)["seconds"] <= 1.01 * min(trial["seconds"] for trial in server.trials(long))
    assert worker.poll() is None


@pytest.mark.slow
def test_two_servers_make_one_job_of_twenty_submissions_and_only_one_drives_it(rig):
    processes, servers = [rig.worker(), rig.worker()], [rig.server(), rig.server()]
    servers[0].await_workers(*processes)
    rig.gate.touch()
    with ThreadPoolExecutor(20) as pool:
        (job_id,) = set(pool.map(lambda number: servers[number % 2].submit(trials=40), range(20)))
    rig.gate.unlink()
    servers[1].assert_whole(job_id, 40)
    assert len(servers[0].get("/jobs")["items"]) == 1
    assert sum(server.process.log.read_text().count(f"Job {job_id}: tuning") for server in servers) == 1


@pytest.mark.slow
def test_a_broken_worker_is_passed_over_and_fails_only_a_job_that_has_no_other(rig):
    broken, sound, server = rig.worker(error="The disk is full."), rig.worker(), rig.server()
    server.await_workers(broken, sound)
    assert {trial["worker"] for trial in server.assert_whole(server.submit(trials=12), 12)} == {id_of(sound)}
    sound.terminate()
    sound.wait(30)
    job = server.await_end(server.submit(trials=12, size=32))
    assert (job["state"], job["error"]) == ("failed", f"The disk is full. (on worker {id_of(broken)})")


@pytest.mark.slow
@pytest.mark.long
def test_a_budget_of_seconds_ends_a_job_in_mid_trial(rig):
    rig.gate.touch()
    worker, server = rig.worker(free=3), rig.server()
    server.await_workers(worker)
    job = server.await_end(server.submit(seconds=8))
    assert (job["state"], job["stop"], job["kept"]) == ("done", "seconds", True)
    assert 1 <= job["trials"] <= 3


@pytest.mark.slow
def test_a_job_waits_for_a_busy_worker_and_stores_nothing_if_it_stays_so(rig):
    (busy := rig.folder / "busy").touch()
    worker, server = rig.worker(), rig.server()
    server.await_workers(worker)
    job = server.await_end(server.submit(seconds=2))
    assert (job["state"], job["stop"], job["kept"], job["trials"]) == ("done", "blocked", False, 0)
    assert "too busy" in job["reason"]

    job_id = server.submit(trials=8)
    eventually(lambda: "too busy" in (server.job(job_id)["waiting_for"] or ""))
    busy.unlink()
    assert {trial["status"] for trial in server.assert_whole(job_id, 8)} == {"ok"}
