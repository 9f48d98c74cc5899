"""Finds the guards, clamps and wraps that only matter near a stage's edges, so that the tiles inside run without them.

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
from polyevo.polyhedral.ir.nodes import FALSE, TRUE, Checked, folded, indices_of
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.ir.work import value_nodes

_EDGE = 8  # a guard must hold but for this fraction of an axis at each end
_FEWEST_TILES = 4  # along an axis that a guard names

_Form = tuple[list[Linear[Expr]], Expr]  # margins, and what a node comes to wherever none of them is negative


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

    def settle(node: Expr, forms: list[_Form]) -> None:
        for needed, value in forms:
            if all(indices_of(expression(each)) <= inside.keys() and _least(each, inside) >= 0 for each in needed):
                outcomes[node] = value
                margins.extend(needed)
                return

    for node in () if stage.is_sequential else walk(*(each for read in stage.loads for each in read.subscripts)):
        settle(node, _decided(node, intervals) or _plain_forms(node, outcomes))
    for node in stage.repeated_nodes if stage.loops and not stage.is_sequential else value_nodes(*stage.values):
        settle(node, _decided(node, intervals))
    return tuple(dict.fromkeys(margins)), stage.replaced(outcomes).rewritten(folded) if outcomes else stage


def _plain_forms(node: Expr, known: Mapping[Expr, Expr]) -> list[_Form]:
    """The sums that a clamped, mirrored or wrapped subscript comes to."""
    if isinstance(node, Checked) and node.subscript in known and (own := _affine(known[node.subscript])) is not None:
        return [([own, linear(node.size) - own - 1], expression(own))]
    if not isinstance(node, Apply) or node.dtype is not DType.INT64 or not indices_of(node):
        return []
    if node.op == "select" and isinstance(holds := known.get(node.arguments[0]), Const):
        arm = node.arguments[1 if holds.value else 2]
        return [([], known.get(arm, arm))]
    sides = [form for each in node.arguments if (form := _affine(known.get(each, each))) is not None]
    moving = [side for side in sides if indices_of(expression(side))]
    if len(sides) < len(node.arguments) or len(moving) > 1:
        return []
    match node.op, sides:
        case "min" | "max", [left, right]:
            own, bound = (left, right) if moving == [left] else (right, left)
            return [([own - bound if node.op == "max" else bound - own], expression(own))]
        case "abs", [own]:
            return [([own], expression(own)), ([-own], expression(-own))]
        case "mod", [own, period] if moving == [own]:
            return [([rest, period - rest - 1], expression(rest)) for rest in (own, own - period)]
    return []


def _decided(node: Expr, intervals: Intervals) -> list[_Form]:
    """The outcomes of a comparison of indices."""
    if not isinstance(node, Apply) or node.op not in COMPARISONS:
        return []
    left, right = map(_affine, node.arguments)
    if left is None or right is None or not any(isinstance(each, Index | Step) for each in walk(node)):
        return []
    if not all(intervals.within(expression(side), *node.arguments[0].dtype.limits) for side in (left, right)):
        return []  # it wraps
    gap = left - right
    if node.op in ("eq", "ne"):
        return [([each - 1], TRUE if node.op == "ne" else FALSE) for each in (gap, -gap)]
    margin = (gap if node.op in ("gt", "ge") else -gap) - (node.op in ("lt", "gt"))
    return [([margin], TRUE), ([-margin - 1], FALSE)]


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
