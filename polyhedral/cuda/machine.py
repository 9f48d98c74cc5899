"""What the optimizer knows of a GPU."""

from dataclasses import dataclass

from polyevo._core.records import Device

WARP = 32
MOST_THREADS = 1024  # in a block
MOST_BLOCKS = 2**31 - 1
RESIDENT_THREADS = 2048  # on a multiprocessor
RESIDENT_BLOCKS = 32
REGISTER_FILE = 65536
MOST_REGISTERS = 255  # for a thread
VECTOR_BYTES = 16
SECTOR_BYTES = 32
LINE_BYTES = 128

_SHARED_KILOBYTES = {80: 163, 87: 163, 90: 227, 100: 227, 103: 227}  # for a block; the others have 99


@dataclass(frozen=True)
class Gpu:
    architecture: int  # 90 for sm_90
    multiprocessors: int
    is_relaxed: bool = False  # whether the program allows instructions that lose digits

    @staticmethod
    def of(device: Device, is_relaxed: bool = False) -> "Gpu":
        return Gpu(int("".join(filter(str.isdigit, device.isa))), device.threads, is_relaxed)

    @property
    def shared_bytes(self) -> int:
        return _SHARED_KILOBYTES.get(self.architecture, 99) << 10


def registers_for(threads: int) -> int:
    """What each thread of a block may have. Each of the four schedulers has a quarter of the file for its warps."""
    return min(MOST_REGISTERS, REGISTER_FILE // round_up(threads, 4 * WARP) // 8 * 8)


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def power_of_two_above(number: int) -> int:
    """The least that is not smaller."""
    return 1 << (number - 1).bit_length()


def power_of_two_in(number: int, most: int) -> int:
    """The greatest that divides the number, up to `most`."""
    return min(number & -number, most) if number else most
