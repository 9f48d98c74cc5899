"""Error bounds from runs in which every store is disturbed by much more than a kernel rounds it.

Bounds that are carried from operation to operation ignore signs. Over the steps of `U + a * (left - 2 * U + right)`
they grow exponentially, though the true errors shrink. Disturbances grow only as true errors do. The bounds that they
give are likely, not certain, and serve only where the certain ones tell nothing or would take too long.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from polyevo._core.dtypes import DType
from polyevo._core.records import Shape
from polyevo.dsl.expr import Apply, Cast, walk
from polyevo.dsl.reference.error_bounds import SUBNORMAL, ULP, distance, ulps_of
from polyevo.dsl.reference.stored import Stored
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import Statement

_MARGIN = 8
_LOOSE = 2.0**13  # ulps of the usual element


class Noise:
    """Random, or else all one way, as the errors of values that change slowly can be."""

    def __init__(self, *, is_random: bool) -> None:
        self._rng = np.random.default_rng(0) if is_random else None

    def shares(self, statement: Statement, dtype: DType, terms: int, loss: float, shape: Shape) -> Array | None:
        """Of each element of a target of that type, to be added to it.

        Each has about `terms` terms, and a float32 sum may lose `loss` of each.
        """
        nodes = [node for node in walk(statement.value) if node.dtype.is_float]
        size = sum(ulps_of(node.op) * ULP[node.dtype] for node in nodes if isinstance(node, Apply))
        if dtype.is_float and statement.reduction in ("add", "mul"):
            size += 2 * math.sqrt(terms) * ULP[dtype.computed]
        if dtype.computed is DType.FLOAT32 and statement.reduction == "add":
            size += loss / 2  # what is usual, since the bound has a margin
        if not dtype.is_float or not size:
            return None
        if self._rng is None:
            return np.broadcast_to(size, shape)
        # The least error can change which way a value is rounded to a narrower type.
        narrow = {
            each for each in (dtype, *(n.dtype for n in nodes if isinstance(n, Cast))) if each is not DType.FLOAT64
        }
        size += sum(_epsilon(each) for each in narrow)
        return np.asarray((self._rng.random(shape, np.float32) - 0.5) * np.float64(4 * size))


def _epsilon(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype.numpy).eps)  # type: ignore[no-untyped-call]


def is_loose(stored: Stored, dtype: DType) -> bool:
    """Whether the bounds of a float tensor tell little."""
    finite = np.isfinite(stored.value)
    if stored.error is None or not finite.any():
        return False
    return not np.median(stored.error[finite]) <= _LOOSE * ULP[dtype.computed] * _usual(stored.value)


def with_likely_bounds(stored: Stored, disturbed: Sequence[Stored], dtype: DType) -> Stored:
    """One element may by chance have moved little, so it is allowed what the usual one has moved."""
    moved, size = np.maximum.reduce([distance(each.value, stored.value) for each in disturbed]), np.abs(stored.value)
    share = max(_usual(moved) / (_usual(size) or math.inf), _epsilon(dtype) / _MARGIN)
    likely = _MARGIN * np.maximum(moved, np.maximum(_usual(moved), np.where(np.isfinite(size), share * size, 0.0)))
    likely = np.asarray(likely + SUBNORMAL[dtype.computed])
    return replace(stored, error=likely if stored.error is None else np.asarray(np.minimum(stored.error, likely)))


def _usual(values: Array) -> float:
    """The root of the mean square of the finite ones."""
    sizes = np.abs(values[np.isfinite(values)])
    top = float(sizes.max(initial=0))
    return top * math.sqrt(np.mean(np.square(sizes / top))) if top else 0.0
