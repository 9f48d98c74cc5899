"""Parts of tensors, and the elements of them that a block of iterations touches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.reference.grid import Box
from polyevo.dsl.reference.values import Array


@dataclass(frozen=True)
class Stored:
    """The elements of a tensor that lie in a box. Any other element reads as the next one that does."""

    shape: Shape
    box: Box
    value: Array
    error: Array | None = None

    def region(self, subscripts: Sequence[Array]) -> "Selection":
        return Selection(
            [_places(subscript, positions) for subscript, positions in zip(subscripts, self.box, strict=True)]
        )


class Selection:
    """Elements of an array, one for each point of a block. Where they form a box, they are reached through a view."""

    def __init__(self, places: Sequence[Array]) -> None:
        self._places = tuple(places)
        self._shape = np.broadcast_shapes(*(each.shape for each in places))
        self._slices: tuple[slice, ...] | None = None
        axes = [each.shape.index(each.size) for each in places if each.size > 1 and each.size in each.shape]
        if len(set(axes)) == sum(each.size > 1 for each in places) and all(map(_is_consecutive, places)):
            self._slices = tuple(slice(each.flat[0], each.flat[0] + each.size) for each in places)
            self._order = sorted(range(len(places)), key=lambda at: np.argmax(places[at].shape or 0))

    def read(self, array: Array) -> Array:
        return np.asarray(array[self._places]) if self._slices is None else self._view(array, self._shape)

    def write(self, array: Array, values: Array | float) -> None:
        if self._slices is None:
            array[self._places] = values
        else:
            self._view(array, self._shape or np.shape(values))[...] = values

    def fold(self, ufunc: np.ufunc, array: Array, values: Array | float) -> None:
        """`array` is contiguous. An element that several points share gets the values of them all."""
        shape = np.broadcast_shapes(self._shape, np.shape(values))
        if self._slices is None or np.prod(shape) > np.prod(self._shape):
            flat = np.broadcast_to(np.ravel_multi_index(self._places, array.shape) if array.ndim else 0, shape)
            ufunc.at(array.reshape(-1), flat.reshape(-1), np.broadcast_to(values, shape).reshape(-1))
        else:
            view = self._view(array, shape)
            ufunc(view, values, out=view)

    def _view(self, array: Array, shape: Shape) -> Array:
        assert self._slices is not None
        index: Any = *self._slices, ...  # the ellipsis keeps a scalar a view
        view: Array = array[index]
        return view.transpose(self._order).reshape(shape)


def _places(subscript: Array, positions: Array | None) -> Array:
    if positions is None:
        return subscript
    last = len(positions) - 1
    places = subscript - positions[0] if positions[-1] - positions[0] == last else positions.searchsorted(subscript)
    return np.asarray(np.minimum(np.maximum(places, 0), last))


def _is_consecutive(places: Array) -> bool:
    flat = places.reshape(-1)
    return flat.size == 1 or bool(flat[-1] - flat[0] == flat.size - 1 and (flat[1:] > flat[:-1]).all())
