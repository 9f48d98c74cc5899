"""One vector's place in a register tile."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.polyhedral.emit.loops import Offset, Value


@dataclass(frozen=True)
class Row:
    axis: str
    position: int
    count: int


@dataclass(eq=False)
class Point:
    indices: Mapping[str, Offset]  # of the first lane
    axis: str | None = None  # the one that the lanes run along
    lanes: int = 1
    active: int = 1  # the leading lanes that lie inside the axis; the others may hold anything
    row: Row | None = None
    known: dict[Expr, Value] = field(default_factory=dict)
    _scalars: dict[int, "Point"] = field(default_factory=dict)

    def lane(self, lane: int) -> "Point":
        if self.axis is None:
            return self
        if lane not in self._scalars:
            self._scalars[lane] = Point({**self.indices, self.axis: self.indices[self.axis] + lane})
        return self._scalars[lane]


def block_size(dtype: DType) -> int:
    """The side of the squares that are transposed in registers: they fill 128 bits, where the type allows."""
    return 2 if dtype.itemsize == 8 else 4
