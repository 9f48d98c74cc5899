"""A call on a GPU: in place on the caller's stream, or else copied in and out."""

import atexit
import contextlib
import ctypes
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from polyevo._core.errors import BoundsError, LateBoundsError
from polyevo._core.notices import warn
from polyevo._core.settings import settings
from polyevo.dsl.sized import SizedProgram, Tensor
from polyevo.polyhedral.generated import CUDA_ALIGNMENT, Generated
from polyevo.runtime.arrays.families import Family
from polyevo.runtime.arrays.strides import Array, bytes_of, is_dense
from polyevo.runtime.building.library import Fault
from polyevo.runtime.cuda import driver
from polyevo.runtime.cuda.arrays import GpuFamily, GpuView, gpu_view
from polyevo.runtime.cuda.copies import copy_on_gpu
from polyevo.runtime.cuda.faults import Record, borrow_record, return_record
from polyevo.runtime.cuda.gpu import LocalGpu, open_gpu
from polyevo.runtime.cuda.module import Module, load_module
from polyevo.runtime.cuda.nvrtc import Cubin
from polyevo.runtime.cuda.parameters import bits_of
from polyevo.runtime.executable import Caller, Executable
from polyevo.runtime.undo import ArgumentMemory, Undo, undo_for

_EARLIER = "in an earlier call, or a replay of a captured graph, "
_LOOK_BYTES, _LOOK_FACTOR = 1 << 24, 64  # a look at the subscripts waits for the stream, and brings them to the host


def load_on_gpu(sized: SizedProgram, generated: Generated, cubin: Cubin, ordinal: int) -> Executable:
    gpu = open_gpu(ordinal)
    module = load_module(gpu, generated, cubin.image, len(sized.inputs) + len(sized.outputs))
    return GpuExecutable(sized, generated, gpu, module)


@dataclass(frozen=True)
class GpuExecutable(Executable):
    gpu: LocalGpu
    module: Module
    late_records: list[Record] = field(default_factory=list)  # one for all its sizes, once a call has not waited
    defers_checks: bool = False

    def at(self, sized: SizedProgram, sizes: Sequence[int]) -> Self:
        generated = self.generated.at(sizes)
        return replace(self, sized=sized, generated=generated, module=self.module.at(generated))

    def deferring_checks(self) -> Self:
        return replace(self, defers_checks=True)

    def _compute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Fault | None:
        tensors = [self.sized.tensors[name] for name in (*self.sized.inputs, *self.sized.outputs)]
        with self.gpu.current() as cuda, contextlib.ExitStack() as stack:

            def allocate(size: int) -> int:
                if not size:
                    return 0
                stack.callback((memory := cuda.mem_alloc(size)).free)
                return int(memory)

            addresses, values = [], []
            for position, (tensor, array) in enumerate(zip(tensors, (*inputs, *outputs), strict=True)):
                is_input = position < len(inputs)
                is_value = is_input and array.ndim == 0
                addresses.append(0 if is_value else allocate(array.nbytes))
                values.append(bits_of(array) if is_value else 0)
                if addresses[-1] and (is_input or tensor.carried):
                    cuda.memcpy_htod(addresses[-1], bytes_of(array, tensor.layout))
            record, workspace = borrow_record(self.gpu), allocate(self.generated.workspace_bytes)
            self.module.launch(self.module.parameters.words(addresses, values, workspace, record.address))
            driver.call("cuStreamSynchronize", 0)
            if fault := return_record(self.gpu, record):
                return fault
            for tensor, array, address in zip(tensors[len(inputs) :], outputs, addresses[len(inputs) :], strict=True):
                if address:
                    cuda.memcpy_dtoh(bytes_of(array, tensor.layout), address)
        return None

    def run(self, inputs: Sequence[Array], outputs: Mapping[str, Array], family: Family) -> bool:
        if not isinstance(family, GpuFamily):
            return super().run(inputs, outputs, family)
        sized, stream = self.sized, family.stream()
        with self.gpu.current(), contextlib.ExitStack() as stack:

            def aside(view: Array, tensor: Tensor, is_read: bool) -> Array:
                address, token = family.borrow(view.nbytes, stream)
                stack.callback(family.give_back, token, stream)
                stored = gpu_view(token, address, tuple(view.shape[axis] for axis in tensor.layout), None, view.dtype)
                dense = stored.transpose(tuple(map(tensor.layout.index, range(view.ndim))))
                if is_read:
                    copy_on_gpu(self.gpu, dense, view, stream)
                return dense

            sources = []
            for name, view in zip(sized.inputs, inputs, strict=True):
                if not isinstance(view, GpuView):
                    sources.append(np.array(view, view.dtype.newbyteorder("=")) if not view.dtype.isnative else view)
                else:
                    sources.append(view if _fits(view, sized.tensors[name]) else aside(view, sized.tensors[name], True))
            results, targets = [outputs[name] for name in sized.outputs], []
            for name, view in zip(sized.outputs, results, strict=True):
                tensor = sized.tensors[name]
                is_usable = _fits(view, tensor) and not any(np.may_share_memory(view, source) for source in sources)
                targets.append(view if is_usable else aside(view, tensor, tensor.carried is not None))

            on_host = [position for position, view in enumerate(sources) if not isinstance(view, GpuView)]
            self._caller(family, on_host)([view.ctypes.data for view in (*sources, *targets)])
            for result, target in zip(results, targets, strict=True):
                if target is not result:
                    copy_on_gpu(self.gpu, result, target, stream)
        return all(used is given for used, given in zip((*sources, *targets), (*inputs, *results), strict=True))

    def caller(self, family: Family, on_host: Collection[int]) -> Caller | None:
        return self._caller(family, on_host) if isinstance(family, GpuFamily) else None

    def _caller(self, family: GpuFamily, on_host: Collection[int]) -> Caller:
        sized, context, size = self.sized, self.gpu.context, self.generated.workspace_bytes
        scalars = [(position, sized.tensors[sized.inputs[position]].dtype.itemsize) for position in on_host]
        zeros = [0] * (len(sized.inputs) + len(sized.outputs))
        waits = bool(self.generated.checks) and not (self.defers_checks or settings().defers_checks)
        launch, stream_of, get_context = self._launcher(waits), family.stream, driver.api().cuCtxGetCurrent

        def call(addresses: list[int]) -> None:
            status, current = get_context()
            if status or int(current) != context:
                with self.gpu.current():
                    return call(addresses)
            values = zeros.copy() if scalars else zeros
            for position, itemsize in scalars:
                values[position] = int.from_bytes(ctypes.string_at(addresses[position], itemsize), "little")
                addresses[position] = 0
            stream = stream_of()
            if not size:
                return launch(addresses, values, 0, stream)
            workspace, token = family.borrow(size, stream)
            try:
                return launch(addresses, values, workspace, stream)
            finally:
                family.give_back(token, stream)

        return partial(self._call_or_undo, call, family, self._undo) if waits and self._undo else call

    @cached_property
    def _undo(self) -> Undo | None:
        return undo_for(self.sized, self.generated.checks, _LOOK_BYTES, _LOOK_FACTOR)

    def _call_or_undo(self, call: Caller, family: GpuFamily, undo: Undo, addresses: list[int]) -> None:
        def elements(block: ArgumentMemory, address: int | None = None) -> Array:
            return gpu_view(None, address or addresses[block.position], (block.count,), None, block.dtype.numpy)

        stream, saved = family.stream(), []
        with self.gpu.current(), contextlib.ExitStack() as stack:
            if not driver.is_capturing(stream) and undo.is_needed(lambda block: family.on_host(elements(block))):
                for block in undo.carried:
                    address, token = family.borrow(block.size, stream)
                    stack.callback(family.give_back, token, stream)
                    saved.append((elements(block), elements(block, address)))
            for output, copy in saved:
                copy_on_gpu(self.gpu, copy, output, stream)
            try:
                call(addresses)
            except BoundsError:
                for output, copy in saved:
                    copy_on_gpu(self.gpu, output, copy, stream)
                raise

    def _launcher(self, waits: bool) -> Callable[[list[int], list[int], int, int], None]:
        launch_on, words = self.module.launch_on, self.module.parameters.words

        def launch(addresses: list[int], values: list[int], workspace: int, stream: int) -> None:
            launch_on(words(addresses, values, workspace, 0), stream)

        def launch_and_check(addresses: list[int], values: list[int], workspace: int, stream: int) -> None:
            is_captured = driver.is_capturing(stream)
            if is_captured or not waits:
                if not is_captured:
                    self._raise_late_fault(stream)
                return launch_on(words(addresses, values, workspace, self._late_record().address), stream)
            record = borrow_record(self.gpu)
            launch_on(words(addresses, values, workspace, record.address), stream)
            driver.call("cuStreamSynchronize", stream)
            if fault := return_record(self.gpu, record):
                raise self.bounds_error(fault)
            return self._raise_late_fault(stream)

        return launch_and_check if self.generated.checks else launch

    def _late_record(self) -> Record:
        """Its fault is raised by the first call outside a capture that finds it there, or else shown at exit."""
        if not self.late_records:
            self.late_records.append(record := borrow_record(self.gpu))
            atexit.register(self._report_at_exit, record)
        return self.late_records[0]

    def _raise_late_fault(self, stream: int) -> None:
        for record in self.late_records:
            if record.is_written:
                driver.call("cuStreamSynchronize", stream)  # for the rest of it
                if fault := record.take_fault():
                    raise self._late_error(fault)

    def _report_at_exit(self, record: Record) -> None:
        if fault := record.take_fault():
            warn(str(self._late_error(fault)))

    def _late_error(self, fault: Fault) -> LateBoundsError:
        """With open sizes, the call at fault may have had another extent than this one."""
        message = str(self.bounds_error(fault, _EARLIER))
        return LateBoundsError(
            re.sub(r", whose extent is \d+", "", message, count=1) if self.generated.sizes else message
        )


def _fits(view: Array, tensor: Tensor) -> bool:
    return view.size == 0 or (
        is_dense(view, tensor.layout) and view.ctypes.data % (CUDA_ALIGNMENT if view.ndim else view.itemsize) == 0
    )
