"""Which family a value belongs to. A library's module here is imported only once a call is given one of its arrays."""

import sys
from typing import Any

import numpy as np

from polyevo.runtime.arrays.families import NUMPY, DLPackFamily, Family


def family_of(value: Any) -> Family | None:
    """None for what is not an array."""
    if isinstance(value, np.ndarray):
        return NUMPY
    if _is_a(value, "torch", "Tensor"):
        if value.is_cuda:
            from polyevo.runtime.cuda.pytorch import torch_family

            return torch_family(value.get_device())
        from polyevo.runtime.arrays.pytorch import TORCH

        return TORCH
    if _is_a(value, "cupy", "ndarray"):
        from polyevo.runtime.cuda.cupy_arrays import cupy_family

        return cupy_family(value.device.id)
    if _is_a(value, "pycuda.gpuarray", "GPUArray"):
        from polyevo.runtime.cuda.pycuda_arrays import family_of_gpuarray

        return family_of_gpuarray(value)
    return DLPackFamily(value) if hasattr(type(value), "__dlpack__") else None


def _is_a(value: object, module: str, name: str) -> bool:
    """Without importing the module: if it has not been, no value is of its types."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
