"""A built kernel, loaded into this process for as long as something can call it."""

import _ctypes
import contextlib
import ctypes
import os
import struct
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polyevo._core.errors import ToolchainError
from polyevo.runtime.building.workspace import share_spare

ENTRY = "polyevo_kernel"
_OUT_OF_BOUNDS = 1
_MAPPINGS_PER_LIBRARY = 8  # at most, while it is being loaded
_MAPPING_LIMIT = Path("/proc/sys/vm/max_map_count")

FaultRecord = ctypes.c_int64 * 2
_Entry = ctypes.CFUNCTYPE(ctypes.c_int)

# OpenMP's threads outlive a call, in its runtime's code. So the first library to need each runtime keeps it loaded.
_openmp_holders: dict[int, ctypes.CDLL] = {}


@dataclass(frozen=True)
class Fault:
    """A bounds check that failed."""

    check: int  # its position in `Generated.checks`
    value: int  # the subscript


class Library:
    """The kernel at `path`. It is unloaded once this object and its `entry` are gone, and so never during a call."""

    def __init__(self, path: str | Path) -> None:
        library = open_library(path)
        if (address := _address_of(library, ENTRY)) is None:
            raise ToolchainError(f"A library that was built here cannot be loaded: it has no function {ENTRY}")
        share_spare(library)
        # It takes the packed addresses, the number of threads and a FaultRecord. ctypes releases the GIL.
        # The function that `library[ENTRY]` gives refers to itself, and would wait for the garbage collector.
        entry: Any = _Entry(address)
        entry.library = library
        self.entry = entry

    def run(self, addresses: Sequence[int], threads: int) -> Fault | None:
        """Call the kernel on its inputs, then its outputs. Nothing is checked."""
        record = FaultRecord()
        status = self.entry(struct.pack(f"{len(addresses)}P", *addresses), threads, record)
        return fault_of(status, record) if status else None


def open_library(path: str | Path) -> ctypes.CDLL:
    """It stays loaded while the result is held. The file may be deleted afterwards.

    The dynamic loader knows libraries by their path, so one process must never hold two from the same one.
    """
    try:
        library = ctypes.CDLL(str(Path(path).absolute()))
    except OSError as error:
        raise ToolchainError(f"A library that was built here cannot be loaded: {_cause(error, Path(path))}") from None
    weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False  # a daemon thread may be in it at exit
    if runtime := _address_of(library, "omp_get_thread_num"):
        _openmp_holders.setdefault(runtime, library)
    return library


def fault_of(status: int, record: "ctypes.Array[ctypes.c_int64]") -> Fault:
    """What a status other than 0 means. Raises MemoryError where the kernel could not get its workspace."""
    if status == _OUT_OF_BOUNDS:
        return Fault(record[0], record[1])
    raise MemoryError("there is too little memory for the kernel's temporaries")


def _address_of(library: ctypes.CDLL, name: str) -> int | None:
    """In the library, or in one that it needs."""
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(library, name))
    except ValueError:
        return None


def _cause(error: OSError, path: Path) -> str:
    """The loader says "failed to map segment" for three different causes."""
    words = str(error).removeprefix(f"{path.absolute()}: ")
    if "map segment" not in words and "allocate memory" not in words and "memory protections" not in words:
        return words
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        return f"{path.parent.parent} is mounted noexec. Set TMPDIR to a folder from which programs may run."
    with contextlib.suppress(OSError):
        limit = int(_MAPPING_LIMIT.read_text())
        with Path("/proc/self/maps").open("rb") as mappings:
            if sum(1 for _ in mappings) + _MAPPINGS_PER_LIBRARY > limit:
                return (
                    f"this process has all the {limit:,} memory mappings that vm.max_map_count allows. Each result of "
                    "compile() that is held takes five: hold fewer, or raise the limit."
                )
    return f"{words}. The process is out of memory, or a security policy forbids running code from {path.parent}."
