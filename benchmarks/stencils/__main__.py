"""Stencil pipelines: python -m benchmarks.stencils

halide      harris and separable_blur of frontier.tc, beside an expert's schedules in Halide (the extra `peers`)
apart       each program of programs.tc, beside the same with each statement and each step going through memory
"""

import argparse
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import polyevo
from benchmarks import frontier, report
from benchmarks.harness import ROUNDS, chosen, fresh_home, interleaved

_IMAGE, _COLOURED = (1536, 2560), (3, 1080, 1920)

# Shapes, and numbers of steps.
PROGRAMS: dict[str, list[Any]] = {
    "unsharp": [_COLOURED, (7,)],
    "five_blurs": [_IMAGE],
    "clamped_sobel": [_IMAGE],
    "padded_sobel": [_IMAGE],
    "pyramid": [_IMAGE, (4,)],
    "jacobi": [(128, 128, 128), 12],
    "wave": [(1000, 1000), 24],
    "life": [(2000, 2000), 8],
    "depthwise_pointwise": [(32, 114, 114), (32, 3, 3), (64, 32)],
}
FRONTIER = {"harris": [_IMAGE], "separable_blur": [_COLOURED, (11,)]}


def arguments_of(name: str) -> list[Any]:
    rng = np.random.default_rng(0)

    def array(shape: tuple[int, ...]) -> np.ndarray:
        return rng.integers(0, 2, shape, np.uint8) if name == "life" else rng.uniform(0.5, 1.5, shape).astype("f")

    return [each if isinstance(each, int) else array(each) for each in (PROGRAMS | FRONTIER)[name]]


def tuned(path: Path, name: str, inputs: Sequence[Any], seconds: float) -> Any:
    kernel = polyevo.load(path)[name]
    if seconds:
        kernel.tune(*inputs, seconds=seconds, seed=0)
    return kernel


def race(name: str, calls: Mapping[str, Callable[..., Any]], inputs: Any, expected: Any, rounds: int) -> list[str]:
    """The first, beside the fastest other. Each takes NumPy arrays, and allocates its result."""

    def result(call: Callable[..., Any]) -> torch.Tensor:
        return torch.from_numpy(call(*inputs)).float()

    rivals = {rival: partial(result, call) for rival, call in calls.items()}
    own, *others = interleaved(rivals, [], expected.float(), rounds).values()
    return [f"`{name}`", *map(report.microseconds, (own, min(others))), f"{min(others) / own:.2f}"]


def beside_halide(names: Sequence[str], seconds: float, rounds: int) -> str:
    from benchmarks.stencils import experts  # the other part needs no Halide

    rows = []
    for name in (name for name in names if name in FRONTIER):
        inputs = arguments_of(name)
        calls = {"polyevo": tuned(Path(frontier.__file__).with_suffix(".tc"), name, inputs, seconds)}
        if name == "harris":
            calls["Halide"] = experts.harris()
        else:
            calls["Halide, down first"] = experts.separable_blur(len(inputs[1]), is_vertical_first=True)
            calls["Halide, across first"] = experts.separable_blur(len(inputs[1]), is_vertical_first=False)
        rows.append(race(name, calls, inputs, getattr(frontier, name)(*map(torch.from_numpy, inputs)), rounds))
    return report.table(["Workload", "polyevo, µs", "Halide, µs", "Speedup"], rows)


def beside_stages_apart(names: Sequence[str], seconds: float, rounds: int) -> str:
    rows, plain = [], {"overlap": False, "depth": 1}
    for name in (name for name in names if name in PROGRAMS):
        inputs = arguments_of(name)
        kernel = tuned(Path(__file__).with_name("programs.tc"), name, inputs, seconds)
        genes = (gene for gene in kernel.space(*inputs).genes if ":" not in gene)
        options = {gene: plain[kind] for gene in genes if (kind := gene.rpartition(".")[2]) in plain}
        apart = kernel.compile(*inputs, options=options)
        rows.append(race(name, {"polyevo": kernel, "apart": apart}, inputs, torch.from_numpy(apart(*inputs)), rounds))
    return report.table(["Workload", "polyevo, µs", "Apart, µs", "Speedup"], rows)


PARTS = {"halide": beside_halide, "apart": beside_stages_apart}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*FRONTIER, *PROGRAMS], help="programs (default: all)")
    parser.add_argument("--part", action="append", choices=PARTS, help="may be repeated (default: all)")
    parser.add_argument("--seconds", type=float, default=0, help="of tuning for each (default: none)")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of interleaved timing")
    arguments = parser.parse_args()
    chosen(parser, arguments.names, FRONTIER | PROGRAMS)
    with fresh_home():
        for part in arguments.part or PARTS:
            print(PARTS[part](arguments.names, arguments.seconds, arguments.rounds), end="\n\n", flush=True)
    print(f"{report.machine()}.")


if __name__ == "__main__":
    main()
