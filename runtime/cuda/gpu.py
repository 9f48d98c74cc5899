"""This machine's GPUs. Work runs in each one's primary context, which PyTorch and CuPy use too."""

import ctypes
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

from polyevo._core.errors import ArgumentError, GpuError, ToolchainError
from polyevo._core.records import Device
from polyevo.runtime.cuda import driver

_OLDEST = (8, 0)

Kept = TypeVar("Kept")


@cache
def pycuda() -> Any:
    """`pycuda.driver`, initialised. Raises ToolchainError, which says what is missing."""
    driver.api()
    try:
        import pycuda.driver as cuda
    except ImportError as error:
        raise ToolchainError(
            f"The target 'cuda' needs pycuda, which cannot be imported ({error}). Install it with "
            "`pip install 'polyevo[cuda]'`."
        ) from None
    try:
        cuda.init()
    except cuda.Error as error:
        hint = f" {driver.FORK_HINT}" if "initialization error" in str(error) else ""
        raise ToolchainError(f"NVIDIA's driver offers no GPU ({error}).{hint}") from None
    return cuda


def kept_for_ever(resource: Kept) -> Kept:
    """A graph may use it at any time, and pycuda cannot free it from another thread, after a fork or during exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource


@dataclass(frozen=True)
class LocalGpu:
    ordinal: int
    device: Device
    uuid: str  # the same in every process, whatever CUDA_VISIBLE_DEVICES says

    @cached_property
    def _context(self) -> Any:
        return kept_for_ever(pycuda().Device(self.ordinal).retain_primary_context())

    @cached_property
    def context(self) -> int:
        """The primary context's handle. Asking for it creates the context, which takes time and memory."""
        with _translated():
            return int(self._context.handle)

    @cached_property
    def pool(self) -> Any:
        with self.current():
            return driver.create_pool(self.ordinal)

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Gives `pycuda.driver`, working on this GPU. A graph capture that is under way lets it allocate and load."""
        cuda, handle = pycuda(), self.context
        with _translated(), ExitStack() as stack:
            stack.callback(_make_current, driver.current_context())  # pycuda knows only its own contexts
            # pycuda ties each resource to the context object on its own stack. The user's is best for their arrays.
            if (theirs := cuda.Context.get_current()) is None or theirs.handle != handle:
                self._context.push()
                stack.callback(cuda.Context.pop)  # or else the process aborts as it exits
            _make_current(handle)
            mode = driver.call("cuThreadExchangeStreamCaptureMode", driver.relaxed_capture())
            stack.callback(driver.call, "cuThreadExchangeStreamCaptureMode", mode)
            yield cuda


def _make_current(context: int) -> None:
    if driver.current_context() != context:
        driver.call("cuCtxSetCurrent", context)


@contextmanager
def _translated() -> Iterator[None]:
    cuda = pycuda()
    try:
        yield
    except cuda.MemoryError:
        raise MemoryError("there is too little memory on the GPU") from None
    except cuda.Error as error:
        raise GpuError(str(error)) from None


@cache
def _found() -> tuple[LocalGpu, ...]:
    cuda, gpus = pycuda(), []
    with _translated():
        for ordinal in range(cuda.Device.count()):
            found = cuda.Device(ordinal)
            isa = "sm_{}{}".format(*found.compute_capability())
            device = Device("cuda", found.name(), isa, found.get_attribute(cuda.device_attribute.MULTIPROCESSOR_COUNT))
            gpus.append(LocalGpu(ordinal, device, f"GPU-{uuid.UUID(bytes=driver.uuid_of(ordinal))}"))
    return tuple(gpus)


def open_gpu(ordinal: int) -> LocalGpu:
    if ordinal >= len(_found()):
        raise ArgumentError(f"There is no GPU {ordinal}: this process sees {len(_found())}")
    gpu = _found()[ordinal]
    if not _is_supported(gpu):
        raise ToolchainError(f"The {gpu.device.model} is of {gpu.device.isa}, and polyevo needs sm_80 or later")
    return gpu


def all_gpus() -> list[LocalGpu]:
    """At least one; or else ToolchainError, which says why there is none."""
    return [gpu for gpu in _found() if _is_supported(gpu)] or [open_gpu(0)]


def usable_gpus() -> list[LocalGpu]:
    try:
        return all_gpus()
    except (ArgumentError, GpuError, ToolchainError):
        return []


def current_ordinal() -> int:
    """Of the GPU that this thread has chosen, through any library; or else of the first."""
    pycuda()
    return int(driver.call("cuCtxGetDevice")) if driver.current_context() else all_gpus()[0].ordinal


def _is_supported(gpu: LocalGpu) -> bool:
    return divmod(int(gpu.device.isa.removeprefix("sm_")), 10) >= _OLDEST
