"""What a GPU of each architecture allows, so that no launch is tried that it would refuse."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from polyevo._core.records import Device
from polyevo.polyhedral.cuda.machine import MOST_BLOCKS, MOST_THREADS, Gpu, registers_for
from polyevo.polyhedral.generated import Generated

DEFAULT_SHARED_BYTES = 48 << 10  # a kernel must ask for more

_GRID, _BLOCK = (MOST_BLOCKS, 65_535, 65_535), (MOST_THREADS, MOST_THREADS, 64)
_PARAMETER_BYTES = 32_764


@dataclass(frozen=True)
class Resources:
    """What the compiler reports of one kernel."""

    registers: int  # for each thread
    shared_bytes: int  # static
    stack_bytes: int
    spilled_bytes: int  # stored and loaded


def launch_objection(
    generated: Generated, device: Device, resources: Mapping[str, Resources] | None = None
) -> str | None:
    """Why a GPU would refuse one of the launches, if it would."""
    bounds = {name: int(n) for n, name in re.findall(r"__launch_bounds__\((\d+)[^)]*\)\s*(\w+)", generated.source)}
    most_shared = Gpu.of(device).shared_bytes
    for launch in (each for each in generated.launches if each.grid[0] or not generated.sizes):
        used = resources[launch.kernel] if resources else Resources(1, 0, 0, 0)
        threads, shared = math.prod(launch.block), launch.shared_bytes + used.shared_bytes
        most_threads = min(MOST_THREADS, bounds.get(launch.kernel, MOST_THREADS))
        for name, extents, limits in ("grid", launch.grid, _GRID), ("block", launch.block, _BLOCK):
            if not all(1 <= extent <= limit for extent, limit in zip(extents, limits, strict=True)):
                return f"the {name} of `{launch.kernel}` is {extents}, and must lie between 1 and {limits}"
        if threads > most_threads:
            return f"a block of `{launch.kernel}` has {threads} threads, and may have {most_threads}"
        if used.registers > registers_for(threads):
            return f"`{launch.kernel}` uses {used.registers} registers, too many for a block of {threads} threads"
        if shared > most_shared:
            return f"`{launch.kernel}` needs {shared:,} bytes of shared memory, and {device.isa} has {most_shared:,}"
        if 8 * len(launch.parameters) > _PARAMETER_BYTES:
            return f"`{launch.kernel}` has {len(launch.parameters):,} parameters"
    return None


def spill_objection(resources: Mapping[str, Resources]) -> str | None:
    spilling = (
        f"`{name}` spills {r.spilled_bytes:,} bytes of registers" for name, r in resources.items() if r.spilled_bytes
    )
    return next(spilling, None)
