"""The workloads that this process keeps built, within one bound for all its kernels.

To evict one only drops references. Its library is unloaded when the last goes, which may be a user's `Compiled` or a
call on another thread. A later call takes it from the disk cache.
"""

import itertools
import weakref
from typing import NamedTuple, Protocol

from polyevo._core.errors import ArgumentError, InternalError
from polyevo._core.forks import no_fork
from polyevo._core.locks import compiler_lock
from polyevo._core.notices import warn
from polyevo._core.records import Device, Workload
from polyevo._core.settings import settings
from polyevo._kernel.binaries import BinarySpec
from polyevo._kernel.compiled import Built, Compiled, Owner
from polyevo._kernel.ranged import CompiledForRanges, specs_for
from polyevo._lookup.choice import Choice
from polyevo._lookup.shipped import ShippedResults
from polyevo._lookup.source import Adopt
from polyevo.dsl.program import Program
from polyevo.dsl.sized import SizedProgram
from polyevo.dsl.workloads import workload_at
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.building.toolchain import CompileTimeout
from polyevo.runtime.targets import find_target

MAX_WORKLOADS = 1024  # each takes five of a process's 65,530 mappings

_clock = itertools.count()
_kernels: "weakref.WeakSet[SlotOwner]" = weakref.WeakSet()  # guarded by the compiler's lock


class SlotKey(NamedTuple):
    workload: Workload
    target: str
    gpu: int | None
    typical: tuple[int, ...] = ()  # of ranges that the kernel opened by itself


class SlotOwner(Owner, Protocol):
    _slots: dict[SlotKey, "Slot"]
    _shipped: ShippedResults | None

    def _uses_results_of(self, program: Program) -> bool: ...

    def _specialize(self, workload: Workload, typical: tuple[int, ...] = ()) -> SizedProgram: ...

    def _look_up(self, workload: Workload, device: Device, adopt: Adopt | None = None) -> Choice: ...

    def _forget_results(self) -> None: ...


class Slot:
    """What serves one workload of a kernel. The server is asked about the workload for as long as this lives.

    Making one looks its options up, and `fill` builds it. Both need the compiler's lock.
    """

    compiled: Built

    def __init__(self, kernel: SlotOwner, key: SlotKey) -> None:
        self._kernel, self._key = kernel, key
        self._target = find_target(key.target, key.gpu)
        self.last_used = next(_clock)
        self.serves_calls = True  # plain ones, besides those of `compiled` itself
        with no_fork():
            self._sized = kernel._specialize(key.workload, key.typical)
            self.choice = self._look_up()

    @property
    def specs(self) -> list[BinarySpec]:
        return specs_for(self._key.workload, self._target, self.choice, self._key.typical)

    @property
    def is_cached(self) -> bool:
        disk = DiskCache(settings().cache_dir)
        return all(spec.is_cached(disk) for spec in self.specs)

    @property
    def has_own_result(self) -> bool:
        """Whether it is tuned, and if its sizes are fixed, at exactly those."""
        return self.choice.origin == "tuned" and bool(self._key.workload.ranges or not self.choice.tuned_range)

    def fill(self) -> "Slot":
        """Build it, and give it to its kernel."""
        try:
            self.compiled = self._build(self.choice)
        except (InternalError, CompileTimeout) as error:
            if (origin := self.choice.origin) == "default":
                raise
            warn(f"{self._sized.name} uses the default options, since the {origin} ones do not build: {error}")
            self.compiled = self._build(Choice("default"))
        if sum(len(each._slots) for each in _kernels) >= MAX_WORKLOADS:
            _evict()
        self._kernel._slots[self._key] = self
        _kernels.add(self._kernel)
        return self

    def use(self) -> Built:
        self.last_used = next(_clock)
        return self.compiled

    def adopt(self, workload: Workload, device: Device, choice: Choice) -> None:
        """Build a result that was tuned since the lookup, and give it later calls. It runs on a background thread."""
        self.compiled, self.choice = self._build(choice), choice
        self._kernel._forget_calls()

    def _build(self, choice: Choice) -> Built:
        workload = self._key.workload
        if workload.ranges:
            return CompiledForRanges(self._kernel, self._sized, workload, self._target, choice, self._key.typical)
        return Compiled(self._kernel, self._sized, workload, self._target, choice)

    def _look_up(self) -> Choice:
        kernel, workload, device = self._kernel, self._key.workload, self._target.device
        if self._key.typical:  # such a range is too wide to tune, so it borrows from what is tuned near its plan
            try:
                planned = workload_at(kernel._program, workload, self._key.typical)
            except ArgumentError:
                return Choice("default")
            found = kernel._look_up(planned, device)
            return found if found.origin == "default" else Choice("nearest", found.values)
        return kernel._look_up(workload, device, self.adopt if self._target.mode in ("cpu", "gpu") else None)


def slot_for(kernel: SlotOwner, key: SlotKey) -> Slot:
    """Built, if it is not yet."""
    if (slot := kernel._slots.get(key)) is None:
        with compiler_lock():  # threads that race on one workload build it once
            slot = kernel._slots.get(key) or Slot(kernel, key).fill()
    return slot


def forget_program(program: Program) -> None:
    """Make every copy of it, and every kernel that it lends to, look its workloads up anew."""
    with compiler_lock():
        for kernel in _kernels:
            if kernel._uses_results_of(program):
                kernel._forget_results()


def _evict() -> None:
    """The eighth that was used longest ago."""
    held = [(slot.last_used, kernel, key) for kernel in _kernels for key, slot in kernel._slots.items()]
    held.sort(key=lambda entry: entry[0])
    for _, kernel, key in held[: len(held) - MAX_WORKLOADS * 7 // 8]:
        del kernel._slots[key]
    # A launcher holds its library, and skips `Slot.use`. Without it, a workload's next call shows that it is in use.
    for kernel in _kernels:
        kernel._forget_calls()
