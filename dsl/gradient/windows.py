"""The part of a tensor that one step touches: a box that moves with the steps, and keeps its shape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from polyevo.dsl.expr import Expr
from polyevo.dsl.gradient.body import SymbolicTensor
from polyevo.dsl.gradient.ranges import affine_subscript, has_step, lower_bound, pieces, upper_bound
from polyevo.dsl.sizes.bounding import Ranges
from polyevo.dsl.sizes.formula import ZERO, Formula, formula, maximum
from polyevo.dsl.sizes.linear import index


class WindowSide(NamedTuple):
    """It may reach outside the tensor, as a guarded read does."""

    offset: Formula
    extent: Formula | None  # None for a single element, which takes no axis of the window


@dataclass(frozen=True)
class StepWindow:
    sides: tuple[WindowSide, ...]

    @property
    def shape(self) -> tuple[Formula, ...]:
        return tuple(side.extent for side in self.sides if side.extent is not None)

    def inside(self, subscripts: Sequence[Expr]) -> tuple[Expr, ...]:
        """From the tensor's subscripts to the window's."""
        pairs = zip(subscripts, self.sides, strict=True)
        return tuple(
            each if side.offset == ZERO else (formula(each) - side.offset).expr
            for each, side in pairs
            if side.extent is not None
        )

    def outside(self, indices: Iterable[str]) -> tuple[Formula, ...]:
        names = iter(indices)
        return tuple(
            offset if extent is None else offset + formula(index(next(names))) for offset, extent in self.sides
        )


def window_of(tensor: SymbolicTensor, subscripts: Sequence[Expr], ranges: Ranges) -> StepWindow:
    return StepWindow(tuple(_side(*pair, ranges) for pair in zip(subscripts, tensor.shape, strict=True)))


def moving_side(low: Formula, high: Formula) -> WindowSide | None:
    """One that encloses `low:high`, if those move with the steps and stay a bounded distance apart."""
    for first, end in product(pieces(low, "max"), pieces(high, "min")):
        if has_step(first) and affine_subscript(first.expr) and not has_step(end - first):
            return WindowSide(first, maximum([end - first, ZERO]))
    return None


def _side(subscript: Expr, extent: Formula, ranges: Ranges) -> WindowSide:
    if form := affine_subscript(subscript):
        if not form.indices:
            return WindowSide(form, None)
        first, last = lower_bound(form, ranges), upper_bound(form, ranges)
        if first and last and (side := moving_side(first, last + 1)):
            return side
    return WindowSide(ZERO, extent)
