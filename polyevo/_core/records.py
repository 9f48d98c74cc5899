"""The three records that cross the layers: what to run, where, and how."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

GeneValue = bool | int | str
Shape = tuple[int, ...]

_KERNEL_ID_VERSION = "k1"


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def kernel_id_of(canonical_program: str) -> str:
    """The id that client and server each compute for a program. Its prefix versions the canonical form."""
    return f"{_KERNEL_ID_VERSION}-{_digest(canonical_program)[:24]}"


@dataclass(frozen=True)
class Workload:
    """A program at given sizes. Names, spacing and comments do not matter."""

    program: str  # the canonical text, itself a valid program
    shapes: tuple[Shape, ...]  # of the inputs of rank 1 and more, in parameter order
    constants: tuple[int, ...] = ()  # the integer scalars that ranges, subscripts or dimensions use
    layouts: tuple[tuple[int, ...], ...] = ()  # each shape's dimensions in memory, outermost first; () if all row-major

    def __post_init__(self) -> None:
        if all(layout == tuple(range(len(layout))) for layout in self.layouts):
            object.__setattr__(self, "layouts", ())

    @cached_property
    def kernel_id(self) -> str:
        return kernel_id_of(self.program)

    @cached_property
    def key(self) -> str:
        return _digest([self.kernel_id, self.shapes, self.constants, self.layouts])[:32]

    def to_json(self) -> dict[str, Any]:
        return {
            "program": self.program,
            "shapes": [list(shape) for shape in self.shapes],
            "constants": list(self.constants),
            "layouts": [list(layout) for layout in self.layouts],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        shapes, layouts = (tuple(map(tuple, data[field])) for field in ("shapes", "layouts"))
        return cls(data["program"], shapes, tuple(data["constants"]), layouts)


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
