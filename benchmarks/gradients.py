"""Forward and backward through autograd, with derived gradients and default options, beside eager PyTorch."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import report
from benchmarks.gpu.timing import interleaved
from benchmarks.gpu.turns import await_turn
from benchmarks.harness import ROUNDS, chosen, fresh_home, outputs_of
from benchmarks.unseen import UNSEEN
from benchmarks.workloads import SUITE, Workload


def training_step(function: Callable[..., Any]) -> Callable[..., Sequence[Tensor]]:
    """Gives the gradients that the first output sends to the float inputs."""

    def step(incoming: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        varied = [tensor for tensor in inputs if tensor.requires_grad]
        return torch.autograd.grad(outputs_of(function(*inputs))[0], varied, incoming, materialize_grads=True)

    return step


def prepared(workload: Workload, device: str, rounds: int) -> Callable[[], dict[str, float]]:
    """Compiles, and gives the function that measures."""
    inputs = [tensor.to(device).requires_grad_(tensor.is_floating_point()) for tensor in workload.inputs()]
    incoming = torch.randn_like(outputs_of(workload.peer(*inputs))[0])
    rivals = {"polyevo": training_step(workload.kernel()), "eager": training_step(workload.peer)}
    rivals["polyevo"](incoming, *inputs)
    return partial(interleaved, rivals, [incoming, *inputs], rivals["eager"](incoming, *inputs), rounds)


def main() -> None:
    known = {workload.name: workload for workload in (*SUITE, *UNSEEN)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(known))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # it would not pass the check of the gradients
    with fresh_home():
        workloads = chosen(parser, arguments.names, known)
        measures = {each.name: prepared(each, arguments.device, arguments.rounds) for each in workloads}
        await_turn()
        times = {name: measure() for name, measure in measures.items()}
    ratios = {name: seconds["eager"] / seconds["polyevo"] for name, seconds in times.items()}
    rows = [[name, *map(report.microseconds, times[name].values()), f"{ratios[name]:.2f}"] for name in times]
    rows.append(["geomean", "", "", report.geomean(ratios.values())])
    print(report.table(["Workload", "polyevo, µs", "eager, µs", "Speedup"], rows))


if __name__ == "__main__":
    main()
