"""PyTorch's CUDA tensors. Its allocator serves the workspace too, since it knows its streams and its graphs."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.runtime import torch_private
from polyevo.runtime.arrays.pytorch import TORCH_TYPES, TorchFamily
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.cuda.arrays import GpuFamily, GpuView


class _TorchOnGpu(GpuFamily, TorchFamily):
    def __init__(self, ordinal: int) -> None:
        super().__init__("PyTorch", ordinal)
        self._device = torch.device("cuda", ordinal)
        # The private function, which Triton's launchers use too, saves building a Stream on every call.
        self._stream_of = getattr(torch_private, "current_raw_stream", _public_stream_of)

    def view(self, value: torch.Tensor, subject: str) -> Array:
        return super().view(value, subject).view(GpuView)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        return partial(torch.empty, shape, dtype=TORCH_TYPES[dtype], device=self._device)

    def stream(self) -> int:
        handle: int = self._stream_of(self.gpu)
        return handle

    def borrow(self, size: int, stream: int) -> tuple[int, Any]:
        memory = torch.empty(size, dtype=torch.uint8, device=self._device)
        return memory.data_ptr(), memory

    def give_back(self, token: Any, stream: int) -> None:
        """It is freed with the token, and only later work on the same stream can get it."""


def _public_stream_of(ordinal: int) -> int:
    return int(torch.cuda.current_stream(ordinal).cuda_stream)


@cache
def torch_family(ordinal: int) -> GpuFamily:
    return _TorchOnGpu(ordinal)
