"""Parts of tensors, and the elements of them that a block of iterations touches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.reference.grid import Box, box_shape
from polyevo.dsl.reference.values import Array


@dataclass(frozen=True)
class Stored:
    """The elements of a tensor that lie in a box. Any other element reads as the next one that does."""

    shape: Shape
    box: Box
    value: Array
    error: Array | None = None
    # Of places of extremes: pairs of a flat position in `value` and another place that a near tie allows there.
    rivals: Array | None = None

    def part(self, box: Box) -> "Stored":
        """In arrays of its own."""
        if not self.value.size or 0 in box_shape(box, self.shape):
            return Stored(self.shape, box, np.zeros(box_shape(box, self.shape), self.value.dtype))
        region = self.region(_product(box, self.shape))
        error = None if self.error is None else np.array(region.read(self.error), order="C")
        return Stored(self.shape, box, np.array(region.read(self.value), order="C"), error)

    def updated(self, part: "Stored") -> "Stored":
        """With a part of its box replaced. It may write into its own arrays."""
        if part.value.shape == self.value.shape:
            return part
        error = np.zeros(self.value.shape) if self.error is None and part.error is not None else self.error
        if part.value.size:
            region = self.region(_product(part.box, self.shape))
            region.write(self.value, part.value)
            if error is not None:
                region.write(error, 0.0 if part.error is None else part.error)
        return Stored(self.shape, self.box, self.value, error)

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
        self._is_product = len(set(axes)) == sum(each.size > 1 for each in places)  # each has an axis to itself
        if self._is_product:
            self._parts = [slice(p.flat[0], p.flat[0] + p.size) if _is_consecutive(p) else p.ravel() for p in places]
            self._order = sorted(range(len(places)), key=lambda at: np.argmax(places[at].shape or 0))
            slices = tuple(each for each in self._parts if isinstance(each, slice))
            self._slices = slices if len(slices) == len(places) else None

    def read(self, array: Array) -> Array:
        if self._slices is not None:
            return self._view(array, self._shape)
        if not self._is_product:
            return np.asarray(array[self._places])
        # One axis at a time is several times as quick, as long as no step takes much more than the result.
        part = array[tuple(each if isinstance(each, slice) else slice(None) for each in self._parts)]
        gathered = [(axis, each) for axis, each in enumerate(self._parts) if not isinstance(each, slice)]
        gathered.sort(key=lambda each: len(each[1]) / part.shape[each[0]])
        if part.size // part.shape[gathered[0][0]] * len(gathered[0][1]) > 4 * math.prod(self._shape):
            return np.asarray(array[self._places])
        for axis, positions in gathered:
            index: list[slice | Array] = [*[slice(None)] * axis, positions]
            part = part[tuple(index)]
        return part.transpose(self._order).reshape(self._shape)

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


def _product(box: Box, shape: Shape) -> Sequence[Array]:
    return np.ix_(*(np.arange(extent) if each is None else each for each, extent in zip(box, shape, strict=True)))


def _places(subscript: Array, positions: Array | None) -> Array:
    if positions is None:
        return subscript
    last = len(positions) - 1
    places = subscript - positions[0] if positions[-1] - positions[0] == last else positions.searchsorted(subscript)
    return np.asarray(np.minimum(np.maximum(places, 0), last))


def _is_consecutive(places: Array) -> bool:
    flat = places.reshape(-1)
    return flat.size == 1 or bool(flat[-1] - flat[0] == flat.size - 1 and (flat[1:] > flat[:-1]).all())
