"""The frontier suite: each program of frontier.tc, beside the best that a PyTorch user would write."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, randint, randn

from benchmarks.workloads import Workload, normal


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def window_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Blocks of 128 queries, each against its own block of keys and the one before."""
    keys, values = (F.pad(x, (0, 0, 128, 0)).unfold(1, 256, 128).mT for x in (k, v))
    query, key = torch.arange(128, device=q.device)[:, None] + 128, torch.arange(256, device=q.device)
    seen = ((key <= query) & (query - key < 128)).repeat(keys.shape[1], 1, 1)
    seen[0, :, :128] = False
    return F.scaled_dot_product_attention(q.unflatten(1, (-1, 128)), keys, values, seen[None]).flatten(1, 2)


def decode_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def separable_blur(x: Tensor, k: Tensor) -> Tensor:
    rows = sum(x[:, p : x.shape[1] - len(k) + 1 + p] * k[p] for p in range(len(k)))
    return sum(rows[:, :, q : x.shape[2] - len(k) + 1 + q] * k[q] for q in range(len(k)))


def harris(x: Tensor) -> Tensor:
    def box(t: Tensor) -> Tensor:
        rows = t[:-2] + t[1:-1] + t[2:]
        return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]

    across, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    gx, gy = across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    xx, yy, xy = box(gx * gx), box(gy * gy), box(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@torch.compiler.disable
@cache
def unpacked(w: Tensor, scale: Tensor) -> Tensor:
    """The weights in float32, made once: PyTorch's own integer products are far slower than that on some processors."""
    if w.dtype == torch.int8:
        return w * scale[:, None]
    return (torch.stack([w & 15, w >> 4], 2).flatten(1).float() - 8) * scale.repeat_interleave(64, 1)


def int8(*shape: int) -> Tensor:
    return randint(-128, 128, shape, dtype=torch.int8)


def workload(name: str, inputs: Callable[[], list[Tensor]], peer: Callable[..., Tensor]) -> Workload:
    return Workload(name, name, inputs, peer, "frontier.tc")


FRONTIER = [
    workload("causal_attention", normal(*[(4, 2048, 64)] * 3), causal_attention),
    workload("window_attention", normal(*[(4, 4096, 64)] * 3), window_attention),
    workload("decode_attention", normal((2, 8, 128), (2, 16384, 128), (2, 16384, 128)), decode_attention),
    workload(
        "linear_cross_entropy",
        lambda: [randn(512, 256) / 16, randn(32000, 256), randint(32000, (512,))],
        lambda x, w, target: F.cross_entropy(x @ w.T, target, reduction="none"),
    ),
    workload(
        "conv3x3",
        normal((8, 128, 28, 28), (128, 128, 3, 3), (128,)),
        lambda x, k, b: F.conv2d(x, k, b, padding=1).relu(),
    ),
    workload(
        "upsample", normal((4, 64, 32, 32), (64, 32, 4, 4)), lambda x, k: F.conv_transpose2d(x, k, stride=2, padding=1)
    ),
    workload("low_rank", normal((64, 768), (768, 16), (16, 768)), lambda x, a, b: x @ a @ b),
    workload("separable_blur", normal((3, 1080, 1920), (11,)), separable_blur),
    workload("harris", normal((1536, 2560)), harris),
    workload("running_sum", normal((64, 4096)), lambda x: x.cumsum(1)),
    workload(
        "int8_linear",
        lambda: [int8(256, 1024), int8(1024, 1024), randn(1024)],
        lambda x, w, s: x.float() @ unpacked(w, s).T,
    ),
    workload(
        "int4_matvec",
        lambda: [randn(4096), int8(11008, 2048).view(torch.uint8), randn(11008, 64)],
        lambda x, w, s: unpacked(w, s) @ x,
    ),
]
