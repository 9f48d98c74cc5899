"""What a statement reads, and which values its integer expressions can take."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache

from polyevo.dsl.expr import Cast, Expr, Index, Read, walk
from polyevo.dsl.sized import SizedProgram, Statement, bounds_of, data_indices
from polyevo.dsl.sizes.linear import Interval, Intervals


def reads_of(statement: Statement) -> list[Read]:
    nodes = walk(statement.value, *statement.subscripts, *bounds_of(statement.ranges))
    return [node for node in nodes if isinstance(node, Read)]


def subscripts_of(statement: Statement, sized: SizedProgram) -> Iterator[tuple[Expr, int]]:
    """Each with the extent that it must stay below."""
    yield from zip(statement.subscripts, sized.tensors[statement.target].shape, strict=True)
    for read in reads_of(statement):
        yield from zip(read.subscripts, sized.tensors[read.tensor].shape, strict=True)


def values_read(root: Expr) -> set[str]:
    """The tensors whose values enter an expression, leaving out those that only choose elements."""
    found: dict[Expr, set[str]] = {}
    for node in walk(root):
        found[node] = {node.tensor} if isinstance(node, Read) else set().union(*map(found.__getitem__, node.operands))
    return found[root]


@lru_cache(maxsize=4)
def definitions_of(sized: SizedProgram) -> dict[str, Statement]:
    """The tensors that only name a value, since one plain statement writes them."""
    counts = Counter(each.target for each in sized.statements)
    plain = (each for each in sized.statements if counts[each.target] == 1 and not each.reduction)
    return {each.target: each for each in plain if all(read.tensor != each.target for read in reads_of(each))}


def uncast(expr: Expr) -> Expr:
    while isinstance(expr, Cast):
        expr = expr.operand
    return expr


def index_intervals(statement: Statement) -> dict[str, Interval]:
    """Of the indices that are not data."""
    intervals, data = Intervals({}), data_indices(statement.ranges)
    for each in statement.ranges:
        if each.index not in data:
            intervals.bind(each.index, each.low, each.high)
    return intervals.indices


def interval(root: Expr, indices: Mapping[str, Interval], *, with_data: bool = False) -> Interval | None:
    """The values of an integer expression. Unless `with_data`, that has to be one of indices and steps alone."""
    nodes = list(walk(root))
    is_data = (isinstance(node, Read) or (isinstance(node, Index) and node.name not in indices) for node in nodes)
    if not root.dtype.is_integer or (not with_data and any(is_data)):
        return None
    intervals = Intervals({node.name: node.dtype.limits for node in nodes if isinstance(node, Index)} | dict(indices))
    return [intervals.of(node) for node in nodes if node.dtype.is_integer][-1]  # operands first, so as not to recurse
