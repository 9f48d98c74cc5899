"""Operators alone under the backend, untuned, against PyTorch's own. The default must take none that is slower."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from benchmarks import report
from benchmarks.harness import chosen, interleaved

r = torch.randn
Case = tuple[Any, ...]  # a function, and its arguments


def last(*shape: int) -> torch.Tensor:
    return r(shape).contiguous(memory_format=torch.channels_last)


def places(count: int, *shape: int) -> torch.Tensor:
    return torch.randint(count, shape)


def on_images(name: str, function: Callable[..., torch.Tensor], *shape: int) -> dict[str, Callable[[], Case]]:
    return {name: lambda: (function, r(shape)), f"{name}_last": lambda: (function, last(*shape))}


CASES: dict[str, Callable[[], Case]] = {
    "convolution": lambda: (lambda x, w: F.conv2d(x, w, padding=1), r(4, 64, 28, 28), r(64, 64, 3, 3)),
    **on_images("max_pool", lambda x: F.max_pool2d(x, 3, 2, 1), 4, 64, 56, 56),
    **on_images("avg_pool", lambda x: F.avg_pool2d(x, 3, 1, 1), 4, 64, 35, 35),
    **on_images("adaptive_pool", lambda x: F.adaptive_avg_pool2d(x, 6), 4, 64, 27, 27),
    **on_images("batch_norm", lambda x: F.batch_norm(x, None, None, training=True), 8, 64, 28, 28),
    **on_images("nearest", lambda x: F.interpolate(x, scale_factor=2), 2, 64, 32, 32),
    **on_images("bilinear", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), 2, 64, 32, 32),
    "cumsum": lambda: (lambda x: x.cumsum(1), r(512, 512)),
    "cumsum_down": lambda: (lambda x: x.cumsum(0), r(512, 512)),
    "cumsum_long": lambda: (lambda x: x.cumsum(0), torch.rand(200_000)),
    "cumprod": lambda: (lambda x: x.cumprod(1), 1 + r(512, 128) / 9),
    "cummax": lambda: (lambda x: x.cummax(1).values, r(512, 512)),
    "logcumsumexp": lambda: (lambda x: x.logcumsumexp(1), r(128, 512)),
    "bits": lambda: (lambda x: ((x >> 4) & 15 ^ x).float(), places(256, 512, 512).int()),
    "scatter": lambda: (lambda x, i, y: x.scatter(1, i, y), r(512, 512), r(512, 512).argsort()[:, :8], r(512, 8)),
    "topk": lambda: (lambda x: x.topk(2).values, r(4096, 16)),
    "topk_wide": lambda: (lambda x: x.topk(4).values, r(2, 50_000)),
    "bucketize": lambda: (lambda x, b: torch.bucketize(x, b).float(), r(256, 256), r(100).sort().values),
    "grid_sample": lambda: (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        *(r(2, 16, 64, 64), r(2, 64, 64, 2) / 2),
    ),
}


def with_backward(code: Callable[..., torch.Tensor], tangent: torch.Tensor) -> Callable[..., Any]:
    return lambda x, *others: torch.autograd.grad(code(x, *others), x, tangent)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--policy", help="to time in place of the default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results here")
    arguments = parser.parse_args()
    results = {}
    for name, make in zip(arguments.names, chosen(parser, arguments.names, CASES), strict=True):
        torch.compiler.reset()
        code, *inputs = make()
        rivals = {
            "PyTorch": torch.compile(code, backend="polyevo", options={"autogen_policy": "disabled"}),
            "polyevo": torch.compile(code, backend="polyevo", options={"autogen_policy": arguments.policy}),
        }
        with torch.no_grad():
            results[name] = interleaved(rivals, inputs, expected := code(*inputs), arguments.rounds)
        if inputs[0].is_floating_point() and code(inputs[0].requires_grad_(), *inputs[1:]).requires_grad:
            tangent = torch.randn_like(expected)
            rivals = {key: with_backward(each, tangent) for key, each in rivals.items()}
            expected = with_backward(code, tangent)(*inputs)
            results[f"{name}, both passes"] = interleaved(rivals, inputs, expected, arguments.rounds)
    rows = [
        [name, *(f"{each * 1e6:.0f}" for each in times.values()), f"{times['PyTorch'] / times['polyevo']:.2f}"]
        for name, times in results.items()
    ]
    print(report.table(["Microseconds", "PyTorch", "polyevo", "Speedup"], rows))
    print(f"\n{report.machine()}.")
    report.save(arguments.json, results)


if __name__ == "__main__":
    main()
