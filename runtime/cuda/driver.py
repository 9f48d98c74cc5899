"""The driver's API, for what pycuda lacks: other libraries' streams, graph capture, and stream-ordered memory."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from functools import cache
from typing import Any

from polyevo._core.errors import GpuError, ToolchainError

# By the symbols that cuda.h gives its functions. Every pointer and handle is a c_void_p.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "cuGetErrorString": (c_int, c_void_p),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuCtxGetCurrent": (c_void_p,),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxGetDevice": (c_void_p,),
    "cuPointerGetAttribute": (c_void_p, c_int, c_ulonglong),
    "cuModuleLoadData": (c_void_p, c_char_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamIsCapturing": (c_void_p, c_void_p),
    "cuThreadExchangeStreamCaptureMode": (c_void_p,),
    "cuStreamBeginCapture_v2": (c_void_p, c_int),
    "cuStreamEndCapture": (c_void_p, c_void_p),
    "cuGraphInstantiateWithFlags": (c_void_p, c_void_p, c_ulonglong),
    "cuGraphLaunch": (c_void_p, c_void_p),
    "cuGraphDestroy": (c_void_p,),
    "cuGraphExecDestroy": (c_void_p,),
    "cuMemPoolCreate": (c_void_p, c_void_p),
    "cuMemPoolSetAttribute": (c_void_p, c_int, c_void_p),
    "cuMemAllocFromPoolAsync": (c_void_p, c_size_t, c_void_p, c_void_p),
    "cuMemFreeAsync": (c_ulonglong, c_void_p),
}

CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_MEM_ALLOCATION_TYPE_PINNED = 1
CU_MEM_LOCATION_TYPE_DEVICE = 1
CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4
CU_POINTER_ATTRIBUTE_CONTEXT = 1
CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
CU_STREAM_CAPTURE_MODE_RELAXED = 2
CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NOT_INITIALIZED = 3

FORK_HINT = "CUDA does not survive a fork: start processes with multiprocessing's 'spawn'."


@cache
def library() -> ctypes.CDLL:
    """Its functions have no declared types, which makes them quicker and leaves conversions to the caller."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise ToolchainError(
            f"The target 'cuda' needs NVIDIA's driver, which was not found ({error}). Without a GPU, 'cuda:sm_90' "
            "compiles and 'cuda-sim' checks."
        ) from None


def call(name: str, *arguments: Any) -> None:
    if status := _typed(name)(*arguments):
        raise failure(name, status)


def result_of(name: str, *arguments: Any) -> int:
    """For a function that writes a handle, an address or an int through its first parameter."""
    result = c_ulonglong()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def failure(name: str, status: int) -> Exception:
    if status == CUDA_ERROR_OUT_OF_MEMORY:
        return MemoryError("there is too little memory on the GPU")
    text = c_char_p()
    _typed("cuGetErrorString")(status, ctypes.byref(text))
    hint = f". {FORK_HINT}" if status == CUDA_ERROR_NOT_INITIALIZED else ""
    return GpuError(f"{name} failed: {(text.value or b'unknown').decode()} (error {status}){hint}")


def is_capturing(stream: int) -> bool:
    status = c_int()
    call("cuStreamIsCapturing", stream, ctypes.byref(status))
    return status.value != 0


def exchange_capture_mode(mode: int) -> int:
    """Set which of this thread's calls a graph capture forbids, and give the old mode."""
    cell = c_int(mode)
    call("cuThreadExchangeStreamCaptureMode", ctypes.byref(cell))
    return cell.value


def create_pool(ordinal: int) -> int:
    """For stream-ordered memory. Unlike the default pool, it keeps what was freed across synchronisations."""
    properties = (c_int * 22)(CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE, ordinal)
    pool = result_of("cuMemPoolCreate", properties)
    call("cuMemPoolSetAttribute", pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, ctypes.byref(c_ulonglong(2**64 - 1)))
    return pool


@cache
def _typed(name: str) -> Any:
    try:
        return ctypes.CFUNCTYPE(c_int, *SIGNATURES[name])((name, library()))
    except AttributeError:
        raise ToolchainError(f"NVIDIA's driver is too old: it lacks {name}.") from None
