"""Sums of products through BLAS, which gives the sizes and errors of the terms as quickly as their values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.reference.error_bounds import LARGEST, SUBNORMAL, ULP
from polyevo.dsl.reference.expressions import indices_of
from polyevo.dsl.reference.grid import Grid, is_constant
from polyevo.dsl.reference.lattice import Lattice
from polyevo.dsl.reference.reductions import Sums
from polyevo.dsl.reference.values import Array, Estimate
from polyevo.dsl.sized import Statement

_LEAST_POINTS = 1 << 18
_LEAST_REUSE = 4  # of the factors' values
_MATRIX_POINTS = 1 << 16


@dataclass(frozen=True)
class ProductSum:
    """A statement that sums the product of two factors, each of which varies with only some of the indices."""

    dtype: DType
    factors: tuple[Expr, ...]
    footprints: tuple[frozenset[str], ...]  # the indices of each factor, and of the target

    @staticmethod
    def of(statement: Statement, grid: Grid) -> "ProductSum | None":
        term = statement.value
        left = frozenset(subscript.name for subscript in statement.subscripts if isinstance(subscript, Index))
        if not (
            statement.reduction == "add"
            and isinstance(term, Apply)
            and term.op == "mul"
            and term.dtype.is_float
            and grid.points >= _LEAST_POINTS
            and len(left) == len(statement.subscripts)
            and all(map(is_constant, statement.ranges))
        ):
            return None
        varies_with = indices_of(term)
        first, second = (varies_with[factor] for factor in term.arguments)
        reuse = math.prod(len(grid.axes[index]) for index in first ^ second)
        if first | second != set(grid.axes) or not first ^ second <= left or reuse < _LEAST_REUSE:
            return None
        return ProductSum(term.dtype, term.arguments, (first, second, left))

    def blocks(self, grid: Grid) -> Iterator[Grid]:
        return grid.pieces(grid.steps(_MATRIX_POINTS, [sorted(each) for each in self.footprints]))

    def sums(self, block: Grid, a: Estimate, b: Estimate, with_errors: bool) -> Sums | None:
        """None where a factor or a term may not be finite: BLAS does not overflow where the program's type would."""
        sizes = [np.abs(each.value) for each in (a, b)]
        reaches = [size if each.error is None else size + each.error for size, each in zip(sizes, (a, b), strict=True)]
        if not reaches[0].max() * reaches[1].max() < LARGEST[self.dtype] / 2:
            return None
        weights = block.weights()

        def summed(first: Array, second: Array) -> Array:
            return self._contracted(block, first if weights is None else first * weights, second)

        value = summed(a.value, b.value)
        if not with_errors:
            return Sums(value)
        size = summed(*sizes)
        terms = block.points // value.size if weights is None else weights.size
        count = float(block.points // value.size // terms * (terms if weights is None else weights.sum()))
        is_given = a.error is None and b.error is None
        lattice = Lattice.of(a.value).times(Lattice.of(b.value)) if is_given else Lattice.NONE
        if lattice.holds(sizes[0].max() * sizes[1].max(), self.dtype) and not lattice.drift:
            return Sums(value, size, np.zeros(()), count, lattice)
        inherited = [] if a.error is None else [summed(a.error, reaches[1])]
        inherited += [] if b.error is None else [summed(sizes[0], b.error)]
        error = sum(inherited, ULP[self.dtype] * size + count * SUBNORMAL[self.dtype])
        return Sums(value, size, error, count, Lattice.NONE)

    def _contracted(self, block: Grid, a: Array, b: Array) -> Array:
        """The sums of `a * b`, with an axis of length 1 for each index that is summed over."""
        first, second, left = self.footprints
        extents = [len(values) for values in block.axes.values()]
        batch, rows, columns, inner = (
            [axis for axis, index in enumerate(block.axes) if index in group]
            for group in (first & second & left, first - second, second - first, first - left)
        )

        def matrices(array: Array, absent: list[int], *groups: list[int]) -> Array:
            whole = np.broadcast_to(array, [1 if axis in absent else extent for axis, extent in enumerate(extents)])
            moved = whole.transpose([axis for group in (*groups, absent) for axis in group])
            return np.ascontiguousarray(moved).reshape([math.prod(extents[axis] for axis in each) for each in groups])

        product = matrices(a, columns, batch, rows, inner) @ matrices(b, rows, batch, columns, inner).swapaxes(1, 2)
        order = [*batch, *rows, *columns, *inner]
        return product.reshape([1 if axis in inner else extents[axis] for axis in order]).transpose(np.argsort(order))
