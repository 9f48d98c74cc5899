"""The report, from whatever steps have ended. It needs only the standard library."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from benchmarks.gpu.steps import SUITE_PARTS, Step

# They do a few operations for each byte, and read their inputs from end to end.
MEMORY_BOUND = ("group_norm", "add_layer_norm", "cross_entropy", "huber", "cosine_embedding")
_WORKLOADS = [name for names in SUITE_PARTS.values() for name in names]
_WAYS = ("replayed", "called")

Timings = Mapping[str, Mapping[str, Any]]  # what suite.py writes, by workload


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "FAILED", "skipped", "unfinished"]
    seconds: float
    output: str


def report(machine: str, steps: Sequence[Step], outcomes: Mapping[str, Outcome], folder: Path) -> str:
    def row(step: Step) -> list[str]:
        if not (outcome := outcomes.get(step.name)):
            return [step.part, step.name, "not run", "", ""]
        last = "" if step.shows_output and outcome.status == "passed" else outcome.output.strip().rpartition("\n")[2]
        return [step.part, step.name, outcome.status, f"{outcome.seconds:.0f}", last.replace("|", "/")[:100]]

    sections = ["# GPU check", machine, _table(["Part", "Step", "Status", "Seconds", "Last words"], map(row, steps))]
    paths = {name: folder / f"{name}.timing.json" for name in _WORKLOADS}
    if timings := {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}:
        sections += ["## Targets on an H100", _targets(timings), "## The suite", *_suite(timings)]
    for step in steps:
        if (outcome := outcomes.get(step.name)) and outcome.status == "passed" and step.shows_output:
            sections += [f"## {step.name}", outcome.output.strip()]
        elif outcome and outcome.status == "FAILED":
            sections += [f"## Failed: {step.name}", f"```\n{outcome.output.strip()[-4000:]}\n```"]
    return "\n\n".join(sections) + "\n"


def _speedup(timing: Mapping[str, Any], way: str) -> float:
    times = timing[way]
    return float(min(times["eager"], times.get("compile", times["eager"])) / times["tuned"])


def _targets(timings: Timings) -> str:
    def row(what: str, target: float, names: Sequence[str], ratio: Any) -> list[str]:
        if missing := [name for name in names if name not in timings]:
            return [what, f"{target:.2f}", "", f"{len(missing)} not measured"]
        value = statistics.geometric_mean(ratio(timings[name]) for name in names)
        return [what, f"{target:.2f}", f"{value:.2f}", "met" if value >= target else "missed"]

    rows, single = [], [name for name in _WORKLOADS if name != "half_product"]
    for way in _WAYS:
        for what, target, names in ("Geomean", 1.2, single), ("`tbmm`", 2, ["tbmm"]), ("`mlp3`", 2, ["mlp3"]):
            rows.append(row(f"{what} against the faster peer, {way}", target, names, lambda t, w=way: _speedup(t, w)))
    for name in MEMORY_BOUND:
        rows.append(
            row(f"`{name}`, share of copy bandwidth", 0.8, [name], lambda t: t["copy"] / t["replayed"]["tuned"])
        )
    of_cublas = "`half_product`, share of cuBLAS", 0.4, ["half_product"]
    rows.append(row(*of_cublas, lambda t: t["replayed"]["eager"] / t["replayed"]["tuned"]))
    return _table(["", "Target", "Measured", ""], rows)


def _suite(timings: Timings) -> Iterable[str]:
    rivals = ("eager", "compile", "default", "tuned")
    yield "Microseconds for a call. TF32 is off. Replayed from a graph, a call has only the GPU's own time."
    for way in _WAYS:
        rows = [
            [
                f"`{name}`",
                *(f"{1e6 * timing[way][rival]:,.1f}" if rival in timing[way] else "" for rival in rivals),
                f"{_speedup(timing, way):.2f}",
                str(timing["trials"]),
            ]
            for name, timing in timings.items()
        ]
        yield _table([way.title(), "Eager", "`torch.compile`", "Default", "Tuned", "Speedup", "Trials"], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
