"""Where a stage stands among the `for` blocks. Those are loops around whole groups, which the host runs.

    A = X                               a region
    for t in 0:steps:                   a repeat, whose step reaches a kernel as an open size does
        B[i] = A[i - 1] + A[i + 1]      a region
        swap A and B
    U = A                               a region

A region is straight-line code, so the passes treat each as a program of its own. The one loop that the host does not
run is a `TileLoop`: with the regions before and after it in its `Joint`, it is one group.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, TypeVar

from polyevo.dsl.expr import Expr, Step, rewrite
from polyevo.dsl.sized import Block
from polyevo.dsl.sizes.extents import Size, formula, size_of, typical
from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.ir.nodes import Buffer

Item = TypeVar("Item")

EARLIER = "_earlier"  # ends the name under which a stage reads the elements of its own target that it does not write
FIRST_ROW, LAST_ROW = "@first", "@last"  # the indices of a `TileRange`


@dataclass(frozen=True, eq=False)
class StepExtent(Step):
    """The length of an axis that varies with a step, or may be 0. Its repeat runs once, or not at all."""

    ceiling: Size = 1  # a formula of the open sizes alone


@dataclass(frozen=True)
class Retry(Block):
    """A block of a variant's. Its step 0 always runs, and its step 1 only where a rewrite has proved unsound."""

    flag: str = ""  # an int32 tensor of rank 0, which is then not 0


@dataclass(frozen=True)
class Chunks(Block):
    """A block of a variant's, whose steps each add to their results in place."""


@dataclass(frozen=True)
class Joint(Chunks):
    """A block of one step, around a `TileLoop`. Its first statement's first index is the row.

    Outside a `Retry`, it is followed by one that does its work again unless its sums are finite.
    """

    rows: int = 1  # that need nothing of one another, at typical sizes


@dataclass(frozen=True)
class TileRange:
    """The steps that bear on a run of rows. The others would change nothing there, and may be left out."""

    first: Expr
    count: Expr  # at least 1
    usual: int


@dataclass(frozen=True)
class TileLoop(Chunks):
    """A block over tiles of columns, which each task runs for its own rows."""

    reach: TileRange | None = None


@dataclass(frozen=True)
class Repeat:
    step: Step
    low: Expr
    high: Expr
    swaps: tuple[tuple[str, str], ...] = ()  # the names of buffers that exchange their addresses as each step ends
    flag: str | None = None  # a `Retry`'s, as the name of a buffer
    is_joint: bool = False
    reach: TileRange | None = None  # a `TileLoop`'s

    @property
    def trips(self) -> int:
        """At typical sizes."""
        if self.reach:
            return self.reach.usual
        if self.flag:
            return 1 - linear(self.low).constant
        return max(typical(size_of(linear(self.high) - linear(self.low))), 1)


@dataclass(frozen=True)
class Region:
    name: str = ""
    repeats: tuple[Repeat, ...] = ()  # outermost first

    @property
    def joint(self) -> Repeat | None:
        return next((each for each in self.repeats if each.is_joint), None)

    @property
    def tile_loop(self) -> Repeat | None:
        return next((each for each in self.repeats if each.reach), None)


ONCE = Region("once")  # comes first, and runs only in the first call with some frozen inputs


@dataclass(frozen=True)
class Repeated(Generic[Item]):
    repeat: Repeat
    body: tuple["Item | Repeated[Item]", ...]


def nest(
    items: Iterable[Item], region_of: Callable[[Item], Region], depth: int = 0
) -> tuple[Item | Repeated[Item], ...]:
    """Neighbours with an equal repeat are in one loop."""
    nested: list[Item | Repeated[Item]] = []
    for repeats, run in groupby(items, lambda item: region_of(item).repeats[depth : depth + 1]):
        inside = list(run)
        nested += [Repeated(repeats[0], nest(inside, region_of, depth + 1))] if repeats else inside
    return tuple(nested)


def storage_name(buffer: Buffer) -> str:
    """The name of the buffer whose memory this one is."""
    return buffer.name.removesuffix(EARLIER)


def at_any_step(size: Size) -> Size:
    """The most that a buffer's size comes to. Such a size grows with the extents that it is made of."""
    if isinstance(size, int):
        return size
    return size_of(rewrite(size, lambda node: formula(node.ceiling) if isinstance(node, StepExtent) else node))
