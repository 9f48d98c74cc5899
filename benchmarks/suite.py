"""Tune each workload, then time it beside its default, the C++ yardstick, PyTorch eager and torch.compile."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks import native, report
from benchmarks.fallbacks import refusing_fallbacks
from benchmarks.frontier import FRONTIER
from benchmarks.harness import ROUNDS, chosen, compile_from, fresh_home, interleaved, outputs_of
from benchmarks.kindred import HELD_OUT, KINDRED
from benchmarks.plot import speedups_svg
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import SUITE, Workload

_SETS = {"suite": SUITE, "unseen": UNSEEN, "frontier": FRONTIER, "kindred": KINDRED, "held-out": HELD_OUT}
_RIVALS = {
    "eager": "Eager",
    "compile": "`torch.compile`",
    "yardstick": "Yardstick",
    "default": "Default",
    "tuned": "Tuned",
}
_RATIOS = {
    "Default vs PyTorch": ("default", "pytorch"),
    "Default vs yardstick": ("default", "yardstick"),
    "Tuned vs PyTorch": ("tuned", "pytorch"),
    "Tuned vs yardstick": ("tuned", "yardstick"),
}


@dataclass(frozen=True)
class Result:
    name: str
    seconds: dict[str, float]  # for a call, by rival
    operations: int
    bytes: int
    arithmetic_peak: float  # a second
    bandwidth_peak: float
    options: dict[str, Any]  # the tuned ones, or else the default
    trials: list[float | None] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def speedup(self, ours: str, theirs: str) -> float | None:
        times = {**self.seconds, "pytorch": min(self.seconds["eager"], self.seconds.get("compile", float("inf")))}
        return times[theirs] / times[ours] if ours in times and theirs in times else None

    def share_of_peak(self) -> str:
        """Of whichever peak it comes closer to."""
        bounds = {"arithmetic": self.operations / self.arithmetic_peak, "bandwidth": self.bytes / self.bandwidth_peak}
        kind = max(bounds, key=lambda kind: bounds[kind])
        return f"{bounds[kind] / self.seconds.get('tuned', self.seconds['default']):.0%} {kind}"


def measure(workload: Workload, arguments: argparse.Namespace) -> Result:
    inputs = workload.inputs()
    expected = workload.peer(*inputs)
    rivals: dict[str, Callable[..., Any]] = {"eager": workload.peer}
    if arguments.compile:
        torch.compiler.reset()
        rivals["compile"] = torch.compile(workload.peer, dynamic=False)
    if workload in SUITE:
        rivals["yardstick"] = native.yardstick(workload.name, [output.shape for output in outputs_of(expected)])
    with fresh_home():
        kernel = workload.kernel()
        rivals["default"] = compiled = compile_from("default", kernel, inputs)
        trials = []
        if arguments.seconds:
            trials = kernel.tune(*inputs, seconds=arguments.seconds, seed=arguments.seed).trials
            compiled = compile_from("tuned", kernel, inputs)
        rivals["tuned" if arguments.seconds else "default"] = kernel  # as users call it, lookup included
        seconds = interleaved(rivals, inputs, expected, arguments.rounds)
    work = kernel.analyze(*inputs)
    peaks = native.arithmetic_peak(), native.bandwidth_peak(work.bytes)
    failures = [f"{t.status}: {t.message} {json.dumps(t.options)}" for t in trials if t.status != "ok"]
    times = [trial.seconds for trial in trials]
    return Result(workload.name, seconds, work.operations, work.bytes, *peaks, compiled.options, times, failures)


def markdown(results: Sequence[Result]) -> str:
    rivals = [rival for rival in _RIVALS if all(rival in result.seconds for result in results)]
    ratios = {heading: [result.speedup(*pair) or 0 for result in results] for heading, pair in _RATIOS.items()}
    ratios = {heading: column for heading, column in ratios.items() if all(column)}
    if "Tuned vs yardstick" in ratios:
        del ratios["Default vs yardstick"]
    rows = [
        [
            f"`{result.name}`",
            *(report.microseconds(result.seconds[rival]) for rival in rivals),
            *(f"{column[place]:.2f}" for column in ratios.values()),
            result.share_of_peak(),
            str(len(result.trials)),
        ]
        for place, result in enumerate(results)
    ]
    rows.append(["geomean", *[""] * len(rivals), *map(report.geomean, ratios.values()), "", ""])
    rows.append(["least", *[""] * len(rivals), *(f"{min(column):.2f}" for column in ratios.values()), "", ""])
    headings = ["Workload", *(_RIVALS[rival] for rival in rivals), *ratios, "Share of peak", "Trials"]
    pytorch = "the faster of eager and `torch.compile`" if "compile" in rivals else "eager alone"
    peak = max(result.arithmetic_peak for result in results)
    return (
        f"{report.table(headings, rows)}\n\n"
        f"Microseconds for a call, allocation included. A ratio above 1 means that polyevo is faster; PyTorch is "
        f"{pytorch}. The arithmetic peak is {peak / 1e9:.0f} GFLOP/s; the bandwidth peak is that of reading as many "
        f"bytes as the workload touches."
    )


def chart(results: Sequence[Result]) -> str:
    ours = [rival for rival in ("default", "tuned") if all(rival in result.seconds for result in results)]
    series = {_RIVALS[rival]: {each.name: each.speedup(rival, "pytorch") or 0 for each in results} for rival in ours}
    has_compile = all("compile" in result.seconds for result in results)
    pytorch = "the faster of PyTorch eager and torch.compile" if has_compile else "PyTorch eager"
    return speedups_svg(f"Times as fast as {pytorch}", series)


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suite", description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads of any set (default: all of --set)")
    parser.add_argument("--set", choices=_SETS, default="suite")
    parser.add_argument("--seconds", type=float, default=60, help="of tuning for each; 0 times only the defaults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of interleaved timing")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    parser.add_argument("--resume", action="store_true", help="keep the workloads that the --json file has already")
    parser.add_argument("--svg", type=Path, help="draw the speed-ups over PyTorch here")
    arguments = parser.parse_args()
    workloads = (
        chosen(parser, arguments.names, {w.name: w for each in _SETS.values() for w in each}) or _SETS[arguments.set]
    )
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # no pool of compilers starting up beside the timing

    results: dict[str, Result] = {}
    if arguments.resume and arguments.json and arguments.json.exists():
        results = {row["name"]: Result(**row) for row in json.loads(arguments.json.read_text())["results"]}
    for workload in workloads:
        if workload.name not in results:
            results[workload.name] = result = measure(workload, arguments)
            report.save(arguments.json, {"seconds": arguments.seconds, "results": list(map(asdict, results.values()))})
            times = "  ".join(f"{rival} {report.microseconds(each)}" for rival, each in result.seconds.items())
            print(f"{workload.name:18} {times} us", *result.failures[:3], sep="\n  ", file=sys.stderr, flush=True)
    shown = [results[workload.name] for workload in workloads]
    print(f"{markdown(shown)} {report.machine()}.")
    if arguments.svg:
        arguments.svg.write_text(chart(shown))


if __name__ == "__main__":
    main()
