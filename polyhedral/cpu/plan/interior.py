"""Finds the guards and clamps that only matter near a stage's edges, so that register tiles inside run without them.

Y[i] = i == 0 ? X[i] : X[i - 1] + X[i]      =>      if the tile starts at 1 or later: Y[i] = X[i - 1] + X[i]
                                                    otherwise: as written
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import COMPARISONS, Apply, Cast, Const, Expr, Index, Step, walk
from polyevo.dsl.sizes.extents import typical
from polyevo.dsl.sizes.linear import Intervals, Linear, expression, is_size, linear
from polyevo.polyhedral.cpu.plan.nests import Nest, RegisterTile
from polyevo.polyhedral.ir.nodes import constant, folded, indices_of
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.ir.work import value_nodes

_EDGE = 8  # a guard must hold but for this fraction of an axis at each end
_FEWEST_TILES = 4  # along an axis that a guard names


@dataclass(frozen=True, eq=False)
class Interior:
    margins: tuple[Linear[Expr], ...]  # sums of indices and sizes; a tile is inside if none is negative at any point
    nest: Nest


def interior_of(nest: Nest) -> Interior | None:
    if nest.is_blocked:
        return None
    margins, stage = _inside(nest.stage, nest.registers)
    return Interior(margins, replace(nest, stage=stage)) if margins else None


def without_edges(stage: Stage) -> Stage:
    """What most points of a stage compute."""
    return _inside(stage, RegisterTile())[1]


@lru_cache(maxsize=1024)
def _inside(stage: Stage, registers: RegisterTile) -> tuple[tuple[Linear[Expr], ...], Stage]:
    inside: dict[str, tuple[int, int]] = {loop.name: (0, loop.extent - 1) for loop in stage.loops if not loop.bounds}
    for axis in stage.axes:
        if axis.extent >= _FEWEST_TILES * registers.extent(axis.name):
            edge = max(axis.extent // _EDGE, 1)
            inside[axis.name] = edge, axis.extent - 1 - edge
    intervals = stage.intervals()
    outcomes: dict[Expr, Expr] = {}
    margins: list[Linear[Expr]] = []

    def is_usual(margin: Linear[Expr]) -> bool:
        return indices_of(expression(margin)) <= inside.keys() and _least(margin, inside) >= 0

    for node in walk(*(subscript for read in stage.loads for subscript in read.subscripts)):
        if isinstance(node, Apply) and node.op in ("min", "max") and not stage.is_sequential:  # a clamp
            sides = [outcomes.get(side, side) for side in node.arguments]
            for kept, other in sides, sides[::-1]:
                gap = _affine(Apply(node.dtype, "sub", (kept, other) if node.op == "max" else (other, kept)))
                if node.dtype is DType.INT64 and gap and indices_of(kept) and not indices_of(other) and is_usual(gap):
                    outcomes[node] = kept
                    margins.append(gap)
    for node in stage.repeated_nodes if stage.loops and not stage.is_sequential else value_nodes(*stage.values):
        for margin, outcome in _deciding_margins(node, intervals):
            if is_usual(margin):
                outcomes[node] = constant(DType.BOOL, outcome)
                margins.append(margin)
    return tuple(dict.fromkeys(margins)), stage.replaced(outcomes).rewritten(folded) if outcomes else stage


def _deciding_margins(node: Expr, intervals: Intervals) -> list[tuple[Linear[Expr], bool]]:
    """For a comparison of indices: sums that settle its outcome wherever they are not negative."""
    if not isinstance(node, Apply) or node.op not in COMPARISONS:
        return []
    left, right = map(_affine, node.arguments)
    if left is None or right is None or not any(isinstance(each, Index | Step) for each in walk(node)):
        return []
    if not all(intervals.within(expression(side), *node.arguments[0].dtype.limits) for side in (left, right)):
        return []  # it wraps
    gap = left - right
    if node.op in ("eq", "ne"):
        return [(gap - 1, node.op == "ne"), (-gap - 1, node.op == "ne")]
    margin = (gap if node.op in ("gt", "ge") else -gap) - (node.op in ("lt", "gt"))
    return [(margin, True), (-margin - 1, False)]


def _affine(node: Expr) -> Linear[Expr] | None:
    """It sees through the 32-bit lanes that `rewrites/simplify.py` gave the indices."""
    match node:
        case Const(value=value) if node.dtype in (DType.INT32, DType.INT64):
            return Linear((), int(value))
        case Apply(dtype=DType.INT32, op="add" | "sub" | "mul" | "neg", arguments=arguments):
            forms = [form for form in map(_affine, arguments) if form is not None]
            if len(forms) < len(arguments):
                return None
            return _affine(Apply(DType.INT64, node.op, tuple(map(expression, forms))))
        case Cast(dtype=DType.INT32, operand=operand) if operand.dtype is DType.INT64:
            return _affine(operand)
    if node.dtype is not DType.INT64 or not all(isinstance(a, Index) or is_size(a) for a, _ in linear(node).terms):
        return None
    return linear(node)


def _least(margin: Linear[Expr], box: Mapping[str, tuple[int, int]]) -> int:
    """At typical sizes."""
    values = (box[a.name][factor < 0] if isinstance(a, Index) else typical(a) for a, factor in margin.terms)
    return margin.constant + sum(value * factor for value, (_, factor) in zip(values, margin.terms, strict=True))
