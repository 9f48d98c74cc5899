"""Runs an exported launcher with no GPU: its calls of CUDA go to the simulator, which runs the same kernels."""

import ctypes
import shutil
import sys

import numpy as np
import pytest

from polyevo._core.settings import settings
from polyevo.polyhedral.generated import Launch
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.simulator.build import build_machine, build_twin
from polyevo.runtime.cuda.simulator.machine import Allocation, run_launch
from tests.api.programs import run

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc") or sys.platform != "linux", reason="needs nvcc, on Linux")

_HOST_RUNTIME = """
#include <cuda_runtime.h>
#include <string.h>
extern "C" { void *(*allocate)(size_t); void (*launch)(const void *, dim3 *, dim3 *, void **, size_t); int blocks; }
#define cudaMallocAsync(to, bytes, stream) (blocks++, *(to) = allocate(bytes), cudaSuccess)
#define cudaFreeAsync(block, stream) (blocks--, cudaSuccess)
#define cudaMemsetAsync(to, value, bytes, stream) (memset(to, value, bytes), cudaSuccess)
#define cudaMemcpyAsync(to, from, bytes, kind, stream) (memcpy(to, from, bytes), cudaSuccess)
#define cudaStreamSynchronize(stream) cudaSuccess
#define cudaFuncSetAttribute(kernel, attribute, value) cudaSuccess
static cudaError_t simulated(const void *kernel, dim3 grid, dim3 block, void **parameters, size_t shared, void *) {
  launch(kernel, &grid, &block, parameters, shared);
  return cudaSuccess;
}
#define cudaLaunchKernel simulated
"""
_STRICT = "-Werror", "all-warnings", "-Xcompiler", "-fPIC,-Wall,-Wextra,-Werror"
_EXTENTS, _WORDS = ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.POINTER(ctypes.c_uint64))


class SimulatedLauncher:
    """Takes integers, and arrays, which it copies in and out. `ran` has the variant of each launch of the last call."""

    def __init__(self, source, function, variants):
        disk = DiskCache(settings().cache_dir)
        self._machine, self._memories, self.ran = build_machine(disk), [], []
        self._twins = [build_twin(each.source, disk) for each in variants]
        launches = [(number, launch) for number, each in enumerate(variants) for launch in each.launches]
        table = ", ".join(f"(const void *){function}_{number}_{launch.kernel}" for number, launch in launches)
        text = f'{_HOST_RUNTIME}#include "{source.name}"\nextern "C" {{ const void *kernels[] = {{{table}}}; }}\n'
        source.with_name("host.cu").write_text(text)
        run(["nvcc", "-std=c++17", "-arch=sm_90", "-shared", *_STRICT, "host.cu", "-o", "host.so"], cwd=source.parent)
        self._library = ctypes.CDLL(str(source.with_name("host.so")))
        self._function = self._library[function]
        self._launches = dict(zip((ctypes.c_void_p * len(launches)).in_dll(self._library, "kernels"), launches))  # noqa: B905
        self._callbacks = {
            "allocate": ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(self._allocate),
            "launch": ctypes.CFUNCTYPE(None, ctypes.c_void_p, _EXTENTS, _EXTENTS, _WORDS, ctypes.c_size_t)(self._run),
        }
        for name, callback in self._callbacks.items():
            ctypes.c_void_p.in_dll(self._library, name).value = ctypes.cast(callback, ctypes.c_void_p).value

    def __call__(self, *arguments, misalignment=0):
        self._memories, self.ran = [], []
        words = [
            self._allocate(each.nbytes) + misalignment if isinstance(each, np.ndarray) else each for each in arguments
        ]
        pairs = list(zip((each for each in arguments if isinstance(each, np.ndarray)), self._memories, strict=True))
        for array, memory in pairs:
            memory.bytes[:] = array.reshape(-1).view(np.uint8)
        status = self._function(*map(ctypes.c_int64, words), None)
        for array, memory in pairs:
            array.reshape(-1).view(np.uint8)[:] = memory.bytes
        assert ctypes.c_int.in_dll(self._library, "blocks").value == 0, "its workspace was not freed"
        return status

    def _allocate(self, size):
        self._memories.append(memory := Allocation("memory", size, 16, is_writable=True, is_watched=False))
        memory.bytes.fill(0xFF)
        return memory.address

    def _run(self, kernel, grid, block, parameters, shared):
        variant, known = self._launches[kernel]
        packed = np.uint64([parameters[at][0] for at in range(len(known.parameters))]).tobytes()
        asked = Launch(known.kernel, tuple(grid[:3]), tuple(block[:3]), shared, ())
        regions = [each.region for each in self._memories]
        run_launch(self._machine, self._twins[variant], asked, packed, regions, False, 0xFF)
        self.ran.append(variant)
