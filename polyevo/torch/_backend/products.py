"""Which of a graph's matrix products and convolutions become kernels though nothing has timed them.

The rule reads no clock and no call's sizes. So a process that has no compiler picks the regions that were built for it.
"""

import math
from collections.abc import Collection

import torch
from torch import fx

from polyevo.runtime.device import host_device
from polyevo.torch._backend.operators.heavy import needs_a_timing
from polyevo.torch._backend.regions import FROZEN
from polyevo.torch._lowering.symbols.values import example, is_symbolic

_LEAST_WEIGHTS = 1 << 14  # elements. A graph with no larger matrix has little to gain for the builds
_LEAST_TERMS = 1 << 16  # of a convolution, for each image


def default_products(products: Collection[fx.Node]) -> set[fx.Node]:
    """Of those of a graph without gradients. Attention counts as a product."""
    taken = {node for node in products if not needs_a_timing(node) and all(map(_is_float32_on_cpu, _operands(node)))}
    large = [each for node in taken for each in node.all_input_nodes if _is_large(each)]
    has_a_lead = library_is_away_from_home() or any(map(_is_frozen, large))  # MKL packs a matrix in every call
    convolutions = set(filter(_is_frozen_convolution, products))
    return convolutions | taken if large and torch.backends.mkl.is_available() and has_a_lead else convolutions


def library_is_away_from_home() -> bool:
    """MKL keeps its best code for Intel's processors."""
    return "AMD" in host_device().model


def _is_frozen_convolution(node: fx.Node) -> bool:
    """Of enough work to pay for its build. In eager mode, oneDNN reorders its weights and images in every call."""
    if node.target is not torch.ops.aten.convolution.default or not host_device().isa.startswith("avx"):
        return False
    images, weights = operands = _operands(node)[:2]
    is_plain = all(map(_is_float32_on_cpu, operands)) and not is_symbolic([*images.shape[1:]])
    if not is_plain or not _is_frozen(node.args[1]):
        return False
    return bool(math.prod(node.meta["val"].shape[2:]) * weights.numel() >= _LEAST_TERMS)


def _is_frozen(operand: fx.Node) -> bool:
    while getattr(operand.target, "is_view", False):
        operand = operand.all_input_nodes[0]
    return bool(operand.meta.get(FROZEN))


def _operands(node: fx.Node) -> list[torch.Tensor]:
    return [value for each in node.all_input_nodes if isinstance(value := each.meta.get("val"), torch.Tensor)]


def _is_float32_on_cpu(value: torch.Tensor) -> bool:
    return bool(value.dtype is torch.float32 and value.device.type == "cpu")


def _is_large(operand: fx.Node) -> bool:
    shape = getattr(operand.meta.get("val"), "shape", ())
    return math.prod(example(extent) for extent in shape if not is_symbolic(extent)) >= _LEAST_WEIGHTS
