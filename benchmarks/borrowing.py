"""Options borrowed from a shape half or twice as large, against those tuned for the shape itself."""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks import report
from benchmarks.harness import chosen, compile_from, fresh_home, interleaved
from benchmarks.workloads import RESIZABLE, Workload

_FACTORS = {"half": 2, "twice": 4}
_OTHER = {"half": "twice", "twice": "half"}


def borrow(resized: Callable[[int], Workload], seconds: float) -> dict[str, dict[str, float]]:
    """Two sizes are tuned, each with an empty database, and each lends to the other. The keys name the lender."""
    workloads = {size: resized(factor) for size, factor in _FACTORS.items()}
    inputs = {size: workload.inputs() for size, workload in workloads.items()}
    rivals: dict[str, dict[str, Callable[..., object]]] = {size: {} for size in workloads}
    for size, workload in workloads.items():
        with fresh_home():
            rivals[size]["default"] = compile_from("default", workload.kernel(), inputs[size])
            kernel = workload.kernel()
            kernel.tune(*inputs[size], seconds=seconds)
            rivals[size]["tuned"] = compile_from("tuned", kernel, inputs[size])
            rivals[_OTHER[size]]["borrowed"] = compile_from("nearest", kernel, inputs[_OTHER[size]])
    return {
        _OTHER[size]: interleaved(rivals[size], inputs[size], workload.peer(*inputs[size]))
        for size, workload in workloads.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.borrowing", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RESIZABLE))
    parser.add_argument("--seconds", type=float, default=60, help="of tuning for each of the two sizes")
    parser.add_argument("--json", type=Path, help="write the results here, after each workload")
    arguments = parser.parse_args()

    results, rows, shares = {}, [], []
    for name, resized in zip(arguments.names, chosen(parser, arguments.names, RESIZABLE), strict=True):
        results[name] = borrow(resized, arguments.seconds)
        report.save(arguments.json, {"seconds": arguments.seconds, "results": results})
        for lender, seconds in results[name].items():
            shares.append(seconds["tuned"] / seconds["borrowed"])
            times = (report.microseconds(seconds[rival]) for rival in ("default", "borrowed", "tuned"))
            rows.append([f"`{name}`", f"{lender} as large", *times, f"{shares[-1]:.2f}"])
    headings = ["Workload", "Lender", "Default", "Borrowed", "Tuned", "Share of tuned speed"]
    print(report.table(headings, [*rows, ["geomean", "", "", "", "", report.geomean(shares)]]))
    print(f"\nMicroseconds for a call, after {arguments.seconds:g} s of tuning. {report.machine()}.")


if __name__ == "__main__":
    main()
