"""A built kernel together with the program that gives its arguments their meaning."""

import ctypes
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np

from polyevo._core.errors import BoundsError
from polyevo.dsl.sized import SizedProgram
from polyevo.polyhedral.generated import Generated
from polyevo.runtime import threads
from polyevo.runtime.arrays.families import Family
from polyevo.runtime.arrays.strides import Array, as_dense, is_dense
from polyevo.runtime.building.library import Fault, FaultRecord, Library, fault_of
from polyevo.runtime.frozen import KeptBlock, keeping
from polyevo.runtime.undo import ArgumentMemory, Undo, undo_for

Caller = Callable[[list[int]], None]  # uses up the addresses of the inputs and the outputs, and checks nothing

_Memory = ctypes.c_char * sys.maxsize  # one type for all sizes, since ctypes makes each anew
_LOOK_BYTES, _LOOK_FACTOR = 1 << 16, 2  # a look at the subscripts is two calls of NumPy, each a pass over them


@dataclass(frozen=True)
class Executable(ABC):
    sized: SizedProgram  # in the caller's own names and lines, which the generated text does not know
    generated: Generated

    @abstractmethod
    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Fault | None:
        """On dense arrays in the host's memory, of which no output overlaps another array.

        After a fault, an output that a reduction starts from is as it was.
        """

    def at(self, sized: SizedProgram, sizes: Sequence[int]) -> Self:
        """Of one that was built for open sizes: the same binary, for a call with these values of them."""
        return replace(self, sized=sized, generated=self.generated.at(sizes))

    def deferring_checks(self) -> Self:
        """One whose calls leave a bad index for a later call to report, where they would otherwise wait for a GPU."""
        return self

    def caller(self, family: Family, on_host: Collection[int]) -> Caller | None:
        """For warm calls, where it has a way. `on_host` has the positions of the inputs in the host's memory."""
        return None

    def run(self, inputs: Sequence[Array], outputs: Mapping[str, Array], family: Family) -> bool:
        """Compute into `outputs`, copying what the kernel cannot use as it is. True if nothing needed a copy.

        Types, shapes and devices must have been checked.
        """
        tensors = self.sized.tensors
        sources = [as_dense(array, tensors[name].layout) for name, array in zip(self.sized.inputs, inputs, strict=True)]
        results = [outputs[name] for name in self.sized.outputs]
        targets = [self._target(name, outputs[name], sources) for name in self.sized.outputs]
        if fault := self._compute(sources, targets):
            raise self.bounds_error(fault)
        for result, target in zip(results, targets, strict=True):
            if target is not result:
                np.copyto(result, target)
        return all(used is given for used, given in zip((*sources, *targets), (*inputs, *results), strict=True))

    def _target(self, name: str, output: Array, sources: Sequence[Array]) -> Array:
        """Where the kernel writes an output: in place, or aside if it is strided or overlaps an input."""
        tensor = self.sized.tensors[name]
        if is_dense(output, tensor.layout) and not any(np.may_share_memory(output, source) for source in sources):
            return output
        dtype = tensor.dtype.numpy
        return np.array(output, dtype, order="C") if tensor.carried else np.empty(tensor.shape, dtype)

    def bounds_error(self, fault: Fault, when: str = "") -> BoundsError:
        check = self.generated.checks[fault.check]
        name = list(self.sized.tensors)[check.tensor]
        at = self.sized.statements[check.statement].position
        message = (
            f"{at.filename or '<source>'}:{at.line}: {when}the subscript {fault.value} is out of bounds for dimension "
            f"{check.dimension} of `{name}`, whose extent is {check.extent}"
        )
        return BoundsError(f"{message}\n    {at.text.strip()}" if at.text else message)


@dataclass(frozen=True)
class CpuExecutable(Executable):
    library: Library
    threads: int

    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Fault | None:
        block = KeptBlock()
        return self._run_or_undo([array.ctypes.data for array in (*inputs, *outputs)], block.slot)

    @cached_property
    def _undo(self) -> Undo | None:
        return undo_for(self.sized, self.generated.checks, _LOOK_BYTES, _LOOK_FACTOR)

    @cached_property
    def _sizes(self) -> "ctypes.Array[ctypes.c_int64]":
        return (ctypes.c_int64 * len(self.generated.sizes))(*self.generated.sizes)

    @property
    def sizes_argument(self) -> list[int]:
        """The last address of a call, where sizes are open."""
        return [ctypes.addressof(self._sizes)] if self.generated.sizes else []

    @property
    def frozen_inputs(self) -> list[int]:
        return [at for at, name in enumerate(self.sized.inputs) if self.sized.tensors[name].is_frozen]

    def _run_or_undo(self, addresses: list[int], *slot: int) -> Fault | None:
        def elements(block: ArgumentMemory) -> Array:
            memory = _Memory.from_address(addresses[block.position])
            return np.frombuffer(memoryview(memory), block.dtype.numpy, block.count)

        undo = self._undo
        saved = [(block, elements(block).copy()) for block in undo.carried] if undo and undo.is_needed(elements) else []
        if fault := self.library.run(
            [*addresses, *self.sizes_argument, *slot], 1 if threads.is_forked else self.threads
        ):
            for block, copy in saved:
                elements(block)[:] = copy
        return fault

    def caller(self, family: Family, on_host: Collection[int]) -> Caller:
        entry, count = self.library.entry, self.threads
        last = self.sizes_argument
        pack = _packer(len(self.sized.inputs) + len(self.sized.outputs) + len(last))

        def call_or_undo(addresses: list[int], *slot: int) -> None:
            if fault := self._run_or_undo(addresses, *slot):
                raise self.bounds_error(fault)

        if layout := self.generated.kept:
            return keeping(call_or_undo, layout, self.frozen_inputs)

        def call(addresses: list[int]) -> None:
            record = FaultRecord()
            addresses += last
            if status := entry(pack(*addresses), 1 if threads.is_forked else count, record):
                raise self.bounds_error(fault_of(status, record))

        # A kernel without checks reports nothing, so all its calls can share one record that is never read.
        unread = FaultRecord()
        reference = ctypes.byref(unread)

        def call_without_checks(addresses: list[int]) -> None:
            addresses += last
            if status := entry(pack(*addresses), 1 if threads.is_forked else count, reference):
                raise self.bounds_error(fault_of(status, unread))

        return call_or_undo if self._undo else call if self.generated.checks else call_without_checks


@cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}P").pack
