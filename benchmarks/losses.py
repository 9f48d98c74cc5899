"""The eighteen losses, forward and backward on 4,194,304 float32 elements, against eager PyTorch and torch.compile.

    python -m benchmarks.losses FOLDER [NAME ...] [--step compile|tune|time]

Results, kernels and tuned options are kept in the folder, so a run that is cut short goes on where it stopped.
"""

import argparse
import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks import harness, report
from benchmarks.fallbacks import refusing_fallbacks, require_kernels_both_ways
from benchmarks.gpu import timing
from benchmarks.gpu.turns import await_turn
from benchmarks.loss_inputs import INPUTS, Inputs
from polyevo.torch import losses

ROWS, COLUMNS = 4096, 1024
STEPS = ("compile", "tune", "time")
_ROUNDS = 5


def training_step(loss: Callable[..., torch.Tensor]) -> Callable[..., tuple[torch.Tensor, ...]]:
    def step(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        value = loss(*inputs)
        return value.detach(), *torch.autograd.grad(value, [each for each in inputs if each.requires_grad])

    return step


def rivals_of(name: str) -> dict[str, Any]:
    torch.compiler.reset()
    eager = getattr(torch.nn, name)()
    return {"eager": eager, "compile": torch.compile(eager, dynamic=False), "polyevo": getattr(losses, name)()}


def measure(name: str, inputs: Inputs) -> dict[str, float]:
    rivals = rivals_of(name)
    require_kernels_both_ways(name, rivals["polyevo"], *inputs)
    wide = [
        each.detach().double().requires_grad_(each.requires_grad) if each.is_floating_point() else each
        for each in inputs
    ]
    expected = [each.float() for each in training_step(rivals["eager"])(*wide)]
    interleaved = timing.interleaved if inputs[0].is_cuda else harness.interleaved
    return interleaved({rival: training_step(loss) for rival, loss in rivals.items()}, inputs, expected, _ROUNDS)


def summary(times: dict[str, dict[str, float]]) -> str:
    ratios = {name: [row[rival] / row["polyevo"] for rival in ("eager", "compile")] for name, row in times.items()}
    rows = [
        [name, *(f"{seconds * 1e3:.3f}" for seconds in times[name].values()), *(f"{ratio:.2f}" for ratio in pair)]
        for name, pair in ratios.items()
    ]
    rows.append(["**Geomean**", "", "", "", *map(report.geomean, zip(*ratios.values(), strict=True))])
    return report.table(["Loss", "Eager, ms", "`torch.compile`", "polyevo", "Against eager", "Against compile"], rows)


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(INPUTS))
    parser.add_argument(
        "--step", choices=STEPS, action="append", help="only these steps; compiling needs no quiet machine"
    )
    parser.add_argument("--seconds", type=float, default=10, help="of tuning for each loss")
    parser.add_argument("--share", type=int, nargs=2, default=(1, 1), metavar=("I", "N"), help="the Ith of N shares")
    parser.add_argument("--rows", type=int, default=ROWS)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    harness.chosen(parser, options.names, INPUTS)
    steps, path = options.step or STEPS, options.folder / f"losses-{options.device}-{options.rows}.json"
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(POLYEVO_HOME=str(options.folder), POLYEVO_SERVER="", POLYEVO_DATABASE_URL="")
    warnings.filterwarnings("ignore", "reduction: 'mean'")

    def inputs_of(name: str) -> Inputs:
        torch.manual_seed(0)
        made = INPUTS[name](options.rows, COLUMNS)
        return tuple(each.detach().to(options.device).requires_grad_(each.requires_grad) for each in made)

    times = json.loads(path.read_text())["seconds"] if path.exists() else {}
    names = [name for name in options.names[options.share[0] - 1 :: options.share[1]] if name not in times]
    for name in names if "compile" in steps else ():
        for loss in rivals_of(name).values():
            training_step(loss)(*inputs_of(name))
    await_turn()
    for name in names:
        inputs = inputs_of(name)
        if "tune" in steps:
            getattr(losses, name)().tune(*inputs, seconds=options.seconds)
        if "time" in steps:
            times[name] = measure(name, inputs)
            report.save(path, {"seconds": times})
    if times:
        print(
            report.machine() if options.device == "cpu" else torch.cuda.get_device_name(options.device),
            summary(times),
            sep="\n\n",
        )


if __name__ == "__main__":
    main()
