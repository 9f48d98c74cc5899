"""What the benchmarks compare with that is written in C++: the yardstick, and the machine's peaks."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from polyevo._core.dtypes import DType
from polyevo.runtime.arrays.pytorch import TORCH

_FLAGS = "-std=c++17 -O2 -march=native -fno-math-errno -ffp-contract=fast -fopenmp -shared -fPIC"
_PEAK_SECONDS = 0.15


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name(f"{name}.cc"), Path(folder, f"{name}.so")
        compiler = shlex.split(os.environ.get("CXX", "g++"))
        subprocess.run([*compiler, *_FLAGS.split(), source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def yardstick(name: str, output_shapes: Sequence[torch.Size]) -> Callable[..., list[torch.Tensor]]:
    """One of the suite's kernels, allocating its outputs as polyevo does, so that only the code differs."""
    entry = _library("yardstick")[name]
    allocators = [TORCH.allocator(tuple(shape), DType.FLOAT32) for shape in output_shapes]

    def call(*inputs: torch.Tensor) -> list[torch.Tensor]:
        outputs = [allocate() for allocate in allocators]
        pointers = [tensor.data_ptr() for tensor in (*inputs, *outputs)]
        entry((ctypes.c_void_p * len(pointers))(*pointers))
        return outputs

    return call


def arithmetic_peak() -> float:
    """float32 operations a second, on all threads; a multiply-add counts as two."""
    return _best_rate(_library("peaks").multiply_add)


def bandwidth_peak(footprint: int) -> float:
    """Bytes a second when reading this many over and over, so from whichever cache holds them."""
    data = torch.ones(max(footprint // 4, 1 << 12))
    return _best_rate(_library("peaks").read_all, ctypes.c_void_p(data.data_ptr()), ctypes.c_int64(data.numel()))


def _best_rate(entry: Callable[..., float], *arguments: object) -> float:
    entry.restype = ctypes.c_double  # type: ignore[attr-defined]
    best, end = 0.0, time.perf_counter() + _PEAK_SECONDS
    while (start := time.perf_counter()) < end:
        work = entry(*arguments)
        best = max(best, work / (time.perf_counter() - start))
    return best
