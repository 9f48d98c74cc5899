"""Plain calls whose shapes keep changing: the compiler's runs, a new shape's first call, and a warm call."""

import argparse
import contextlib
import math
import os
import random
import shlex
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

import polyevo
from benchmarks import report
from benchmarks.harness import check, chosen, fresh_home, interleaved
from polyevo._kernel.opening import heat
from polyevo._kernel.opening.builder import BUILDER
from polyevo.runtime.building.toolchain import find_toolchain

SHAPES = 60
_COMPARED = 6  # of the shapes, which are also built exactly
_CALLS = 200  # for each reading of the clock
_ADD = "def f(float(N) A, float(N) B) -> (C) { C(i) = A(i) + B(i) }"


class Case(NamedTuple):
    source: str
    greatest: tuple[int, ...]  # of each size that changes
    inputs: Callable[..., tuple[Any, ...]]
    rival: Callable[..., torch.Tensor]


CASES = {
    "product": Case(
        "def f(float(M, K) A, float(K, N) B) -> (C) { C(m, n) +=! A(m, k) * B(k, n) }",
        (700, 700, 700),
        lambda m, k, n: (torch.randn(m, k), torch.randn(k, n)),
        torch.matmul,
    ),
    "softmax": Case(
        """def f(float(B, T, N) X) -> (Y) {
            Top(b, t) max=! X(b, t, n)
            Sum(b, t) +=! exp(X(b, t, n) - Top(b, t))
            Y(b, t, n) = exp(X(b, t, n) - Top(b, t)) / Sum(b, t)
        }""",
        (16, 200, 1000),
        lambda *shape: (torch.randn(shape),),
        lambda x: x.softmax(-1),
    ),
    "convolution": Case(
        """def f(float(B, C, H, W) X, float(F, C, 3, 3) K) -> (Y) {
            Y(b, f, h, w) +=! X(b, c, h + i, w + j) * K(f, c, i, j)
        }""",
        (8, 60, 60),
        lambda b, h, w: (torch.randn(b, 16, h + 2, w + 2), torch.randn(32, 16, 3, 3)),
        torch.conv2d,
    ),
    "prefix": Case(
        "def f(float(T, D) V, float(T) P, int pos) -> (Y) { Y(d) +=! P(t) * V(t, d) where t in 0:pos }",
        (2048,),
        lambda pos: (torch.randn(2048, 64), torch.randn(2048), pos),
        lambda v, p, pos: p[:pos] @ v[:pos],
    ),
}
DRAWS: dict[str, Callable[[random.Random, int], int]] = {
    "evenly": lambda rng, greatest: rng.randint(1, greatest),
    "by ratio": lambda rng, greatest: round(greatest ** rng.random()),
}


@contextlib.contextmanager
def counting_compiler(folder: Path) -> Iterator[Callable[[], int]]:
    """It also counts the runs of a background process."""
    log, wrapper = folder / "runs", folder / "counting-cc"
    log.touch()
    wrapper.write_text(
        f'#!/bin/sh\necho >> {shlex.quote(str(log))}\nexec {shlex.join(find_toolchain().command)} "$@"\n'
    )
    wrapper.chmod(0o700)
    with mock.patch.dict(os.environ, CC=str(wrapper)):
        yield lambda: len(log.read_text())


def never_hot() -> Any:
    """Calls are still counted, but a shape that is being timed keeps its open binary."""
    return mock.patch.multiple(heat, HOT_CALLS=math.inf, HOT_SECONDS=math.inf)


def random_shapes(case: Case, draw: Callable[[random.Random, int], int], seed: int, compared: int) -> dict[str, float]:
    rng, seconds, added, speeds = random.Random(seed), 0.0, [], []
    shapes = [[draw(rng, greatest) for greatest in case.greatest] for _ in range(SHAPES)]
    with fresh_home() as home, counting_compiler(Path(home)) as runs:
        kernel = polyevo.define(case.source).f
        for sizes in shapes:
            inputs, start = case.inputs(*sizes), time.perf_counter()
            result = kernel(*inputs)
            middle = time.perf_counter()
            kernel(*inputs)
            seconds += middle - start
            added.append(middle - start - (time.perf_counter() - middle))
            check(str(sizes), result, case.rival(*inputs))
        while not BUILDER.is_idle:
            time.sleep(0.05)
        found = {"runs": runs(), "seconds": seconds, "added": statistics.median(added)}
        with never_hot():
            for sizes in shapes[SHAPES - compared :]:
                inputs = case.inputs(*sizes)
                rivals = {"open": kernel, "exact": polyevo.define(case.source).f.compile(*inputs)}
                times = interleaved(rivals, inputs, case.rival(*inputs), rounds=3)
                speeds.append(times["exact"] / times["open"])
    return found | ({"speed": statistics.geometric_mean(speeds), "worst": min(speeds)} if speeds else {})


def warm_call() -> dict[str, float]:
    a, b = torch.randn(16), torch.randn(16)

    def repeated(function: Callable[..., torch.Tensor]) -> Callable[[], torch.Tensor]:
        def call() -> torch.Tensor:
            for _ in range(_CALLS):
                result = function(a, b)
            return result

        return call

    with fresh_home(), never_hot():
        opened, other = (polyevo.define(_ADD).f for _ in range(2))
        for length in range(20, 30):
            opened(torch.ones(length), torch.ones(length))
        rivals = {
            "`torch.add`": torch.add,
            "A kernel that has opened its size": opened,
            "Compiled for a range": other.compile(sizes={"N": (1, 1000)}),
            "Compiled for exactly this size": other.compile(a, b),
        }
        times = interleaved({name: repeated(each) for name, each in rivals.items()}, [], a + b)
    return {name: seconds / _CALLS for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.changing_shapes", description=__doc__)
    parser.add_argument("names", nargs="*", default=tuple(CASES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="do not compare with exact builds")
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    cases = zip(arguments.names, chosen(parser, arguments.names, CASES), strict=True)

    warm = warm_call()
    rows = [[name, f"{each * 1e6:.2f}", f"{each / warm['`torch.add`']:.2f}"] for name, each in warm.items()]
    print(report.table(["A warm call on 16 elements", "Microseconds", "Times `torch.add`"], rows), end="\n\n")
    found = {
        f"{name}, drawn {way}": random_shapes(case, draw, arguments.seed, 0 if arguments.quick else _COMPARED)
        for name, case in cases
        for way, draw in DRAWS.items()
    }
    rows = [
        [
            *(name, str(each["runs"]), f"{each['seconds']:.1f}", f"{each['added'] * 1e6:.0f}"),
            f"{each['speed']:.2f} ({each['worst']:.2f})" if "speed" in each else "",
        ]
        for name, each in found.items()
    ]
    heads = ["Compiler runs", "Seconds in all", "A new shape adds, µs", "Speed against exact builds (worst)"]
    print(report.table([f"{SHAPES} random shapes", *heads], rows))
    print(f"\n{report.machine()}.")
    report.save(arguments.json, {"warm": warm, "shapes": found})


if __name__ == "__main__":
    main()
