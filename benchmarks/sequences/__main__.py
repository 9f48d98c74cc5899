"""Recurrences, steps and ragged ranges, beside their peers: python -m benchmarks.sequences

loops       each program, beside plain loops in Numba
training    a selective scan, forward and backward, beside its loop over time in eager PyTorch
sparse      CSR products, beside SciPy and torch.sparse
scaling     ten times the work
"""

import argparse
import inspect
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import scipy.sparse
import torch
from torch import Tensor

import polyevo
from benchmarks import report
from benchmarks.gradients import training_step
from benchmarks.harness import ROUNDS, chosen, fresh_home, interleaved
from benchmarks.sequences import loops
from benchmarks.sequences.inputs import INPUTS, SCALED, selective

Call = Callable[[], Any]


def tuned(name: str, inputs: Sequence[Any], seconds: float) -> Any:
    kernel = polyevo.load(Path(__file__).with_name("programs.tc"))[name]
    if seconds:
        kernel.tune(*inputs, seconds=seconds, seed=0)
    return kernel


@cache
def plain_loops(name: str) -> dict[str, Any]:
    function = getattr(loops, name)
    threads = (False, True) if "prange" in inspect.getsource(function) else (False,)
    return {f"Numba{' prange' * each}": numba.njit(fastmath=True, parallel=each)(function) for each in threads}


def as_floats(call: Call) -> Tensor:
    return torch.as_tensor(call()).float()


def race(name: str, calls: Mapping[str, Call], rounds: int) -> tuple[float, float]:
    """The seconds of the first, and of the fastest other. All must give the last one's answer."""
    rivals = {rival: partial(as_floats, call) for rival, call in calls.items()}
    own, *others = (seconds := interleaved(rivals, [], [*rivals.values()][-1](), rounds)).values()
    print(name, *(f"{rival} {report.microseconds(each)}" for rival, each in seconds.items()), sep="  ", file=sys.stderr)
    return own, min(others)


def speedups(peer: str, times: Mapping[str, tuple[float, float]]) -> str:
    ratios = {name: other / own for name, (own, other) in times.items()}
    rows = [[f"`{name}`", *map(report.microseconds, times[name]), f"{ratios[name]:.2f}"] for name in times]
    summary = [["geomean", "", "", report.geomean(ratios.values())]] if len(rows) > 2 else []
    return report.table(["Workload", "polyevo, µs", f"{peer}, µs", "Speedup"], rows + summary)


@cache
def prepared(name: str, seconds: float) -> tuple[list[Any], Call]:
    inputs = INPUTS[name](np.random.default_rng(0))
    return inputs, partial(tuned(name, inputs, seconds), *inputs)


def beside_loops(names: Sequence[str], seconds: float, rounds: int) -> str:
    times = {}
    for name in names:
        inputs, call = prepared(name, seconds)
        peers = {peer: partial(function, *inputs) for peer, function in plain_loops(name).items()}
        times[name] = race(name, {"polyevo": call, **peers}, rounds)
    return speedups("Numba", times)


def eager_selective_scan(u: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The steps are unbound first, since the gradient of each `u[t]` would be as large as all of `u`."""
    state, outputs = torch.zeros_like(a), []
    for push, step, entering, leaving in zip((dt * u)[:, :, None], dt[:, :, None], b, c, strict=True):
        state = torch.exp(step * a) * state + push * entering
        outputs.append(state @ leaving)
    return torch.stack(outputs)


def training(names: Sequence[str], seconds: float, rounds: int) -> str:
    inputs = [torch.from_numpy(each) for each in selective(np.random.default_rng(0), 1024, 256, 16)]
    kernel, incoming = tuned("selective_scan", inputs, seconds), torch.randn_like(inputs[0])
    if seconds:
        kernel.gradient().tune(*inputs, incoming, seconds=seconds, seed=0)
    inputs = [incoming, *(each.requires_grad_() for each in inputs)]
    rivals = {"polyevo": training_step(kernel), "eager": training_step(eager_selective_scan)}
    own, eager = interleaved(rivals, inputs, rivals["eager"](*inputs), rounds).values()
    return speedups("eager PyTorch", {"selective_scan": (own, eager)})


def beside_libraries(names: Sequence[str], seconds: float, rounds: int) -> str:
    times = {}
    for name in (name for name in names if name.startswith("sparse")):
        (start, column, value, x), call = prepared(name, seconds)
        shape = len(start) - 1, len(x)
        matrix = scipy.sparse.csr_array((value, column, start), shape)
        with warnings.catch_warnings(action="ignore"):  # it calls itself a beta
            tensor = torch.sparse_csr_tensor(*map(torch.from_numpy, (start, column, value)), shape)
        peers = {"torch.sparse": partial(torch.matmul, tensor, torch.from_numpy(x)), "SciPy": partial(matrix.dot, x)}
        times[name] = race(name, {"polyevo": call, **peers}, rounds)
    return speedups("the faster of SciPy and torch.sparse", times)


def scaling(names: Sequence[str], seconds: float, rounds: int) -> str:
    rows = []
    for name in (name for name in names if name in SCALED):
        calls, answers = [], []
        for times in 1, 10:
            inputs = SCALED[name](np.random.default_rng(0), times)
            calls.append(partial(tuned(name, inputs, seconds), *inputs))
            answers.append(as_floats(partial(plain_loops(name)["Numba"], *inputs)))
        sides = [({name: partial(as_floats, call)}, [], answer, 1) for call, answer in zip(calls, answers, strict=True)]
        turns = [[interleaved(*side)[name] for side in sides] for _ in range(rounds)]
        less, more = map(min, zip(*turns, strict=True))
        rows.append([f"`{name}`", report.microseconds(less), report.microseconds(more), f"{more / less:.1f}"])
    return report.table(["Workload", "Once, µs", "Ten times the work, µs", "Ratio"], rows)


PARTS = {"loops": beside_loops, "training": training, "sparse": beside_libraries, "scaling": scaling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(INPUTS), help="programs (default: all)")
    parser.add_argument("--part", action="append", choices=PARTS, help="may be repeated (default: all)")
    parser.add_argument("--seconds", type=float, default=30, help="of tuning for each; 0 times only the defaults")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of interleaved timing")
    arguments = parser.parse_args()
    chosen(parser, arguments.names, INPUTS)
    with fresh_home():
        for part in arguments.part or PARTS:
            print(PARTS[part](arguments.names, arguments.seconds, arguments.rounds), end="\n\n", flush=True)
    print(f"{report.machine()}; Numba {numba.__version__}; SciPy {scipy.__version__}.")


if __name__ == "__main__":
    main()
