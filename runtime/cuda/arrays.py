"""Arrays in a GPU's memory. NumPy describes them, so that one set of checks serves every device."""

from abc import ABC, abstractmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import byte_bounds

from polyevo._core.errors import InternalError
from polyevo._core.records import Shape
from polyevo.runtime.arrays.families import Family
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.cuda import driver
from polyevo.runtime.cuda.copies import copy_on_gpu
from polyevo.runtime.cuda.gpu import open_gpu
from polyevo.runtime.cuda.parameters import bits_of


class GpuView(np.ndarray[Any, Any]):
    """Only its address, type, shape and strides mean anything. To touch an element would end the process."""

    __array_ufunc__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.shape} on a GPU>"

    __str__ = __repr__

    def __getitem__(self, _: Any) -> NoReturn:
        raise InternalError(f"{self} cannot be read from the host")


class _Description:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def gpu_view(owner: object, address: int, shape: Shape, strides: Shape | None, dtype: np.dtype[Any]) -> GpuView:
    """`strides` are in bytes, or None for row-major."""
    if 0 in shape:
        return np.empty(shape, dtype).view(GpuView)
    interface = {"version": 3, "typestr": f"|V{dtype.itemsize}", "data": (address, False), "shape": shape}
    return np.asarray(_Description(owner, interface | {"strides": strides})).view(dtype).view(GpuView)


class GpuFamily(Family, ABC):
    """One library's arrays on one GPU."""

    rank = 3
    gpu: int

    def __init__(self, library: str, ordinal: int) -> None:
        self.gpu = ordinal
        self.place = f"GPU {ordinal} (as {library}'s)"

    @abstractmethod
    def stream(self) -> int:
        """The handle of the stream on which the library would now put its own work."""

    def borrow(self, size: int, stream: int) -> tuple[int, Any]:
        """An address for work on this stream, or in the graph that it is capturing, and a token for `give_back`."""
        address = int(driver.call("cuMemAllocFromPoolAsync", size, open_gpu(self.gpu).pool, stream))
        return address, address

    def give_back(self, token: Any, stream: int) -> None:
        """The work need only have been queued."""
        driver.call("cuMemFreeAsync", token, stream)

    def fill(self, view: Array, value: int | float) -> None:
        copy_on_gpu(open_gpu(self.gpu), view, bits_of(np.array(value, view.dtype)), self.stream())

    def on_host(self, view: Array) -> Array:
        if not isinstance(view, GpuView):
            return view
        if view.size == 0:
            return np.empty(view.shape, view.dtype)
        start, end = byte_bounds(view)
        memory = np.empty(end - start, np.uint8)
        with open_gpu(self.gpu).current() as cuda:
            driver.call("cuStreamSynchronize", self.stream())
            cuda.memcpy_dtoh(memory, start)
        return np.ndarray(view.shape, view.dtype, memory, view.ctypes.data - start, view.strides)
