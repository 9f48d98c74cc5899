"""The workloads that this process keeps built, within one bound for all its kernels.

To evict one only drops references. Its library is unloaded when the last goes, which may be a user's `Compiled` or a
call on another thread. A later call takes it from the disk cache.
"""

import itertools
import weakref
from typing import Protocol

from polyevo._core.locks import compiler_lock
from polyevo._core.records import Device, Workload
from polyevo._kernel.compiled import Compiled, Owner
from polyevo._lookup.choice import Choice
from polyevo.dsl.program import Program

MAX_WORKLOADS = 1024  # each takes five of a process's 65,530 mappings

SlotKey = tuple[Workload, str, int | None]  # with its target and GPU

_clock = itertools.count()
_kernels: "weakref.WeakSet[SlotOwner]" = weakref.WeakSet()  # guarded by the compiler's lock


class Slot:
    """What serves one workload of a kernel. The server is asked about the workload for as long as this lives."""

    compiled: Compiled

    def __init__(self) -> None:
        self.last_used = next(_clock)

    def use(self) -> Compiled:
        self.last_used = next(_clock)
        return self.compiled

    def adopt(self, workload: Workload, device: Device, choice: Choice) -> None:
        """Build a result that was tuned since the lookup, and give it later calls. It runs on a background thread."""
        old = self.compiled
        self.compiled = Compiled(old._kernel, old._executable.sized, workload, old._target, choice)
        old._kernel._forget_launchers()


class SlotOwner(Owner, Protocol):
    _slots: dict[SlotKey, Slot]


def admit(kernel: SlotOwner, key: SlotKey, slot: Slot) -> None:
    """Within the compiler's lock."""
    if sum(len(each._slots) for each in _kernels) >= MAX_WORKLOADS:
        _evict()
    kernel._slots[key] = slot
    _kernels.add(kernel)


def forget_program(program: Program) -> None:
    """Make every copy of it look its workloads up anew."""
    with compiler_lock():
        for kernel in _kernels:
            if kernel._program.kernel_id == program.kernel_id:
                kernel._slots = {}
                kernel._forget_launchers()


def _evict() -> None:
    """The eighth that was used longest ago."""
    held = [(slot.last_used, kernel, key) for kernel in _kernels for key, slot in kernel._slots.items()]
    held.sort(key=lambda entry: entry[0])
    for _, kernel, key in held[: len(held) - MAX_WORKLOADS * 7 // 8]:
        del kernel._slots[key]
    # A launcher holds its library, and skips `Slot.use`. Without it, a workload's next call shows that it is in use.
    for kernel in _kernels:
        kernel._forget_launchers()
