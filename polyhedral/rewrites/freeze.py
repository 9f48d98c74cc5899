"""Moves what depends on frozen inputs alone into a region that runs once for many calls.

                                                      once: Scale[f] = Gain[f] * rsqrt(Variance[f])
    Y[t, f] = Z[t, f] * (Gain[f] * rsqrt(Variance[f]))    =>    Y[t, f] = Z[t, f] * Scale[f]

Whole stages move too, such as the transform of a convolution's weights. Nothing that moves has an open size or a check.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from polyevo.dsl.expr import Expr, OpenSize, walk
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.ir.nodes import Buffer, Checked, Load, Result, Role, Watched, indices_of, load, loads_in
from polyevo.polyhedral.ir.regions import ONCE
from polyevo.polyhedral.ir.stages import Stage, Stages, Store, stable_buffers, with_buffers
from polyevo.polyhedral.ir.work import arithmetic

_GROWTH, _SMALL_BYTES = 4, 1 << 16  # a stage's result may take this many times the frozen inputs' bytes, and that more
_WORTH_A_LOAD = 2  # additions


def freeze_stages(stages: Stages) -> Stages:
    inputs = {buffer for stage in stages for buffer in stage.reads if buffer.is_frozen}
    if not inputs:
        return stages
    moving = _movable(stages, inputs)
    once, rest = ([stage for stage in stages if (stage in moving) is flag] for flag in (True, False))
    read_later = {buffer for stage in rest for buffer in stage.reads}
    kept = {
        buffer: replace(buffer, role=Role.STATE, is_frozen=True)
        for stage in once
        for buffer in stage.writes & read_later
    }
    once, rest = ([with_buffers(stage, kept) for stage in part] for part in (once, rest))
    for position, stage in enumerate(rest):
        made = [_stored(stage, value, number) for number, value in enumerate(_costly_values(stage))]
        once += made
        rest[position] = stage.replaced({each.stores[0].value: each.targets[0] for each in made})
    return (*(replace(stage, region=ONCE) for stage in once), *rest)


def can_be_kept(stage: Stage, value: Expr) -> bool:
    """Whether all its elements are the same in every call, and take no more memory than what they are made of."""
    sources, axes = {each.buffer for each in loads_in(value)}, [stage.indices[name] for name in indices_of(value)]
    if stage.region == ONCE or not sources or not all(buffer.is_frozen for buffer in sources):
        return False
    is_epilogue = any(isinstance(node, Result) for node in walk(value))
    if is_epilogue or _varies(value) or any(axis.is_open or axis.bounds or axis.halo for axis in axes):
        return False
    return math.prod(axis.extent for axis in axes) * value.dtype.itemsize <= sum(buffer.bytes for buffer in sources)


def _varies(*roots: Expr) -> bool:
    return any(isinstance(node, OpenSize | Checked | Watched) for node in walk(*roots))


def _movable(stages: Stages, inputs: Collection[Buffer]) -> set[Stage]:
    repeats = {repeat for stage in stages for repeat in stage.region.repeats}
    in_loops = {name for repeat in repeats for names in ((repeat.flag,), *repeat.swaps) for name in names}
    overwritten = {buffer for stage in stages for buffer in stage.reads} - stable_buffers(stages)
    room = _GROWTH * sum(buffer.bytes for buffer in inputs) + _SMALL_BYTES

    def may_be_kept(buffer: Buffer) -> bool:
        is_fixed = all(isinstance(size, int) for size in buffer.sizes) and buffer.bytes <= room
        return is_fixed and buffer.role is not Role.OUTPUT and buffer.name not in in_loops and buffer not in overwritten

    def is_closed(stage: Stage) -> bool:
        is_open = any(axis.is_open for axis in stage.indices.values()) or _varies(*stage.values)
        return not (is_open or stage.region.repeats) and all(map(may_be_kept, stage.writes))

    moving = set(filter(is_closed, stages))
    while True:
        changing = {buffer for stage in stages if stage not in moving for buffer in stage.writes}
        frozen = {*inputs, *(buffer for stage in moving for buffer in stage.writes)} - changing
        staying = {stage for stage in moving if not (stage.reads | stage.writes).issubset(frozen)}
        if not staying:
            return moving
        moving -= staying


def _costly_values(stage: Stage) -> Iterator[Expr]:
    """The largest that can be kept."""
    pending = [*(fold.term for fold in stage.folds), *(each.value for each in stage.stores + stage.updates)]
    seen: set[Expr] = set()
    while pending:
        if (node := pending.pop()) in seen or isinstance(node, Load):
            continue
        seen.add(node)
        if node.dtype.is_float and can_be_kept(stage, node) and _saving(node) >= _WORTH_A_LOAD:
            yield node
        else:
            pending += node.operands


def _saving(value: Expr) -> int:
    return arithmetic(value) + len(loads_in(value)) - 1


def _stored(stage: Stage, value: Expr, number: int) -> Stage:
    axes = tuple(
        replace(axis, is_sequential=False) for axis in stage.indices.values() if axis.name in indices_of(value)
    )
    name = f"{stage.name}k{number}"
    buffer = Buffer(f"t_{name}", value.dtype, tuple(axis.size for axis in axes), Role.STATE, is_frozen=True)
    return Stage(name, axes, (Store(load(buffer, tuple(index(axis.name) for axis in axes)), value),))
