"""The stand-in's GPUs. The host cannot touch their memory, and work runs as late as CUDA allows: when it is awaited."""

import contextlib
import ctypes
import math
import mmap
import struct
from dataclasses import dataclass, field

from polyevo._core.errors import SimulationError
from polyevo._core.settings import settings
from polyevo.runtime.building.cache import DiskCache
from polyevo.runtime.cuda.simulator.build import build_machine
from polyevo.runtime.cuda.simulator.machine import MemoryRegion, run_launch

MEMORY_BYTES = 1 << 30
INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 3, 201, 400
ILLEGAL_ADDRESS, NOT_SUPPORTED, CAPTURE_UNSUPPORTED = 700, 801, 900

_libc = ctypes.CDLL(None)


class Refusal(Exception):
    """Its argument is the driver's status."""


def require(condition, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status)


def disk():
    return DiskCache(settings().cache_dir)


class Context:
    """Addresses are never used twice, so a kernel that touches freed memory faults."""

    def __init__(self, ordinal):
        self.ordinal = ordinal
        self._pages = mmap.mmap(-1, MEMORY_BYTES, flags=mmap.MAP_PRIVATE)
        self.start = self._next = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        self._protect(0)
        self.allocations = {}  # sizes by address
        self.fault = ""
        self.milliseconds = 0.0
        self.default_stream = Stream(self, is_blocking=True)
        self.streams = [self.default_stream]

    def allocate(self, size):
        require(size)
        require(self._next + size <= self.start + MEMORY_BYTES, OUT_OF_MEMORY)
        address, self._next = self._next, self._next + (size // 256 + 2) * 256
        self.allocations[address] = size
        with self._opened():
            ctypes.memset(address, 0xFF, size)
        return address

    def holds(self, address):
        return 0 <= address - self.start < MEMORY_BYTES

    def require_inside(self, address, size):
        require(any(start <= address and address + size <= start + n for start, n in self.allocations.items()))

    def move(self, to, source, size):
        with self._opened():
            ctypes.memmove(to, source, size)

    def run(self, twin, launch, words):
        regions = [
            MemoryRegion(b"an allocation", start, size, None, True)
            for start, size in self.allocations.items()
            if any(start <= word <= start + size for word in words)
        ]
        try:
            with self._opened():
                parameters = struct.pack(f"{len(words)}Q", *words)
                run_launch(build_machine(disk()), twin, launch, parameters, regions, False, 0xFF)
        except SimulationError as error:
            self.fault = str(error)
        self.milliseconds += 0.3 + 1e-5 * math.prod(launch.grid + launch.block)

    def synchronize(self, only_blocking=False):
        for stream in self.streams:
            if stream.is_blocking or not only_blocking:
                stream.flush()
        require(not self.fault, ILLEGAL_ADDRESS)

    @contextlib.contextmanager
    def _opened(self):
        self._protect(mmap.PROT_READ | mmap.PROT_WRITE)
        try:
            yield
        finally:
            self._protect(0)

    def _protect(self, access):
        assert _libc.mprotect(ctypes.c_void_p(self.start), ctypes.c_size_t(MEMORY_BYTES), access) == 0


@dataclass(eq=False)
class Stream:
    context: Context
    is_blocking: bool  # it takes turns with the default stream
    queue: list = field(default_factory=list)
    captured: list | None = None
    is_strict: bool = False  # its capture forbids unsafe calls

    def put(self, work):
        if self.captured is not None:
            self.captured.append(work)
            return
        default = self.context.default_stream
        for other in self.context.streams:
            if other is not self and self.is_blocking and other.is_blocking and default in (self, other):
                other.flush()
        self.queue.append(work)

    def flush(self):
        while self.queue:
            work = self.queue.pop(0)
            if not self.context.fault:
                work()

    def synchronize(self):
        require(self.captured is None, CAPTURE_UNSUPPORTED)
        self.flush()
        require(not self.context.fault, ILLEGAL_ADDRESS)
