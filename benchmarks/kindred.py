"""The programs of kindred.tc, beside the best that a PyTorch user would write. No default is tuned on `HELD_OUT`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randint, randn

from benchmarks.frontier import decode_attention, int8, separable_blur, unpacked
from benchmarks.workloads import Workload, normal


def capped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The fused attention takes no function of its scores."""
    scores = 30 * torch.tanh(q @ k.mT * (q.shape[-1] ** -0.5 / 30))
    later = torch.ones(scores.shape[1:], dtype=torch.bool).triu(1)
    return scores.masked_fill(later, -torch.inf).softmax(-1) @ v


def block_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(*(x.unflatten(1, (-1, 96)) for x in (q, k, v))).flatten(1, 2)


def alibi_attention(q: Tensor, k: Tensor, v: Tensor, slope: Tensor) -> Tensor:
    distance = torch.arange(q.shape[1])[:, None] - torch.arange(q.shape[1])
    bias = (-slope[:, None, None] * distance).masked_fill(distance < 0, -torch.inf)
    return F.scaled_dot_product_attention(q[None], k[None], v[None], bias[None])[0]


def banded_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Blocks of 64 queries, each against its own block of keys and both neighbours."""
    keys, values = (F.pad(x, (0, 0, 64, 64)).unfold(1, 192, 64).mT for x in (k, v))
    seen = ((torch.arange(64)[:, None] + 64 - torch.arange(192)).abs() <= 64).repeat(keys.shape[1], 1, 1)
    seen[0, :, :64] = seen[-1, :, 128:] = False
    return F.scaled_dot_product_attention(q.unflatten(1, (-1, 64)), keys, values, seen[None]).flatten(1, 2)


def causal_linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """In chunks of 64, with the state of the earlier ones."""
    q, k, v = (x.unflatten(1, (-1, 64)) for x in (q, k, v))
    states = F.pad((k.mT @ v).cumsum(1), (0, 0, 0, 0, 1, -1))
    return ((q @ k.mT).tril() @ v + q @ states).flatten(1, 2)


def log_density(x: Tensor, p: Tensor) -> Tensor:
    return (2 * x @ p.T - p.square().sum(1)).logsumexp(1) - x.square().sum(1)


def unsharp_mask(x: Tensor, k: Tensor) -> Tensor:
    return x[2:-2, 2:-2] + 1.5 * (x[2:-2, 2:-2] - separable_blur(x[None], k)[0])


def _workload(name: str, inputs: Callable[[], list[Tensor]], peer: Callable[..., Any], entry: str = "") -> Workload:
    return Workload(name, entry or name, inputs, peer, "frontier.tc" if entry else "kindred.tc")


KINDRED = [
    _workload("capped_attention", normal(*[(6, 1000, 80)] * 3), capped_attention),
    _workload("block_attention", normal(*[(4, 3072, 32)] * 3), block_attention),
    _workload("cross_attention", normal((2, 200, 64), *[(2, 12007, 64)] * 2), decode_attention),
    _workload("grouped_decode", normal((8, 4, 64), *[(8, 9001, 64)] * 2), decode_attention, "decode_attention"),
    _workload("log_density", normal((1500, 8), (6000, 8)), log_density),
    _workload("channel_moments", normal((96, 24, 3136)), lambda x: torch.var_mean(x, (0, 2), correction=0)),
    _workload("triangular_product", normal((1000, 1000), (1000, 600)), lambda a, b: a.tril() @ b),
    _workload(
        "tucker",
        normal((12, 12, 12), (80, 12), (80, 12), (80, 12)),
        lambda g, a, b, c: b @ (a @ g.flatten(1)).unflatten(1, g.shape[1:]) @ c.T,
    ),
    _workload("causal_linear_attention", normal(*[(4, 2048, 32)] * 3), causal_linear_attention),
    _workload("sliding_max", normal((48, 10000)), lambda x: F.max_pool1d(x, 101, 1)),
    _workload("integral_image", normal((300, 400)), lambda x: x.cumsum(0).cumsum(1)),
    _workload("box_filter", normal((3, 720, 1280)), lambda x: separable_blur(x, torch.full((15,), 1 / 15))),
    _workload(
        "int4_linear",
        lambda: [randn(8, 2048), int8(4096, 1024).view(torch.uint8), randn(4096, 32)],
        lambda x, w, s: x @ unpacked(w, s).T,
    ),
]

HELD_OUT = [
    _workload("alibi_attention", lambda: [*normal(*[(8, 768, 48)] * 3)(), rand(8) / 8], alibi_attention),
    _workload("banded_attention", normal(*[(6, 2560, 64)] * 3), banded_attention),
    _workload(
        "contrastive_loss",
        lambda: [randn(3000, 128) / 8, randn(3000, 128)],
        lambda a, b: F.cross_entropy(a @ b.T, torch.arange(len(a)), reduction="none"),
    ),
    _workload(
        "upsample_signal", normal((4, 96, 500), (96, 48, 8)), lambda x, k: F.conv_transpose1d(x, k, stride=4, padding=2)
    ),
    _workload("bilinear_scores", normal((40, 300), (300, 200), (500, 200)), lambda x, w, z: x @ w @ z.T),
    _workload("linear_attention", normal(*[(8, 1500, 48)] * 3), lambda q, k, v: q @ (k.mT @ v)),
    _workload("suffix_min", normal((3000, 100)), lambda x: x.flip(0).cummin(0).values.flip(0)),
    _workload("unsharp_mask", normal((1200, 1600), (5,)), unsharp_mask),
    _workload(
        "int8_conv",
        lambda: [randint(128, (4, 64, 30, 30), dtype=torch.uint8), int8(64, 64, 3, 3)],
        lambda x, k: F.conv2d(x.float(), k.float()),
    ),
    _workload("relaxed_conv", normal((4, 192, 24, 24), (160, 192, 3, 3)), lambda x, k: F.conv2d(x, k, padding=1)),
]
