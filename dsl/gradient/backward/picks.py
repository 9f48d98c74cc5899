"""Folds the gradient of a read that picks one element of each row into the term that covers the whole tensor.

    dLogit(t, v) = P(t, v)                     =>    dLogit(t, v) = P(t, v) + (v == At(t) ? Picked(t) : 0)
    dLogit(t, Target(t)) += -dLoss(t)

A scatter needs its target in memory, while one assignment can be computed where it is read.
"""

from collections.abc import Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, indices_of
from polyevo.dsl.gradient.backward.pullback import Condition
from polyevo.dsl.gradient.backward.transposition import Contribution
from polyevo.dsl.gradient.body import Body
from polyevo.dsl.gradient.ranges import affine_subscript
from polyevo.dsl.gradient.substitution import guarded, number
from polyevo.dsl.sizes.bounding import Bounds
from polyevo.dsl.sizes.formula import ZERO
from polyevo.dsl.sizes.linear import index


def with_picks_folded(contributions: Sequence[Contribution], body: Body) -> list[Contribution]:
    """They are all those to one temporary. Without a dense one, a comparison for each element would be more work."""
    is_dense = any(_other_axes(each) == [] for each in contributions)
    return [_folded(each, body) if is_dense else each for each in contributions]


def _other_axes(contribution: Contribution) -> list[int] | None:
    """Those whose subscript is no index, if each index runs over one whole axis."""
    subscripts, shape = contribution.subscripts, contribution.tensor.shape
    others = [axis for axis, each in enumerate(subscripts) if not isinstance(each, Index)]
    whole = {s.name: Bounds(ZERO, extent) for s, extent in zip(subscripts, shape, strict=True) if isinstance(s, Index)}
    return others if whole == contribution.ranges and len(whole) + len(others) == len(shape) else None


def as_comparison(use: Contribution, body: Body) -> Contribution:
    """For a mask, which needs no check of the place."""
    axis = _picked_axis(use)
    return use if axis is None else _compared(use, axis, use.subscripts[axis], body)


def _picked_axis(contribution: Contribution) -> int | None:
    axes = _other_axes(contribution)
    return axes[0] if axes and len(axes) == 1 and not affine_subscript(contribution.subscripts[axes[0]]) else None


def _folded(pick: Contribution, body: Body) -> Contribution:
    """What depends on the row alone is computed once for each."""
    if (axis := _picked_axis(pick)) is None:
        return pick
    tensor, tests = pick.tensor, [condition.test for condition in pick.path]
    row = (*pick.subscripts[:axis], *pick.subscripts[axis + 1 :])
    names, column = indices_of(*row), body.local_name("n")
    shape = [pick.ranges[name].high for name in names]
    places = body.tensor(f"{tensor.name}_places", DType.INT64, [tensor.shape[axis]])
    body.assign(places, [column], index(column))  # to be read, so that a place outside still raises `BoundsError`
    at = body.tensor(f"{tensor.name}_at", DType.INT64, shape)
    body.assign(at, names, guarded(tests, places.read([pick.subscripts[axis]]), number(DType.INT64, -1)))
    picked = body.tensor(f"d{tensor.name}_picked", pick.value.dtype, shape)
    body.assign(picked, names, guarded(tests, pick.value))
    return _compared(replace(pick, path=(), value=picked.read(row)), axis, at.read(row), body)


def _compared(pick: Contribution, axis: int, place: Expr, body: Body) -> Contribution:
    column = index(body.local_name("n", pick.ranges))
    element = (*pick.subscripts[:axis], column, *pick.subscripts[axis + 1 :])
    path = (*pick.path, Condition(Apply(DType.BOOL, "eq", (column, place)), protects=False))
    return replace(pick, subscripts=element, path=path, ranges=pick.tensor.whole(indices_of(*element)))
