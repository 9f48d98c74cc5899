"""Whole searches, with real processes."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_device
from polyevo.tuner.measure.local import LocalMeasurer
from polyevo.tuner.search.loop import tune
from polyevo.tuner.trials import Budget, Task
from tests.tuner.planted import MostlyFaulty
from tests.tuner.programs import TMM, workload

# It has no __main__ guard, and will lie beside a tuner.py of its own.
SCRIPT = f"""
from polyevo._core.records import Workload
from polyevo.runtime.device import host_device
from polyevo.tuner.search.loop import tune
from polyevo.tuner.trials import Budget, Task

task = Task(Workload({TMM!r}, ((37, 50), (45, 50))), host_device(), Budget(600, 10_000))
tuning = tune(task, observer=lambda progress: progress.trials == 1 and print("under way", flush=True))
print(tuning.stop, tuning.best.status, tuning.keep)
"""

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")


def processes_of(folder):
    """Those whose TMPDIR lies in `folder`."""
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"TMPDIR={folder}".encode() in environ.read_bytes():
                found.append(int(environ.parent.name))
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def start_script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "tuner.py").write_text("raise SystemExit('not this one')")
    started = []

    def start(**environment):
        process = subprocess.Popen(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": str(tmp_path), **environment},
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        (TMM, [(37, 50), (45, 50)]),
        pytest.param(
            """def loss(float(T, V) X, int64(T) Target, float scale) -> (Y) {
                Total(t) +=! exp(X(t, v) * scale)
                Y(t) = log(Total(t)) - X(t, Target(t))
            }""",
            [(21, 301), (21,)],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["product", "loss"],
)
def test_every_real_candidate_passes_and_none_enters_the_cache(home, source, shapes):
    phases = []
    task = Task(workload(source, *shapes), host_device(), Budget(None, 6))
    tuning = tune(task, observer=lambda progress: phases.append(progress.phase))
    assert [(trial.status, trial.message) for trial in tuning.trials] == [("ok", "")] * 6
    assert all(0 < trial.started <= trial.finished for trial in tuning.trials)
    assert tuning.best.seconds <= tuning.default.seconds
    assert phases == ["preparing", *["searching"] * 6, "finals"]
    assert not list(Path(home).rglob("*.so"))


def test_wrong_candidates_never_win_however_fast():
    task = Task(workload(TMM, (7, 33), (19, 33)), host_device(), Budget(None, 6))
    default = Space(specialize_workload(task.workload), task.device).default()
    with LocalMeasurer(task.workload, task.device, MostlyFaulty(default)) as measurer:
        tuning = tune(task, measurer=measurer)
    assert len(tuning.trials) == 6
    assert all(trial.status in ("wrong", "crashed") and trial.seconds is None for trial in tuning.trials[1:])
    assert tuning.best.number == 0


@pytest.mark.slow
@needs_proc
def test_ctrl_c_keeps_the_best_and_leaves_nothing(start_script, tmp_path):
    process = start_script()
    assert process.stdout.readline() == "under way\n"
    assert len(processes_of(tmp_path)) > 2
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60)[0].splitlines()[-1] == "interrupted ok True"
    wait_until(lambda: not processes_of(tmp_path))
    assert not list(tmp_path.glob("polyevo-*"))


@needs_proc
@pytest.mark.slow
def test_a_killed_search_takes_even_a_hung_compiler_with_it(start_script, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo 1 && exit\ntouch "{tmp_path}/hung"\nsleep 600\n')
    compiler.chmod(0o755)
    process = start_script(CC=str(compiler))
    wait_until((tmp_path / "hung").exists)
    process.kill()
    wait_until(lambda: not processes_of(tmp_path))
