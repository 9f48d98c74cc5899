"""Places of extremes, and the other places that a near tie allows a correct kernel to give."""

from functools import cached_property

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.reference.reductions import Terms
from polyevo.dsl.reference.stored import Selection
from polyevo.dsl.reference.values import Array, held
from polyevo.dsl.sized import Reduction

_NOWHERE = np.iinfo(np.int64).max
_MOST_RIVALS = 1 << 16  # past these, only the distance of the farthest is kept


class Places:
    """Writes into `value`, which starts as -1. All the terms of one element must come in one block."""

    def __init__(self, reduction: Reduction, compared: DType, value: Array) -> None:
        self._value, self._is_least, self._is_float = value, reduction == "argmin", compared.is_float
        self._lowest = np.asarray(-np.inf if compared.is_float else compared.limits[0], held(compared))
        self._top, self._first = np.full(value.shape, self._lowest), np.full(value.shape, _NOWHERE)
        self._error: Array | None = None
        self._rivals: list[Array] = []

    def add(self, region: Selection, terms: Terms, place: Array, active: Array) -> None:
        key = terms.value if not self._is_least else -terms.value if self._is_float else ~terms.value
        top = _folded(np.maximum, self._top, region, terms, np.where(active, key, self._lowest))
        wins = active & ((key == top) | (key != key))
        first = _folded(np.minimum, self._first, region, terms, np.where(wins, place, _NOWHERE))
        region.write(self._value, np.where(first == _NOWHERE, -1, first))
        if terms.error is not None:
            self._note_rivals(region, terms, np.where(key != key, np.inf, key), place, first, active)

    def error(self) -> Array | None:
        return self._error

    def rivals(self) -> Array | None:
        """As in `Stored`."""
        is_known = self._rivals and sum(map(len, self._rivals)) <= _MOST_RIVALS
        return np.concatenate(self._rivals) if is_known else None

    def _note_rivals(
        self, region: Selection, terms: Terms, key: Array, place: Array, first: Array, active: Array
    ) -> None:
        assert terms.error is not None
        if self._error is None:
            self._error, self._winners_error = np.zeros(self._value.shape), np.zeros(self._value.shape)
            self._floor = np.full(self._value.shape, -np.inf)  # the least that the extreme can be
        is_unknown = np.isinf(terms.error)
        lower = np.where(active & ~is_unknown, key - terms.error, -np.inf)
        floor = _folded(np.maximum, self._floor, region, terms, lower)
        is_winner = active & (place == first)
        winners_error = _folded(np.maximum, self._winners_error, region, terms, np.where(is_winner, terms.error, 0.0))
        is_near = (is_unknown | (key + terms.error >= floor)) & ((terms.error > 0) | (winners_error > 0))
        is_rival = np.broadcast_to(active & ~is_winner & is_near, key.shape)
        if is_rival.any():
            _folded(np.maximum, self._error, region, terms, np.where(is_rival, np.abs(place - first), 0.0))
            if sum(map(len, self._rivals)) <= _MOST_RIVALS:
                columns = (np.broadcast_to(each, key.shape)[is_rival] for each in (region.read(self._positions), place))
                self._rivals.append(np.stack([*columns], axis=1))

    @cached_property
    def _positions(self) -> Array:
        return np.arange(self._value.size).reshape(self._value.shape)


def _folded(ufunc: np.ufunc, array: Array, region: Selection, terms: Terms, measure: Array) -> Array:
    """Fold a measure of the terms into the array, and give each term the result."""
    region.fold(ufunc, array, terms.folded(ufunc, measure))
    return region.read(array)
