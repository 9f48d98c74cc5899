"""Small modules and networks with random weights, after `tune_model(seconds=0)`, beside eager and frozen Inductor."""

import argparse
import copy
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks import report
from benchmarks.fallbacks import refusing_fallbacks
from benchmarks.harness import chosen, fresh_home, frozen_inductor, interleaved
from benchmarks.networks import InvertedResidual, Lambda, UNet, separable
from polyevo.torch import tune_model

Case = tuple[nn.Module, tuple[int, ...]]  # and the shape of its input


def chain(shape: tuple[int, ...], *steps: Callable[[Tensor], Tensor]) -> Case:
    return nn.Sequential(*(step if isinstance(step, nn.Module) else Lambda(step) for step in steps)), shape


CASES: dict[str, Callable[[], Case]] = {
    "conv_relu_pool": lambda: chain((64, 3, 32, 32), nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
    "conv_group_norm": lambda: chain((16, 16, 32, 32), nn.Conv2d(16, 32, 3, 1, 1), nn.GroupNorm(8, 32), nn.SiLU()),
    "conv_least_tanh": lambda: chain((16, 32, 28, 28), nn.Conv2d(32, 64, 3), lambda x: x.amin(1, True).tanh()),
    "conv1d_scan": lambda: chain((8, 32, 1000), nn.Conv1d(32, 48, 5, 2), nn.GELU(), lambda x: x.cumsum(2)),
    "conv3d_softmax": lambda: chain((4, 3, 16, 32, 32), nn.Conv3d(3, 16, 3), nn.Softmax(1), nn.MaxPool3d(2)),
    "transposed_mish": lambda: chain((8, 32, 16, 16), nn.ConvTranspose2d(32, 64, 4, 2, 1), nn.Mish(), nn.Hardtanh()),
    "transposed3d_mean": lambda: chain(
        (2, 16, 8, 16, 16), nn.ConvTranspose3d(16, 32, 3, 2, 1, 1), nn.BatchNorm3d(32), lambda x: x.mean((2, 3, 4))
    ),
    "linear_swish": lambda: chain((128, 1024), nn.Linear(1024, 512), nn.BatchNorm1d(512), nn.SiLU()),
    "linear_logsumexp": lambda: chain((256, 200), nn.Linear(200, 300), nn.LeakyReLU(), lambda x: x.logsumexp(1)),
    "linear_group_norm": lambda: chain((128, 512), nn.Linear(512, 256), nn.GroupNorm(16, 256), nn.Hardtanh()),
    "linear_tiny": lambda: chain((128, 10), nn.Linear(10, 20), lambda x: x.sigmoid().sum(1)),
    "perceptron": lambda: chain(
        (16, 784), nn.Linear(784, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU(), nn.Linear(400, 10)
    ),
    "lenet": lambda: chain(
        (32, 1, 32, 32),
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 10)),
    ),
    "separable": lambda: chain((2, 32, 56, 56), separable(32, 64), separable(64, 128, 2)),
    "inverted_residual": lambda: chain((4, 24, 28, 28), InvertedResidual(24, 6)),
    "unet": lambda: chain((1, 3, 64, 64), UNet(3, 16)),
    "encoder_layer": lambda: chain((4, 50, 128), nn.TransformerEncoderLayer(128, 4, 512, 0, F.gelu, batch_first=True)),
}


def measured(module: nn.Module, shape: tuple[int, ...], rounds: int) -> dict[str, float]:
    module, inputs = module.eval(), (torch.randn(shape),)
    twin = copy.deepcopy(module)  # so that no peer holds a view of our weights
    print(tune_model(module, inputs, seconds=0), file=sys.stderr, flush=True)
    rivals = {"polyevo": torch.compile(module, backend="polyevo"), "eager": twin}
    return interleaved(rivals | {"inductor": frozen_inductor(twin, inputs)}, inputs, twin(*inputs), rounds)


@refusing_fallbacks()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.modules", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    results, rows, ratios = {}, [], []
    for name, make in zip(arguments.names, chosen(parser, arguments.names, CASES), strict=True):
        torch.compiler.reset()
        torch.manual_seed(0)
        with fresh_home(), torch.no_grad():
            results[name] = times = measured(*make(), arguments.rounds)
        ratios.append(min(times["eager"], times["inductor"]) / times["polyevo"])
        rows.append([name, *map(report.microseconds, times.values()), f"{ratios[-1]:.2f}"])
        report.save(arguments.json, {"results": results})
    rows.append(["geomean", "", "", "", report.geomean(ratios)])
    print(report.table(["Microseconds", "polyevo", "Eager", "Inductor, frozen", "Against the faster"], rows))
    print(f"\n{report.machine()}.")


if __name__ == "__main__":
    main()
