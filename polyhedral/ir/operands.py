"""Finds what is worth copying to nearer memory: a CPU's packs, or a GPU's shared memory.

An operand is any part of a reduction's term that some axis does not change, so a copy also stores a guarded read with
its padding, a strided one made dense, or the result of a costly function.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index, walk
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.ir.nodes import Load, indices_of, loads_in, stride_along
from polyevo.polyhedral.ir.stages import Stage

MOST_OPERANDS = 4


@lru_cache(maxsize=1024)
def operands(stage: Stage) -> tuple[Expr, ...]:
    """The largest parts of the terms that vary with the reduction but not with every axis."""
    if not stage.is_rectangular:
        return ()
    axes, loops = {axis.name for axis in stage.axes}, {loop.name for loop in stage.loops}
    found: list[Expr] = []
    seen: set[Expr] = set()
    pending = [fold.term for fold in reversed(stage.folds)]
    while pending and len(found) < MOST_OPERANDS:
        node = pending.pop()
        if node in seen or not indices_of(node) & loops:
            continue
        seen.add(node)
        sources = {each.buffer for each in loads_in(node)} if set() < indices_of(node) & axes < axes else set()
        if sources and node.dtype is not DType.BOOL and not (stage.is_sequential and sources & stage.writes):
            found.append(node)
        elif not isinstance(node, Load):
            pending.extend(reversed(node.operands))
    return tuple(found)


@dataclass(frozen=True)
class Coordinate:
    """One dimension of an operand's footprint: an index, or a sum of those that only appear together, as `h + kh`."""

    terms: tuple[tuple[str, int], ...]  # the first factor is 1

    @property
    def carrier(self) -> str:
        """The operand at a value of the sum is the operand with this index at that value, and the others at 0."""
        return self.terms[0][0]

    def span(self, tiles: Mapping[str, int]) -> int:
        return 1 + sum(abs(factor) * (tiles[name] - 1) for name, factor in self.terms)


@lru_cache(maxsize=1024)
def footprint(stage: Stage, operand: Expr, *, merges: bool = True) -> tuple[Coordinate, ...]:
    """The dimensions of a box that holds each of the operand's values once, in the order of its largest source.

    Without `merges`, each index keeps a dimension of its own, as a matrix needs.
    """
    forms = _affine_parts(operand)
    slopes = {
        name: [dict(form.terms).get(name, 0) for form in forms] for name in stage.extents if name in indices_of(operand)
    }
    found: list[Coordinate] = []
    for name in sorted(slopes, key=lambda name: (sum(map(abs, slopes[name])), stage.is_loop(name))):
        for position, coordinate in enumerate(found):
            factor = _ratio(slopes[name], slopes[coordinate.carrier])
            if merges and factor and abs(factor) < coordinate.span(stage.extents):  # they overlap, and leave no holes
                found[position] = Coordinate((*coordinate.terms, (name, factor)))
                break
        else:
            found.append(Coordinate(((name, 1),)))
    source = max(loads_in(operand), key=lambda each: each.buffer.bytes)
    return tuple(sorted(found, key=lambda each: -abs(stride_along(source.offset, each.carrier) or math.inf)))


def _ratio(slopes: list[int], unit: list[int]) -> int | None:
    factor = next((slope // step for slope, step in zip(slopes, unit, strict=True) if step), 0)
    return factor if slopes == [factor * step for step in unit] else None


def _affine_parts(root: Expr) -> list[Linear[str]]:
    """The largest sums of indices, through which alone the indices reach the value. Guards' 32-bit sums count too."""
    forms: dict[Expr, Linear[str]] = {}
    largest = []
    for node in walk(root):
        parts = [forms[operand] for operand in node.operands if operand in forms]
        if len(parts) == len(node.operands) and (form := _affine_form(node, parts)) is not None:
            forms[node] = form
        else:
            largest += parts
    return largest


def _affine_form(node: Expr, parts: list[Linear[str]]) -> Linear[str] | None:
    match node:
        case Const(value=value) if node.dtype.is_integer:
            return Linear((), int(value))
        case Index(name=name):
            return Linear.of(name)
        case Cast(dtype=DType.INT32, operand=Index()):
            return parts[0]
        case Apply(op="neg"):
            return parts[0] * -1
        case Apply(op="add" | "sub" as op):
            return parts[0] + parts[1] * (1 if op == "add" else -1)
        case Apply(op="mul") if not (parts[0].terms and parts[1].terms):
            return parts[0] * parts[1].constant if parts[0].terms else parts[1] * parts[0].constant
    return None
