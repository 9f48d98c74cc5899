"""Whether tuning a loss keeps to its budget: wall time, trials and the memory of the tuner's largest process.

It fails where a search overruns by a third, refuses a candidate as wrong, or tries nothing but the default.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import polyevo

FILE = Path(__file__).with_suffix(".tc")
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "squared_product": [(2048, 256), (2048, 256)],
    "chamfer": [(8192, 3), (8192, 3)],
    "linear_cross_entropy": [(512, 128), (16_000, 128), (512,)],
    "attention_sum": [(4, 1024, 64)] * 3,
    "contrastive": [(4096, 128), (4096, 128)],
    "margin": [(2048, 64), (2048,)],
    "energy": [(2048, 3)],
    "squares": [(1 << 22,)],
}
_LAST_TYPES = {"linear_cross_entropy": np.int64, "margin": np.int32}
_MOST_OVERRUN = 4 / 3


def measure(name: str, seconds: float) -> dict[str, Any]:
    """Give it a process of its own: the peak is that of all the children that its process has had."""
    inputs = [np.zeros(shape, np.float32) for shape in SHAPES[name]]
    inputs[-1] = inputs[-1].astype(_LAST_TYPES.get(name, np.float32))
    start = time.monotonic()
    tuning = polyevo.load(FILE)[name].tune(*inputs, seconds=seconds)
    took, statuses = time.monotonic() - start, [trial.status for trial in tuning.trials]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    passes = took <= _MOST_OVERRUN * seconds and statuses.count("ok") > 1 and "wrong" not in statuses
    return {"name": name, "took": took, "statuses": statuses, "stop": tuning.stop, "peak_mib": peak, "passes": passes}


def main() -> None:
    # These import PyTorch, whose memory the measuring processes would pass on to their children.
    from benchmarks import report
    from benchmarks.harness import chosen, fresh_home

    parser = argparse.ArgumentParser(prog="python -m benchmarks.budgets", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SHAPES))
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--json", type=Path, help="write the results here, after each search")
    arguments = parser.parse_args()

    results, rows = [], []
    for name in chosen(parser, arguments.names, {name: name for name in SHAPES}):
        with fresh_home(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(result := process.submit(measure, name, arguments.seconds).result())
        report.save(arguments.json, {"seconds": arguments.seconds, "results": results})
        search = f"{result['took']:.1f}", str(len(result["statuses"])), result["stop"], str(result["peak_mib"])
        rows.append([f"`{name}`", *search, "yes" if result["passes"] else "**no**"])
    print(report.table(["Loss", "Seconds", "Trials", "Stop", "Peak (MiB)", "Passes"], rows))
    print(f"\nWith `seconds={arguments.seconds:g}`. {report.machine()}.")
    if not all(result["passes"] for result in results):
        sys.exit(1)


if __name__ == "__main__":
    main()
