"""A recurrence away from the ends of a sequential axis, where the guards of its first and last steps are decided.

Y[t] = t == 0 ? X[t] : X[t] + Y[t - 1]      =>      for t in 1..T: Y[t] = X[t] + Y[t - 1]
"""

from dataclasses import dataclass
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Const, Expr
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import Intervals, Linear, expression, index, is_affine, linear
from polyevo.polyhedral.ir.nodes import FALSE, TRUE, indices_of
from polyevo.polyhedral.ir.stages import Stage

WIDEST_MARGIN = 16  # steps


@dataclass(frozen=True)
class Steady:
    stage: Stage  # it holds only between the margins
    before: int
    after: int


@lru_cache(maxsize=1024)
def steady(stage: Stage, axis: str) -> Steady:
    """With the narrowest margins that decide as much as the widest do."""
    inner = _between(stage, axis, WIDEST_MARGIN, WIDEST_MARGIN)
    margins = range(WIDEST_MARGIN + 1)
    before = next(each for each in margins if _between(stage, axis, each, WIDEST_MARGIN) == inner)
    after = next(each for each in margins if _between(stage, axis, before, each) == inner)
    return Steady(inner, before, after)


def _between(stage: Stage, axis: str, before: int, after: int) -> Stage:
    first, last = Linear[Expr]((), before), linear(formula(stage.indices[axis].size)) + (-1 - after)

    def decided(node: Expr) -> Expr:
        match node:
            case Apply(op=op, arguments=(left, right)) if op in COMPARISONS and indices_of(node) == {axis}:
                if is_affine(left) and is_affine(right):
                    return _outcome(op, linear(left) - linear(right), axis, first, last) or node
            case Apply(op="select", arguments=(Const(value=holds), then, otherwise)):
                return then if holds else otherwise
            case Apply(op="not", arguments=(Const(value=holds),)):
                return FALSE if holds else TRUE
            case Apply(op="and" | "or" as op, arguments=(Const(value=holds) as left, right)):
                return right if bool(holds) == (op == "and") else left
            case Apply(op="and" | "or" as op, arguments=(left, Const(value=holds))) if bool(holds) == (op == "and"):
                return left
        return node

    return stage.rewritten(decided)


def _outcome(op: str, gap: Linear[Expr], axis: str, first: Linear[Expr], last: Linear[Expr]) -> Expr | None:
    """Of comparing the gap with 0, if it is the same all the way from `first` to `last`."""
    slope = dict(gap.terms).get(index(axis), 0)
    rest = gap - linear(index(axis)) * slope
    if any(indices_of(atom) for atom, _ in rest.terms):
        return None
    lowest, highest = (expression(rest + end * slope) for end in (first, last)[:: 1 if slope > 0 else -1])
    low, high = Intervals({}).of(lowest)[0], Intervals({}).of(highest)[1]
    signs = [sign for sign, occurs in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if occurs]
    outcomes = {sign in _SIGNS[op] for sign in signs}
    return Const(DType.BOOL, outcomes.pop()) if len(outcomes) == 1 and low <= high else None


_SIGNS = {"lt": (-1,), "le": (-1, 0), "eq": (0,), "ne": (-1, 1), "ge": (0, 1), "gt": (1,)}
