"""`make gpu-check`, rehearsed on the stand-in driver."""

import json
import shutil
import subprocess
import sys
import time
import weakref

import pytest
import torch

from benchmarks.gpu import __main__ as check
from benchmarks.gpu import timing
from benchmarks.gpu.steps import BERT_RESULTS, FRONTIER, MEMORY_BOUND, START_SECONDS, WORKLOADS, Step, all_parts
from benchmarks.gpu.summary import report
from benchmarks.gpu.turns import Outcome
from benchmarks.gpu.workloads import GPU_FRONTIER, GPU_SUITE
from polyevo.runtime.cuda.gpu import usable_gpus
from tests.cuda import stand_in


def run_check(folder, *arguments):
    places = ["--folder", folder, "--tree", folder / "tree", "--wheels", folder / "none"]
    command = [sys.executable, "-m", "benchmarks.gpu", *places, *arguments]
    return subprocess.run(command, cwd=stand_in.ROOT, capture_output=True, text=True)


def test_the_parts_cover_the_suite_and_fit_their_time(tmp_path):
    assert sorted(WORKLOADS) == sorted(each.name for each in GPU_SUITE)
    assert list(FRONTIER) == [each.name for each in GPU_FRONTIER]
    parts = all_parts(tmp_path, is_rehearsal=False)
    names = [step.name for part in parts for step in part.steps]
    assert len(set(names)) == len(names)
    assert max(part.seconds for part in parts) <= check.LONGEST_PART_SECONDS < 9 * 60 - START_SECONDS
    assert START_SECONDS + sum(part.seconds for part in parts if not part.is_extra) <= 20 * 60


def step(name, code, turn_seconds=0, needs=(), program=sys.executable):
    start = "import pathlib, time; from benchmarks.gpu.turns import await_turn\n"
    return Step(name, (program, "-c", start + code), turn_seconds, needs)


def outcomes_of(steps, seconds):
    return {each.name: outcome for each, outcome in check.attempt(steps, stand_in.ROOT, seconds)}


def test_a_step_passes_fails_or_is_skipped():
    steps = [step("a", "print(7)"), step("b", "1 / 0"), step("c", "await_turn(); 1 / 0", 1)]
    steps += [step("d", "1 / 0", needs=("no_such_package",)), step("e", "", program="no-such-program")]
    outcomes = outcomes_of(steps, 120)
    assert [outcomes[name].status for name in "abcde"] == ["passed", "FAILED", "FAILED", "skipped", "skipped"]
    assert outcomes["a"].output == "7\n" and "ZeroDivisionError" in outcomes["c"].output


def test_steps_measure_in_order_and_only_when_the_others_rest(tmp_path):
    def note(words):
        return f"print({words!r}, file=open({str(tmp_path / 'log')!r}, 'a'), flush=True); "

    steps = [
        step("first", "time.sleep(0.3); await_turn(); " + note("a") + "time.sleep(0.3); " + note("b"), 1),
        step("second", "await_turn(); " + note("c"), 1),
        step("untimed", "time.sleep(0.6); " + note("checked")),
    ]
    assert {each.status for each in outcomes_of(steps, 120).values()} == {"passed"}
    assert (tmp_path / "log").read_text().split() == ["checked", "a", "b", "c"]


@pytest.mark.slow
def test_steps_that_hang_cost_no_other_its_turn():
    hang = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); print('so far'); time.sleep(600)"
    steps = [step("early", hang, 1), step("late", "await_turn(); " + hang, 1), step("last", "await_turn()", 6)]
    started = time.monotonic()
    outcomes = outcomes_of(steps, 12)
    assert time.monotonic() - started < 60
    assert [outcomes[each.name].status for each in steps] == ["unfinished", "unfinished", "passed"]
    assert outcomes["early"].output == "so far\n"


def test_every_rival_goes_round_copies_of_its_inputs_and_outputs(monkeypatch):
    monkeypatch.setattr(timing, "copies_for", lambda _: 4)
    addresses, results, alive = [], [], []

    def rival(x):
        addresses.append(x.data_ptr())
        alive.append(sum(each() is not None for each in results[-8:]))
        results.append(weakref.ref(result := 2 * x))
        return result

    timing.interleaved({"ours": rival, "peer": rival}, [torch.ones(8)], torch.full((8,), 2.0), rounds=1)
    timed = addresses[2:]  # after the checks
    assert all(len(set(timed[start : start + 4])) == 4 for start in range(len(timed) - 3))
    assert set(alive[5:]) == {3}


def test_the_report_judges_only_what_was_measured(tmp_path):
    times = {"eager": 3e-6, "compile": 2.5e-6, "default": 5e-6}
    untuned = {"replayed": times, "called": times, "copy": 0.7e-6, "trials": 0, "is_cold": True}
    tuned = untuned | {"replayed": times | {"tuned": 1e-6}, "called": times | {"tuned": 2e-6}, "trials": 5}
    for name in "tbmm", "mlp3", MEMORY_BOUND[0]:
        (tmp_path / f"{name}.default.json").write_text(json.dumps(untuned))
    for name in "tbmm", MEMORY_BOUND[0]:
        (tmp_path / f"{name}.tuned.json").write_text(json.dumps(tuned))
    outcomes = {"memcheck": Outcome("FAILED", 3, "Invalid read"), "language": Outcome("unfinished", 2, "9 passed\n")}
    text = report("A GPU.", all_parts(tmp_path, False), outcomes, tmp_path)
    for line in (
        "`tbmm` against the faster peer, replayed | 2.00 | 0.50, missed | 2.50, met",
        "`tbmm` against the faster peer, called | 2.00 | 0.50, missed | 1.25, missed",
        "`mlp3` against the faster peer, called | 2.00 | 0.50, missed | 1 not measured",
        "share of copy bandwidth | 0.85 | 0.14, missed | 0.70, missed",
        "Geomean against the faster peer, called | 1.20 | 13 not measured | 14 not measured",
        "The worst of both suites, called | 0.80 | 25 not measured | 26 not measured",
        "| `mlp3` | cold | 3.0 | 2.5 | 5.0 |  | 0.50 |  | 0 |",
        "racecheck | not run",
        "## Failed: memcheck\n\n```\nInvalid read",
        "## Unfinished: language\n\n```\n9 passed",
    ):
        assert line in text
    assert "all-generated | 1.00 |  | not measured" in text
    bert = {"eager": 4, "generated kernels only": 6, "tuned mixture": 5}
    (tmp_path / BERT_RESULTS).write_text(json.dumps({"results": {name: {"seconds": s} for name, s in bert.items()}}))
    assert "all-generated | 1.00 |  | 0.80, missed" in report("A GPU.", [], {}, tmp_path)


def test_without_a_gpu_it_says_so(tmp_path):
    if usable_gpus():
        pytest.skip("there is a GPU")
    done = run_check(tmp_path, "cases")
    assert done.returncode == 1 and "This machine cannot run the check" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not stand_in.is_available(), reason="pycuda is missing")
@pytest.mark.long
def test_a_rehearsal_reports_and_resumes(tmp_path):
    parts = ["cases", "job", "tuned", *([] if shutil.which("compute-sanitizer") else ["sanitizer"])]
    done = run_check(tmp_path, "--rehearse", *parts)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "rehearsal/report.md").read_text()
    assert "A rehearsal" in text and "language | passed" in text and "| `tbmm` |" in text and "| looked up |" in text
    assert "sanitizer" not in parts or "compute-sanitizer is not installed" in text
    again = run_check(tmp_path, "--rehearse", "cases")
    assert again.returncode == 0 and "language" not in again.stdout
