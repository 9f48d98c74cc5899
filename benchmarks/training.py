"""Forward and backward of programs over all pairs, untuned, beside PyTorch, with the memory that each kernel takes."""

import argparse
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import report
from benchmarks.frontier import FRONTIER
from benchmarks.gradients import training_step
from benchmarks.harness import chosen, fresh_home, interleaved
from benchmarks.workloads import Workload, normal


def full_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def pairwise_forces(place: Tensor, mass: Tensor) -> Tensor:
    gaps = place - place[:, None]
    return ((mass * (gaps.square().sum(2) + 0.01).rsqrt() ** 3)[..., None] * gaps).sum(1)


TRAINING = [
    *(each for each in FRONTIER if each.name in ("causal_attention", "window_attention", "linear_cross_entropy")),
    Workload("full_attention", "full_attention", normal(*[(4, 2048, 64)] * 3), full_attention, "training.tc"),
    Workload("pairwise_forces", "pairwise_forces", normal((4096, 3), (4096,)), pairwise_forces, "training.tc"),
]


def workspace(kernel: Any, *inputs: Tensor) -> str:
    return f"{kernel.compile(*inputs)._executable.generated.workspace_bytes / 1e6:.1f}"


def measured(workload: Workload, arguments: argparse.Namespace) -> list[str]:
    plain, kernel = workload.inputs(), workload.kernel()
    inputs = [each.detach().requires_grad_(each.is_floating_point()) for each in plain]
    incoming = torch.randn_like(workload.peer(*plain))
    functions: dict[str, Callable[..., Any]] = {"polyevo": kernel, "eager": workload.peer}
    if arguments.compile:
        functions["compile"] = torch.compile(workload.peer, dynamic=False)
    rivals = {name: training_step(function) for name, function in functions.items()}
    times = interleaved(rivals, [incoming, *inputs], rivals["eager"](incoming, *inputs), arguments.rounds)
    ratio = min(seconds for name, seconds in times.items() if name != "polyevo") / times["polyevo"]
    memory = workspace(kernel, *plain), workspace(kernel.gradient(), *plain, incoming)
    return [workload.name, *(f"{seconds * 1e3:.1f}" for seconds in times.values()), f"{ratio:.2f}", *memory]


def main() -> None:
    known = {workload.name: workload for workload in TRAINING}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(known))
    parser.add_argument("--rounds", type=int, default=3, help="of interleaved timing")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    arguments = parser.parse_args()
    with fresh_home():
        rows = [measured(workload, arguments) for workload in chosen(parser, arguments.names, known)]
    rivals = ["polyevo, ms", "Eager, ms", *["`torch.compile`, ms"] * arguments.compile]
    print(report.table(["Workload", *rivals, "Speedup", "Forward workspace, MB", "Backward workspace, MB"], rows))
    print(f"\n{report.machine()}")


if __name__ == "__main__":
    main()
