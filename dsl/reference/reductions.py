"""Folding a statement's terms into its target, block by block, with a bound that holds for any order of folding."""

import math
from dataclasses import dataclass

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.reference.error_bounds import LARGEST, SUBNORMAL, ULP, unless_wrapping
from polyevo.dsl.reference.lattice import Lattice
from polyevo.dsl.reference.stored import Selection
from polyevo.dsl.reference.values import Array, Estimate
from polyevo.dsl.sized import Reduction

# Rounding errors of mixed signs add up like a random walk. This many times its usual reach is allowed.
_RANDOM_WALK = 2.0
_FEW_TERMS = 8  # for which the worst order is hardly worse than a likely one
_MANY_TERMS = 256  # from which it pays to count those that are 0
_NEGLIGIBLE = 2.0**24  # times the least subnormal
# Terms that lie a rounding off their lattice are drawn back to it as the sum grows. Their distance from it may count
# this many times, beside this many ulps of the sum.
_DRIFT_GROWTH, _DRIFT_ULPS = 3, 4
RELAXED_LOSS = 2.0**-9  # of each term of a float32 sum in a `relaxed def`: TF32 keeps 10 bits of each factor's fraction


@dataclass(frozen=True)
class Terms:
    """The terms of one block."""

    value: Array  # in the block's shape
    error: Array | None
    axes: tuple[int, ...]  # of the reduction's indices
    weights: Array | None  # how many equal terms each stands for

    def folded(self, ufunc: np.ufunc, measure: Array) -> Array:
        if ufunc is np.add and self.weights is not None:
            measure = measure * self.weights.astype(measure.dtype)
        whole = np.broadcast_to(measure, self.value.shape)
        return np.asarray(ufunc.reduce(whole, self.axes, dtype=measure.dtype, keepdims=True))

    @property
    def count(self) -> float:
        """For each element of the target."""
        if self.weights is not None:
            return float(self.folded(np.add, np.ones(())).flat[0])
        return math.prod(self.value.shape[axis] for axis in self.axes)


@dataclass(frozen=True)
class Sums:
    """The float terms of one block, summed for each element of the target, with what the bound needs of them."""

    value: Array
    size: Array | float = 0.0  # the sum of their magnitudes
    error: Array | float = 0.0
    count: Array | float = 0.0
    lattice: Lattice = Lattice.NONE


class Accumulator:
    """A target while a statement reduces into it. This one takes extremes, and sums that need no bound on rounding."""

    def __init__(self, ufunc: np.ufunc, dtype: DType, start: Estimate) -> None:
        self.ufunc, self.dtype, self.value = ufunc, dtype, start.value
        self.inherited = start.error  # None where no bound is wanted

    def add(self, region: Selection, terms: Terms) -> None:
        region.fold(self.ufunc, self.value, terms.folded(self.ufunc, terms.value))
        if self.inherited is not None and terms.error is not None:
            ufunc = np.maximum if self.ufunc in (np.minimum, np.maximum) else np.add
            region.fold(ufunc, self.inherited, terms.folded(ufunc, terms.error))

    def add_sums(self, region: Selection, sums: Sums) -> None:
        region.fold(np.add, self.value, sums.value)

    def error(self) -> Array | None:
        if self.inherited is None or self.ufunc in (np.minimum, np.maximum):
            return self.inherited
        if self.ufunc is np.add:
            return unless_wrapping(self.value, self.inherited, self.dtype)
        return np.where(self.inherited > 0, np.inf, 0.0)


def start_fold(
    reduction: Reduction, dtype: DType, start: Estimate, length: int, chain: float, loss: float = 0.0
) -> Accumulator:
    """It takes over the arrays of `start`. About `length` terms will reach each element.

    In a kernel, no term of a float sum passes through more than `chain` additions, or loses more than `loss` of itself.
    """
    if start.error is not None and dtype.is_float and reduction == "add":
        return _FloatSum(dtype, start, length, chain, loss if dtype is DType.FLOAT32 else 0.0)
    if start.error is not None and dtype.is_float and reduction == "mul":
        return _FloatProduct(dtype, start)
    return Accumulator(
        {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[reduction], dtype, start
    )


class _FloatSum(Accumulator):
    inherited: Array

    def __init__(self, dtype: DType, start: Estimate, length: int, chain: float, loss: float) -> None:
        super().__init__(np.add, dtype, start)
        self._size, self._count = np.array(_magnitudes(start.value)), np.zeros(start.value.shape)
        self._lattice = Lattice.of(start.value)
        self._peak = np.zeros(start.value.shape) if length > _FEW_TERMS else None  # the greatest partial sum
        self._skips_zeros = length > _MANY_TERMS
        self._chain, self._loss = chain, loss
        self._skipped = 0.0

    def add(self, region: Selection, terms: Terms) -> None:
        size = _magnitudes(terms.value)
        sums = terms.folded(np.add, terms.value), terms.folded(np.add, size)
        if self._peak is not None and terms.axes and not np.array_equal(np.abs(sums[0]), sums[1]):
            # Terms of one sign may come in long runs. The order is that of the longest axis.
            *outer, inner = terms.axes
            value = terms.value if terms.weights is None else terms.value * terms.weights
            partial = np.cumsum(value.sum(tuple(outer), keepdims=True) if outer else value, inner)
            before = region.read(self.value)
            highest, lowest = before + partial.max(inner, keepdims=True), before + partial.min(inner, keepdims=True)
            region.fold(np.fmax, self._peak, np.fmax(highest, -lowest))
        error = 0.0 if terms.error is None else terms.folded(np.add, terms.error)
        lattice = self._lattice.including(terms.value)
        self.add_sums(region, Sums(*sums, error, self._counted(terms, size), lattice))

    def add_sums(self, region: Selection, sums: Sums) -> None:
        region.fold(np.add, self.value, sums.value)
        region.fold(np.add, self._size, sums.size)
        region.fold(np.add, self.inherited, sums.error)
        region.fold(np.add, self._count, sums.count)
        self._lattice = self._lattice.joined(sums.lattice)
        if self._peak is not None:
            region.fold(np.fmax, self._peak, np.abs(region.read(self.value)))

    def error(self) -> Array:
        """Each addition errs by half an ulp of a partial sum. Terms of one sign can all err the same way."""
        count, inherited, ulp = np.minimum(self._count, self._chain), self.inherited, ULP[self.dtype]
        size = self._size + inherited
        peak = (self._size + np.abs(self.value)) / 2 if self._peak is None else self._peak
        likely = count * (peak + inherited) + _RANDOM_WALK * np.sqrt(count) * size
        rounding = np.where(count > 0, ulp / 2 * np.minimum(likely, (count + 1) * size), 0.0)
        error = rounding + inherited + (self._count + self._skipped * _NEGLIGIBLE) * SUBNORMAL[self.dtype]
        if self._lattice.grain:
            drift = self._lattice.drift * size + inherited
            drawn_back = np.where(drift > 0, _DRIFT_GROWTH * drift + _DRIFT_ULPS * ulp * size, 0.0)
            error = np.where(self._lattice.holds(size, self.dtype), np.minimum(error, drawn_back), error)
        error = error + self._loss * size if self._loss else error
        if size.max(initial=0) < LARGEST[self.dtype] / 2 and not np.isnan(error.max(initial=0)):
            return np.asarray(error)
        error = np.where(np.isfinite(self.value), error, 0.0)
        is_safe = (size < LARGEST[self.dtype] / 2) | (count == 0)
        return np.where(is_safe & ~np.isinf(inherited) & ~np.isnan(error), error, np.inf)

    def _counted(self, terms: Terms, size: Array) -> Array | float:
        """The terms that can make the sum round. One that is next to nothing moves it by no more than itself."""
        least = _NEGLIGIBLE * SUBNORMAL[self.dtype]
        if not self._skips_zeros or size.min() > 0:
            return terms.count
        reach = np.abs(terms.value) if terms.error is None else np.abs(terms.value) + terms.error
        self._skipped += terms.count
        return terms.folded(np.add, np.where((terms.value == 0) & (reach < least), 0.0, 1.0))


class _FloatProduct(Accumulator):
    inherited: Array

    def __init__(self, dtype: DType, start: Estimate) -> None:
        super().__init__(np.multiply, dtype, start)
        self._size, self._growth, self._decay = map(np.array, self._measures(start.value, start.error))
        self._count = np.zeros(start.value.shape)

    def add(self, region: Selection, terms: Terms) -> None:
        super().add(region, terms)
        size, growth, decay = self._measures(terms.value, terms.error)
        region.fold(np.multiply, self._size, terms.folded(np.multiply, size))
        region.fold(np.add, self._growth, terms.folded(np.add, growth))
        region.fold(np.add, self._decay, terms.folded(np.add, decay))
        region.fold(np.add, self._count, terms.count)

    def error(self) -> Array:
        error = np.abs(self._size * np.exp(2 * ULP[self.dtype] * self._count) - np.abs(self.value))
        # In some order, a partial product would overflow or lose its precision.
        is_safe = np.maximum(self._growth, self._decay) < np.log2(LARGEST[self.dtype]) - 3
        error = np.where(self._count == 0, self.inherited, np.where(is_safe, error, np.inf))
        return np.where(np.isinf(self.inherited) | np.isnan(error), np.inf, error)

    @staticmethod
    def _measures(value: Array, error: Array | None) -> tuple[Array, Array, Array]:
        size = np.asarray(np.abs(value) + (0.0 if error is None else error))
        exponent = np.where(size == 0, 0.0, np.log2(size))
        return size, np.asarray(np.maximum(exponent, 0)), np.asarray(np.maximum(-exponent, 0))


def _magnitudes(value: Array) -> Array:
    size = np.abs(value)
    return np.asarray(np.fmax(size, 0) if np.isnan(size.max(initial=0)) else size)
