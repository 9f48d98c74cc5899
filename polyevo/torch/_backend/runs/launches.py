"""Calls binaries one after another. All their arguments lie in one table, so next to no Python runs between them."""

import ctypes
import weakref
from array import array
from collections.abc import Sequence
from contextlib import nullcontext
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple

import torch

from polyevo.runtime import threads
from polyevo.runtime.building.library import FaultRecord, fault_of
from polyevo.runtime.frozen import KeptBlock, Stamp, kept_block
from polyevo.runtime.torch_private import is_profiling
from polyevo.torch._backend.runs.direct import DirectCall

_WORD = 8  # bytes


class _Launch(NamedTuple):
    entry: Any
    offset: int  # of its arguments in the table, in bytes
    call: DirectCall
    frozen: dict[int, int]  # if it keeps anything: for each frozen argument, its position among the addresses
    slot: int  # the position in the table of the argument that leads to what it keeps


class Launches:
    """Each call comes with the positions of its tensors among the `count` addresses that `run` is given."""

    def __init__(self, calls: Sequence[tuple[DirectCall, Sequence[int]]], count: int) -> None:
        self._constants, self._steps, picked = list[int](), list[_Launch](), list[int]()

        def constants(addresses: Sequence[int]) -> range:
            first = count + len(self._constants)
            self._constants += addresses
            return range(first, first + len(addresses))

        for call, places in calls:
            executable, offset, inputs = call.executable, len(picked) * _WORD, len(places) - len(call.outputs)
            picked += [*places[:inputs], *constants([*map(ctypes.addressof, call.cells)]), *places[inputs:]]
            picked += constants([*executable.sizes_argument, 0])
            frozen = {at: places[at] for at in executable.frozen_inputs} if executable.generated.kept else {}
            self._steps.append(_Launch(executable.library.entry, offset, call, frozen, len(picked) - 1))
        self._pick = itemgetter(*picked)
        self._slots = [step.slot for step in self._steps if step.frozen]
        # The weights of the last call, and what was kept with them. That must still go when they do.
        self._last: tuple[object, list[weakref.ref[KeptBlock]]] = None, []

    def run(self, addresses: list[int], stamps: dict[int, Stamp | None]) -> None:
        """`stamps` are those of the frozen tensors, by their positions."""
        table = array("Q", self._pick(addresses + self._constants))
        weights = [stamp and stamp.token for stamp in stamps.values()], [addresses[at] for at in stamps]
        known, references = self._last
        blocks = [block for each in references if (block := each())] if weights == known else []
        if len(blocks) < len(self._slots) or is_profiling():
            references = self._step_by_step(table, addresses, stamps)
            self._last = None if None in weights[0] else weights, references
            return
        for slot, block in zip(self._slots, blocks, strict=True):
            table[slot] = block.slot
        self._launch(table, self._steps)

    def _step_by_step(
        self, table: "array[int]", addresses: list[int], stamps: dict[int, Stamp | None]
    ) -> list[weakref.ref[KeptBlock]]:
        references = []
        for step in self._steps:
            executable = step.call.executable
            with torch.profiler.record_function(executable.sized.name) if is_profiling() else nullcontext():
                if not step.frozen:
                    self._launch(table, [step])
                    continue
                given = {at: (addresses[place], stamps[place]) for at, place in step.frozen.items()}
                with kept_block(executable.generated.kept, given) as block:
                    table[step.slot] = block.slot
                    self._launch(table, [step])
                references.append(weakref.ref(block))
        return references

    def _launch(self, table: "array[int]", steps: Sequence[_Launch]) -> None:
        memory, record = ctypes.c_char.from_buffer(table), FaultRecord()
        for entry, offset, call, _, _ in steps:
            started = perf_counter()
            if status := entry(
                ctypes.byref(memory, offset), 1 if threads.is_forked else call.executable.threads, record
            ):
                raise call.executable.bounds_error(fault_of(status, record))
            if call.warming:
                call.warming.warm(1, perf_counter() - started)
