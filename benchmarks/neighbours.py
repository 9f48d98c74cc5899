"""What halos gain a stencil, and vectors and threads a recurrence: python -m benchmarks.neighbours"""

from collections.abc import Callable
from typing import Any

import torch

import polyevo
from benchmarks.harness import fresh_home, interleaved

SOURCE = """
def harris(float(H, W) X) -> (Y) {
    Gx(h, w) = X(h, w + 2) - X(h, w) + 2 * (X(h + 1, w + 2) - X(h + 1, w)) + X(h + 2, w + 2) - X(h + 2, w)
    Gy(h, w) = X(h + 2, w) - X(h, w) + 2 * (X(h + 2, w + 1) - X(h, w + 1)) + X(h + 2, w + 2) - X(h, w + 2)
    Sxx(h, w) +=! Gx(h + p, w + q) * Gx(h + p, w + q) where p in 0:3, q in 0:3
    Syy(h, w) +=! Gy(h + p, w + q) * Gy(h + p, w + q) where p in 0:3, q in 0:3
    Sxy(h, w) +=! Gx(h + p, w + q) * Gy(h + p, w + q) where p in 0:3, q in 0:3
    Y(h, w) = Sxx(h, w) * Syy(h, w) - Sxy(h, w) * Sxy(h, w) - 0.04 * trace * trace where trace = Sxx(h, w) + Syy(h, w)
}

def ema(float(B, T) X, float a) -> (Y) {
    Y(b, t) = t == 0 ? X(b, t) : a * X(b, t) + (1 - a) * Y(b, t - 1)
}
"""


def compare(kernel: Any, inputs: list[Any], plain: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """The default, beside the options that `plain` makes of its own."""
    default = kernel.compile(*inputs)
    rivals = {"default": default, "plain": kernel.compile(*inputs, options=plain(default.options))}
    seconds = interleaved(rivals, inputs, torch.from_numpy(kernel.reference(*inputs)).float())
    for name, compiled in rivals.items():
        workspace = compiled._executable.generated.workspace_bytes
        print(f"{compiled!r}: {name}, {seconds[name] * 1e6:,.0f} us, {workspace >> 10:,} KiB of workspace")


def main() -> None:
    with fresh_home():
        ops = polyevo.define(SOURCE)
        compare(ops.harris, [torch.randn(1536, 2560)], lambda genes: {g: False for g in genes if g.endswith("overlap")})
        scalar = {"s0.vector": "none", "s0.row_axis": "none", "s0.threading": "serial"}
        compare(ops.ema, [torch.randn(64, 4096), 0.1], lambda _: scalar)


if __name__ == "__main__":
    main()
