"""Where a kernel is to run, from the `target` that a user names."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from polyevo._core.errors import ArgumentError
from polyevo._core.records import Device
from polyevo.runtime.device import host_device

# The architectures that need no GPU to compile for, with the multiprocessors of a typical one.
_MULTIPROCESSORS = {"sm_80": 108, "sm_86": 84, "sm_87": 16, "sm_89": 142, "sm_90": 132, "sm_100": 148, "sm_120": 170}
_SIMULATED = "sm_90"

_preferred: ContextVar[int | None] = ContextVar("preferred GPU", default=None)


@dataclass(frozen=True)
class Target:
    name: str  # as users write it
    device: Device
    gpu: int | None = None  # the ordinal, for "cuda"

    @property
    def mode(self) -> Literal["cpu", "gpu", "compile", "simulate"]:
        if self.device.kind == "cpu":
            return "cpu"
        return "gpu" if self.gpu is not None else "simulate" if self.name == "cuda-sim" else "compile"


def find_target(name: object, gpu: int | None = None) -> Target:
    """None follows the inputs, which are on GPU `gpu` or else on the host. Only "cuda" needs a driver."""
    name = ("cpu" if gpu is None else "cuda") if name is None else name
    match name:
        case "cpu":
            return Target("cpu", host_device())
        case "cuda":
            from polyevo.runtime.cuda.gpu import current_ordinal, open_gpu

            found = open_gpu(current_ordinal() if gpu is None else gpu)
            return Target("cuda", found.device, found.ordinal)
        case "cuda-sim":
            return Target("cuda-sim", _typical(_SIMULATED))
        case str() if name.startswith("cuda:") and (isa := name.removeprefix("cuda:")) in _MULTIPROCESSORS:
            return Target(name, _typical(isa))
    raise ArgumentError(
        f"target must be 'cpu', 'cuda', 'cuda-sim', None, or 'cuda:' and one of {', '.join(_MULTIPROCESSORS)}, "
        f"but it is {name!r}"
    )


@contextmanager
def preferring(gpu: int | None) -> Iterator[None]:
    """Meanwhile, `ordinal_of` gives this GPU rather than its twins."""
    token = _preferred.set(gpu)
    try:
        yield
    finally:
        _preferred.reset(token)


def ordinal_of(device: Device) -> int:
    """A GPU of this machine that is such a device."""
    from polyevo.runtime.cuda.gpu import all_gpus

    if not (alike := [gpu.ordinal for gpu in all_gpus() if gpu.device == device]):
        raise ArgumentError(f"This machine has no {device.model} with {device.threads} multiprocessors")
    preferred = _preferred.get()
    return preferred if preferred is not None and preferred in alike else alike[0]


def toolchain_version(device: Device) -> str:
    """Of the compiler that builds for this device here. Raises ToolchainError."""
    from polyevo.runtime.building.toolchain import find_toolchain
    from polyevo.runtime.cuda.nvrtc import nvrtc_version

    return nvrtc_version() if device.kind == "cuda" else find_toolchain().version


def _typical(isa: str) -> Device:
    return Device("cuda", f"any {isa}", isa, _MULTIPROCESSORS[isa])
