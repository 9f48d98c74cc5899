"""Recognises a repeated call on PyTorch tensors in one step, rather than by eight attributes of each tensor.

It uses the guards of `torch.compile`. They are private to PyTorch, so they are tried out first, and where they are
missing or behave otherwise, calls just take the usual way.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import torch

from polyevo.runtime import torch_private
from polyevo.runtime.arrays.families import ALIGNMENT, Recogniser
from polyevo.runtime.torch_private import is_intercepted


def recogniser_of(examples: Sequence[Any]) -> Recogniser | None:
    """For tensors like the examples, which have passed every check."""
    is_compiling = torch.compiler.is_dynamo_compiling  # it cannot trace its own guards, and warns if it meets them
    is_plain = all(type(each) in (torch.Tensor, torch.nn.Parameter) for each in examples)
    if is_compiling() or not is_plain or not _guards_work():
        return None
    is_alike, address_of, is_grad_enabled = _guard(examples), torch.Tensor.data_ptr, torch.is_grad_enabled
    has_parameters = any(each.requires_grad for each in examples)

    def recognise(tensors: Sequence[Any]) -> list[int] | None:
        if is_compiling() or not is_alike(*tensors) or (has_parameters and is_grad_enabled()):
            return None
        if is_intercepted():
            return None
        try:
            addresses = list(map(address_of, tensors))
        except RuntimeError:
            return None
        return addresses if all(addresses) and not reduce(operator.or_, addresses) % ALIGNMENT else None

    return recognise


def likeness_to(examples: Sequence[torch.Tensor]) -> Callable[..., bool] | None:
    """Whether tensors have the classes, types, devices, shapes, strides and flags of these."""
    return _guard(examples) if _guards_work() else None


def _guard(examples: Sequence[torch.Tensor]) -> Callable[..., bool]:
    guards = torch_private.TensorGuards(*examples, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = guards.check
    return check


@cache
def _guards_work() -> bool:
    try:
        square = torch.zeros(2, 2, dtype=torch.float32, device="cpu")
        others = [square[:1], square.T, square.int(), square.to("meta"), square._neg_view(), square.to_sparse(), 0.0]
        is_alike = _guard([square])
        others.append(square.clone().requires_grad_())
        return is_alike(square.clone()) and not any(is_alike(other) for other in others)
    except (AttributeError, RuntimeError, TypeError):
        return False
