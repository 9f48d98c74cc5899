"""CuPy's arrays. This module is imported only once a call has been given one."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import cupy

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.runtime.arrays.families import ALIGNMENT, PROBES
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.cuda.arrays import GpuFamily, gpu_view


class _CuPy(GpuFamily):
    def view(self, value: Any, subject: str) -> Array:
        return gpu_view(value, value.data.ptr, value.shape, value.strides, value.dtype)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        element = dtype.numpy

        def allocate() -> Any:
            with cupy.cuda.Device(self.gpu):
                return cupy.empty(shape, element)

        return allocate

    @staticmethod
    def address_of(output: Any) -> int:
        return int(output.data.ptr)

    def stream(self) -> int:
        return int(cupy.cuda.get_current_stream(self.gpu).ptr)


@cache
def cupy_family(ordinal: int) -> GpuFamily:
    return _CuPy("CuPy", ordinal)


def _probe(array: Any) -> tuple[int, Hashable]:
    memory = array.data
    return memory.ptr, ("cupy", memory.device_id, array.dtype, array.shape, array.strides, memory.ptr % ALIGNMENT)


PROBES[cupy.ndarray] = _probe
