"""A variant: a program that computes the same thing as the one that was written, in another way."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from polyevo.dsl.expr import Apply, Expr, Read
from polyevo.dsl.sized import SizedProgram, Statement
from polyevo.dsl.sizes.extents import size_of, typical
from polyevo.dsl.sizes.linear import integer, is_size, linear
from polyevo.polyhedral.ir.guards import data_indices
from polyevo.polyhedral.ir.nodes import indices_of, substitute
from polyevo.polyhedral.ir.regions import Retry, TileLoop
from polyevo.polyhedral.ir.work import own_cost, value_nodes
from polyevo.polyhedral.variants.editing import Editor

AS_WRITTEN = "as_written"

_USUAL_RAGGED_LENGTH = 32
_LOAD, _STORE, _START = 3, 3, 20  # additions: for an element, twice, and for a statement
_EXTREME = 3  # additions for one step, since a NaN must spread
_RECURRENT = 1.5  # times the work of the same arithmetic in any order
_WORTH_A_TRIAL = 0.9  # of the work as written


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


def rewritten_where_it_pays(
    name: str, program: SizedProgram, rewrite: Callable[[Editor, Statement], list[Statement] | None], overhead: float
) -> Iterator[Variant]:
    """For a rewrite of single statements outside blocks. What it makes takes `overhead` times its work."""
    editor, statements, is_changed = Editor(program), list[Statement](), False
    for written in program.statements:
        made = None if written.blocks or written.is_recurrence else rewrite(editor, written)
        pays = made is not None and sum(map(_work, made)) < _WORTH_A_TRIAL * _work(written)
        statements += made if made and pays else [written]
        is_changed |= pays
    if is_changed:
        variant = editor.finished(statements)
        kept = sum(_work(each) for each in variant.statements if each in program.statements)
        yield Variant(name, variant, work_of(program) / (kept + overhead * (work_of(variant) - kept)))


def work_of(program: SizedProgram) -> float:
    """In additions, at typical sizes."""
    return 1 + work_of_statements(program.statements)


def work_of_statements(statements: Iterable[Statement]) -> float:
    return math.fsum(map(_work, statements))


def _work(statement: Statement) -> float:
    left = frozenset().union(*map(indices_of, statement.subscripts))
    stored = tuple(each for each in statement.ranges if each.index in left and is_size(each.low) and is_size(each.high))
    computing = _computing(statement) * (_RECURRENT if statement.is_recurrence else 1)
    return runs_of(statement) * (computing + _STORE * points_of(replace(statement, ranges=stored)) + _START)


def _computing(statement: Statement) -> float:
    """An operation that lacks some indices is hoisted or packed, and so done once for each point of its own."""
    points, lengths = points_of(statement), lengths_of(statement)
    shares = (
        _cost(node) / math.prod(max(length, 1) for name, length in lengths.items() if name not in indices_of(node))
        for node in value_nodes(statement.value)
    )
    return points * ((_EXTREME if statement.reduction in ("min", "max") else 1) + math.fsum(shares))


def _cost(node: Expr) -> int:
    match node:
        case Read():
            return _LOAD
        case Apply(op="div", arguments=(_, divisor)) if not indices_of(divisor):
            return 1
    return own_cost(node)


def runs_of(statement: Statement) -> int:
    return math.prod(
        1 - linear(block.low).constant
        if isinstance(block, Retry)
        else block.reach.usual
        if isinstance(block, TileLoop) and block.reach
        else max(typical(size_of(linear(block.high) - linear(block.low))), 1)
        for block in statement.blocks
    )


def points_of(statement: Statement) -> float:
    return math.prod(lengths_of(statement).values())


def lengths_of(statement: Statement) -> dict[str, float]:
    """At typical sizes. A range that varies counts with its length at the middle of those before it."""
    data, lengths = data_indices(statement), dict[str, float]()
    middles: dict[str, Expr] = {}
    for each in statement.ranges:
        if each.index in data:
            lengths[each.index] = _USUAL_RAGGED_LENGTH
            continue
        low, high = (typical(substitute(bound, middles)) for bound in (each.low, each.high))
        middles[each.index] = integer((low + high) // 2)
        lengths[each.index] = max(high - low, 0)
    return lengths
