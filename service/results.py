"""What a lookup finds, and the versions that a result was measured under."""

from dataclasses import dataclass
from typing import Literal

from polyevo._core.records import Options


@dataclass(frozen=True)
class Best:
    """Options as they were stored. The caller fits them to its own search space before it compiles."""

    origin: Literal["tuned", "nearest"]
    options: Options
    seconds: float | None  # None for "nearest", whose times belong to another workload or device
    default_seconds: float | None
    device: str  # the id of the device that they were tuned on


@dataclass(frozen=True)
class Versions:
    """What, beside the workload and the device, decides the code that a set of options gives."""

    space: int
    compiler: str  # polyevo's own
    toolchain: str
