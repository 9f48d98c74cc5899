"""What a lookup finds, and the versions that a result was measured under. Cheap to import."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from polyevo._core.errors import Error
from polyevo._core.records import Options, TunedRange, Workload
from polyevo.tuner.phrases import format_ends

MOST_SURVEYED = 1000  # results of one kernel on one device, in an inventory
MOST_FAMILIES = 200  # of regions, in one question. A proxy may refuse a longer URL
MOST_LOOKUPS = 256  # of workloads in one request, and of surveys
MOST_MODEL_KERNELS = 1000

Regions = Mapping[str, Mapping[str, Any]]  # by family and then by region: what `tune_model` has learnt of it

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class StoreError(Error):
    """The database cannot be reached, is damaged, or belongs to a newer release."""


class Damaged(StoreError):
    """Some of what the database holds can no longer be read."""


@dataclass(frozen=True)
class Best:
    """Options as they were stored. The caller fits them to its own search space before it compiles."""

    origin: Literal["tuned", "nearest"]
    options: Options
    seconds: float | None  # None where its times belong to another workload or device
    default_seconds: float | None
    device: str  # the id of the device that they were tuned on
    etag: str | None = field(default=None, compare=False)  # where a server gave them
    tuned_range: TunedRange | None = None  # where they are one of its configurations, and not an exact result


@dataclass(frozen=True)
class Inventory:
    """The results of one kernel on one device."""

    ranges: tuple[TunedRange, ...] = ()
    exact: frozenset[str] = frozenset()  # the keys of the fixed workloads
    is_whole: bool = True
    etag: str | None = field(default=None, compare=False)

    def to_json(self) -> dict[str, Any]:
        ranges = [each.to_json() for each in self.ranges]
        return {"ranges": ranges, "exact": sorted(self.exact), "is_whole": self.is_whole}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], program: str) -> Self:
        ranges = tuple(TunedRange.from_json(each, program) for each in data["ranges"])
        return cls(ranges, frozenset(data["exact"]), data["is_whole"])


@dataclass(frozen=True)
class Versions:
    """What, beside the workload and the device, decides the code that a set of options gives."""

    space: int
    compiler: str  # polyevo's own
    toolchain: str


def as_query(workload: Workload) -> dict[str, str]:
    """The workload's sizes as the parameters of `GET /kernels/{id}/best`."""
    numbers = iter(map(format_ends, workload.ends))
    query = {
        "shapes": ",".join("x".join(next(numbers) for _ in shape) for shape in workload.shapes),
        "constants": ",".join(numbers),
        "layouts": ",".join("x".join(map(str, layout)) for layout in workload.layouts),
    }
    return {name: value for name, value in query.items() if value}


def describe(workload: Workload) -> str:
    return "&".join(f"{name}={value}" for name, value in as_query(workload).items()) or "no shapes"


def layouts_fit(shapes: Sequence[Sequence[int]], layouts: Sequence[Sequence[int]]) -> bool:
    """Whether there are no layouts, or each lists its shape's dimensions once."""
    return not layouts or [sorted(layout) for layout in layouts] == [list(range(len(shape))) for shape in shapes]


def storable(text: str) -> str:
    """The text with NUL, which PostgreSQL refuses, and lone surrogates, which are not UTF-8, replaced."""
    return _UNSTORABLE.sub("\ufffd", text)
