"""Tells whether a tensor still holds what it did, whoever may have written to it.

PyTorch's version counter misses writes through `.data`, NumPy and fused optimizers. But a storage can be marked as
copy-on-write, with no copy in existence, and whatever asks for a pointer to write through then clears the mark.
"""

import contextlib
import os
import threading
import weakref
from functools import cache
from pathlib import Path

import torch
from torch.autograd.graph import get_gradient_edge

from polyevo.runtime import torch_private
from polyevo.runtime.frozen import Stamp, Stamps
from polyevo.runtime.torch_private import data_address, holders_of, is_copy_on_write, lazy_clone, version_of
from polyevo.torch._backend.operators.decomposition import plain_tracing

_MAPPINGS = Path("/proc/self/maps")

_marked = Stamps()  # by storage. There is one for the process, since a second marker would hide a write from the first
_marking = threading.Lock()  # PyTorch marks without the GIL, and with no lock of its own
os.register_at_fork(before=_marking.acquire, after_in_parent=_marking.release, after_in_child=_marking.release)


def current_stamp(tensor: torch.Tensor) -> Stamp | None:
    """The last one from `new_stamp`, if nothing has changed since."""
    # The mark is read first: another thread takes the old stamp away before it marks anew.
    stamp = _marked.get(tensor.untyped_storage()) if is_copy_on_write(tensor) else None
    return stamp if stamp and stamp.version == version_of(tensor) else None


def can_be_watched(tensor: torch.Tensor) -> bool:
    """Where it can tell, it neither marks nor moves the tensor: nothing may come to be made of it."""
    if current_stamp(tensor):
        return True
    with _marking, plain_tracing():
        if not _is_alone(tensor):
            return False
    return tensor.untyped_storage().resizable() or _is_movable(tensor) or bool(new_stamp(tensor))


def new_stamp(tensor: torch.Tensor) -> Stamp | None:
    """None where a change could go unseen: through a view that has its pointer already, or from outside PyTorch."""
    with _marking, plain_tracing():
        if stamp := current_stamp(tensor):  # another thread's
            return stamp
        drop_old_stamp(tensor)
        stamp = Stamp(version_of(tensor))
        is_marked = _is_alone(tensor) and (_mark(tensor) or (_move_from_file(tensor) and _mark(tensor)))
        # A view from just before the mark shows here, or has gone and so has written all it will.
        if not (is_marked and _is_alone(tensor)):
            return None
        _marked.put(tensor.untyped_storage(), stamp)
        return stamp


def drop_old_stamp(tensor: torch.Tensor) -> None:
    """It holds what was made of the tensor before it changed."""
    if not current_stamp(tensor):
        _marked.put(tensor.untyped_storage(), None)


def unwatched(tensor: torch.Tensor) -> torch.Tensor:
    """For operators that may ask for a pointer to write through though they only read, as weight norm does."""
    is_whole = tensor.nbytes == tensor.untyped_storage().nbytes()  # so a copy has its strides and offset
    return tensor.clone() if is_whole and is_copy_on_write(tensor) else tensor


def _is_alone(tensor: torch.Tensor) -> bool:
    """Whether nothing else that could write refers to its memory."""
    if not hasattr(torch_private, "storage_use_count"):  # before PyTorch 2.8, only builds for CUDA have it
        return False
    own, of_storage = _sole_holder()
    if (holders := holders_of(tensor)) != (own + 1, of_storage) or not tensor.requires_grad or tensor.is_inference():
        return holders == (own, of_storage)
    # A loss that outlives its backward pass holds the node that adds up this gradient, and that holds the tensor.
    with torch.enable_grad():
        _edge = get_gradient_edge(tensor)  # it makes the node if there is none
    return tensor.is_leaf and holders_of(tensor) == holders


@cache
def _sole_holder() -> tuple[int, int]:
    return holders_of(torch.empty(1, device="cpu"))


def _mark(tensor: torch.Tensor) -> bool:
    """It fails for memory that PyTorch has not allocated for this process alone."""
    with contextlib.suppress(RuntimeError):
        lazy_clone(tensor)
    return bool(is_copy_on_write(tensor))


def _move_from_file(tensor: torch.Tensor) -> bool:
    """Give it memory of its own, if it lies in a private mapping of a safetensors file, as loaded models do."""
    if not _is_movable(tensor):
        return False
    old = tensor.untyped_storage()
    tensor.data = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu").copy_(tensor)
    weakref.finalize(tensor.untyped_storage(), id, old)  # another thread may be reading the mapping
    return True


def _is_movable(tensor: torch.Tensor) -> bool:
    return not tensor.is_inference() and _is_in_safetensors(data_address(tensor))


def _is_in_safetensors(address: int) -> bool:
    with contextlib.suppress(OSError):
        for line in _MAPPINGS.read_bytes().splitlines():
            span, access, _, _, inode, *path = line.split(maxsplit=5)
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= address < end and access.endswith(b"p") and int(inode):
                with open(path[0], "rb") as file:  # noqa: PTH123
                    return file.read(10)[8:] == b'{"'  # a length, and then the header
    return False
