"""What stands between a graph's tensors and a kernel's: the steps that make the one from the other in each call."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from polyevo._core.errors import ArgumentError
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.program import parameter_order, parameter_shape
from polyevo.torch._lowering.symbols.forms import TensorForm
from polyevo.torch._lowering.symbols.lengths import Length, Shape, product

Step = Callable[[torch.Tensor, Any], torch.Tensor]  # takes the shape or the layout that it is to give in this call


def parameter_step(form: TensorForm, declared: Shape, device: torch.device, is_open: bool) -> Step | None:
    """With open sizes the kernel gets row-major tensors, whose dimensions may be cut into digits."""
    if not form.shape:  # PyTorch lets one on the CPU meet tensors elsewhere
        return (lambda tensor, shape: tensor.to(device).view(shape)) if declared or form.device != device else None
    if form.span:
        return partial(_whole_span, form)
    repeated = [d for d, extent in enumerate(parameter_shape(form)) if extent != form.shape[d]]
    order = parameter_order(form)
    is_turned = order != sorted(order)

    def without_repeats(tensor: torch.Tensor, _: object) -> torch.Tensor:
        if any(tensor.stride(d) for d in repeated):
            raise ArgumentError(f"a graph was traced for a broadcast input, but got the strides {tensor.stride()}")
        return tensor.as_strided([1 if d in repeated else n for d, n in enumerate(tensor.shape)], tensor.stride())

    def in_rows(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        tensor = without_repeats(tensor, shape) if repeated else tensor
        return (tensor.permute(order) if is_turned else tensor).contiguous().view(shape)

    if not is_open:
        return without_repeats if repeated else None
    return None if declared == form.shape and _is_packed(form, range(len(declared))) else in_rows


def _whole_span(form: TensorForm, tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    if tensor.stride() != form.strides:
        tensor = tensor.new_empty_strided(form.shape, form.strides).copy_(tensor)
    return tensor.as_strided(shape, (1,))


def is_read_in_place(form: TensorForm) -> bool:
    """Whether the kernel's parameter is the tensor's own memory, in every call."""
    is_whole = not form.shape or bool(form.span)
    return is_whole or _is_packed(replace(form, shape=parameter_shape(form)), parameter_order(form))


def output_step(form: TensorForm, declared: Shape) -> Step | None:
    """What gives a kernel's row-major output a node's shape and strides."""
    if (form.shape, form.strides) == (declared, tuple(product(declared[d + 1 :]) for d in range(len(declared)))):
        return None
    if not _is_packed(form, form.order):
        raise Unsupported(f"an output has gaps between its elements: its strides are {form.strides}")
    return _laid_out


def _laid_out(tensor: torch.Tensor, layout: Sequence[Sequence[int]]) -> torch.Tensor:
    """In place, so that autograd sees no view. An exporter's tensors are of a subclass, and must keep their shapes."""
    return tensor.as_strided_(*layout) if type(tensor) is torch.Tensor else tensor.as_strided(*layout)


def _is_packed(form: TensorForm, order: Sequence[int]) -> bool:
    step: Length = 1
    for d in reversed(order):
        if form.shape[d] != 1 and form.strides[d] != step:
            return False
        step *= form.shape[d]
    return True
