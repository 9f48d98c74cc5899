"""pycuda's GPUArrays. pycuda has no current stream, so calls go on the default one, as its own operations do."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from pycuda import gpuarray

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Shape
from polyevo.runtime.arrays.families import ALIGNMENT, PROBES
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.cuda import driver
from polyevo.runtime.cuda.arrays import GpuFamily, gpu_view
from polyevo.runtime.cuda.gpu import current_ordinal, open_gpu


class _PyCuda(GpuFamily):
    def view(self, value: Any, subject: str) -> Array:
        address = self.address_of(value)
        if address and driver.context_of(address) not in (0, open_gpu(self.gpu).context):
            raise ArgumentError(
                f"{subject} belongs to a CUDA context other than the GPU's primary one: import pycuda.autoprimaryctx "
                "in place of pycuda.autoinit"
            )
        return gpu_view(value, address, value.shape, value.strides, value.dtype)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        def allocate() -> Any:
            with open_gpu(self.gpu).current():
                return gpuarray.empty(shape, dtype.numpy)

        return allocate

    @staticmethod
    def address_of(output: Any) -> int:
        return int(output.gpudata) if output.size else 0

    def stream(self) -> int:
        return 0


def family_of_gpuarray(array: Any) -> GpuFamily:
    if address := _PyCuda.address_of(array):
        return _family(driver.gpu_of(address))
    return _family(current_ordinal())


@cache
def _family(ordinal: int) -> GpuFamily:
    return _PyCuda("pycuda", ordinal)


def _probe(array: Any) -> tuple[int, Hashable]:
    address = _PyCuda.address_of(array)
    if not (context := address and driver.context_of(address)):
        raise LookupError("only the full checks can tell its GPU")
    return address, ("pycuda", context, array.dtype, array.shape, array.strides, address % ALIGNMENT)


PROBES[gpuarray.GPUArray] = _probe
