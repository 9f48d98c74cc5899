"""The driver's API, for what pycuda lacks: other libraries' streams, graph capture, and stream-ordered memory."""

from functools import cache
from typing import Any

from polyevo._core.errors import GpuError, ToolchainError

FORK_HINT = "CUDA does not survive a fork: start processes with multiprocessing's 'spawn'."


@cache
def api() -> Any:
    """`cuda.bindings.driver`, whose functions give a status and then their results. Raises ToolchainError."""
    try:
        from cuda.bindings import driver

        driver.cuDriverGetVersion()  # the first call loads the driver
    except ImportError as error:
        raise ToolchainError(
            f"The target 'cuda' needs NVIDIA's driver and cuda-bindings, which cannot be imported ({error}). Install "
            "it with `pip install 'polyevo[cuda]'`."
        ) from None
    except RuntimeError as error:
        raise ToolchainError(
            f"The target 'cuda' needs NVIDIA's driver, which was not found ({str(error).splitlines()[0]}). Without a "
            "GPU, 'cuda:sm_90' compiles and 'cuda-sim' checks."
        ) from None
    return driver


def call(name: str, *arguments: Any) -> Any:
    """The function's result, where it has one."""
    try:
        status, *results = getattr(api(), name)(*arguments)
    except RuntimeError:
        raise ToolchainError(f"NVIDIA's driver is too old: it lacks {name}.") from None
    if status:
        raise failure(name, status)
    return results[0] if results else None


def failure(name: str, status: Any) -> Exception:
    if status == api().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError("there is too little memory on the GPU")
    _, text = api().cuGetErrorString(status)
    hint = f". {FORK_HINT}" if status == api().CUresult.CUDA_ERROR_NOT_INITIALIZED else ""
    return GpuError(f"{name} failed: {(text or b'unknown').decode()} (error {int(status)}){hint}")


def current_context() -> int:
    """This thread's, or 0."""
    return int(call("cuCtxGetCurrent"))


def is_capturing(stream: int) -> bool:
    return bool(call("cuStreamIsCapturing", stream))


def relaxed_capture() -> Any:
    """The mode in which a graph capture lets a thread allocate and load."""
    return api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


def uuid_of(ordinal: int) -> bytes:
    """Before CUDA 13, only the function's second version tells the parts of a divided GPU apart."""
    return bytes(
        call("cuDeviceGetUuid_v2" if hasattr(api(), "cuDeviceGetUuid_v2") else "cuDeviceGetUuid", ordinal).bytes
    )


def context_of(address: int) -> int:
    """0 for none, as with memory from a stream-ordered pool."""
    return int(call("cuPointerGetAttribute", api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT, address))


def gpu_of(address: int) -> int:
    return int(call("cuPointerGetAttribute", api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


def create_pool(ordinal: int) -> Any:
    """For stream-ordered memory. Unlike the default pool, it keeps what was freed across synchronisations."""
    cuda = api()
    properties = cuda.CUmemPoolProps()
    properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = call("cuMemPoolCreate", properties)
    threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call("cuMemPoolSetAttribute", pool, threshold, cuda.cuuint64_t(2**64 - 1))
    return pool
