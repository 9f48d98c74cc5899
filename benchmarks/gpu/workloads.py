"""The speed suite on a GPU: the CPU's, and a large float16 product. The frontier suite gains float16 attention."""

import torch
import torch.nn.functional as F

from benchmarks.frontier import FRONTIER, causal_attention
from benchmarks.workloads import SUITE, Workload

HALF_PRODUCT = Workload(
    "half_product", "half_product", lambda: [torch.randn(4096, 4096).half() for _ in range(2)], F.linear, "half.tc"
)
HALF_ATTENTION = Workload(
    "half_attention",
    "half_attention",
    lambda: [torch.randn(64, 4096, 64).half() for _ in range(3)],
    causal_attention,
    "half.tc",
)
GPU_SUITE, GPU_FRONTIER = [*SUITE, HALF_PRODUCT], [HALF_ATTENTION, *FRONTIER]

# Sizes that the simulator can afford, few of them round.
_SMALL_SHAPES = {
    "tmm_small": [(33, 32), (40, 32)],
    "tmm": [(70, 132), (68, 132)],
    "tbmm": [(5, 26, 72), (5, 26, 72)],
    "gconv_4": [(2, 3, 4, 11, 14), (3, 4, 4, 3, 3), (3, 4)],
    "gconv_16": [(2, 2, 16, 6, 6), (2, 16, 16, 3, 3), (2, 16)],
    "two_bags": [(50, 64), (9, 7), (50, 64), (9, 7)],
    "mlp3": [(19, 128), (64, 128), (64,), (32, 64), (32,), (2, 32), (2,)],
    "kronecker3": [(3, 4, 5, 8), (6, 4), (7, 5), (12, 8)],
    "group_norm": [(2, 3, 4, 12, 13), (3, 4), (3, 4)],
    "linear_gelu": [(40, 48), (72, 48), (72,)],
    "attention": [(1, 2, 37, 16)] * 3,
    "add_layer_norm": [(9, 768), (9, 768), (768,), (768,)],
    "cross_entropy": [(5, 3001), (5,)],
    "huber": [(50_001,), (50_001,)],
    "cosine_embedding": [(13, 512), (13, 512), (13,)],
    "l1_distances": [(35, 24), (47, 24)],
    "half_attention": [(1, 37, 16)] * 3,
    "half_product": [(80, 96), (112, 96)],
}


def full_inputs(workload: Workload) -> list[torch.Tensor]:
    """With their shapes and types, but no memory to speak of."""
    with torch.device("meta"):
        return [torch.zeros((), dtype=each.dtype, device="cpu").expand(each.shape) for each in workload.inputs()]


def small_inputs(workload: Workload) -> list[torch.Tensor]:
    shapes, types = _SMALL_SHAPES[workload.name], [each.dtype for each in full_inputs(workload)]
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape).to(dtype) if dtype.is_floating_point else torch.randint(50, shape)
        for shape, dtype in zip(shapes, types, strict=True)
    ]
    return [*inputs[:2], inputs[2].sign()] if workload.name == "cosine_embedding" else inputs
