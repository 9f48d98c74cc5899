"""How often a statement runs, and how many values each of its indices takes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyevo.dsl.expr import Apply, Const, Expr, Index, Read, Step, indices_of, walk
from polyevo.dsl.folding import INTEGER_OPERATORS
from polyevo.dsl.sized import Range, SizedProgram, Statement, bounds_of, data_indices
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.ir.guards import intervals_of

_MOST_POINTS = 1 << 17  # of the indices and steps that bounds name. Past it, evenly spaced ones stand for the rest
_UNKNOWN_LENGTH = 32  # of a ragged range that subscripts nothing
_ON_ARRAYS: dict[str, Callable[..., Any]] = INTEGER_OPERATORS | {
    **{"min": np.minimum, "max": np.maximum, "div": np.floor_divide, "mod": np.mod, "select": np.where},
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
}

_Span = tuple[Expr, Expr, Expr]  # an index or a step, and its bounds


@dataclass(frozen=True)
class IterationCount:
    iterations: int  # in all steps
    steps: int  # of the blocks around it
    extents: Mapping[str, int]  # in one step; for a ragged range, its mean length
    is_estimate: bool  # since it depends on data


def count_of(statement: Statement, program: SizedProgram) -> IterationCount:
    data, spans = data_indices(statement.ranges), intervals_of(statement).indices
    steps: list[_Span] = [(block.step, block.low, block.high) for block in statement.blocks]
    plain = [(index(each.index), each.low, each.high) for each in statement.ranges if each.index not in data]
    extents, iterations = dict[str, int](), float(1)
    for each in statement.ranges:
        if each.index in data:
            iterations *= (length := _mean_length(each, statement, extents, program))
            extents[each.index] = math.ceil(length)
        else:
            low, high = spans[each.index]
            length = intervals_of(statement).of(Apply(each.low.dtype, "sub", (each.high, each.low)))[1]
            extents[each.index] = max(min(high - low + 1, length), 1)
    points = _points([*steps, *plain])
    return IterationCount(round(points * iterations) if data else points, _points(steps), extents, bool(data))


def _points(spans: list[_Span]) -> int:
    named = set(walk(*(bound for _, *bounds in spans for bound in bounds)))
    listed = [span for span in spans if span[0] in named]
    values: dict[Expr, Any] = {}
    weights = np.ones(1)
    for position, (variable, low, high) in enumerate(listed):
        first, end = (np.broadcast_to(_evaluated(bound, values), weights.shape) for bound in (low, high))
        lengths = np.maximum(end - first, 0)
        room = (_MOST_POINTS / max(len(weights), 1)) ** (1 / (len(listed) - position))
        taken = np.minimum(lengths, max(int(room), 1)).astype(np.int64)
        owner = np.repeat(np.arange(len(taken)), taken)
        spacing = lengths[owner] / taken[owner]
        place = np.arange(len(owner)) - np.repeat(np.cumsum(taken) - taken, taken)
        values = {each: value[owner] for each, value in values.items()}
        values[variable], weights = first[owner] + (place + 0.5) * spacing - 0.5, weights[owner] * spacing
    fixed = 1  # as a Python integer, which stays exact
    for _, low, high in (span for span in spans if span not in listed):
        if isinstance(low, Const) and isinstance(high, Const):
            fixed *= max(int(high.value - low.value), 0)
        else:
            weights = weights * np.maximum(_evaluated(high, values) - _evaluated(low, values), 0)
    return fixed * round(float(weights.sum()))


def _evaluated(root: Expr, values: Mapping[Expr, Any]) -> Any:
    known = dict(values)
    for node in walk(root):
        if isinstance(node, Const):
            known[node] = np.float64(node.value)
        elif isinstance(node, Apply):
            with np.errstate(all="ignore"):
                known[node] = np.nan_to_num(
                    _ON_ARRAYS[node.op](*map(known.__getitem__, node.operands)), posinf=0, neginf=0
                )
        elif not isinstance(node, Index | Step):
            known[node] = known[node.operands[0]]  # a cast
    return known[root]


def _mean_length(ragged: Range, statement: Statement, extents: Mapping[str, int], program: SizedProgram) -> float:
    """Ranges that start where data says are taken to share a tensor out, as rows do. Others are taken to fill it."""
    rows = set(indices_of(ragged.low, ragged.high))
    is_shared = any(isinstance(node, Read) for node in walk(ragged.low))
    target = Read(statement.value.dtype, statement.target, statement.subscripts, statement.position)
    reads = (node for node in walk(target, statement.value, *bounds_of(statement.ranges)) if isinstance(node, Read))
    lengths = []
    for read in reads:
        for subscript, extent in zip(read.subscripts, program.tensors[read.tensor].shape, strict=True):
            inner = [node for node in walk(subscript) if isinstance(node, Read)]
            if ragged.index in indices_of(subscript) and ragged.index not in indices_of(*inner):
                others = rows.difference(indices_of(*(each for each in read.subscripts if each is not subscript)))
                sharers = math.prod(extents[name] for name in others) if is_shared or inner else 1
                lengths.append((bool(inner), extent / sharers))
    return min(lengths, default=(False, _UNKNOWN_LENGTH))[1]
