"""The speed suite on a GPU: the CPU's, and a large float16 product."""

import torch.nn.functional as F
from torch import randn

from benchmarks.workloads import SUITE, Workload

HALF_PRODUCT = Workload(
    "half_product", "half_product", lambda: [randn(4096, 4096).half() for _ in range(2)], F.linear, "half.tc"
)
GPU_SUITE = [*SUITE, HALF_PRODUCT]
# They do a few operations for each byte, and read their inputs from end to end.
MEMORY_BOUND = ("group_norm", "add_layer_norm", "cross_entropy", "huber", "cosine_embedding")
