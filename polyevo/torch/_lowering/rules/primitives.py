"""Operators of our own, for steps that ATen has no single operator for. They are traced and lowered, but never run."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from polyevo.torch._lowering.symbols.values import example

_LIBRARY = torch.library.Library("polyevo", "FRAGMENT")


def primitive(signature: str, allocate: Callable[..., Tensor]) -> Any:
    """`allocate` takes the same arguments, and gives a tensor that is like the one result."""
    name = _LIBRARY.define(f"{signature} -> Tensor")
    torch.library.register_fake(f"polyevo::{name}", allocate, lib=_LIBRARY)
    return getattr(torch.ops.polyevo, name).default


def has_channels_last(images: Tensor) -> bool:
    return bool(example(images.stride(1)) == 1 and example(images.shape[1]) > 1 and example(images.stride(-1)) > 1)
