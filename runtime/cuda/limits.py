"""What a GPU of each architecture allows, so that no launch is tried that it would refuse."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from polyevo.polyhedral.generated import Generated


@dataclass(frozen=True)
class Architecture:
    shared_bytes: int  # for one block, once it has asked for more than the default
    multiprocessors: int  # of a typical GPU, which stands for the others where there is none


ARCHITECTURES = {
    "sm_80": Architecture(163 << 10, 108),
    "sm_86": Architecture(99 << 10, 84),
    "sm_87": Architecture(163 << 10, 16),
    "sm_89": Architecture(99 << 10, 142),
    "sm_90": Architecture(227 << 10, 132),
    "sm_100": Architecture(227 << 10, 148),
    "sm_103": Architecture(227 << 10, 148),
    "sm_110": Architecture(227 << 10, 20),
    "sm_120": Architecture(99 << 10, 170),
    "sm_121": Architecture(99 << 10, 48),
}
DEFAULT_SHARED_BYTES = 48 << 10

_LEAST_SHARED_BYTES = min(each.shared_bytes for each in ARCHITECTURES.values())
_GRID, _BLOCK, _THREADS = (2**31 - 1, 65_535, 65_535), (1024, 1024, 64), 1024
_PARAMETER_BYTES = 32_764
# A multiprocessor has four files of registers. A warp takes its own from one of them, 256 at a time.
_REGISTER_FILES, _FILE_REGISTERS, _REGISTER_UNIT = 4, 16_384, 256


@dataclass(frozen=True)
class Resources:
    """What the compiler reports of one kernel."""

    registers: int  # for each thread
    shared_bytes: int  # static
    stack_bytes: int
    spilled_bytes: int  # stored and loaded


def launch_objection(generated: Generated, isa: str, resources: Mapping[str, Resources] | None = None) -> str | None:
    """Why a GPU would refuse one of the launches, if it would."""
    bounds = {name: int(n) for n, name in re.findall(r"__launch_bounds__\((\d+)[^)]*\)\s*(\w+)", generated.source)}
    most_shared = ARCHITECTURES[isa].shared_bytes if isa in ARCHITECTURES else _LEAST_SHARED_BYTES
    for launch in generated.launches:
        used = resources[launch.kernel] if resources else Resources(1, 0, 0, 0)
        threads, shared = math.prod(launch.block), launch.shared_bytes + used.shared_bytes
        most_threads = min(_THREADS, bounds.get(launch.kernel, _THREADS), _threads_with(used.registers))
        for name, extents, limits in ("grid", launch.grid, _GRID), ("block", launch.block, _BLOCK):
            if not all(1 <= extent <= limit for extent, limit in zip(extents, limits, strict=True)):
                return f"the {name} of `{launch.kernel}` is {extents}, and must lie between 1 and {limits}"
        if threads > most_threads:
            return (
                f"a block of `{launch.kernel}` has {threads} threads, and its registers and bounds allow {most_threads}"
            )
        if shared > most_shared:
            return f"`{launch.kernel}` needs {shared:,} bytes of shared memory, and {isa} has {most_shared:,}"
        if 8 * len(launch.parameters) > _PARAMETER_BYTES:
            return f"`{launch.kernel}` has {len(launch.parameters):,} parameters"
    return None


def spill_objection(resources: Mapping[str, Resources]) -> str | None:
    spilling = (
        f"`{name}` spills {r.spilled_bytes:,} bytes of registers" for name, r in resources.items() if r.spilled_bytes
    )
    return next(spilling, None)


def _threads_with(registers: int) -> int:
    per_warp = -(-32 * max(registers, 1) // _REGISTER_UNIT) * _REGISTER_UNIT
    return 32 * _REGISTER_FILES * (_FILE_REGISTERS // per_warp)
