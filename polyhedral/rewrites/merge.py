"""Merges a stage into the one before it, where both can share their registers.

An epilogue is applied to the accumulators before their only store:

    Z[t, n] = sum over k of X[t, k] * W[n, k]
    Y[t, n] = fmax(Z[t, n] + Bias[n], 0)        =>      Y[t, n] = fmax((sum over k ...) + Bias[n], 0)

Sibling reductions that read the same elements run in one loop, and read them once.
"""

from dataclasses import replace

from polyevo.dsl.expr import Expr, Index
from polyevo.polyhedral.genes import Choices
from polyevo.polyhedral.linear import index
from polyevo.polyhedral.nodes import Result, has_checks, indices_of
from polyevo.polyhedral.stages import Stage, Stages, without_dead_stores

_MOST_FOLDS = 4
_LARGEST_STAGE = 600  # nodes


def merge_stages(stages: Stages, choices: Choices) -> Stages:
    merged: list[Stage] = []
    for stage in stages:
        joined = joined_stage(merged[-1], stage) if merged else None
        if joined and choices.flag(f"{stage.name}.merge", True):
            merged[-1] = joined
        else:
            merged.append(stage)
    return without_dead_stores(tuple(merged))


def joined_stage(first: Stage, second: Stage) -> Stage | None:
    if first.updates or second.updates or second.writes & (first.reads | first.writes):
        return None
    if first.size + second.size > _LARGEST_STAGE:
        return None
    return _with_sibling(first, second) if second.loops else _with_epilogue(first, second)


def _with_epilogue(first: Stage, second: Stage) -> Stage | None:
    stored = {store.target.buffer: store for store in first.stores}
    uses = [each for each in second.loads if each.buffer in stored]
    if not uses or any(has_checks(use) for use in uses):
        return None
    pairs = zip(uses[0].subscripts, stored[uses[0].buffer].target.subscripts, strict=True)
    names = {read.name: own.name for read, own in pairs if isinstance(read, Index) and isinstance(own, Index)}
    renamed_axes = [(names.get(axis.name, ""), axis.extent) for axis in second.axes]
    if sorted(renamed_axes) != sorted((axis.name, axis.extent) for axis in first.axes):
        return None
    second = second.substituted({old: index(new) for old, new in names.items()})
    values: dict[Expr, Expr] = {store.target: store.value for store in first.stores}
    if any(each.buffer in stored and each not in values for each in second.loads):
        return None
    return replace(first, stores=first.stores + second.replaced(values).stores)


def _with_sibling(first: Stage, second: Stage) -> Stage | None:
    alike = len(first.axes) == len(second.axes) and list(first.extents.values()) == list(second.extents.values())
    if not alike or not first.is_rectangular or not second.is_rectangular:
        return None
    if second.reads & first.writes or len(first.folds + second.folds) > _MOST_FOLDS:
        return None
    second = second.substituted({old: index(new) for old, new in zip(second.extents, first.extents, strict=True)})
    loops = {loop.name for loop in first.loops}
    if not any(indices_of(each) & loops for each in set(first.loads) & set(second.loads)):
        return None
    second = second.rewritten(
        lambda node: Result(node.dtype, node.fold + len(first.folds)) if isinstance(node, Result) else node
    )
    return replace(first, folds=first.folds + second.folds, stores=first.stores + second.stores)
