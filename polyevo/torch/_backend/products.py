"""Which of a graph's matrix products become kernels though nothing has timed them.

The rule reads no clock and no call's sizes. So a process that has no compiler picks the regions that were built for it.
"""

import math
from collections.abc import Collection

import torch
from torch import fx

from polyevo.runtime.device import host_device
from polyevo.torch._backend.operators.heavy import needs_a_timing
from polyevo.torch._lowering.symbols.values import example, is_symbolic

_LEAST_WEIGHTS = 1 << 14  # elements. A graph with no larger matrix has little to gain for the builds


def default_products(products: Collection[fx.Node]) -> set[fx.Node]:
    """Of those of a graph without gradients. Attention counts as a product."""
    taken = {node for node in products if not needs_a_timing(node) and all(map(_is_float32_on_cpu, _operands(node)))}
    largest = max((_fixed_elements(operand) for node in taken for operand in _operands(node)), default=0)
    return taken if largest >= _LEAST_WEIGHTS and library_is_away_from_home() else set()


def library_is_away_from_home() -> bool:
    """MKL keeps its best code for Intel's processors. Elsewhere, only a timing replaces PyTorch's library."""
    return bool(torch.backends.mkl.is_available()) and "AMD" in host_device().model


def _operands(node: fx.Node) -> list[torch.Tensor]:
    return [value for each in node.all_input_nodes if isinstance(value := each.meta.get("val"), torch.Tensor)]


def _is_float32_on_cpu(value: torch.Tensor) -> bool:
    return bool(value.dtype is torch.float32 and value.device.type == "cpu")


def _fixed_elements(value: torch.Tensor) -> int:
    return math.prod(example(extent) for extent in value.shape if not is_symbolic(extent))
