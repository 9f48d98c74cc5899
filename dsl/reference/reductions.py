"""Folding a statement's terms into its target, block by block, with a bound that holds for any order of folding."""

from dataclasses import dataclass, field

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.reference.error_bounds import LARGEST, SUBNORMAL, ULP, unless_wrapping
from polyevo.dsl.reference.values import Array, Estimate
from polyevo.dsl.sized import Reduction

_FOLDS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
# Rounding errors of mixed signs add up like a random walk. This many times its usual reach is allowed.
_RANDOM_WALK = 2.0


@dataclass
class Fold:
    """A target, flattened, while a statement reduces into it."""

    reduction: Reduction
    dtype: DType  # as computed
    value: Array
    tallies: dict[str, Array] = field(default_factory=dict)  # what the bound needs; empty when none is wanted

    @staticmethod
    def start(reduction: Reduction, dtype: DType, first: Estimate, with_errors: bool) -> "Fold":
        fold = Fold(reduction, dtype, first.value)
        if with_errors:
            for name, (_, measure) in fold._measures(first).items():
                fold.tallies[name] = np.array(np.broadcast_to(measure, first.value.shape), np.float64)
            fold.tallies |= {"count": np.zeros(first.value.shape), "peak": np.zeros(first.value.shape)}
        return fold

    def add(self, places: Array, terms: Estimate, axes: tuple[int, ...]) -> None:
        """`terms` has the block's shape, and `places` has it without the reduction's `axes`."""
        shape = terms.value.shape

        def fold_into(target: Array, ufunc: np.ufunc, part: Array) -> None:
            folded = ufunc.reduce(np.broadcast_to(part, shape), axes, dtype=target.dtype)
            ufunc.at(target, places, np.ravel(folded))

        if "size" in self.tallies and self.reduction == "add" and axes:
            # The greatest partial sum, in the order of the longest axis: terms of one sign may come in long runs.
            steps = terms.value.sum(axes[:-1], keepdims=True) if axes[:-1] else terms.value
            sums = np.cumsum(steps, axes[-1])
            before = self.value[places]
            highest, lowest = before + sums.max(axes).ravel(), before + sums.min(axes).ravel()
            np.fmax.at(self.tallies["peak"], places, np.fmax(highest, -lowest))
        fold_into(self.value, _FOLDS[self.reduction], terms.value)
        if self.tallies:
            for name, (ufunc, measure) in self._measures(terms).items():
                if name != "error" or terms.error is not None:
                    fold_into(self.tallies[name], ufunc, measure)
            np.add.at(self.tallies["count"], places, float(terms.value.size // places.size))

    def error(self) -> Array:
        inherited = self.tallies["error"]
        if self.reduction in ("min", "max"):
            return inherited
        if self.dtype.is_float:
            own = self._sum_error() if self.reduction == "add" else self._product_error()
            return np.where(np.isinf(inherited) | np.isnan(own), np.inf, own)
        if self.reduction == "add":
            return unless_wrapping(self.value, inherited, self.dtype)
        return np.where(inherited > 0, np.inf, 0.0)

    def _measures(self, terms: Estimate) -> dict[str, tuple[np.ufunc, Array]]:
        error = np.zeros(()) if terms.error is None else terms.error
        if self.reduction in ("min", "max"):
            return {"error": (np.maximum, error)}
        measures: dict[str, tuple[np.ufunc, Array]] = {"error": (np.add, error)}
        if self.dtype.is_float and self.reduction == "add":
            size = np.asarray(np.abs(terms.value))
            measures["size"] = (np.add, np.fmax(size, 0) if np.isnan(size.max(initial=0)) else size)
        elif self.dtype.is_float:
            size = np.abs(terms.value) + error
            exponent = np.where(size == 0, 0.0, np.log2(size))
            measures["size"] = (np.multiply, size)
            measures["growth"] = (np.add, np.maximum(exponent, 0))
            measures["decay"] = (np.add, np.maximum(-exponent, 0))
        return measures

    def _sum_error(self) -> Array:
        """Each addition errs by half an ulp of a partial sum. Terms of one sign can all err the same way."""
        count, inherited = self.tallies["count"], self.tallies["error"]
        size = self.tallies["size"] + inherited
        peak = np.fmax(np.abs(self.value), self.tallies["peak"]) + inherited
        likely = count * peak + _RANDOM_WALK * np.sqrt(count) * size
        rounding = ULP[self.dtype] / 2 * np.minimum(likely, (count + 1) * size) + count * SUBNORMAL[self.dtype]
        error = np.where(np.isfinite(self.value), np.where(count > 0, rounding, 0.0) + inherited, 0.0)
        return np.where((size < LARGEST[self.dtype] / 2) | (count == 0), error, np.inf)

    def _product_error(self) -> Array:
        count, size = self.tallies["count"], self.tallies["size"]
        error = np.abs(size * np.exp(2 * ULP[self.dtype] * count) - np.abs(self.value))
        # In some order, a partial product would overflow or lose its precision.
        is_safe = np.maximum(self.tallies["growth"], self.tallies["decay"]) < np.log2(LARGEST[self.dtype]) - 3
        return np.where(count == 0, self.tallies["error"], np.where(is_safe, error, np.inf))
