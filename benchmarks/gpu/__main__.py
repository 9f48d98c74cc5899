"""Check and time polyevo on this machine's GPU, in parts of under nine minutes.

The report is rewritten after each step. A step that has passed is not run again until the folder is deleted.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from benchmarks.gpu.staging import ROOT, stage
from benchmarks.gpu.steps import Step, all_steps
from benchmarks.gpu.summary import Outcome, report

_PART_SECONDS = 525
_DESCRIBE = """
import importlib.metadata, platform
from polyevo.runtime.cuda.gpu import all_gpus, pycuda
from polyevo.runtime.cuda.nvrtc import include_folder, nvrtc_version
device, _ = all_gpus()[0].device, include_folder()
print(f"{device.model} ({device.isa}, {device.threads} multiprocessors); a driver for CUDA "
      f"{pycuda().get_driver_version() / 1000:.0f}; {nvrtc_version()}; Python {platform.python_version()}; "
      f"torch {importlib.metadata.version('torch')}.")
"""
_REHEARSAL = "**A rehearsal on a stand-in driver: no GPU took part, and no time here means anything.** "


def run(command: tuple[str, ...], tree: Path, seconds: float) -> Outcome:
    started = time.monotonic()
    path = os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")]))
    settings = {name: "" for name in os.environ if name.startswith("POLYEVO_")} | {"POLYEVO_HOME": str(tree / "home")}
    environment = os.environ | settings | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=tree, env=environment, stdout=pipe, stderr=pipe, text=True, process_group=0
    ) as child:
        try:
            output, errors = child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            return Outcome("unfinished", time.monotonic() - started, "The part's time was up.")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        return Outcome("FAILED", time.monotonic() - started, errors + output)
    is_all_skipped = "pytest" in command and " passed" not in output
    return Outcome("skipped" if is_all_skipped else "passed", time.monotonic() - started, output)


def attempt(step: Step, tree: Path, seconds: float) -> Outcome:
    missing = [name for name in step.needs if not importlib.util.find_spec(name)]
    if missing := missing + [program for program in step.command[:1] if not shutil.which(program)]:
        return Outcome("skipped", 0, f"{missing[0]} is not installed")
    return run(step.command, tree, seconds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    known = list(dict.fromkeys(step.part for step in all_steps(Path(), 0, False)))
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(known)} (default: all, one after another)")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu-check", help="for the report and the results")
    parser.add_argument("--tree", type=Path, default=ROOT / "build/gpu-tree", help="for the code that the steps run")
    parser.add_argument("--wheels", type=Path, default=ROOT / "build/gpu-wheels", help="from `make gpu-wheels`")
    parser.add_argument("--seconds", type=float, default=40, help="of tuning for each workload")
    parser.add_argument("--rehearse", action="store_true", help="do a little of each step, on the stand-in driver")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"no part is called {unknown.pop()}; there are {', '.join(known)}")

    deadline = time.monotonic() + _PART_SECONDS
    folder = (arguments.folder / "rehearsal" if arguments.rehearse else arguments.folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    stage(tree := arguments.tree.absolute(), arguments.wheels)
    if arguments.rehearse:
        from tests.cuda import stand_in

        os.environ.update(stand_in.environment(tree))
    if (machine := run((sys.executable, "-c", _DESCRIBE), tree, 120)).status != "passed":
        sys.exit(f"This machine cannot run the check: {machine.output.strip().splitlines()[-1]}")

    steps, saved = all_steps(folder, arguments.seconds, arguments.rehearse), folder / "steps.json"
    outcomes = {name: Outcome(**each) for name, each in json.loads(saved.read_text()).items()} if saved.exists() else {}
    chosen = [step for step in steps if step.part in (arguments.parts or known)]
    for _, part in groupby(chosen, lambda step: step.part):
        due = [step for step in part if step.name not in outcomes or outcomes[step.name].status != "passed"]
        # What has not been tried goes first, so that a step that keeps failing cannot starve the others.
        for place, step in enumerate(sorted(due, key=lambda step: step.name in outcomes)):
            if place and deadline - time.monotonic() < step.seconds:
                print(f"{step.part}: {step.name}: left for the next run of this part", flush=True)
                continue
            outcomes[step.name] = outcome = attempt(step, tree, deadline - time.monotonic())
            print(f"{step.part}: {step.name}: {outcome.status} ({outcome.seconds:.0f} s)", flush=True)
            if outcome.status == "FAILED":
                print(outcome.output[-3000:], flush=True)
            saved.with_suffix(".partial").write_text(
                json.dumps({name: asdict(each) for name, each in outcomes.items()})
            )
            saved.with_suffix(".partial").replace(saved)
            heading = _REHEARSAL * arguments.rehearse + machine.output.strip()
            (folder / "report.md").write_text(report(heading, steps, outcomes, folder))
        deadline = time.monotonic() + _PART_SECONDS
    print(f"The report is {folder / 'report.md'}")
    return int(
        not all(step.name in outcomes and outcomes[step.name].status in ("passed", "skipped") for step in chosen)
    )


if __name__ == "__main__":
    sys.exit(main())
