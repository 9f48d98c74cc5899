"""Merges a stage with an earlier one, where both can share their registers.

An epilogue is applied to the accumulators before their only store:

    Z[t, n] = sum over k of X[t, k] * W[n, k]
    Y[t, n] = fmax(Z[t, n] + Bias[n], 0)        =>      Y[t, n] = fmax((sum over k ...) + Bias[n], 0)

A reduction of what was just computed takes each value as it is stored:

    E[r, c] = exp(X[r, c])
    Total[r] = sum over c of E[r, c]            =>      Total[r] = sum over c of (E[r, c] = exp(X[r, c]))

Siblings that read the same elements run in one loop, and read them once.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from polyevo.dsl.expr import Expr, Index, walk
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.graph import meetings
from polyevo.polyhedral.ir.nodes import Load, Result, has_checks, indices_of
from polyevo.polyhedral.ir.stages import LARGEST_STAGE, Axis, Stage, Stages, without_dead_stores

MERGE = GeneKind("merge", is_structural=True)

_MOST_FOLDS = 4


def merge_stages(stages: Stages, choices: Choices, pays: Callable[[Stage, Stage], bool]) -> Stages:
    merged: list[Stage] = []
    for stage in stages:
        merged = _placed(stage, merged, choices, pays)
    return without_dead_stores(tuple(merged))


def _placed(stage: Stage, earlier: list[Stage], choices: Choices, pays: Callable[[Stage, Stage], bool]) -> list[Stage]:
    """Two stages that merge may together become the sibling of a third, unless that was decided against."""
    for meeting in meetings(earlier, stage) if not choices.is_recorded(MERGE.of(stage)) else ():
        if joined := joined_stage(meeting.partner, stage):
            if choices.flag(MERGE.of(stage), pays(meeting.partner, stage)):
                return [*_placed(joined, list(meeting.before), choices, pays), *meeting.after]
            break
    return [*earlier, stage]


def joined_stage(first: Stage, second: Stage) -> Stage | None:
    if first.is_scatter or second.is_scatter or second.writes & (first.reads | first.writes):
        return None
    if first.is_sequential or second.is_sequential or first.size + second.size > LARGEST_STAGE:
        return None
    if not second.loops:
        return _with_epilogue(first, second) or _with_sibling(first, second)
    return _with_sibling(first, second) if first.loops else _with_reduction(first, second)


def _same_points(producer: Stage, consumer: Stage, axes: tuple[Axis, ...]) -> dict[str, str] | None:
    """Pairs the consumer's `axes` with the producer's, if the first read of its result maps them one to one."""
    targets = {store.target.buffer: store.target for store in producer.stores}
    uses = [each for each in consumer.loads if each.buffer in producer.writes]
    if not uses or any(has_checks(use) or use.buffer not in targets for use in uses):
        return None
    pairs = zip(uses[0].subscripts, targets[uses[0].buffer].subscripts, strict=True)
    names = {read.name: own.name for read, own in pairs if isinstance(read, Index) and isinstance(own, Index)}
    renamed = Counter((names.get(axis.name), axis.size) for axis in axes)
    return names if renamed == Counter((axis.name, axis.size) for axis in producer.axes) else None


def _forwarded(producer: Stage, consumer: Stage) -> Stage | None:
    """The consumer with the producer's values for its reads of them. Both use the same names."""
    values: dict[Expr, Expr] = {store.target: store.value for store in producer.stores}
    if any(each.buffer in producer.writes and each not in values for each in consumer.loads):
        return None
    return consumer.replaced(values)


def _with_epilogue(first: Stage, second: Stage) -> Stage | None:
    names = _same_points(first, second, second.axes)
    if names is None:
        return None
    epilogue = _forwarded(first, second.substituted({old: index(new) for old, new in names.items()}))
    if epilogue is None or _addresses_need_registers(first, epilogue):
        return None
    return replace(first, stores=first.stores + epilogue.stores)


def _addresses_need_registers(first: Stage, epilogue: Stage) -> bool:
    """Addresses are computed lane by lane and between the stores, so they see neither results nor old elements."""
    addresses = [operand for access in epilogue.loads + epilogue.targets for operand in access.operands]
    return any(
        isinstance(node, Result) or (isinstance(node, Load) and node.buffer in first.writes)
        for node in walk(*addresses)
    )


def _with_reduction(first: Stage, second: Stage) -> Stage | None:
    names = _same_points(first, second, second.axes + second.loops)
    if names is None or not second.is_rectangular or first.reads & first.writes:
        return None
    first = first.substituted({own: index(read) for read, own in names.items()})
    reduction = _forwarded(first, second)
    return reduction and replace(reduction, updates=first.stores + reduction.updates)


def _with_sibling(first: Stage, second: Stage) -> Stage | None:
    sizes = [[axis.size for axis in stage.indices.values()] for stage in (first, second)]
    alike = len(first.axes) == len(second.axes) and sizes[0] == sizes[1]
    if not alike or not first.is_rectangular or not second.is_rectangular:
        return None
    if second.reads & first.writes or len(first.folds + second.folds) > _MOST_FOLDS:
        return None
    second = second.substituted({old: index(new) for old, new in zip(second.extents, first.extents, strict=True)})
    innermost = {each.name for each in first.loops or first.axes[-1:]}
    if not any(indices_of(each) & innermost for each in set(first.loads) & set(second.loads)):
        return None
    second = second.rewritten(
        lambda node: Result(node.dtype, node.fold + len(first.folds)) if isinstance(node, Result) else node
    )
    stores, updates = first.stores + second.stores, first.updates + second.updates
    return replace(first, folds=first.folds + second.folds, stores=stores, updates=updates)
