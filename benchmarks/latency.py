"""What a call costs beside its kernel: a warm one on 16 elements, and a new process's first, cold and cached."""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

import polyevo
from benchmarks import report
from benchmarks.harness import chosen, fresh_home, interleaved
from benchmarks.workloads import SUITE, Workload

_ADD = "def add(float(N) A, float(N) B) -> (C) { C(i) = A(i) + B(i) }"
_CALLS = 200  # for each reading of the clock

# Whatever polyevo imports only once it is used counts as part of the call.
_FIRST_CALL = """
import json, sys, time
import numpy, polyevo
source, specs = json.loads(sys.argv[1])
inputs = [numpy.ones(shape, dtype) for shape, dtype in specs]
start = time.perf_counter()
ops = polyevo.define(source)
defined = time.perf_counter()
ops[next(iter(ops))](*inputs)
print(json.dumps([defined - start, time.perf_counter() - defined]))
"""


def warm_call() -> dict[str, float]:
    a, b = torch.randn(16), torch.randn(16)
    x, y = a.numpy(), b.numpy()

    def repeated(function, left, right):  # type: ignore[no-untyped-def]
        def call() -> torch.Tensor:
            for _ in range(_CALLS):
                result = function(left, right)
            return torch.as_tensor(result)

        return call

    with fresh_home():
        add = polyevo.define(_ADD).add
        rivals = {
            "`torch.add`": repeated(torch.add, a, b),
            "polyevo, on tensors": repeated(add, a, b),
            "`numpy.add`": repeated(np.add, x, y),
            "polyevo, on NumPy arrays": repeated(add, x, y),
        }
        return {name: seconds / _CALLS for name, seconds in interleaved(rivals, [], a + b).items()}


def first_call(workload: Workload, repeats: int) -> dict[str, float]:
    """Median seconds, each from a new process."""
    specs = [(list(tensor.shape), tensor.numpy().dtype.name) for tensor in workload.inputs()]
    command = [sys.executable, "-P", "-c", _FIRST_CALL, json.dumps([workload.kernel().source, specs])]
    runs = []
    for _ in range(repeats):
        with fresh_home():
            (_, cold), (define, cached) = (json.loads(subprocess.check_output(command)) for _ in range(2))
        runs.append((define, cold, cached))
    return dict(zip(("define", "cold", "cached"), map(statistics.median, zip(*runs, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("names", nargs="*", default=("tbmm", "add_layer_norm", "attention"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    workloads = chosen(parser, arguments.names, {workload.name: workload for workload in SUITE})

    warm = warm_call()
    rows = [[name, f"{each * 1e6:.2f}", f"{each / warm['`torch.add`']:.2f}"] for name, each in warm.items()]
    print(report.table(["A warm call on 16 elements", "Microseconds", "Times `torch.add`"], rows), end="\n\n")
    first = {workload.name: first_call(workload, arguments.repeats) for workload in workloads}
    rows = [[f"`{name}`", *(f"{each:.3f}" for each in seconds.values())] for name, seconds in first.items()]
    print(report.table(["Seconds in a new process", "`define`", "First call, cold", "From the disk cache"], rows))
    print(f"\n{report.machine()}.")
    report.save(arguments.json, {"warm": warm, "first": first})


if __name__ == "__main__":
    main()
