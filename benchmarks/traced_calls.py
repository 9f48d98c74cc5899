"""What a warm call through `autogen` costs on small tensors, against one through `torch.compile`."""

import argparse
import statistics
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import report
from benchmarks.harness import fresh_home, interleaved
from polyevo.torch import autogen


def cases() -> dict[str, tuple[Callable[..., torch.Tensor], Sequence[torch.Tensor]]]:
    x, y = torch.randn(4, 8, requires_grad=True), torch.randn(4, 8)
    layers = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 8))
    return {
        "A function": (lambda x, y: x * torch.sigmoid(1.7 * y), (x, y)),
        "`MSELoss`": (nn.MSELoss(), (x, y)),
        "`CrossEntropyLoss`": (nn.CrossEntropyLoss(), (x, torch.tensor([0, 7, 3, 3]))),
        "Four layers": (layers, (x,)),
    }


def with_backward(code: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    return lambda *inputs: torch.autograd.grad(code(*inputs).sum(), inputs[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traced_calls", description=__doc__)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    warnings.filterwarnings("error", ".*runs eagerly")
    results = {}
    with fresh_home():
        for name, (code, inputs) in cases().items():
            rivals = {"eager": code, "compiled": torch.compile(code, fullgraph=True), "traced": autogen(code)}
            with torch.no_grad():
                results[f"{name}, no gradients"] = interleaved(rivals, inputs, code(*inputs), arguments.rounds)
            rivals = {key: with_backward(each) for key, each in rivals.items()}
            results[f"{name}, both passes"] = interleaved(rivals, inputs, rivals["eager"](*inputs), arguments.rounds)
    ratios = [times["traced"] / times["compiled"] for times in results.values()]
    rows = [
        [name, *(f"{each * 1e6:.1f}" for each in times.values()), f"{ratio:.2f}"]
        for (name, times), ratio in zip(results.items(), ratios, strict=True)
    ]
    rows.append(["geomean", "", "", "", f"{statistics.geometric_mean(ratios):.2f}"])
    print(report.table(["Microseconds", "Eager", "`torch.compile`", "`autogen`", "Times `torch.compile`"], rows))
    print(f"\n{report.machine()}.")
    report.save(arguments.json, results)


if __name__ == "__main__":
    main()
