"""A call of a kernel, as one step for each of its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from polyevo._core.records import Workload
from polyevo._kernel import Kernel
from polyevo.runtime.call.callee import SAVED_PROGRAMS
from polyevo.runtime.call.custom_operator import merged_arguments
from polyevo.torch._lowering.decomposing.recurrent import SOURCES
from polyevo.torch._lowering.rules.kernels import called
from polyevo.torch._lowering.symbols.values import is_symbolic


def _call(path: str, source: str, tensors: Sequence[Tensor], integers: Sequence[int], kinds: str) -> Any:
    """A kernel may check more of a call's sizes than its text does, as a gradient's does. Then those must be fixed."""
    kernel: Any = SAVED_PROGRAMS.kernel_at(path, source)
    if not isinstance(kernel, Kernel):  # it was compiled with options or for a target, which a copy would not have
        return NotImplemented
    program = kernel._program
    pairs = list(zip(program.parameters, merged_arguments(tensors, integers, kinds), strict=True))
    shapes = tuple(tuple(value.shape) for parameter, value in pairs if parameter.rank)
    constants = tuple(value for parameter, value in pairs if parameter.is_constant)
    if not is_symbolic([shapes, constants]):
        fixed = tuple(tuple(map(int, each)) for each in (*shapes, constants))
        kernel._check(Workload(program.canonical, fixed[:-1], fixed[-1]))
    elif source not in SOURCES and (type(kernel) is not Kernel or any(each.agreements for each in program.statements)):
        return NotImplemented
    return [called(path, source, tensors, integers, kinds, position) for position in range(len(program.outputs))]


KERNELS: dict[Any, Callable[..., Any]] = {torch.ops.polyevo.call.default: _call}
