"""Lets the rows of a register tile run along a recurrence. Each row hands its value to the later ones in a register."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from polyevo.dsl.expr import Expr
from polyevo.polyhedral.ir.nodes import Load, indices_of, loads_in, stride_along
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.recurrences.lags import lag_of, sequential_axes
from polyevo.polyhedral.recurrences.steady import steady


@dataclass(frozen=True, eq=False)
class CarriedRows:
    axis: str  # the innermost sequential one
    reads: Mapping[Load, tuple[Expr, int]]  # those of earlier rows: the value that each takes, and how many rows back
    states: frozenset[Load]  # the targets that each row overwrites


@lru_cache(maxsize=1024)
def carried_rows(stage: Stage) -> CarriedRows | None:
    """None where a read of the target has no constant distance, or feeds an address: those must come from memory."""
    if not (sequential := sequential_axes(stage)):
        return None
    axis, stores = sequential[-1].name, {store.target.buffer: store for store in stage.stores + stage.updates}
    states = frozenset(each for each in stage.targets if axis not in indices_of(each))
    own = stage.writes if stage.is_recurrence else {state.buffer for state in states}
    addresses = (part for access in stage.loads + stage.targets for part in access.operands)
    if any(each.buffer in own for each in loads_in(*addresses)):
        return None
    reads = {}
    for read in (each for each in stage.loads if each.buffer in own):
        store = stores[read.buffer]
        if store.target in states:
            reads[read] = store.value, 1
        elif (lag := lag_of(store.target, read)) is None:
            return None
        elif lag[axis] > 0 and sum(map(abs, lag.values())) == lag[axis]:
            reads[read] = store.value, lag[axis]
    return CarriedRows(axis, reads, states)


def carried_along(stage: Stage, row_axis: str | None) -> CarriedRows | None:
    rows = carried_rows(stage)
    return rows if rows and rows.axis == row_axis else None


def runs_along_memory(stage: Stage, row_axis: str) -> bool:
    """Whether the rows are a recurrence's steps, and each lane has a stream of its own to follow."""
    largest = max(stage.loads + stage.targets, key=lambda each: each.buffer.bytes)
    return carried_along(stage, row_axis) is not None and stride_along(largest.offset, row_axis) in (1, -1)


def usual_form(stage: Stage) -> Stage:
    """As most register tiles run it, for estimates: without the guards of the first and last steps."""
    for axis in () if stage.loops else sequential_axes(stage):  # those with loops name their packs by the guards too
        stage = steady(stage, axis.name).stage
    return stage
