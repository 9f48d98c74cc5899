"""What a lookup finds, and the versions that a result was measured under. Cheap to import."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from polyevo._core.errors import Error
from polyevo._core.records import Options, TunedRange, Workload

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
    seconds: float | None  # None for "nearest", whose times belong to another workload or device
    default_seconds: float | None
    device: str  # the id of the device that they were tuned on
    etag: str | None = field(default=None, compare=False)  # where a server gave them
    tuned_range: TunedRange | None = None  # where they are one of its configurations, and not an exact result


@dataclass(frozen=True)
class Versions:
    """What, beside the workload and the device, decides the code that a set of options gives."""

    space: int
    compiler: str  # polyevo's own
    toolchain: str


def as_query(workload: Workload) -> dict[str, str]:
    """The workload's sizes as the parameters of `GET /kernels/{id}/best`."""
    query = {
        "shapes": ",".join("x".join(map(str, shape)) for shape in workload.shapes),
        "constants": ",".join(map(str, workload.constants)),
        "layouts": ",".join("x".join(map(str, layout)) for layout in workload.layouts),
    }
    return {name: value for name, value in query.items() if value}


def layouts_fit(shapes: Sequence[Sequence[int]], layouts: Sequence[Sequence[int]]) -> bool:
    """Whether there are no layouts, or each lists its shape's dimensions once."""
    return not layouts or [sorted(layout) for layout in layouts] == [list(range(len(shape))) for shape in shapes]


def storable(text: str) -> str:
    """The text with NUL, which PostgreSQL refuses, and lone surrogates, which are not UTF-8, replaced."""
    return _UNSTORABLE.sub("\ufffd", text)
