"""The report, from whatever steps have ended. It needs only the standard library."""

import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gpu.steps import BERT_RESULTS, FRONTIER, MEMORY_BOUND, WORKLOADS, Part, Step
from benchmarks.gpu.turns import Outcome

_WAYS = ("replayed", "called")
_OURS = ("default", "tuned")

Timing = Mapping[str, Any]  # what suite.py writes


def report(machine: str, parts: Sequence[Part], outcomes: Mapping[str, Outcome], folder: Path) -> str:
    def row(part: Part, step: Step) -> list[str]:
        if not (outcome := outcomes.get(step.name)):
            return [part.name, step.name, "not run", "", ""]
        last = "" if step.shows_output and outcome.status == "passed" else outcome.output.strip().rpartition("\n")[2]
        return [part.name, step.name, outcome.status, f"{outcome.seconds:.0f}", last.replace("|", "/")[:100]]

    rows = [row(part, step) for part in parts for step in part.steps]
    sections = ["# GPU check", machine, _table(["Part", "Step", "Status", "Seconds", "Last words"], rows)]
    # A tuned workload's default is timed again beside it, and replaces the earlier timing.
    paths = [(name, folder / f"{name}.{ours}.json") for name in WORKLOADS + FRONTIER for ours in _OURS]
    timings = {name: json.loads(path.read_text()) for name, path in paths if path.exists()}
    sections += ["## Targets on an H100", _targets(timings, folder / BERT_RESULTS)]
    sections += ["## The suite", *_suite(timings)] if timings else []
    for step in (step for part in parts for step in part.steps if step.name in outcomes):
        status, output = outcomes[step.name].status, outcomes[step.name].output.strip()
        if status == "passed" and step.shows_output:
            sections += [f"## {step.name}", output]
        elif status in ("FAILED", "unfinished"):
            sections += [f"## {status.title()}: {step.name}", f"```\n{output[-4000:]}\n```"]
    return "\n\n".join(sections) + "\n"


def _speedup(timing: Timing, ours: str, way: str) -> float:
    times = timing[way]
    return float(min(times["eager"], times.get("compile", times["eager"])) / times[ours])


def _targets(timings: Mapping[str, Timing], bert: Path) -> str:
    def row(
        what: str,
        target: float,
        names: Sequence[str],
        ratio: Callable[[Timing, str], float],
        summed: Callable[..., float] = statistics.geometric_mean,
    ) -> list[str]:
        def cell(ours: str) -> str:
            if missing := [name for name in names if name not in timings or ours not in timings[name]["called"]]:
                return f"{len(missing)} not measured"
            return _judged(summed(ratio(timings[name], ours) for name in names), target)

        return [what, f"{target:.2f}", *map(cell, _OURS)]

    rows, single = [], [name for name in WORKLOADS if name != "half_product"]
    for way in _WAYS:
        for what, target, names in ("Geomean", 1.2, single), ("`tbmm`", 2, ["tbmm"]), ("`mlp3`", 2, ["mlp3"]):
            rows.append(row(f"{what} against the faster peer, {way}", target, names, partial(_speedup, way=way)))
        for what, target, summed in ("Geomean", 1.5, statistics.geometric_mean), ("The worst", 0.8, min):
            both = [*single, *FRONTIER[1:]]
            rows.append(row(f"{what} of both suites, {way}", target, both, partial(_speedup, way=way), summed))
    for name in MEMORY_BOUND:
        of_copy = f"`{name}`, share of copy bandwidth", 0.85, [name]
        rows.append(row(*of_copy, lambda timing, ours: timing["copy"] / timing["replayed"][ours]))
    for name, peer, target in ("half_product", "cuBLAS", 0.65), ("half_attention", "FlashAttention", 0.9):
        of_peer = f"`{name}`, share of {peer}", target, [name]
        rows.append(row(*of_peer, lambda timing, ours: timing["replayed"]["eager"] / timing["replayed"][ours]))
    rows.append(["BERT-base's mixture, against the faster of all-library and all-generated", "1.00", "", _bert(bert)])
    return _table(["", "Target", "Default", "Tuned"], rows)


def _judged(value: float, target: float) -> str:
    return f"{value:.2f}, {'met' if value >= target else 'missed'}"


def _bert(path: Path) -> str:
    if not path.exists():
        return "not measured"
    times = {name: each["seconds"] for name, each in json.loads(path.read_text())["results"].items()}
    return _judged(min(times["eager"], times["generated kernels only"]) / times["tuned mixture"], 1)


def _suite(timings: Mapping[str, Timing]) -> Iterable[str]:
    yield (
        "Microseconds for a call. TF32 is off. Replayed from a graph, a call has only the GPU's own time. Every "
        "rival goes round the same copies of the tensors, and the L2 cache is cold where they are far too large for it."
    )
    for way in _WAYS:
        rows = [
            [
                f"`{name}`",
                "cold" if timing["is_cold"] else "warm",
                *(f"{1e6 * timing[way][r]:,.1f}" if r in timing[way] else "" for r in ("eager", "compile", *_OURS)),
                *(f"{_speedup(timing, ours, way):.2f}" if ours in timing[way] else "" for ours in _OURS),
                str(timing["trials"]),
            ]
            for name, timing in timings.items()
        ]
        times = "Eager", "`torch.compile`", "Default", "Tuned"
        yield _table([way.title(), "L2", *times, "Default's speedup", "Tuned speedup", "Trials"], rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headings, ["---"] * len(headings), *rows))
