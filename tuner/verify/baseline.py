"""Finds the elements on which a kernel differs from one that passed, where the reference has given only a sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo.dsl.expectation import Expected

_SUSPECTS = 64  # that the reference is asked about at a time
_CHUNK = 1 << 16


class Baseline:
    """One output of a kernel that passed, and how far from it another may lie without a question being asked."""

    def __init__(self, values: NDArray[Any], expected: Expected) -> None:
        self.values = values.copy()
        bounds = expected.bound[np.isfinite(expected.bound) & (expected.bound > 0)]
        self._tolerance = 2 * float(np.median(bounds)) if bounds.size else 0.0
        self._is_exact = values.dtype.kind in "biu"
        self._settled = np.empty(0, np.int64)

    def suspects(self, actual: NDArray[Any]) -> NDArray[np.int64]:
        """The positions of the elements that differ most."""
        found: list[NDArray[np.int64]] = []
        for start in range(0, actual.size, _CHUNK):
            part = slice(start, start + _CHUNK)
            if not np.array_equal(actual[part], self.values[part]):
                gaps = self._gaps(actual[part], self.values[part])
                if (far := np.flatnonzero(gaps > self._tolerance)).size:
                    far = far[~np.isin(start + far, self._settled)]
                    found.append(start + far[np.argsort(-gaps[far])[:_SUSPECTS]])
        if not found:
            return np.empty(0, np.int64)
        at = np.concatenate(found)
        return np.sort(at[np.argsort(-self._gaps(actual[at], self.values[at]))[:_SUSPECTS]])

    def tolerate(self, actual: NDArray[Any], at: NDArray[np.int64]) -> bool:
        """Both kernels are right at these positions. Gives whether the search for suspects should go on."""
        gaps = self._gaps(actual[at], self.values[at])
        is_rounding = gaps <= np.abs(self.values[at].astype(np.float64)) / 64
        # Rounding is as large elsewhere. A jump, where a condition could go either way, says nothing of other elements.
        self._tolerance = max(self._tolerance, 2 * float(gaps[is_rounding & np.isfinite(gaps)].max(initial=0)))
        self._settled = np.concatenate([self._settled, at])
        return at.size == _SUSPECTS and self._settled.size < 4 * _SUSPECTS

    def _gaps(self, actual: NDArray[Any], baseline: NDArray[Any]) -> NDArray[Any]:
        if self._is_exact:
            return np.where(actual == baseline, 0.0, np.inf)
        wide = np.float64 if actual.itemsize == 8 else np.float32
        actual, baseline = actual.astype(wide, copy=False), baseline.astype(wide, copy=False)
        with np.errstate(invalid="ignore", over="ignore"):
            gaps: NDArray[Any] = np.abs(actual - baseline)
        if (odd := np.isnan(gaps)).any():  # two NaNs agree, and so do two like infinities
            gaps[odd] = np.where(np.isnan(actual[odd]) == np.isnan(baseline[odd]), 0, np.inf)
        return gaps
