"""One range, tuned once, beside the default for each exact shape: python -m benchmarks.ranges [NAME...]"""

import argparse
import random
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F

import polyevo
from benchmarks import report
from benchmarks.frontier import causal_attention
from benchmarks.harness import chosen, fresh_home, interleaved
from polyevo.dsl.workloads import workload_of

KERNELS = polyevo.define(
    "".join(Path(__file__).with_name(name).read_text() for name in ("suite.tc", "frontier.tc"))
    + """
    def softmax(float(R, C) X) -> (Y) {
        Top(r) max=! X(r, c)
        Weight(r, c) = exp(X(r, c) - Top(r))
        Total(r) +=! Weight(r, c)
        Y(r, c) = Weight(r, c) / Total(r)
    }

    def conv(float(B, C, H, W) X, float(F, C, KH, KW) Filter) -> (Y) {
        Y(b, f, h, w) +=! X(b, c, h + kh, w + kw) * Filter(f, c, kh, kw)
    }
    """
)


@dataclass(frozen=True)
class Ranged:
    kernel: str
    sizes: Mapping[str, int | tuple[int, int]]
    twin: Callable[..., torch.Tensor]


RANGES = {
    "product": Ranged("tmm", {"M": (1, 700), "K": 320, "N": 512}, F.linear),
    "any_product": Ranged("tmm", dict.fromkeys("MKN", (8, 512)), F.linear),
    "norm": Ranged(
        "add_layer_norm",
        {"T": (1, 2048), "D": 768},
        lambda x, skip, scale, shift: F.layer_norm(x + skip, scale.shape, scale, shift),
    ),
    "softmax": Ranged("softmax", {"R": (1, 512), "C": (10, 4096)}, lambda x: x.softmax(1)),
    "convolution": Ranged(
        "conv", {"B": (1, 8), "C": 32, "H": (8, 64), "W": (8, 64), "F": 32, "KH": 3, "KW": 3}, F.conv2d
    ),
    "attention": Ranged(
        "attention", {"B": 1, "H": 8, "S": (1, 256), "T": (4, 512), "D": 64}, F.scaled_dot_product_attention
    ),
    "causal_attention": Ranged("causal_attention", {"H": 4, "S": (4, 1024), "D": 64}, causal_attention),
}


def calls(ranged: Ranged, count: int, seed: int) -> list[dict[str, int]]:
    """Both ends, and sizes drawn evenly by ratio."""
    rng = random.Random(seed)

    def call(share: Callable[[], float]) -> dict[str, int]:
        return {
            name: size if isinstance(size, int) else round(size[0] * (size[1] / size[0]) ** share())
            for name, size in ranged.sizes.items()
        }

    return [call(lambda: 0), *(call(rng.random) for _ in range(count)), call(lambda: 1)]


def ratios_of(ranged: Ranged, arguments: argparse.Namespace) -> list[float]:
    """The default's time over the tuned range's, at each call."""
    kernel = KERNELS[ranged.kernel]
    tuning = kernel.tune(sizes=ranged.sizes, seconds=arguments.seconds, trials=arguments.trials, seed=arguments.seed)
    print(tuning if arguments.verbose else str(tuning).partition("\n")[0], flush=True)
    tuned = kernel.compile(sizes=ranged.sizes)
    if tuned.origin != "tuned":
        raise RuntimeError(f"the range has {tuned.origin} options")
    ratios = []
    for sizes in calls(ranged, arguments.shapes, arguments.seed):
        inputs = [torch.randn(shape) for shape in workload_of(kernel._program, sizes).shapes]
        rivals = {"range": tuned, "exact": kernel.compile(*inputs, options={})}
        seconds = interleaved(rivals, inputs, ranged.twin(*inputs), arguments.rounds)
        ratios.append(seconds["exact"] / seconds["range"])
        opened = " ".join(f"{name}={size}" for name, size in sizes.items() if size != ranged.sizes[name])
        print(f"    {opened:<24}{report.microseconds(seconds['range']):>9} us  {ratios[-1]:.2f}", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(RANGES))
    parser.add_argument("--seconds", type=float, default=30, help="of tuning, for each range")
    parser.add_argument("--trials", type=int, help="stop each search after so many")
    parser.add_argument("--shapes", type=int, default=6, help="how many to draw, beside the two ends")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--verbose", action="store_true", help="show the configurations")
    arguments = parser.parse_args()
    results = {}
    for name, ranged in zip(arguments.names, chosen(parser, arguments.names, RANGES), strict=True):
        with fresh_home():
            print(f"{name}: ", end="")
            results[name] = ratios_of(ranged, arguments)
    rows = [(name, f"{statistics.geometric_mean(own):.2f}", f"{min(own):.2f}") for name, own in results.items()]
    every = [ratio for own in results.values() for ratio in own]
    rows.append(("All", report.geomean(every), f"{min(every):.2f}"))
    print(f"\n{report.machine()}\n\n{report.table(('Range', 'Geomean', 'Least'), rows)}")


if __name__ == "__main__":
    main()
