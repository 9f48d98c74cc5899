"""The families of arrays that a call accepts. Each is seen through a NumPy view of its own memory."""

import ctypes
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Shape
from polyevo.runtime.arrays.strides import Array
from polyevo.runtime.frozen import Stamped, promised

# A probe gives a value's address, and all else about it that the checks of a call depend on. Two values of one type
# with equal descriptions pass or fail alike, and that is what lets a warm call skip the checks.
Probe = Callable[[Any], tuple[int, Hashable]]
# Gives the addresses of all of a call's arguments if they are like an earlier call's, and otherwise None.
Recogniser = Callable[[Sequence[Any]], list[int] | None]
PROBES: dict[type, Probe] = {}
# The types whose descriptions start with the element type, the shape and the strides; and whether those count bytes.
STRIDES_IN_BYTES: dict[type, bool] = {np.ndarray: True}

ALIGNMENT = 16  # the most that a kernel assumes
_DLPACK_HOST_DEVICES = (1, 3, 11)  # plain, and pinned for CUDA or ROCm
_DLPACK_DEVICE_NAMES = {2: "cuda", 8: "metal", 10: "rocm", 13: "cuda"}


class Family:
    """NumPy's arrays, and the base of the other families."""

    rank = 0  # where a call mixes families, the highest gives the outputs
    place = "the CPU"
    gpu: int | None = None  # the ordinal of the GPU that holds its arrays

    def view(self, value: Any, subject: str) -> Array:
        """`value` as a NumPy array on the same memory. `subject` names it in errors."""
        masked = sys.modules.get("numpy.ma")
        if masked and isinstance(value, masked.MaskedArray):
            raise ArgumentError(f"{subject} is a masked array, whose mask a kernel would ignore: pass its .filled()")
        return np.asarray(value)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Any]:
        """A function that makes a row-major output. Its result is an array that `finish` accepts."""
        return partial(np.empty, shape, dtype.numpy)

    @staticmethod
    def address_of(output: Any) -> int:
        """The address of what an allocator made. Only launchers use this, so only families that have a probe."""
        return _pointer_at(id(output) + _DATA_OFFSET).value

    def fill(self, view: Array, value: int | float) -> None:
        view[...] = value

    def on_host(self, view: Array) -> Array:
        """One of its views, or a copy, whose elements can be read."""
        return view

    def finish(self, output: Any) -> Any:
        """A computed output, as the caller gets it."""
        return output

    def recogniser(self, arguments: Sequence[Any]) -> Recogniser | None:
        """A quicker way than the probes to tell that a call repeats this one, where the family has one."""
        return None

    def promised(self, value: Any, address: int) -> int:
        """The address of a frozen argument, stamped if the family can tell when its memory goes."""
        while isinstance(value, np.ndarray) and isinstance(value.base, np.ndarray):
            value = value.base
        return Stamped.of(address, promised(value, None)) if isinstance(value, np.ndarray) else address

    def note_write(self, value: Any) -> None:
        """Tell the owner of an `out=` that it has changed."""

    def tracks(self, value: Any) -> bool:
        """Whether automatic differentiation is following `value`."""
        return False


class DLPackFamily(Family):
    """Any other producer. Outputs go to its array API namespace, or stay NumPy's where that cannot hold them."""

    def __init__(self, example: Any) -> None:
        self._namespace = example.__array_namespace__() if hasattr(example, "__array_namespace__") else None
        self._device = getattr(example, "device", None)
        self.rank = int(self._namespace is not None)

    def view(self, value: Any, subject: str) -> Array:
        try:
            device = int(value.__dlpack_device__()[0]) if hasattr(value, "__dlpack_device__") else 1
            if device in _DLPACK_HOST_DEVICES:
                return _from_dlpack(value)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(f"{subject} is a {type_name(value)} whose memory cannot be read: {error}") from None
        raise wrong_device(subject, _DLPACK_DEVICE_NAMES.get(device, f"DLPack device {device}"))

    def finish(self, output: Any) -> Any:
        if self._namespace is None:
            return output
        try:
            converted = self._namespace.asarray(output, device=self._device)
        except (TypeError, ValueError):
            return output
        # A namespace may lack the output's type, and narrow it silently, as JAX does with 64 bits.
        return converted if self.view(converted, "an output").dtype == output.dtype else output


def _from_dlpack(value: Any) -> Array:
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        if not hasattr(value, "__array__"):
            raise
    # NumPy takes no bfloat16 by DLPack. This way may give a copy, so it must not serve as an `out=`.
    array = np.asarray(value).view()
    array.flags.writeable = False
    return array


NUMPY = Family()


def wrong_device(subject: str, device: str) -> ArgumentError:
    return ArgumentError(
        f"{subject} must be on the CPU, but it is on {device}. Only arrays of PyTorch, CuPy and pycuda may be on a "
        "GPU, and only on NVIDIA's."
    )


def type_name(value: object) -> str:
    kind = type(value)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


_pointer_at = ctypes.c_size_t.from_address
_DATA_OFFSET = object.__basicsize__


def _probe_array(array: Array) -> tuple[int, Hashable]:
    # NumPy's binary interface puts the data pointer right after the object's header. `.ctypes.data` is 5 times slower.
    return _pointer_at(id(array) + _DATA_OFFSET).value, (array.dtype, array.shape, array.strides, array.flags.num)


if sys.implementation.name == "cpython" and _probe_array(_sample := np.empty(1))[0] == _sample.ctypes.data:
    PROBES[np.ndarray] = _probe_array
