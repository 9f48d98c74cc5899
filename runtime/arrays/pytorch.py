"""PyTorch's tensors. This module is imported only once a call has been given one."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Shape
from polyevo.runtime import torch_private
from polyevo.runtime.arrays.families import (
    ALIGNMENT,
    PROBES,
    STRIDES_IN_BYTES,
    Family,
    Recogniser,
    type_name,
    wrong_device,
)
from polyevo.runtime.arrays.pages import WORTH_HUGE_PAGES, prefer_huge_pages
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.arrays.tensor_guards import recogniser_of
from polyevo.runtime.frozen import Stamped, promised
from polyevo.runtime.torch_private import THREAD, is_in_torch_dispatch_mode, is_intercepted, is_profiling, version_of

TORCH_TYPES = {dtype: getattr(torch, dtype.value) for dtype in DType}
_OUR_TYPES = {torch_type: dtype for dtype, torch_type in TORCH_TYPES.items()}
_CPU = torch.device("cpu")
_TEMPLATE_ELEMENTS = 4096

_is_grad_enabled = torch.is_grad_enabled


class _Memory:
    """A tensor's memory, for NumPy. `Tensor.numpy()` has no bfloat16, and forbids resizing the tensor ever after."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        size = tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}",
            "data": (tensor.data_ptr(), False),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
        }


class TorchFamily(Family):
    rank = 2
    address_of = staticmethod(torch.Tensor.data_ptr)

    def view(self, value: torch.Tensor, subject: str) -> Array:
        _check_plain(value, subject)
        dtype = _OUR_TYPES[value.dtype].numpy
        if value.numel() == 0:
            return np.empty(tuple(value.shape), dtype)
        if not _has_memory(value):
            raise ArgumentError(f"{subject} has no memory of its own: it was freed, or a torch.func transform wraps it")
        if not value.is_neg():
            return np.asarray(_Memory(value)).view(dtype)
        # Its memory holds the opposite of its values. A write to the copy would be lost.
        array = self.view(value.detach().resolve_neg(), subject)
        array.flags.writeable = False
        return array

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        allocate = partial(torch.empty, shape, dtype=TORCH_TYPES[dtype], device=_CPU)
        if (count := math.prod(shape)) * dtype.itemsize >= WORTH_HUGE_PAGES:
            return lambda: _on_huge_pages(allocate())
        if not 0 < count <= _TEMPLATE_ELEMENTS:
            return allocate
        return partial(torch.empty_like, allocate())  # a microsecond less, for want of arguments to parse

    def recogniser(self, arguments: Sequence[Any]) -> Recogniser | None:
        return recogniser_of(arguments)

    def promised(self, value: torch.Tensor, address: int) -> int:
        return Stamped.of(address, promised(value.untyped_storage(), version_of(value)))

    def note_write(self, value: torch.Tensor) -> None:
        # Autograd may have saved the old values for a backward pass, and must know that they are gone.
        increment_version(value)

    def tracks(self, value: torch.Tensor) -> bool:
        return bool(value.requires_grad and _is_grad_enabled())


def _on_huge_pages(tensor: torch.Tensor) -> torch.Tensor:
    prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def _check_plain(tensor: torch.Tensor, subject: str) -> None:
    """Refuse a tensor whose memory does not tell all about it."""
    if not (tensor.is_cpu or tensor.is_cuda):
        raise wrong_device(subject, str(tensor.device))
    if tensor.layout is not torch.strided or tensor.is_nested:
        form = "nested" if tensor.is_nested else tensor.layout
        raise ArgumentError(f"{subject} must be a dense tensor, but it is {form}")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise ArgumentError(f"{subject} must be a plain tensor, but it is a {type_name(tensor)}")
    if tensor.dtype not in _OUR_TYPES:
        raise ArgumentError(f"{subject} has the type {tensor.dtype}, which the language does not have")
    if torch.jit.is_tracing():  # its graph would hold the allocation of the outputs, and nothing that fills them
        raise ArgumentError(f"{subject} is being traced, and torch.jit.trace cannot record a kernel's work")
    # Inside the operator, autograd has taken the tangents, and PyTorch fails an assertion if it is asked for one.
    if not THREAD.is_unintercepted and forward_ad.unpack_dual(tensor).tangent is not None:
        raise ArgumentError(f"{subject} carries a forward-mode gradient, which a kernel would lose")


def is_recording() -> bool:
    """Whether `torch.export` or `make_fx` is making a graph of the operators that run."""
    if not is_in_torch_dispatch_mode():
        return False
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return get_proxy_mode() is not None


def call_unintercepted(kernel: Callable[..., Any], name: str, arguments: Sequence[Any], out: Any) -> Any:
    """Once PyTorch has had its part in a call, so that it may take the warm path. The profiler shows it as `name`."""
    before, THREAD.is_unintercepted = THREAD.is_unintercepted, True
    try:
        if not is_profiling():
            return kernel(*arguments, out=out)
        with torch_private.ProfiledSpan(name):
            return kernel(*arguments, out=out)
    finally:
        THREAD.is_unintercepted = before


def _has_memory(tensor: torch.Tensor) -> bool:
    last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    try:
        return bool(tensor.data_ptr() and (last + 1) * tensor.element_size() <= tensor.untyped_storage().nbytes())
    except RuntimeError:
        return False


def _probe_tensor(tensor: torch.Tensor) -> tuple[int, Hashable]:
    address = tensor.data_ptr()
    if is_intercepted() or (tensor.requires_grad and _is_grad_enabled()) or tensor.is_neg():
        raise LookupError("only the full checks can tell what to do")
    if not address and tensor.numel():
        raise LookupError("it has no memory")
    return address, (tensor.dtype, tensor.shape, tensor.stride(), tensor.is_cpu or tensor.device, address % ALIGNMENT)


TORCH = TorchFamily()
PROBES[torch.Tensor] = PROBES[torch.nn.Parameter] = _probe_tensor
STRIDES_IN_BYTES[torch.Tensor] = STRIDES_IN_BYTES[torch.nn.Parameter] = False
