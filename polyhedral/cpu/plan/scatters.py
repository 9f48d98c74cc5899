"""Finds the loops of a scatter that vectors can run along.

Lanes either update neighbouring elements, or hold parts of a sum that then updates one element:

    for j, d: Y[j] = Y[j] + A[j, d]      =>      for j: Y[j] = Y[j] + (sum over d of A[j, d])
"""

from dataclasses import replace
from functools import lru_cache

from polyevo.dsl.expr import Apply
from polyevo.dsl.sized import Reduction
from polyevo.polyhedral.ir.nodes import TRUE, Result, fixed_stride_along, indices_of, loads_in
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Store

_FOLDED: tuple[Reduction, ...] = ("add", "mul", "min", "max")


def loops_for_lanes(stage: Stage) -> list[Axis]:
    if not _fold_of(stage):
        return []
    (target,), summed = stage.targets, _summed_loops(stage)
    along = (loop for loop in stage.loops if fixed_stride_along(target.offset, loop.name) == 1)
    return [*summed, *(along if target.guard is TRUE else ())]


@lru_cache(maxsize=256)
def with_inner_sums(stage: Stage, vector_axis: str | None) -> tuple[tuple[Axis, ...], Stage] | None:
    """Where lanes hold parts of a sum: the other loops, and the reduction that runs at each of their points."""
    if not (fold := _fold_of(stage)) or all(loop.name != vector_axis for loop in _summed_loops(stage)):
        return None
    inner = _summed_loops(stage)
    outer = tuple(loop for loop in stage.loops if loop not in inner)
    axes = (*stage.axes, *(Axis(loop.name, loop.size) for loop in outer))
    store = Store(stage.targets[0], Result(fold.term.dtype, 0))
    return outer, replace(stage, axes=axes, loops=inner, folds=(fold,), stores=(store,), updates=())


def _fold_of(stage: Stage) -> Fold | None:
    """Of a scatter that only joins a term to each element."""
    if not stage.is_scatter or stage.is_sequential or len(stage.targets) != 1:
        return None
    (update,) = stage.updates
    match update.value:
        case Apply(op=op, arguments=(old, term)) if op in _FOLDED and old is update.target:
            others = loads_in(term, *update.target.operands, *(end for loop in stage.loops for end in loop.range))
            if all(each.buffer not in stage.writes for each in others):
                return Fold(next(each for each in _FOLDED if each == op), old, term)
    return None


def _summed_loops(stage: Stage) -> tuple[Axis, ...]:
    named = indices_of(stage.targets[0]).union(*(indices_of(end) for loop in stage.loops for end in loop.range))
    return tuple(loop for loop in stage.loops if not loop.bounds and loop.name not in named)
