"""Keeps the last step of a first-order recurrence in a small buffer, which a register tile can hold for several steps.

    for t, n: H[t, n] = A[t, n] * H[t - 1, n] + X[t]            for t, in order:
    for t: Y[t] = sum over n of H[t, n] * C[t, n]       =>          Y[t] = sum over n of
                                                                        (State[n] = A[t, n] * State[n] + X[t]) * C[t, n]

The history is stored only if something else reads it. A read of its last step takes the state.
"""

from collections.abc import Sequence
from dataclasses import replace

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import Linear, index, integer, linear
from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, both, compared, indices_of, load, stride_along
from polyevo.polyhedral.ir.stages import Axis, Stage, Stages, Store, without_dead_stores
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.consumers import Gathered, gather_readers
from polyevo.polyhedral.recurrences.lags import Point, at, first_order_axis, is_made, maker, redirected, stands_alone

STATE = GeneKind("state", is_structural=True)

_WIDE_ENOUGH = 8  # points of an axis that lanes may run along


def may_keep_state(stage: Stage) -> bool:
    return first_order_axis(stage) is not None


def keep_state(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth) -> Stages | None:
    if not may_keep_state(recurrence) or not stands_alone(recurrence, stages):
        return None
    rewritten, pays = _with_state(recurrence, stages, breadth)
    return rewritten if choices.flag(STATE.of(recurrence), pays) else None


def state_spares_history(recurrence: Stage, stages: Stages) -> bool:
    time = first_order_axis(recurrence)
    return time is not None and not _needs_history(_with_sums(recurrence, stages, time), time)


def _with_sums(recurrence: Stage, stages: Stages, time: Axis) -> Gathered:
    return gather_readers(recurrence, stages, lambda loops: time not in loops, time.name)


def state_of(stage: Stage, name: str, like: Expr, accesses: Sequence[Load] = ()) -> Load:
    """An element for each point of the stage's parallel indices. Those that lanes are likely to take lie innermost."""
    parallel = [axis for axis in stage.indices.values() if not axis.is_sequential]

    def suits_lanes(axis: Axis) -> tuple[bool, ...]:
        along = [each for each in accesses if stride_along(each.offset, axis.name) in (1, -1)]
        is_streamed = any(indices_of(each) == set(stage.indices) for each in along)
        return axis.extent >= _WIDE_ENOUGH, is_streamed, axis in stage.axes, not set(stage.targets).isdisjoint(along)

    if parallel:
        parallel.sort(key=max(reversed(parallel), key=suits_lanes).__eq__)
    buffer = Buffer(name, like.dtype, tuple(axis.size for axis in parallel), Role.TEMPORARY)
    return load(buffer, tuple(index(axis.name) for axis in parallel))


def _with_state(recurrence: Stage, stages: Stages, breadth: Breadth) -> tuple[Stages, bool]:
    """And whether that pays. A sum joins only if that spares the history, whose layout would not suit its lanes."""
    time = first_order_axis(recurrence)
    assert time
    gathered = _with_sums(recurrence, stages, time)
    if _needs_history(gathered, time):
        gathered = gather_readers(recurrence, stages, lambda _: False, time.name)
    history, *others = gathered.made
    has_history = _needs_history(gathered, time)
    accesses = gathered.stage.loads + gathered.stage.targets
    remaining = [each for each in accesses if has_history or each.buffer != history.target.buffer]
    state = state_of(gathered.stage, f"{history.target.buffer.name}_state", history.value, remaining)
    made = (*[history] * has_history, *others, Store(state, history.value))
    has_begun = compared("gt", index(time.name), integer(0))

    def from_state(read: Load, point: Point, condition: Expr) -> Expr:
        return load(state.buffer, at(state, point), both(read.guard, condition))

    stage = redirected(gathered.storing(made), history.target, lambda read, point: from_state(read, point, has_begun))
    after = [
        redirected(each, history.target, lambda read, point: from_state(read, point, is_made(recurrence, point)))
        for each in (() if has_history else gathered.after)
    ]
    is_along_memory = abs(stride_along(history.target.offset, time.name) or 0) == 1 and bool(state.subscripts)
    pays = not has_history or bool(others) or is_along_memory or not breadth.runs_loops_in_lanes
    stage = replace(stage, is_recurrence=False)
    return without_dead_stores((*gathered.before, stage, *(after or gathered.after))), pays


def _needs_history(gathered: Gathered, time: Axis) -> bool:
    last = linear(formula(time.size)) + -1
    points = (maker(gathered.made[0].target, read) for read in gathered.later_reads)
    return not gathered.is_temporary or any(not point or point[time.name] - last != Linear() for point in points)
