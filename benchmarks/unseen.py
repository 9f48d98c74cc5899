"""Workloads that the default heuristics are never tuned on: awkward extents, other layouts, other semirings."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, randn

from benchmarks.workloads import Workload, normal


def _unseen(name: str, inputs: Callable[[], list[Tensor]], peer: Callable[..., Any]) -> Workload:
    return Workload(name, name, inputs, peer, file="unseen.tc")


UNSEEN = [
    _unseen("matmul", normal((257, 509), (509, 383)), torch.matmul),
    _unseen("gram", normal((4099, 67), (4099, 131)), lambda x, y: x.T @ y),
    _unseen("strided_conv", normal((8, 19, 57, 57), (37, 19, 3, 3)), lambda x, w: F.conv2d(x, w, stride=2)),
    _unseen(
        "depthwise_conv",
        normal((8, 96, 37, 37), (96, 3, 3)),
        lambda x, w: F.conv2d(x, w[:, None], padding=1, groups=x.shape[1]),
    ),
    _unseen(
        "channels_last_conv",
        lambda: [randn(4, 29, 29, 48).permute(0, 3, 1, 2), randn(40, 48, 3, 3), randn(40)],
        lambda x, w, b: F.conv2d(x, w, b).relu(),
    ),
    _unseen("column_moments", normal((8191, 251)), lambda x: torch.var_mean(x, 0, correction=0)[::-1]),
    _unseen("min_plus", normal((193, 211), (211, 223)), lambda a, b: (a[:, :, None] + b).amin(1)),
    _unseen("max_pool", normal((8, 32, 113, 113)), lambda x: F.max_pool2d(x, 3, 2)),
    _unseen("channel_softmax", normal((8, 21, 9409)), lambda x: x.softmax(1)),
    _unseen(
        "swiglu",
        normal((7, 768), (2053, 768), (2053, 768)),
        lambda x, gate, up: F.silu(F.linear(x, gate)) * F.linear(x, up),
    ),
]
