"""One vector's place in a register tile."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from polyevo.dsl.expr import Expr
from polyevo.polyhedral.emit.loops import Offset, Value


@dataclass(frozen=True)
class Row:
    axis: str
    position: int
    count: int
    is_ragged: bool = False  # whether rows past a run-time edge repeat the last one inside


@dataclass(eq=False)
class VectorPoint:
    indices: Mapping[str, Offset]  # of the first lane
    axis: str | None = None  # the one that the lanes run along
    lanes: int = 1
    active: int = 1  # the leading lanes that lie inside the axis; the others may hold anything
    row: Row | None = None
    last: Offset | None = None  # where a run-time edge may cut through the lanes: the last index inside it
    known: dict[Expr, Value] = field(default_factory=dict)
    scalars: dict[int, "VectorPoint"] = field(default_factory=dict)  # the points of single lanes

    @property
    def is_whole(self) -> bool:
        return self.last is None and self.active == self.lanes

    @cached_property
    def first(self) -> "VectorPoint":
        """The first lane, even past a run-time edge."""
        return VectorPoint(self.indices) if self.axis else self
