"""The limit on a file's operations."""

from collections.abc import Sequence
from dataclasses import dataclass

from polyevo._core.errors import Position, ProgramError
from polyevo.dsl.expr import Expr, walk
from polyevo.dsl.limits import MAX_OPERATIONS


@dataclass
class OperationBudget:
    """Counts operations as if each `where` value were copied to its uses: a few of them can double a program."""

    left: int = MAX_OPERATIONS

    def spend(self, roots: Sequence[Expr], position: Position) -> None:
        sizes: dict[Expr, int] = {}
        for node in walk(*roots):
            sizes[node] = min(1 + sum(sizes[operand] for operand in node.operands), MAX_OPERATIONS + 1)
        self.left -= sum(sizes[root] for root in roots)
        if self.left < 0:
            raise ProgramError(
                f"with its `where` values substituted, the source passes the limit of {MAX_OPERATIONS:,} operations",
                position,
                "Store values that are used many times in temporaries.",
            )
