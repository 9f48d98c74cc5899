"""Terms that are whole multiples of one power of two. While their sums fit the type's digits, no order rounds them."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.reference.values import Array

_DIGITS = {DType.FLOAT32: 24, DType.FLOAT64: 53}
_TERM_DIGITS = 18
_MOST_DRIFT = 2.0**-20
_MODERATE = 2.0**100


@dataclass(frozen=True)
class Lattice:
    grain: float  # the power of two: infinite if all terms are 0, and 0 if there is none
    drift: float = 0.0  # how far a term lies from its multiple, at most, as a share of that

    NONE: ClassVar["Lattice"]

    @staticmethod
    def of(terms: Array) -> "Lattice":
        top = max(float(terms.max(initial=0)), -float(terms.min(initial=0)))
        if top == 0:
            return Lattice(math.inf)
        if not 1 / _MODERATE < top < _MODERATE:
            return Lattice.NONE
        unit = math.ldexp(1, math.frexp(top)[1] - _TERM_DIGITS)
        for part in (terms.flat[:8], terms):  # most arrays show at once that they have none
            multiples = np.rint(part / unit)
            gaps = np.abs(part - multiples * unit)
            if not (gaps <= _MOST_DRIFT * unit * np.abs(multiples)).all():
                return Lattice.NONE
        bits = int(np.bitwise_or.reduce(multiples.astype(np.int64), axis=None))
        drift = float((gaps / np.maximum(np.abs(multiples), 1)).max()) / unit
        return Lattice(unit * (bits & -bits), drift)

    def including(self, terms: Array) -> "Lattice":
        return self.joined(Lattice.of(terms)) if self.grain else self

    def joined(self, other: "Lattice") -> "Lattice":
        return Lattice(min(self.grain, other.grain), max(self.drift, other.drift))

    def times(self, other: "Lattice") -> "Lattice":
        """That of the products."""
        grain = self.grain * other.grain
        return Lattice(grain, self.drift + other.drift) if grain > 1 / _MODERATE else Lattice.NONE

    def holds(self, size: Array, dtype: DType) -> Array:
        """Whether the type has every multiple up to `size`."""
        return np.asarray((size <= self.grain * 2.0 ** _DIGITS[dtype]) & (self.grain > 0))


Lattice.NONE = Lattice(0.0)
