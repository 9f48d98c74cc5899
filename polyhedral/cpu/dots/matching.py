"""Finds the instruction that can take a sum's term, and what must be taken off its factors until they fit.

A sum of single values is one of their products with 1.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr
from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.cpu.dots.bounds import ValueBounds
from polyevo.polyhedral.cpu.dots.instructions import DOT_PRODUCTS, DotProduct
from polyevo.polyhedral.cpu.machine import Machine
from polyevo.polyhedral.ir.nodes import cast, constant, has_checks, indices_of
from polyevo.polyhedral.ir.stages import Fold, Stage

SUM = DType.INT32
ONE = constant(SUM, 1)


@dataclass(frozen=True)
class DotFactor:
    """It is `core + offset`, of which the instruction sees the core."""

    core: Expr
    offset: Expr | None = None  # the same at every step of the loops


@dataclass(frozen=True)
class Match:
    instruction: str
    factors: tuple[DotFactor, DotFactor]


def matches(stage: Stage, fold: Fold, machine: Machine, terms: int) -> Iterator[Match]:
    rows = {name: row for name, row in DOT_PRODUCTS.items() if machine.isa in row.costs and row.terms == terms}
    if fold.op != "add" or has_checks(fold.term):
        return
    if fold.term.dtype.is_integer:
        yield from _of_integers(stage, fold.term, {name: row for name, row in rows.items() if row.sum is SUM})
    elif machine.is_relaxed and fold.factors and all(isinstance(each, Cast) for each in fold.factors):
        a, b = (each.operands[0] for each in fold.factors)
        fitting = (
            name for name, row in rows.items() if (*row.operands, row.sum) == (a.dtype, b.dtype, fold.term.dtype)
        )
        yield from (Match(name, (DotFactor(a), DotFactor(b))) for name in fitting)


def _of_integers(stage: Stage, term: Expr, rows: Mapping[str, DotProduct]) -> Iterator[Match]:
    bounds = ValueBounds(stage)
    if term.dtype.itemsize > SUM.itemsize and bounds.magnitude(term) * _most_terms(stage) > SUM.limits[1]:
        return
    while isinstance(term, Cast) and term.operand.dtype.is_integer and bounds.fits(term.operand, term.dtype):
        term = term.operand
    is_product = isinstance(term, Apply) and term.op == "mul" and term.dtype.itemsize >= SUM.itemsize
    pair = term.operands if is_product else (term, ONE)
    for (name, row), sides in product(rows.items(), dict.fromkeys([pair, pair[::-1]])):
        fitting = [_fitting(stage, side, part, bounds) for side, part in zip(sides, row.operands, strict=True)]
        for a, b in product(*fitting):
            if not row.largest_product or bounds.magnitude(a.core) * bounds.magnitude(b.core) <= row.largest_product:
                yield Match(name, (a, b))


def _most_terms(stage: Stage) -> int:
    return math.prod(greatest(loop.size) for loop in stage.loops)


def _fitting(stage: Stage, node: Expr, part: DType, bounds: ValueBounds) -> list[DotFactor]:
    """As it is; or else without a zero point, and moved into the type's range."""
    if bounds.fits(node, part):
        return [DotFactor(node)]
    offset = None
    if isinstance(node, Apply) and node.op in ("add", "sub") and node.dtype is SUM:
        core, rest = node.arguments
        if not any(map(stage.is_loop, indices_of(rest))):
            offset, node = rest if node.op == "add" else Apply(SUM, "neg", (rest,)), core
    (low, high), (least, greatest) = bounds.of(node), part.limits
    if high - low > greatest - least or isinstance(node, Const):
        return []
    if shift := max(least - low, 0) + min(greatest - high, 0):
        if not bounds.fits(node, SUM):
            return []
        node, back = Apply(SUM, "add", (cast(SUM, node), constant(SUM, shift))), constant(SUM, -shift)
        offset = Apply(SUM, "add", (offset, back)) if offset else back
    return [DotFactor(node, offset)]
