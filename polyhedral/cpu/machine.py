"""What the optimizer knows of a processor."""

from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo._core.records import Device

_VECTOR_UNITS = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "generic": (16, 16)}

# The smallest caches among current processors. They only steer defaults; the search finds the rest.
L1_BYTES = 32 << 10
L2_BYTES = 512 << 10
LINE_BYTES = 64

MATRIX_SIDE = 16  # the rows, lanes and steps that one of AMX's instructions takes


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    threads: int
    isa: str
    is_relaxed: bool = False  # whether the program admits instructions that flush subnormal numbers

    @staticmethod
    def of(device: Device, *, is_relaxed: bool = False) -> "Machine":
        isa = device.isa if device.isa in _VECTOR_UNITS else "generic"
        return Machine(*_VECTOR_UNITS[isa], device.threads, isa, is_relaxed)


def block_size(dtype: DType) -> int:
    """The side of the squares that are transposed in registers: they fill 128 bits, where the type allows."""
    return 2 if dtype.itemsize == 8 else 4
