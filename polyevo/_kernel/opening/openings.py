"""The ranges that a kernel has binaries for. The disk cache lists them, so that later processes use them too."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from polyevo._core.dtypes import DType
from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Device, Workload
from polyevo._kernel.opening.history import SizeHistory, power_below
from polyevo.dsl.program import Program
from polyevo.dsl.specialize import SizeRange
from polyevo.dsl.workloads import open_names, workload_of
from polyevo.runtime.building.cache import DiskCache, cache_key

MOST_OPENINGS = 64  # of one kernel on one target

_FAR = 8  # times larger or smaller than the size that a binary was planned at


class OpenRange(NamedTuple):
    workload: Workload  # over ranges
    typical: tuple[int, ...] = ()  # the values of its open sizes that it is planned at; () for the middle of each

    def covers(self, call: Workload) -> bool:
        return covers(self.workload, call)

    def distance(self, call: Workload) -> float:
        return sum(abs(math.log2(value / planned)) for value, planned in self._pairs(call))

    def side(self, call: Workload) -> tuple[int, ...]:
        """For each open size: 1 if the call's is far above the plan's, -1 if it is far below, and otherwise 0."""
        return tuple((value >= _FAR * planned) - (planned >= _FAR * value) for value, planned in self._pairs(call))

    def planned_for(self, call: Workload) -> "OpenRange":
        return OpenRange(self.workload, tuple(power_below(value) for value, _ in self._pairs(call)))

    def _pairs(self, call: Workload) -> list[tuple[int, int]]:
        sizes = self.workload.open_sizes
        planned = self.typical or [math.isqrt(max(each.least, 1) * max(each.greatest, 1)) for each in sizes]
        return [(max(call.numbers[each.place], 1), max(at, 1)) for each, at in zip(sizes, planned, strict=True)]


def covers(ranges: Workload, call: Workload) -> bool:
    """A dimension of one element may stand anywhere in a layout."""
    if ranges.layouts == call.layouts:
        return ranges.covers(call)
    return _orders(ranges, call) == _orders(call, call) and ranges.covers(replace(call, layouts=ranges.layouts))


def _orders(workload: Workload, call: Workload) -> list[list[int]]:
    layouts = workload.layouts or [range(len(shape)) for shape in call.shapes]
    return [[axis for axis in layout if shape[axis] != 1] for layout, shape in zip(layouts, call.shapes, strict=True)]


def new_opening(
    program: Program, call: Workload, sizes: Mapping[str, int], history: SizeHistory, check: Callable[[OpenRange], None]
) -> OpenRange | None:
    """For the sizes that vary, less those that cannot be open. `check` raises where an opening would not serve."""
    types = {each.name: each.dtype for each in program.parameters if each.is_constant}

    def accepted(names: Sequence[str]) -> OpenRange | None:
        for is_roomy in (True, False):
            ranges: dict[str, SizeRange] = {
                name: history.range_of(name, types.get(name, DType.INT64).limits, is_roomy) for name in names
            }
            try:
                workload = workload_of(program, {**sizes, **ranges}, layouts=call.layouts)
                if not workload.ranges:
                    return None
                typical = zip(map(history.typical, open_names(program, workload)), workload.open_sizes, strict=True)
                opening = OpenRange(workload, tuple(max(each.least, min(at, each.greatest)) for at, each in typical))
                check(opening)
            except (ArgumentError, ProgramError):
                continue
            return opening
        return None

    if not (varying := history.varying()):
        return None
    if found := accepted(varying):
        return found
    kept: list[str] = []
    for name in varying if len(varying) > 1 else ():
        if wider := accepted([*kept, name]):
            kept, found = [*kept, name], wider
    history.refuse([name for name in varying if name not in kept])
    return found


def remembered_openings(call: Workload, device: Device, disk: DiskCache) -> list[OpenRange]:
    """Of the call's program, the oldest first."""
    return [
        OpenRange(Workload.from_json({**ranges, "program": call.program}), tuple(typical))
        for ranges, typical in json.loads(disk.get(_key(call, device)) or "[]")
    ]


def remember_opening(opening: OpenRange, device: Device, disk: DiskCache) -> None:
    if opening not in (known := remembered_openings(opening.workload, device, disk)):
        entries = [({**each.workload.to_json(), "program": ""}, each.typical) for each in (*known, opening)]
        disk.put(_key(opening.workload, device), json.dumps(entries[-MOST_OPENINGS:]).encode())


def _key(workload: Workload, device: Device) -> str:
    return cache_key("openings", workload.kernel_id, device.isa)
