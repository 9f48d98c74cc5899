"""A worker's heartbeat, as the store, the broker and the server all know it."""

from dataclasses import dataclass, replace
from functools import cache

from polyevo._core.cores import usable_cores
from polyevo._core.deadlines import scaled
from polyevo._core.records import Device

SILENCE_SECONDS = scaled(10)  # after which a worker counts as lost


@dataclass(frozen=True)
class Presence:
    """What a worker says of itself in a heartbeat."""

    id: str
    device: Device
    host: str
    hardware: str  # names the physical device, on which only one worker measures at a time
    cores: int
    compiler_version: str
    toolchain_version: str
    job_id: str | None = None
    stopped: bool = False


@cache
def served_devices(device: Device, cores: int | None = None) -> tuple[Device, ...]:
    """A processor also serves with every other number of threads that it has cores for: by default, this process's."""
    if device.kind != "cpu":
        return (device,)
    cores = cores or usable_cores()
    return tuple(replace(device, threads=threads) for threads in range(1, max(device.threads, cores) + 1))
