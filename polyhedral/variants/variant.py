"""A variant: a program that computes the same thing as the one that was written, in another way."""

import math
from dataclasses import dataclass

from polyevo.dsl.expr import Expr
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import size_of, typical
from polyevo.dsl.sizes.linear import integer, linear
from polyevo.polyhedral.ir.guards import data_indices
from polyevo.polyhedral.ir.nodes import substitute
from polyevo.polyhedral.ir.regions import Retry
from polyevo.polyhedral.ir.work import arithmetic

AS_WRITTEN = "as_written"

_USUAL_RAGGED_LENGTH = 32


@dataclass(frozen=True, eq=False)
class Variant:
    """The program keeps the written one's tensors in their places, and each statement the position of its source.

    A subscript of a new tensor must need no check, since an error could not name that tensor.
    """

    name: str  # the same at every size, since options store it
    program: SizedProgram
    gain: float = 1.0  # how many times faster than the program before it is estimated to be

    @property
    def prefix(self) -> str:
        """Of the names of its genes."""
        return "" if self.name == AS_WRITTEN else f"{self.name}:"

    def owns(self, gene: str) -> bool:
        return gene.rpartition(":")[0] == self.prefix[:-1]


def work_of(program: SizedProgram) -> float:
    """In additions, at typical sizes. Each element that is stored counts as one more."""
    return 1 + math.fsum(runs_of(each) * points_of(each) * (1 + arithmetic(each.value)) for each in program.statements)


def runs_of(statement: Statement) -> int:
    return math.prod(
        1 - linear(block.low).constant
        if isinstance(block, Retry)
        else max(typical(size_of(linear(block.high) - linear(block.low))), 1)
        for block in statement.blocks
    )


def points_of(statement: Statement) -> float:
    """At typical sizes. A range that varies counts with its length at the middle of those before it."""
    data, points = data_indices(statement), 1.0
    middles: dict[str, Expr] = {}
    for each in statement.ranges:
        if each.index in data:
            points *= _USUAL_RAGGED_LENGTH
            continue
        low, high = (typical(substitute(bound, middles)) for bound in (each.low, each.high))
        middles[each.index] = integer((low + high) // 2)
        points *= max(high - low, 0)
    return points
