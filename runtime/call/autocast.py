"""The casts of `torch.autocast`. As for PyTorch's own operators, float64 tensors and other arrays are left alone."""

from collections.abc import Sequence
from typing import Any

import torch

from polyevo._core.dtypes import DType
from polyevo.dsl.program import Program

_FLOATS = {dtype.value: getattr(torch, dtype.value) for dtype in DType if dtype.is_float}


def autocast(value: Any, declared: str | None) -> Any:
    """To the type of this name if that is a float, and without one to autocast's own."""
    if not isinstance(value, torch.Tensor) or not value.is_floating_point() or value.dtype == torch.float64:
        return value
    device = value.device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return value
    return value.to(torch.get_autocast_dtype(device) if declared is None else _FLOATS.get(declared, value.dtype))


def in_declared_types(program: Program, arguments: Sequence[Any]) -> list[Any]:
    return [autocast(value, each.dtype.value) for each, value in zip(program.parameters, arguments, strict=True)]
