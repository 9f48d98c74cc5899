"""`make gpu-check`, rehearsed on the stand-in driver."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks.gpu import __main__ as check
from benchmarks.gpu.steps import SUITE_PARTS, Step, all_steps
from benchmarks.gpu.summary import MEMORY_BOUND, Outcome, report
from benchmarks.gpu.workloads import GPU_SUITE
from polyevo.runtime.cuda.gpu import usable_gpus
from tests.cuda import stand_in


def run_check(folder, *arguments):
    places = ["--folder", folder, "--tree", folder / "tree", "--wheels", folder / "none"]
    command = [sys.executable, "-m", "benchmarks.gpu", *places, *arguments]
    return subprocess.run(command, cwd=stand_in.ROOT, capture_output=True, text=True)


def test_the_parts_cover_the_suite_and_fit_their_time(tmp_path):
    assert sorted(name for names in SUITE_PARTS.values() for name in names) == sorted(each.name for each in GPU_SUITE)
    steps = all_steps(tmp_path, 40, is_rehearsal=False)
    assert len({step.name for step in steps}) == len(steps)
    assert all(sum(other.seconds for other in steps if other.part == step.part) < 9 * 60 for step in steps)


def test_a_step_passes_fails_runs_out_of_time_or_is_skipped(tmp_path):
    def status(code, seconds=60, needs=(), program=sys.executable):
        return check.attempt(Step("part", "step", (program, "-c", code), 1, needs), tmp_path, seconds).status

    assert [status("pass"), status("1 / 0"), status("while True: pass", 0.2)] == ["passed", "FAILED", "unfinished"]
    assert status("1 / 0", needs=("no_such_package",)) == status("", program="no-such-program") == "skipped"


def test_the_report_judges_only_what_was_measured(tmp_path):
    times = {"eager": 3e-6, "compile": 2.5e-6, "default": 9e-6, "tuned": 1e-6}
    timing = {"replayed": times, "called": times | {"tuned": 2e-6}, "copy": 0.7e-6, "trials": 5}
    for name in "tbmm", MEMORY_BOUND[0]:
        (tmp_path / f"{name}.timing.json").write_text(json.dumps(timing))
    outcomes = {"memcheck": Outcome("FAILED", 3, "Invalid read"), "language": Outcome("passed", 2, "9 passed\n")}
    text = report("A GPU.", all_steps(tmp_path, 40, False), outcomes, tmp_path)
    for line in (
        "`tbmm` against the faster peer, replayed | 2.00 | 2.50 | met",
        "`tbmm` against the faster peer, called | 2.00 | 1.25 | missed",
        "share of copy bandwidth | 0.80 | 0.70 | missed",
        "Geomean against the faster peer, called | 1.20 |  | 14 not measured",
        "racecheck | not run",
        "## Failed: memcheck\n\n```\nInvalid read",
    ):
        assert line in text


def test_without_a_gpu_it_says_so(tmp_path):
    if usable_gpus():
        pytest.skip("there is a GPU")
    done = run_check(tmp_path, "cases")
    assert done.returncode == 1 and "This machine cannot run the check" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not stand_in.is_available(), reason="pycuda is missing")
def test_a_rehearsal_reports_and_resumes(tmp_path):
    parts = ["cases", "suite1", *([] if shutil.which("compute-sanitizer") else ["sanitizer"])]
    done = run_check(tmp_path, "--rehearse", *parts)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (tmp_path / "rehearsal/report.md").read_text()
    assert "A rehearsal" in text and "language | passed" in text and "| `tbmm` |" in text
    assert "sanitizer" not in parts or "compute-sanitizer is not installed" in text
    again = run_check(tmp_path, "--rehearse", "cases")
    assert again.returncode == 0 and "language" not in again.stdout
