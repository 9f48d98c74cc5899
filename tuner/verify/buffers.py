"""Tensors in memory that shows when a kernel goes outside it."""

import contextlib
import ctypes
import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo.dsl.sized import Tensor
from polyevo.tuner.memory import tensor_bytes

_ALIGNMENT = 64  # as the usual allocators give, so that timings are those of real calls
_FENCE = 1 << 20
_CANARY = 0xFE  # repeated, a huge negative float: reading it spoils a result too

_libc = ctypes.CDLL(None, use_errno=True)


class GuardedBuffer:
    """[fence: no access] [canaries] [the tensor] [fewer than 64 canaries] [fence: no access]"""

    def __init__(self, tensor: Tensor) -> None:
        size = tensor_bytes(tensor)
        padded = -(-size // _ALIGNMENT) * _ALIGNMENT
        inner = -(-padded // mmap.PAGESIZE) * mmap.PAGESIZE
        try:
            whole = np.frombuffer(mmap.mmap(-1, inner + 2 * _FENCE, flags=mmap.MAP_PRIVATE), np.uint8)
        except OSError as error:
            raise MemoryError from error
        start = _FENCE + inner - padded
        self._inner = whole[_FENCE:-_FENCE]
        self._margins = whole[_FENCE:start], whole[start + size : -_FENCE]
        for margin in self._margins:
            margin.fill(_CANARY)
        _protect(whole[:_FENCE], 0)
        _protect(whole[-_FENCE:], 0)

        self.tensor = tensor
        self.address: int = whole.ctypes.data + start
        self.bytes: NDArray[np.uint8] = whole[start : start + size]
        self.flat: NDArray[Any] = self.bytes.view(tensor.dtype.numpy)  # in the order of memory
        self.bits: NDArray[Any] = self.bytes.view(f"u{tensor.dtype.itemsize}")
        stored = self.flat.reshape([tensor.shape[dimension] for dimension in tensor.layout])
        self.array: NDArray[Any] = stored.transpose([tensor.layout.index(d) for d in range(len(tensor.shape))])

    @contextlib.contextmanager
    def writable(self) -> Iterator[None]:
        """After this block, a write to the buffer ends the process, even one that would have been undone."""
        _protect(self._inner, mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            yield
        finally:
            _protect(self._inner, mmap.PROT_READ)

    def repair_margins(self) -> bool:
        """Whether anything had been written next to the tensor."""
        damaged = [margin for margin in self._margins if (margin != _CANARY).any()]
        for margin in damaged:
            margin.fill(_CANARY)
        return bool(damaged)


def _protect(pages: NDArray[np.uint8], access: int) -> None:
    if pages.size and _libc.mprotect(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size), access):
        raise MemoryError(os.strerror(ctypes.get_errno()))
