"""What a PyTorch user would write for each def. Its own integer products are far slower than its float ones on some
processors, so each peer converts the weights once, outside the timing, and returns what is then called.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Peer = Callable[[Tensor], Tensor]  # of the first input


def fields(w: Tensor, bits: int) -> Tensor:
    shifts = torch.arange(0, 8 * w.element_size(), bits)
    return (w[..., None] >> shifts & 2**bits - 1).flatten(-2).float() - 2 ** (bits - 1)


def scaled(w: Tensor, scale: Tensor) -> Tensor:
    return w * scale.repeat_interleave(64, 1)


def linear(weight: Tensor) -> Peer:
    weight = weight.float()
    return lambda x: x.float() @ weight.T


def zero_points(zero: Tensor, w: Tensor, scale: Tensor, bias: Tensor) -> Peer:
    weight = w * scale[:, None]
    return lambda x: F.linear(x.float() - zero[:, None], weight, bias).relu()


def convolution(weight: Tensor, zero: int = 0, **options: int) -> Peer:
    weight = weight.float()
    return lambda x: F.conv2d(x.float() - zero if zero else x.float(), weight, **options)


def padded_conv(k: Tensor) -> Peer:
    convolve = convolution(k.permute(0, 3, 1, 2), padding=1)
    return lambda x: convolve(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def l1_distances(b: Tensor) -> Peer:
    points = b.float()
    return lambda a: torch.cdist(a.float(), points, p=1)


def l2_distances(b: Tensor) -> Peer:
    points, squares = b.float(), b.float().square().sum(1)
    return lambda a: torch.addmm(a.float().square().sum(1, keepdim=True) + squares, a.float(), points.T, alpha=-2)


def bit_distances(b: Tensor) -> Peer:
    signs = 2 * fields(b, 1) + 1
    return lambda a: (signs.shape[1] - (2 * fields(a, 1) + 1) @ signs.T) / 2


PEERS: dict[str, Callable[..., Peer]] = {
    "int8_product": lambda w: linear(w.T),
    "int16_linear": linear,
    **dict.fromkeys(("int8_matvec", "int8_weights"), lambda w, scale: linear(w * scale[:, None])),
    **dict.fromkeys(("int8_groups", "int8_scaled"), lambda w, scale: linear(scaled(w, scale))),
    "zero_points": zero_points,
    "int8_conv": lambda k, scale: convolution(k * scale[:, None, None, None]),
    "padded_conv": padded_conv,
    "strided_conv": lambda k: convolution(k, 128, stride=2),
    "depthwise_conv": lambda k: convolution(k[:, None], groups=len(k)),
    **dict.fromkeys(("int4_rows", "int4_stored", "int4_words"), lambda w, scale: linear(scaled(fields(w, 4), scale))),
    "int2_matvec": lambda w, scale: linear(scaled(fields(w, 2), scale)),
    "int4_columns": lambda w, scale: linear(scaled(fields(w.T, 4), scale.T)),
    "int4_by_int8": lambda w: linear(fields(w, 4)),
    "l1_distances": l1_distances,
    "l2_distances": l2_distances,
    "hamming_distances": lambda b: lambda a: (a[:, None] != b).sum(2, dtype=torch.int32),
    "bit_distances": bit_distances,
}
