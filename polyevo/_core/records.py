"""The records that cross the layers: what to run, where, and how."""

import hashlib
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

GeneValue = bool | int | str
Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # the least and the greatest value of each open size

_KERNEL_ID_VERSION = "k1"
_MOST_BOXES = 256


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
    least_numbers: tuple[int, ...] = ()  # with `ranges`: the `numbers` of the call in which each is at its least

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
    def ends(self) -> Box:
        """Between which each of `numbers` lies."""
        pairs = zip(self.least_numbers or self.numbers, self.numbers, strict=True)
        return tuple((min(pair), max(pair)) for pair in pairs)

    @cached_property
    def open_sizes(self) -> tuple[SizeLimits, ...]:
        """In the order in which the binary takes them."""
        return tuple(each for each in self.ranges if each.least != each.greatest)

    @cached_property
    def breadth(self) -> tuple[int, str]:
        """Orders the ranges that cover one call. The narrowest was tuned the closest to it."""
        return _volume([each[1:] for each in self.ranges]), self.key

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
            "ranges": [list(each) for each in self.ranges],
            "least_numbers": list(self.least_numbers),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        shapes, layouts = (tuple(map(tuple, data[name])) for name in ("shapes", "layouts"))
        ranges = tuple(SizeLimits(*each) for each in data.get("ranges", ()))
        return cls(
            data["program"], shapes, tuple(data["constants"]), layouts, ranges, tuple(data.get("least_numbers", ()))
        )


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
    trial: int = field(default=0, compare=False)  # its number in the search that found it

    def serves(self, sizes: Sequence[int]) -> bool:
        return any(all(low <= n <= high for n, (low, high) in zip(sizes, box, strict=True)) for box in self.boxes)

    def to_json(self) -> dict[str, Any]:
        boxes = [[list(ends) for ends in box] for box in self.boxes]
        return {"options": dict(self.values), "boxes": boxes, "trial": self.trial}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        boxes = tuple(tuple((low, high) for low, high in box) for box in data["boxes"])
        return cls(dict(data["options"]), boxes, data["trial"])


@dataclass(frozen=True)
class TunedRange:
    """What tuning a range found. The boxes of its configurations tile the range, and the first serves the most."""

    workload: Workload
    configurations: tuple[Configuration, ...]

    def is_sound(self) -> bool:
        """Of one from a file or a server: whether it has open sizes, and boxes that tile them."""
        workload, boxes = self.workload, [box for each in self.configurations for box in each.boxes]
        whole = [(each.least, each.greatest) for each in workload.open_sizes]
        if not whole or len(boxes) > _MOST_BOXES or any(len(box) != len(whole) for box in boxes):
            return False
        return (
            all(0 <= each.place < len(workload.numbers) for each in workload.ranges)
            and len(workload.least_numbers) == len(workload.numbers)
            and all(a <= low <= high <= b for box in boxes for (a, b), (low, high) in zip(whole, box, strict=True))
            and not any(_overlap(*pair) for pair in itertools.combinations(boxes, 2))
            and sum(map(_volume, boxes)) == _volume(whole)
        )

    def pick(self, call: Workload) -> int:
        """The number of the configuration for a call that the range covers."""
        sizes = [call.numbers[each.place] for each in self.workload.open_sizes]
        return next((number for number, each in enumerate(self.configurations) if each.serves(sizes)), 0)

    def values_for(self, workload: Workload) -> Mapping[str, GeneValue]:
        """The options of a call, or for a range those that serve the most."""
        return self.configurations[0 if workload.ranges else self.pick(workload)].values

    def to_json(self) -> dict[str, Any]:
        """Without the program, which its reader knows."""
        sizes = {name: value for name, value in self.workload.to_json().items() if name != "program"}
        return sizes | {"configurations": [each.to_json() for each in self.configurations]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], program: str) -> Self:
        configurations = tuple(map(Configuration.from_json, data["configurations"]))
        return cls(Workload.from_json({**data, "program": program}), configurations)


def _volume(box: Sequence[tuple[int, int]]) -> int:
    return math.prod(high - low + 1 for low, high in box)


def _overlap(one: Box, other: Box) -> bool:
    return all(max(a[0], b[0]) <= min(a[1], b[1]) for a, b in zip(one, other, strict=True))
