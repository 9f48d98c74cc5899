"""A cubin on a GPU, and its launches. Each way of launching loads it, since pycuda does not give out its handles."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from polyevo.polyhedral.generated import Generated
from polyevo.runtime.cuda import driver
from polyevo.runtime.cuda.gpu import LocalGpu, kept_for_ever
from polyevo.runtime.cuda.limits import DEFAULT_SHARED_BYTES
from polyevo.runtime.cuda.nvrtc import require_driver
from polyevo.runtime.cuda.parameters import Parameters


class Module:
    """It is never unloaded, since a captured graph may outlive everything that we know of."""

    def __init__(self, gpu: LocalGpu, generated: Generated, image: bytes, arguments: int) -> None:
        self.parameters = Parameters(generated, arguments)
        self._gpu, self._arguments = gpu, arguments
        self._first = self  # the one that loads the cubin
        self._launches = generated.launches
        self._image = image
        self._shared_bytes: dict[str, int] = {}  # the most that each kernel is launched with
        for launch in generated.launches:
            self._shared_bytes[launch.kernel] = max(launch.shared_bytes, self._shared_bytes.get(launch.kernel, 0))

    def at(self, generated: Generated) -> "Module":
        """For other values of the open sizes. It shares what this one loads."""
        other = Module(self._gpu, generated, self._image, self._arguments)
        other._first = self._first
        return other

    def launch(self, words: Sequence[int], stream: Any = None) -> None:
        """Through pycuda, on one of its streams, within `LocalGpu.current`."""
        words = list(words)
        for number, grid in self.parameters.launches(words):
            launch, slots = self._launches[number], self.parameters.slots[number]
            self._first.functions[launch.kernel].prepared_async_call(
                grid, launch.block, stream, *[words[slot] for slot in slots], shared_size=launch.shared_bytes
            )

    @cached_property
    def functions(self) -> dict[str, Any]:
        with self._gpu.current() as cuda:
            module = kept_for_ever(cuda.module_from_buffer(self._image))
            functions = {
                launch.kernel: module.get_function(launch.kernel).prepare("P" * len(launch.parameters))
                for launch in self._launches
            }
            for name, size in self._shared_bytes.items():
                if size > DEFAULT_SHARED_BYTES:
                    functions[name].set_attribute(cuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, size)
        return functions

    @cached_property
    def launch_on(self) -> Callable[[Sequence[int], int], None]:
        """Takes the words and any stream's handle, with the GPU's context current. Every warm call pays for this."""
        functions, launch_kernel = self._first._handles, driver.api().cuLaunchKernel
        # The driver copies a kernel's parameters before it returns, so all calls share one place for them, in turns.
        cells: Any = (ctypes.c_uint64 * self.parameters.count)()
        lock = threading.Lock()
        pack_into, launches = struct.Struct(f"{len(cells)}Q").pack_into, self.parameters.launches
        prepared = [
            (
                functions[launch.kernel],
                (*launch.block, launch.shared_bytes),
                (ctypes.c_void_p * len(slots))(*(ctypes.addressof(cells) + 8 * slot for slot in slots)),
            )
            for launch, slots in zip(self._launches, self.parameters.slots, strict=True)
        ]

        def launch_all(words: Sequence[int], stream: int) -> None:
            with lock:
                pack_into(cells, 0, *words)
                for number, grid in launches(cells):
                    function, block, pointers = prepared[number]
                    (status,) = launch_kernel(function, *grid, *block, stream, ctypes.addressof(pointers), 0)
                    if status:
                        raise driver.failure("cuLaunchKernel", status)

        return launch_all

    @cached_property
    def _handles(self) -> dict[str, Any]:
        attribute = driver.api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self._gpu.current():
            module = driver.call("cuModuleLoadData", self._image)
            handles = {name: driver.call("cuModuleGetFunction", module, name.encode()) for name in self._shared_bytes}
            for name, size in self._shared_bytes.items():
                if size > DEFAULT_SHARED_BYTES:
                    driver.call("cuFuncSetAttribute", handles[name], attribute, size)
        return handles


@cache
def load_module(gpu: LocalGpu, generated: Generated, image: bytes, arguments: int) -> Module:
    """The same for the same, as none is ever unloaded."""
    require_driver()
    return Module(gpu, generated, image, arguments)
