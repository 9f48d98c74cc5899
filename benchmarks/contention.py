"""What tuning stores beside four busy processes, timed again once they have gone.

It fails where a stored result runs at under 0.9 of the default's speed or claims over 1.25 times its real gain, and
where a machine with only ordinary noise stores nothing.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.harness import chosen, compile_from, fresh_home, interleaved
from benchmarks.workloads import SUITE, Workload
from polyevo.runtime.building.toolchain import find_toolchain

_NAMES = ("tmm_small", "tmm", "mlp3")
_PROCESSES = 4
_LEAST_SPEED, _MOST_CLAIM = 0.9, 1.25
_SPIN = """
void spin(int is_parallel) {
    for (int region = 0; region < 4; region++) {
        #pragma omp parallel if (is_parallel)
        for (volatile int step = 0; step < 100000; step++) {}
    }
}
"""
# All of them work for the same first part of every three seconds.
_BUSY = """
import ctypes, sys, time
spin, is_parallel, working = ctypes.CDLL(sys.argv[1]).spin, int(sys.argv[2]), float(sys.argv[3])
print(flush=True)
while True:
    spin(is_parallel) if time.time() % 3 < working else time.sleep(0.02)
"""
# As an open dashboard and a monitor would.
_POLLING = """
import httpx, sys, time
with httpx.Client(base_url=sys.argv[1], trust_env=False) as server:
    print(flush=True)
    while True:
        for path in "/jobs", "/workers", "/kernels", "/metrics":
            server.get(path).raise_for_status()
            time.sleep(0.25)
"""
_ORDINARY = ("nothing", "server")
_NEIGHBOURS = (*_ORDINARY, "plain", "openmp", "plain-bursts", "openmp-bursts")


@contextlib.contextmanager
def _running(*arguments: str, **variables: str) -> Iterator["subprocess.Popen[str]"]:
    command, environment = [sys.executable, *arguments], os.environ | variables
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            yield run
            if run.poll() is not None:
                raise RuntimeError(f"a neighbour has ended early: {run.communicate()[0]}")
        finally:
            run.terminate()


def _line_of(process: "subprocess.Popen[str]", words: str = "") -> str:
    assert process.stdout
    return next(line for line in process.stdout if words in line).partition(words or "\n")[2]


@contextlib.contextmanager
def beside(neighbour: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="polyevo-benchmark-"))
        if neighbour == "server":
            server = stack.enter_context(_running("-m", "polyevo", "serve", "--port", "0", POLYEVO_HOME=folder))
            _line_of(stack.enter_context(_running("-c", _POLLING, _line_of(server, "Serving on ").split()[0])))
        elif neighbour != "nothing":
            find_toolchain().compile(_SPIN, library := f"{folder}/spin.so")
            manner = str(int("openmp" in neighbour)), "1.5" if "bursts" in neighbour else "3"
            for process in [stack.enter_context(_running("-c", _BUSY, library, *manner)) for _ in range(_PROCESSES)]:
                _line_of(process)
        yield


def measure(workload: Workload, neighbour: str, seconds: float) -> dict[str, Any]:
    inputs = workload.inputs()
    with fresh_home():
        default = compile_from("default", workload.kernel(), inputs)
        with beside(neighbour), warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            start = time.monotonic()
            tuning = workload.kernel().tune(*inputs, seconds=seconds)
            result = {"took": time.monotonic() - start, "trials": len(tuning.trials), "stop": tuning.stop}
        stored = compile_from("tuned" if tuning.keep else "default", workload.kernel(), inputs)
        if not tuning.keep:
            has_said_why = any(tuning.reason in str(warning.message) for warning in warned)
            return result | {"reason": tuning.reason, "passes": has_said_why and neighbour not in _ORDINARY}
        # The tuner's times leave out the call's fixed costs, which can only make the real gain look smaller.
        times = interleaved({"default": default, "stored": stored}, inputs, workload.peer(*inputs))
        real = times["default"] / times["stored"]
        passes = real >= _LEAST_SPEED and tuning.speedup <= _MOST_CLAIM * real
        return result | {"claimed": tuning.speedup, "real": real, "passes": passes}


def main() -> None:
    known = {workload.name: workload for workload in SUITE}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.contention", description=__doc__)
    parser.add_argument("names", nargs="*", default=_NAMES)
    parser.add_argument("--beside", nargs="+", choices=_NEIGHBOURS, default=_NEIGHBOURS)
    parser.add_argument("--seconds", type=float, default=10, help="of tuning, beside each kind of neighbour")
    parser.add_argument("--json", type=Path, help="write the results here, after each search")
    arguments = parser.parse_args()

    results, rows = [], []
    for workload in chosen(parser, arguments.names, known):
        for neighbour in arguments.beside:
            result = measure(workload, neighbour, arguments.seconds)
            results.append({"workload": workload.name, "beside": neighbour, **result})
            report.save(arguments.json, {"seconds": arguments.seconds, "results": results})
            gains = (f"{result[gain]:.2f}" if gain in result else "not stored" for gain in ("claimed", "real"))
            search = f"{result['took']:.1f}", str(result["trials"]), result["stop"]
            rows.append([f"`{workload.name}`", neighbour, *search, *gains, "yes" if result["passes"] else "**no**"])
    print(report.table(["Workload", "Beside", "Seconds", "Trials", "Stop", "Claimed", "Real", "Passes"], rows))
    print(f"\nSpeed-ups over the default, after {arguments.seconds:g} s of tuning. {report.machine()}.")
    if not all(result["passes"] for result in results):
        sys.exit(1)


if __name__ == "__main__":
    main()
