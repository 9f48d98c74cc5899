"""A built kernel, loaded into this process and called on raw addresses."""

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from polyevo._core.errors import ToolchainError

ENTRY = "polyevo_kernel"
_OUT_OF_BOUNDS = 1

FaultRecord = ctypes.c_int64 * 2


@dataclass(frozen=True)
class Fault:
    """A bounds check that failed."""

    check: int  # its position in `Generated.checks`
    value: int  # the subscript


class Library:
    """The library at `path`, which may be deleted afterwards.

    The dynamic loader knows libraries by their path, so one process must never load two from the same one.
    """

    def __init__(self, path: str | Path) -> None:
        try:
            # It takes the packed addresses, the number of threads and a FaultRecord. ctypes releases the GIL.
            self.entry = ctypes.CDLL(str(Path(path).absolute()))[ENTRY]
        except (OSError, AttributeError) as error:
            raise ToolchainError(f"A kernel that was built here cannot be loaded: {error}") from None

    def run(self, addresses: Sequence[int], threads: int) -> Fault | None:
        """Call the kernel on its inputs, then its outputs. Nothing is checked."""
        record = FaultRecord()
        status = self.entry(struct.pack(f"{len(addresses)}P", *addresses), threads, record)
        return fault_of(status, record) if status else None


def fault_of(status: int, record: "ctypes.Array[ctypes.c_int64]") -> Fault:
    """What a status other than 0 means. Raises MemoryError where the kernel could not get its workspace."""
    if status == _OUT_OF_BOUNDS:
        return Fault(record[0], record[1])
    raise MemoryError("there is too little memory for the kernel's temporaries")
