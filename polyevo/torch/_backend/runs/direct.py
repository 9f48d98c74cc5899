"""A region's kernel as a function of addresses, which checks nothing."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyevo._kernel.opening.heat import Warming
from polyevo.runtime.executable import CpuExecutable
from polyevo.torch._backend.kernels import RegionKernel

_REMEMBERED_SHAPES = 1024


class DirectCall(NamedTuple):
    executable: CpuExecutable  # takes the inputs that `Lowered.in_place` lists, the cells, and then the outputs
    cells: Sequence[Any]  # hold its numbers
    warming: Warming | None  # to be told of each call, where a binary of its own may follow
    inputs: Sequence[Any]  # the shape and the strides of each of the region's
    outputs: Sequence[Any]


class DirectKernel:
    def __init__(self, region_kernel: RegionKernel) -> None:
        self._lowered, self._kernel = region_kernel.lowered, region_kernel.kernel
        self._example, _ = self._lowered.example_request()
        self._known: tuple[object, dict[tuple[int, ...], DirectCall | None]] = None, {}

    @property
    def edition(self) -> object:
        """Another object whenever the kernel has other binaries for its calls."""
        return self._kernel._warm

    def at(self, symbols: tuple[int, ...]) -> DirectCall | None:
        """None for sizes that need an ordinary call."""
        edition, calls = self._known
        if edition is not self.edition or len(calls) >= _REMEMBERED_SHAPES:
            edition, calls = self._known = self.edition, {}
        if symbols not in calls:
            calls[symbols] = self._prepared(symbols)
        return calls[symbols]

    def _prepared(self, symbols: tuple[int, ...]) -> DirectCall | None:
        if (numbers := self._lowered.numbers_at(*symbols)) is None:
            return None
        count, workload = len(numbers.parameters), self._example
        scalars = list(zip(self._kernel._program.parameters[count:], numbers.scalars, strict=True))
        if symbols:
            shapes = tuple(tuple(shape) for shape in numbers.parameters if shape)
            workload = replace(workload, shapes=shapes, constants=tuple(n for each, n in scalars if each.is_constant))
        executable = self._kernel._executable_for(workload, None)
        cells = [np.ctypeslib.as_ctypes_type(each.dtype.numpy)(n) for each, n in scalars if not each.is_constant]
        warming = executable if isinstance(executable, Warming) else None
        executable = warming.inner if warming else executable
        is_carried = any(executable.sized.tensors[name].carried for name in executable.sized.outputs)
        if is_carried or not isinstance(executable, CpuExecutable):
            return None
        return DirectCall(executable, cells, warming, self._lowered.input_layouts(*symbols), numbers.outputs)


_direct: weakref.WeakKeyDictionary[RegionKernel, DirectKernel] = weakref.WeakKeyDictionary()


def direct_kernel(kernel: RegionKernel) -> DirectKernel:
    """For one that works in place. Equal regions share it, and so prepare each new shape once."""
    return _direct.get(kernel) or _direct.setdefault(kernel, DirectKernel(kernel))
