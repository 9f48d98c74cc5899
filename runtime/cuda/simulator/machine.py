"""One launch on the simulated machine, whose structures are those of include/machine.h."""

import ctypes
import threading
from collections.abc import Callable, Sequence

import numpy as np

from polyevo._core.errors import SimulationError
from polyevo.polyhedral.generated import Launch
from polyevo.runtime.cuda.simulator.build import Twin

Observer = Callable[[int, int, int, int], None]  # of an access to shared memory: its site, thread, offset and bytes

_HISTORY_BYTES = 16
_OBSERVER = ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_uint, ctypes.c_size_t, ctypes.c_size_t)

_lock = threading.Lock()  # the machine's state is global


class MemoryRegion(ctypes.Structure):
    """Memory that kernels may use. All else is out of bounds."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("start", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("history", ctypes.c_void_p),
        ("is_writable", ctypes.c_bool),
    )


class _LaunchRecord(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("parameters", ctypes.c_char_p),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_size_t),
        ("regions", ctypes.POINTER(MemoryRegion)),
        ("region_count", ctypes.c_size_t),
        ("is_reversed", ctypes.c_bool),
        ("poison", ctypes.c_ubyte),
        ("observe", _OBSERVER),
        ("has_atomics", ctypes.c_bool),
        ("site", ctypes.c_size_t),
        ("complaint", ctypes.c_char * 400),
    )


class Allocation:
    """A region between margins, so that an overrun lands in no other. It has the alignment asked for, and no more."""

    _MARGIN = 1 << 16

    def __init__(self, name: str, size: int, alignment: int, *, is_writable: bool, is_watched: bool) -> None:
        whole = np.empty(size + 2 * self._MARGIN, np.uint8)
        start = self._MARGIN + (alignment - whole.ctypes.data) % (2 * alignment)
        self.address: int = whole.ctypes.data + start
        self.bytes = whole[start : start + size]
        self._history = np.zeros((size + 3) * _HISTORY_BYTES, np.uint8) if is_watched else None
        history = None if self._history is None else self._history.ctypes.data
        self.region = MemoryRegion(name.encode(), self.address, size, history, is_writable)


def run_launch(
    machine: ctypes.CDLL,
    twin: Twin,
    launch: Launch,
    parameters: bytes,
    regions: Sequence[MemoryRegion],
    is_reversed: bool,
    poison: int,
    observer: Observer | None = None,
) -> bool:
    """Gives whether it used atomics on memory that is watched. Raises SimulationError."""
    kernel = twin.kernel(launch.kernel)
    wanted = ctypes.c_size_t.from_address(kernel + ctypes.sizeof(ctypes.c_void_p)).value
    if wanted != len(parameters):
        raise SimulationError(f"`{launch.kernel}` takes {wanted} bytes of parameters, but is given {len(parameters)}")
    table = (MemoryRegion * len(regions))(*regions)
    run = _LaunchRecord(
        kernel, parameters, launch.grid, launch.block, launch.shared_bytes, table, len(regions), is_reversed, poison
    )
    if observer:
        run.observe = _OBSERVER(observer)
    with _lock:
        machine.simulate_launch(ctypes.byref(run))
    if run.complaint:
        line = twin.line_at(run.site) if run.site else ""
        raise SimulationError(f"`{launch.kernel}` failed: {run.complaint.decode()}" + (line and f"\n    {line}"))
    return bool(run.has_atomics)
