"""The physical devices of this machine."""

import os
import socket
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from polyevo._core.cores import usable_cores
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Device, Workload
from polyevo.runtime.device import host_device
from polyevo.runtime.targets import ordinal_of, toolchain_version
from polyevo.service.presence import Presence
from polyevo.tuner.measure.measurer import Measurer
from polyevo.tuner.samples import Samples


@dataclass(frozen=True)
class Hardware:
    name: str  # as `--device` has it
    device: Device
    id: str  # the same in every container that reaches it
    gpu: int | None = None  # its ordinal

    def presence(self, process: str, cores: int) -> Presence:
        """Raises Error where the device has no compiler here."""
        versions = version("polyevo"), toolchain_version(self.device)
        return Presence(self.worker_id(process), self.device, socket.gethostname(), self.id, cores, *versions)

    def measurer(self, workload: Workload, device: Device, samples: Samples) -> AbstractContextManager[Measurer]:
        from polyevo.tuner.measure.local import LocalMeasurer

        return LocalMeasurer(workload, device, gpu=self.gpu, samples=samples)

    def worker_id(self, process: str) -> str:
        return f"{process}-{self.name}"


def new_process_name() -> str:
    return f"{socket.gethostname()}-{os.urandom(3).hex()}"


def processor() -> Hardware:
    """With no more threads than this process has cores to time them on, whatever the settings give a call."""
    device = host_device()
    device = replace(device, threads=min(device.threads, usable_cores()))
    # Containers have their own host names, but share the kernel, and so its boot id.
    with suppress(OSError):
        return Hardware("cpu", device, Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return Hardware("cpu", device, socket.gethostname())


def graphics_cards() -> list[Hardware]:
    """Raises Error, with the reason, where there is none."""
    from polyevo.runtime.cuda.gpu import all_gpus

    return [Hardware(f"cuda:{gpu.ordinal}", gpu.device, gpu.uuid, gpu.ordinal) for gpu in all_gpus()]


def named(name: str) -> Hardware:
    """What `--device` asks for."""
    if name == "cpu":
        return processor()
    kind, colon, ordinal = name.partition(":")
    if kind != "cuda" or (colon and not (ordinal.isascii() and ordinal.isdecimal())):
        raise ArgumentError(f"--device must be cpu, cuda or cuda:N, not {name!r}.")
    cards = {card.name: card for card in graphics_cards()}
    if card := cards.get(f"cuda:{ordinal or 0}"):
        return card
    raise ArgumentError(f"This machine has no device {name!r}, only {', '.join(['cpu', *cards])}.")


def running(device: Device) -> Hardware:
    """On which a search in this process measures for the device."""
    return processor() if device.kind == "cpu" else named(f"cuda:{ordinal_of(device)}")
