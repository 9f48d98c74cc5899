"""A device's roofs, measured with two small programs in our own language. So they serve every kind of device."""

from collections.abc import Callable

from polyevo._core.errors import Error
from polyevo._core.records import Device, Workload
from polyevo.dsl.load import load_programs
from polyevo.service.store.peaks import Peaks
from polyevo.tuner.trials import Budget, Task, Tuning

Tune = Callable[[Task], Tuning]

# Each element of X is loaded once for many multiply-adds, which are independent from one output to the next.
_MULTIPLY_ADD = "def peak(float(B, K, M) X, float(K, N) W) -> (Y) { Y(b, m, n) +=! X(b, k, m) * W(k, n) }"
_READ = "def peak(float(R, C) X) -> (Y) { Y(r) +=! X(r, c) }"

_ROW = 4096  # elements
_NEAR_BYTES = 2**19  # for each thread: it stays in cache, and takes longer to read than the threads take to start
_MOST_NEAR_BYTES = 2**24
_FAR_BYTES = (2**23, 2**28)
_CANDIDATES = 3  # the default, and the runners-up of its estimates


class _Cancelled(Exception):
    pass


def measure(device: Device, tune: Tune) -> Peaks | None:
    """Time the device, which nothing else should use meanwhile. None if a search was cancelled."""
    near = min(_NEAR_BYTES * device.threads, _MOST_NEAR_BYTES)
    footprints = [near, *(size for size in _FAR_BYTES if size >= 4 * near)]
    batch, depth, rows, columns = 16 * device.threads, 128, 96, 128
    try:
        seconds = _seconds(_MULTIPLY_ADD, ((batch, depth, rows), (depth, columns)), device, tune)
        rates = [size / _seconds(_READ, ((size // (4 * _ROW), _ROW),), device, tune) for size in footprints]
    except _Cancelled:
        return None
    return Peaks(2 * batch * depth * rows * columns / seconds, tuple(zip(footprints, rates, strict=True)))


def _seconds(source: str, shapes: tuple[tuple[int, ...], ...], device: Device, tune: Tune) -> float:
    workload = Workload(load_programs(source)["peak"].canonical, shapes)
    tuning = tune(Task(workload, device, Budget(None, _CANDIDATES)))
    if tuning.stop in ("cancelled", "interrupted"):
        raise _Cancelled
    if not (tuning.best and tuning.best.seconds):
        raise Error(f"The peaks of {device.id} could not be measured. {tuning.reason}")
    return tuning.best.seconds
