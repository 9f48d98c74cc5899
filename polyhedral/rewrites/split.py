"""Splits a reduction into parts that threads can take, and combines them in a fixed order.

    S = sum over k in 0..K of X[k]      =>      Partial[part] = sum over k in 0..L of X[part * L + k]
                                                S = sum over part of Partial[part]

The number of parts is a gene, so the result does not depend on how many threads run. An open loop has parts of the
length that the gene gives its typical size, and as many as a call needs. A ragged one is cut evenly as it runs.

A scatter over ragged ranges is split by its target instead, which needs no partial results.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.dsl.sized import identity
from polyevo.dsl.sizes.extents import Size, formula, tiles_in, typical
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, linear
from polyevo.polyhedral.genes import Choices, GeneKind, nearest
from polyevo.polyhedral.ir.nodes import Buffer, Result, Role, constant, load, substitute
from polyevo.polyhedral.ir.stages import PART, Axis, Fold, Stage, Stages, Store

SPLIT = GeneKind("split", is_ordered=True, is_structural=True)

_PARTS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_SHORTEST_PART = 4  # terms
_LARGEST_PARTIALS = 1 << 20  # elements
_ALIGNMENT = 64  # elements, so that each part starts on a whole vector


def possible_parts(stage: Stage) -> tuple[int, ...]:
    if scattered := _scattered_loop(stage):
        return tuple(parts for parts in _PARTS if parts <= max(typical(scattered[1]) // _ALIGNMENT, 1))
    if not stage.folds or any(loop.bounds for loop in stage.loops[stage.loops[0].is_ragged :]):
        return (1,)
    if any(loop.is_sequential for loop in stage.loops):
        return (1,)
    lead = stage.loops[0]
    most = min(lead.extent, stage.points // stage.outputs // _SHORTEST_PART, _LARGEST_PARTIALS // stage.outputs)
    return tuple(parts for parts in _PARTS if parts <= max(most, 1))


def split_reductions(stages: Stages, choices: Choices, wanted_parts: Callable[[Stage], int]) -> Stages:
    return tuple(each for stage in stages for each in _maybe_split(stage, choices, wanted_parts))


def _maybe_split(stage: Stage, choices: Choices, wanted_parts: Callable[[Stage], int]) -> Stages:
    allowed = possible_parts(stage)
    parts = choices.pick(SPLIT.of(stage), allowed, lambda: nearest(max(wanted_parts(stage), 1), allowed))
    if parts > 1 and (scattered := _scattered_loop(stage)):
        return (_split_target(stage, *scattered, parts),)
    return _split(stage, parts) if parts > 1 else (stage,)


def _scattered_loop(stage: Stage) -> tuple[Axis, Size] | None:
    """A ragged loop whose index subscripts a scatter's target, and the size of that dimension."""
    if not stage.is_scatter or stage.is_sequential or len(stage.targets) != 1:
        return None
    (target,) = stage.targets
    sizes = dict(zip(target.subscripts, target.buffer.sizes, strict=True))
    loops = (loop for loop in stage.loops if loop.is_ragged and index(loop.name) in sizes)
    is_read = any(each.buffer == target.buffer and each is not target for each in stage.loads)
    return next(((loop, sizes[index(loop.name)]) for loop in loops if not is_read), None)


def _split_target(stage: Stage, loop: Axis, size: Size, parts: int) -> Stage:
    """Each part takes what falls into its own run of the target, from all the ranges."""
    step = math.ceil(typical(size) / parts / _ALIGNMENT) * _ALIGNMENT
    start, (low, high) = linear(index(PART)) * step, loop.range
    bounds = (
        Apply(DType.INT64, "max", (low, expression(start))),
        Apply(DType.INT64, "min", (high, expression(start + step))),
    )
    loops = tuple(replace(each, bounds=bounds) if each == loop else each for each in stage.loops)
    return replace(stage, axes=(Axis(PART, tiles_in(size, step)), *stage.axes), loops=loops)


def _part_length(extent: int, parts: int) -> int:
    """Parts of one length keep the loop's bounds constant, so a divisor is preferred."""
    length = math.ceil(extent / parts)
    if extent % length and length > 4 * _ALIGNMENT:
        return math.ceil(length / _ALIGNMENT) * _ALIGNMENT
    return length


def _parts(lead: Axis, parts: int) -> tuple[Axis, Axis, Linear[Expr]]:
    """The axis of the parts, the loop within one, and what to add to that loop's index."""
    if lead.is_ragged:
        bounds = (
            _ragged_start(lead, parts, index(PART)),
            _ragged_start(lead, parts, expression(linear(index(PART)) + 1)),
        )
        return Axis(PART, parts), replace(lead, bounds=bounds, usual=lead.extent // parts), Linear()
    step = _part_length(lead.extent, parts)
    start, inner = linear(index(PART)) * step, Axis(lead.name, step)
    if lead.is_open or lead.extent % step:
        end = Apply(DType.INT64, "min", (integer(step), expression(start * -1 + linear(formula(lead.size)))))
        inner = replace(inner, bounds=(integer(0), end))
    return Axis(PART, tiles_in(lead.size, step)), inner, start


def _ragged_start(lead: Axis, parts: int, part: Expr) -> Expr:
    """The first parts take one term more. No value on the way exceeds the range's length, so none wraps."""
    low, high = lead.range
    length = Apply(DType.INT64, "sub", (Apply(DType.INT64, "max", (high, low)), low))
    share, rest = (Apply(DType.INT64, op, (length, integer(parts))) for op in ("div", "mod"))
    before = Apply(DType.INT64, "mul", (part, share)), Apply(DType.INT64, "min", (part, rest))
    return expression(linear(low) + linear(before[0]) + linear(before[1]))


def _split(stage: Stage, parts: int) -> Stages:
    lead = stage.loops[0]
    part, inner, start = _parts(lead, parts)
    axes = (part, *stage.axes)
    shape, element = tuple(axis.size for axis in axes), tuple(index(axis.name) for axis in axes)
    moved = {lead.name: expression(start + linear(index(lead.name)))}
    partial_folds, stores, final_folds = [], [], []
    for number, fold in enumerate(stage.folds):
        dtype = fold.term.dtype
        partial = load(Buffer(f"t_{stage.name}p{number}", dtype, shape, Role.TEMPORARY), element)
        start_value = constant(dtype, identity(fold.op, dtype))
        partial_folds.append(replace(fold, initial=start_value, term=substitute(fold.term, moved)))
        stores.append(Store(partial, Result(dtype, number)))
        final_folds.append(Fold(fold.op, fold.initial, partial))
    updates = stage.substituted(moved).updates
    return (
        Stage(stage.name, axes, tuple(stores), (inner, *stage.loops[1:]), tuple(partial_folds), updates),
        Stage(f"{stage.name}c", stage.axes, stage.stores, (part,), tuple(final_folds)),
    )
