"""Check and time polyevo on this machine's GPU, within twenty minutes, in parts of under nine.

The report is rewritten after each step. A step that has passed is not run again until the folder is deleted.
"""

import argparse
import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.gpu.staging import ROOT, stage
from benchmarks.gpu.steps import START_SECONDS, Step, all_parts
from benchmarks.gpu.summary import report
from benchmarks.gpu.turns import Outcome, run_in_turns

LONGEST_PART_SECONDS = 510
_DESCRIBE = """
import importlib.metadata, platform
from polyevo.runtime.cuda.gpu import all_gpus, pycuda
from polyevo.runtime.cuda.nvrtc import nvrtc_version
device = all_gpus()[0].device
print(f"{device.model} ({device.isa}, {device.threads} multiprocessors); a driver for CUDA "
      f"{pycuda().get_driver_version() / 1000:.0f}; {nvrtc_version()}; Python {platform.python_version()}; "
      f"torch {importlib.metadata.version('torch')}.")
"""
_REHEARSAL = "**A rehearsal on a stand-in driver: no GPU took part, and no time here means anything.** "


def attempt(steps: Sequence[Step], tree: Path, seconds: float) -> Iterator[tuple[Step, Outcome]]:
    possible = []
    for step in steps:
        missing = [name for name in step.needs if not importlib.util.find_spec(name)]
        if missing := missing + [program for program in step.command[:1] if not shutil.which(program)]:
            yield step, Outcome("skipped", 0, f"{missing[0]} is not installed")
        else:
            possible.append(step)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("POLYEVO_")} | {
        "POLYEVO_HOME": str(tree / "home"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tree), os.environ.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "",  # or each process would compile the unpacked wheels anew
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # The steps share the cores, so none may start a pool of compilers, or spin on them all.
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",
    }
    yield from run_in_turns(possible, seconds, tree, environment)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    known = [part.name for part in all_parts(Path(), False)]
    usual = [part.name for part in all_parts(Path(), False) if not part.is_extra]
    parser.add_argument("parts", nargs="*", default=usual, help=f"of {', '.join(known)} (default: {', '.join(usual)})")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu-check", help="for the report and the results")
    parser.add_argument("--tree", type=Path, default=ROOT / "build/gpu-tree", help="for the code that the steps run")
    parser.add_argument("--wheels", type=Path, default=ROOT / "build/gpu-wheels", help="from `make gpu-wheels`")
    parser.add_argument("--patient", action="store_true", help=f"give each part {LONGEST_PART_SECONDS} seconds")
    parser.add_argument("--rehearse", action="store_true", help="do a little of each step, on the stand-in driver")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(known):
        parser.error(f"no part is called {unknown.pop()}; there are {', '.join(known)}")
    return arguments


def main() -> int:
    arguments = _arguments()
    folder = (arguments.folder / "rehearsal" if arguments.rehearse else arguments.folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    stage(tree := arguments.tree.absolute(), arguments.wheels)
    if arguments.rehearse:
        sys.path.insert(0, str(tree))
        from tests.cuda import stand_in

        os.environ.update(stand_in.environment(tree))
    longest = LONGEST_PART_SECONDS if arguments.patient or arguments.rehearse else None
    [(_, machine)] = attempt([Step("machine", (sys.executable, "-c", _DESCRIBE))], tree, longest or START_SECONDS)
    if machine.status != "passed":
        cause = machine.output.strip().rpartition("\n")[2] if machine.status == "FAILED" else "its GPU did not answer"
        sys.exit(f"This machine cannot run the check: {cause}")

    parts, log = all_parts(folder, arguments.rehearse), folder / "steps.jsonl"
    log.touch()
    outcomes = {name: Outcome(**each) for name, each in map(json.loads, log.read_text().splitlines())}
    chosen = [part for part in parts if part.name in arguments.parts]
    for part in chosen:
        due = [step for step in part.steps if step.name not in outcomes or outcomes[step.name].status != "passed"]
        for step, outcome in attempt(due, tree, longest or part.seconds):
            outcomes[step.name] = outcome
            print(f"{part.name}: {step.name}: {outcome.status} ({outcome.seconds:.0f} s)", flush=True)
            if outcome.status in ("FAILED", "unfinished"):
                print(outcome.output[-1500:], flush=True)
            with log.open("a") as lines:
                print(json.dumps([step.name, asdict(outcome)]), file=lines)
            heading = _REHEARSAL * arguments.rehearse + machine.output.strip()
            (folder / "report.md").write_text(report(heading, parts, outcomes, folder))
    print(f"The report is {folder / 'report.md'}")
    return int(any(outcomes[step.name].status in ("FAILED", "unfinished") for part in chosen for step in part.steps))


if __name__ == "__main__":
    sys.exit(main())
