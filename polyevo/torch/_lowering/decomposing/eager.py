"""Asks PyTorch's real kernels what tensors without data cannot tell."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx

from polyevo.runtime.torch_private import (
    DisableAutocast,
    DisableTorchFunction,
    disable_current_modes,
    no_python_dispatcher,
    tree_map_only,
)
from polyevo.torch._lowering.symbols.values import SYMBOLIC, example, examples


def is_refused(node: fx.Node) -> bool:
    """Whether its operator raises for such arguments: a type that it lacks, or a bound that the type cannot hold."""
    with unobserved():
        try:
            arguments, keywords = real(fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"]))
        except (RuntimeError, AssertionError):  # their device is absent or full, which says nothing of the operator
            return False
        try:
            node.target(*arguments, **keywords)
        except (RuntimeError, IndexError, TypeError, ValueError):
            return True
    return False


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Operators run for real, and no tracer records them."""
    with disable_current_modes(), no_python_dispatcher(), DisableTorchFunction(), DisableAutocast(), torch.no_grad():
        yield


def real(tree: Any, fill: float = 0) -> Any:
    """With a real tensor of the same shape, strides and type for each that has no data."""

    def filled(like: torch.Tensor) -> torch.Tensor:
        shape, strides = examples(like.shape), examples(like.stride())
        span = 1 + sum(max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True))
        return torch.full((span,), fill, dtype=like.dtype, device=like.device).as_strided(shape, strides)

    return tree_map_only(torch.Tensor, filled, tree_map_only(SYMBOLIC, example, tree))
