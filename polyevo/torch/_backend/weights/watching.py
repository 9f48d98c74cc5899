"""Tells whether a tensor still holds what it did, whoever may have written to it.

PyTorch's version counter misses writes through `.data`, NumPy and fused optimizers. But a storage can be marked as
copy-on-write, with no copy in existence, and whatever asks for a pointer to write through then clears the mark.
"""

import contextlib
import weakref
from functools import cache
from pathlib import Path

import torch

from polyevo.runtime.frozen import Stamp, Stamps
from polyevo.runtime.torch_private import holders_of, is_copy_on_write, lazy_clone, version_of
from polyevo.torch._backend.operators.decomposition import plain_tracing

_MAPPINGS = Path("/proc/self/maps")

_marked = Stamps()  # by storage. There is one for the process, since a second marker would hide a write from the first


def current_stamp(tensor: torch.Tensor) -> Stamp | None:
    """The last one from `new_stamp`, if nothing has changed since."""
    # The mark is read first: another thread takes the old stamp away before it marks anew.
    stamp = _marked.get(tensor.untyped_storage()) if is_copy_on_write(tensor) else None
    return stamp if stamp and stamp.version == version_of(tensor) else None


def new_stamp(tensor: torch.Tensor) -> Stamp | None:
    """None where a change could go unseen: through a view that has its pointer already, or from outside PyTorch."""
    _marked.put(tensor.untyped_storage(), None)
    if holders_of(tensor) != _sole_holder():
        return None
    stamp = Stamp(version_of(tensor))
    with plain_tracing():
        if not (_mark(tensor) or (_move_from_file(tensor) and _mark(tensor))):
            return None
    # A view from just before the mark shows here, or has gone and so has written all it will.
    if holders_of(tensor) != _sole_holder():
        return None
    _marked.put(tensor.untyped_storage(), stamp)
    return stamp


@cache
def _sole_holder() -> tuple[int, int]:
    with plain_tracing():
        return holders_of(torch.empty(1, device="cpu"))


def _mark(tensor: torch.Tensor) -> bool:
    """It fails for memory that PyTorch has not allocated for this process alone."""
    with contextlib.suppress(RuntimeError):
        lazy_clone(tensor)
    return bool(is_copy_on_write(tensor))


def _move_from_file(tensor: torch.Tensor) -> bool:
    """Give it memory of its own, if it lies in a private mapping of a safetensors file, as loaded models do."""
    if tensor.is_inference() or not _is_in_safetensors(tensor.data_ptr()):
        return False
    old = tensor.untyped_storage()
    tensor.data = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu").copy_(tensor)
    weakref.finalize(tensor.untyped_storage(), id, old)  # another thread may be reading the mapping
    return True


def _is_in_safetensors(address: int) -> bool:
    with contextlib.suppress(OSError):
        for line in _MAPPINGS.read_bytes().splitlines():
            span, access, _, _, inode, *path = line.split(maxsplit=5)
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= address < end and access.endswith(b"p") and int(inode):
                with open(path[0], "rb") as file:  # noqa: PTH123
                    return file.read(10)[8:] == b'{"'  # a length, and then the header
    return False
