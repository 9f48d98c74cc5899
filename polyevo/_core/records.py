"""The records that cross the layers: what to run, where, and how."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

GeneValue = bool | int | str
Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # the least and the greatest value of each open size

_KERNEL_ID_VERSION = "k1"


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def kernel_id_of(canonical_program: str) -> str:
    """The id that client and server each compute for a program. Its prefix versions the canonical form."""
    return f"{_KERNEL_ID_VERSION}-{_digest(canonical_program)[:24]}"


class SizeLimits(NamedTuple):
    """The values that a size or a constant may take, both ends included."""

    place: int  # where a call shows it, among `Workload.numbers`
    least: int
    greatest: int


@dataclass(frozen=True)
class Workload:
    """A program at given sizes, or over ranges of them. Names, spacing and comments do not matter."""

    program: str  # the canonical text, itself a valid program
    shapes: tuple[Shape, ...]  # of the inputs of rank 1 and more, in parameter order
    constants: tuple[int, ...] = ()  # the integer scalars that ranges, subscripts or dimensions use
    layouts: tuple[tuple[int, ...], ...] = ()  # each shape's dimensions in memory, outermost first; () if all row-major
    # Empty at fixed sizes. Otherwise it has every size and then every constant, open or not, and `shapes` and
    # `constants` are those of the call in which each is at its greatest.
    ranges: tuple[SizeLimits, ...] = ()

    def __post_init__(self) -> None:
        if all(layout == tuple(range(len(layout))) for layout in self.layouts):
            object.__setattr__(self, "layouts", ())

    @cached_property
    def kernel_id(self) -> str:
        return kernel_id_of(self.program)

    @cached_property
    def key(self) -> str:
        fixed = [self.kernel_id, self.shapes, self.constants, self.layouts]
        return _digest([*fixed, self.ranges] if self.ranges else fixed)[:32]

    @cached_property
    def numbers(self) -> tuple[int, ...]:
        """All the extents, and then the constants."""
        return (*(extent for shape in self.shapes for extent in shape), *self.constants)

    @cached_property
    def open_sizes(self) -> tuple[SizeLimits, ...]:
        """In the order in which the binary takes them."""
        return tuple(each for each in self.ranges if each.least != each.greatest)

    @cached_property
    def breadth(self) -> tuple[int, str]:
        """Orders the ranges that cover one call. The narrowest was tuned the closest to it."""
        return math.prod(each.greatest - each.least + 1 for each in self.ranges), self.key

    def covers(self, other: "Workload") -> bool:
        """Whether these ranges hold a call of the same program, or all of another range."""
        if not self.ranges or (self.layouts, len(self.numbers)) != (other.layouts, len(other.numbers)):
            return False
        leasts = {each.place: each.least for each in other.ranges}
        return all(
            least <= leasts.get(place, other.numbers[place]) and other.numbers[place] <= greatest
            for place, least, greatest in self.ranges
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "program": self.program,
            "shapes": [list(shape) for shape in self.shapes],
            "constants": list(self.constants),
            "layouts": [list(layout) for layout in self.layouts],
            **({"ranges": [list(each) for each in self.ranges]} if self.ranges else {}),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        shapes, layouts = (tuple(map(tuple, data[field])) for field in ("shapes", "layouts"))
        ranges = tuple(SizeLimits(*each) for each in data.get("ranges") or ())
        return cls(data["program"], shapes, tuple(data["constants"]), layouts, ranges)


@dataclass(frozen=True)
class Device:
    """What makes timings comparable."""

    kind: str  # "cpu" or "cuda"
    model: str
    isa: str  # "avx512", "avx2", "neon" or "generic"; or a GPU's architecture, such as "sm_90"
    threads: int  # or a GPU's multiprocessors

    @cached_property
    def id(self) -> str:
        return f"{self.kind}-{self.isa}-{self.threads}t-{_digest(self.model)[:8]}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["kind"], data["model"], data["isa"], data["threads"])


@dataclass(frozen=True)
class Options:
    """One value for each gene, with the version of the search space that names them."""

    values: Mapping[str, GeneValue]
    space_version: int

    @cached_property
    def key(self) -> str:
        return _digest(self.to_json())[:32]

    def __hash__(self) -> int:
        return hash(self.key)

    def to_json(self) -> dict[str, Any]:
        return {"options": dict(self.values), "space_version": self.space_version}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(dict(data["options"]), data["space_version"])


@dataclass(frozen=True)
class Configuration:
    """Options that are built for the whole of a range, and the parts of it in which calls use them."""

    values: Mapping[str, GeneValue]
    boxes: tuple[Box, ...]

    def serves(self, sizes: Sequence[int]) -> bool:
        return any(all(low <= n <= high for n, (low, high) in zip(sizes, box, strict=True)) for box in self.boxes)

    def to_json(self) -> dict[str, Any]:
        return {"options": dict(self.values), "boxes": [[list(ends) for ends in box] for box in self.boxes]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(dict(data["options"]), tuple(tuple((low, high) for low, high in box) for box in data["boxes"]))


@dataclass(frozen=True)
class TunedRange:
    """What tuning a range found. The boxes of its configurations tile the range, and the first serves the most."""

    workload: Workload
    configurations: tuple[Configuration, ...]

    def pick(self, call: Workload) -> int:
        """The number of the configuration for a call that the range covers."""
        sizes = [call.numbers[each.place] for each in self.workload.open_sizes]
        return next((number for number, each in enumerate(self.configurations) if each.serves(sizes)), 0)

    def values_for(self, workload: Workload) -> Mapping[str, GeneValue]:
        """The options of a call, or for a range those that serve the most."""
        return self.configurations[0 if workload.ranges else self.pick(workload)].values

    def to_json(self) -> dict[str, Any]:
        """Without the program, which its reader knows."""
        sizes = {field: value for field, value in self.workload.to_json().items() if field != "program"}
        return sizes | {"configurations": [each.to_json() for each in self.configurations]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], program: str) -> Self:
        configurations = tuple(map(Configuration.from_json, data["configurations"]))
        return cls(Workload.from_json({**data, "program": program}), configurations)
