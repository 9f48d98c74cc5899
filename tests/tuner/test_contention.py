"""Real disturbances, against the sentry and against whole searches."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import pytest

import polyevo
from polyevo._core.cores import allowed_processors, usable_cores
from polyevo.runtime.building.toolchain import find_toolchain
from polyevo.runtime.device import host_device
from polyevo.tuner.measure import contention, local, timing
from polyevo.tuner.measure.contention import Busy, Sentry
from polyevo.tuner.measure.measurer import Batch, Control
from tests.conftest import ASSUME_QUIET
from tests.tuner import planted
from tests.tuner.programs import TMM, workload

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the scheduler's accounts")

SIZES = {"M": 96, "N": 160, "K": 200}
SPIN = "import os, sys; os.sched_setaffinity(0, {int(sys.argv[1])}); print(flush=True)\nwhile True: pass"
STALL = """
import os, signal, sys, time
print(flush=True)
while True:
    for number in signal.SIGSTOP, signal.SIGCONT:
        os.kill(int(sys.argv[1]), number)
        time.sleep(0.004 if number == signal.SIGSTOP else 0.001)
"""
# It works for this share of every 100 ms, as a server that is being polled does.
NOISE = """
import sys, time
print(flush=True)
while True:
    if time.time() % 0.1 > 0.1 * float(sys.argv[1]):
        time.sleep(0.1 - time.time() % 0.1)
"""


@pytest.fixture(autouse=True)
def _watched(monkeypatch):
    monkeypatch.delenv(ASSUME_QUIET, raising=False)


@contextlib.contextmanager
def running(script, *arguments):
    """One process for each argument, once they have begun."""
    commands = ([sys.executable, "-S", "-c", script, str(argument)] for argument in arguments)
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    try:
        for process in processes:
            process.stdout.readline()
        yield
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def patiently(read):
    for _ in range(100):
        with contextlib.suppress(Busy):
            return read()
    return read()


@pytest.mark.quiet
def test_a_stalled_reading_is_taken_again():
    stalls = iter([0.02, 0.004])

    def reader():
        stall = next(stalls, 0)
        work(0.002)
        if stall:
            time.sleep(stall)
        return stall

    assert patiently(Sentry(spinning=True).watching(reader)) == 0


def test_a_sleep_in_every_call_is_no_reading():
    with pytest.raises(Busy, match="too busy"):
        Sentry(spinning=True).watching(lambda: timing.reading(lambda: (work(0.001), time.sleep(0.001))))()


@pytest.mark.quiet
@pytest.mark.parametrize("spinning", [False, True])
def test_a_reader_may_sleep_while_its_other_thread_works(spinning):
    def unbalanced():
        other = threading.Thread(target=work, args=[0.015])
        work(0.005)
        other.start()
        other.join()
        return 1

    assert patiently(Sentry(spinning).watching(unbalanced)) == 1


def test_a_steady_slowdown_is_noticed():
    before = os.sched_getaffinity(0)
    with running(SPIN, min(before)):
        os.sched_setaffinity(0, {min(before)})
        try:
            with pytest.raises(Busy):
                Sentry().watching(lambda: timing.reading(lambda: work(0.03)))()
        finally:
            os.sched_setaffinity(0, before)


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
@pytest.mark.parametrize("starts_late", [False, True])
def test_a_displaced_thread_is_noticed_though_the_caller_spins(tmp_path, starts_late):
    """The caller keeps its own core, and so looks undisturbed. The helper's work outlasts many turns on a core."""
    source = """
    #define _GNU_SOURCE
    #include <pthread.h>
    #include <sched.h>
    #include <time.h>
    static volatile int wanted, ended;
    static pthread_t helper;
    static double ran(void) {
        struct timespec now; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now); return now.tv_sec + now.tv_nsec * 1e-9;
    }
    static void *help(void *processor) {
        cpu_set_t set; CPU_ZERO(&set); CPU_SET((long)processor, &set); sched_setaffinity(0, sizeof set, &set);
        for (; !ended; wanted = 0) { while (!wanted && !ended) {} for (double end = ran() + 0.05; ran() < end;) {} }
        return 0;
    }
    void start(long processor) { if (!helper) pthread_create(&helper, 0, help, (void *)processor); }
    void call(void) { for (wanted = 1; wanted;) {} }
    void end(void) { ended = 1; pthread_join(helper, 0); }
    """
    find_toolchain().compile(source, tmp_path / "pair.so")
    pair, before = ctypes.CDLL(str(tmp_path / "pair.so")), os.sched_getaffinity(0)

    def call():
        pair.start(ctypes.c_long(max(before)))
        pair.call()

    with running(SPIN, max(before), max(before)):
        if not starts_late:
            call()
        os.sched_setaffinity(0, {min(before)})
        try:
            with pytest.raises(Busy):
                Sentry(spinning=True).watching(lambda: timing.reading(call))()
        finally:
            os.sched_setaffinity(0, before)
            pair.end()


def test_a_clean_reading_among_many_disturbed_ones_does_not_count(monkeypatch):
    class Clock:
        now = 0.0

        def perf_counter(self):
            return self.now

    clock, verdicts = Clock(), iter([False] * 9 + [True, False, False, False] * 100)
    monkeypatch.setattr(contention, "time", clock)

    def read():
        is_clean = next(verdicts)
        clock.now += 0.003 if is_clean else 0.008
        return 1, is_clean

    with pytest.raises(Busy, match="its cause"):
        Sentry().repeating(read, "its cause")()


def generate(sized, device, values):
    """As planted, with one more variant: a kernel that gets no core, as if it had been stopped."""
    if values["variant"] != "sleeps":
        return planted.generate(sized, device, values)
    generated = planted.generate(sized, device, {"variant": "abort"})
    return replace(generated, source="#include <unistd.h>\n" + generated.source.replace("abort()", "sleep(600)"))


@pytest.fixture
def measurer():
    with local.LocalMeasurer(workload(TMM, (7, 33), (19, 33)), host_device(), generate) as measurer:
        yield measurer


def statuses(measurer, *variants):
    batch = Batch([{"variant": variant} for variant in variants], control=Control({"variant": "right"}, 1e-5))
    return [outcome.status for outcome in measurer.measure(batch, threading.Event())]


@pytest.mark.quiet
def test_a_runner_that_is_stopped_again_and_again_gives_no_time(measurer):
    assert any(statuses(measurer, "right") == ["ok"] for _ in range(100))
    runner = measurer._runner.start()
    with running(STALL, runner.pid):
        assert statuses(measurer, "slow", "backwards") == ["busy", "busy"]
        finalists = [{"variant": "right"}, {"variant": "slow"}]
        assert [outcome.status for outcome in measurer.compare(finalists, 0.2)] == ["busy", "busy"]
    os.kill(runner.pid, signal.SIGCONT)
    assert any(statuses(measurer, "slow", "backwards") == ["ok", "ok"] for _ in range(100))


@pytest.mark.slow
def test_a_call_that_runs_out_of_time_without_a_core_is_tried_again(measurer, monkeypatch):
    monkeypatch.setattr(local, "_LEAST_CALL_LIMIT", 0.5)
    assert [statuses(measurer, "sleeps") for _ in range(2)] == [["busy"], ["timeout"]]


@pytest.mark.slow
def test_nothing_is_stored_beside_busy_processes(home):
    kernel = polyevo.define(TMM).tmm
    with running(SPIN, *sorted(allowed_processors()) * 2), pytest.warns(match="too busy to time on") as warned:
        tuning = kernel.tune(sizes=SIZES, seconds=2)
    assert (tuning.keep, tuning.best, tuning.speedup, tuning.stop) == (False, None, None, "blocked")
    assert any("Nothing is stored" in str(each.message) for each in warned)
    assert kernel.compile(sizes=SIZES).origin == "default"


@pytest.mark.slow
@pytest.mark.long
def test_the_command_says_that_the_machine_was_busy(home, tmp_path):
    (tmp_path / "tmm.tc").write_text(TMM)
    sizes = [f"--size={name}={size}" for name, size in SIZES.items()]
    command = [sys.executable, "-m", "polyevo", "tune", tmp_path / "tmm.tc", *sizes, "--seconds=2", "--json"]
    with running(SPIN, *sorted(allowed_processors()) * 2):
        done = subprocess.run(command, capture_output=True, text=True)
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["kept"], answer["stop"]) == (1, False, "blocked")
    assert "too busy" in done.stderr


@pytest.mark.quiet
def test_a_machine_with_only_ordinary_noise_stores_its_result(home):
    kernel = polyevo.define(TMM).tmm
    with running(NOISE, 0.05):
        tuning = kernel.tune(sizes=SIZES, seconds=None, trials=4)
    assert (tuning.keep, tuning.stop, len(tuning.trials)) == (True, "trials", 4)
    assert kernel.compile(sizes=SIZES).origin == "tuned"
