"""Inputs on which the reference can afford a loss, whose one element depends on everything.

Along a dimension whose positions the program treats alike, each position is dealt one of a few classes, and the inputs
depend only on that. The reference computes one term for each class, and weighs it by the class's size. A kernel sees
the classes in random order, so a term that it loses, repeats or misplaces still changes its result.
"""

import bisect
import dataclasses
import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyevo._core.records import Shape
from polyevo.dsl.expectation import Expected, unavoidable_work
from polyevo.dsl.reference.grid import box_shape
from polyevo.dsl.reference.piecewise import Piecewise, dimensions_of
from polyevo.dsl.sized import SizedProgram

Array = NDArray[Any]

_CLASS_COUNTS = tuple(sorted({round(2 ** (step / 2)) for step in range(4, 32)}))  # a class's number takes 16 bits
_CHUNK = 1 << 18


class _Deal:
    """The classes of one dimension's positions. The reference sees the positions sorted by class."""

    def __init__(self, extent: int, classes: int, seed: int) -> None:
        # An extreme shows a lost term only if that has no twin. So half the classes have one position each, and among
        # those are the ends, where tiles go wrong.
        rng = np.random.default_rng([seed, classes])
        lone, edge = classes // 2, max(classes // 8, 1)
        inner = np.arange(edge, classes - edge, dtype=np.uint16)
        shared = rng.choice(inner, classes - lone, replace=False)
        self.labels = np.empty(extent, np.uint16)
        for start in range(0, extent, _CHUNK):
            self.labels[start : start + _CHUNK] = rng.choice(shared, min(_CHUNK, extent - start))
        self.labels[edge + rng.choice(extent - 2 * edge, inner.size, replace=False)] = inner
        self.labels[:edge], self.labels[-edge:] = np.arange(edge), np.arange(classes - edge, classes)
        sizes = (np.bincount(self.labels[at : at + _CHUNK], minlength=classes) for at in range(0, extent, _CHUNK))
        self.ends: Array = np.cumsum(sum(sizes)) - 1

    @cached_property
    def positions(self) -> Array:
        """In the reference's order."""
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def ranks(self) -> Array:
        ranks = np.empty_like(self.positions)
        ranks[self.positions] = np.arange(ranks.size)
        return ranks


class Palette:
    """With `classes` None, or along a dimension no longer than that, each position stands for itself."""

    def __init__(self, sized: SizedProgram, classes: int | None) -> None:
        self._sized = sized
        self._deals: dict[tuple[str, int], _Deal] = {}
        for seed, dimension in enumerate(dimensions_of(sized)):
            if classes and dimension.is_symmetric and dimension.extent > classes:
                self._deals |= dict.fromkeys(dimension.axes, _Deal(dimension.extent, classes, seed))

    def shape(self, name: str) -> Shape:
        """That of a tensor's values, one for each combination of classes."""
        extents = zip(self._deals_of(name), self._sized.tensors[name].shape, strict=True)
        return tuple(len(deal.ends) if deal else extent for deal, extent in extents)

    def piecewise(self, name: str, values: Array) -> Piecewise:
        return Piecewise(values, tuple(deal.ends if deal else None for deal in self._deals_of(name)))

    def spread(self, name: str, values: Array, tensor: Array) -> None:
        """Write the tensor that a kernel sees, a part at a time."""
        if not tensor.size:
            return
        deals, longest = self._deals_of(name), int(np.argmax(tensor.shape))
        step = math.ceil(_CHUNK * tensor.shape[longest] / tensor.size)
        for start in range(0, tensor.shape[longest], step):
            part = (*[slice(None)] * longest, slice(start, start + step))
            piece = values.take(deal.labels[part[-1]], longest) if (deal := deals[longest]) else values[part]
            for axis, deal in enumerate(deals):
                if deal and axis != longest:
                    piece = piece.take(deal.labels, axis)
            tensor[part] = piece

    def ranked(self, name: str, elements: Array) -> Array:
        """Flat positions in a kernel's output, as positions in the reference's."""
        return self._moved(name, elements, [deal.ranks if deal else None for deal in self._deals_of(name)])

    def shuffled(self, expected: Expected) -> Expected:
        """The reference's elements, in the places where a kernel writes them."""
        deals = self._deals_of(expected.name)
        if not any(deals):
            return expected
        ranks = np.arange(expected.value.size) if expected.elements is None else expected.elements
        moves = [deal.positions if deal else None for deal in deals]
        elements = self._moved(expected.name, ranks, moves)
        order = np.argsort(elements)
        kept = None if expected.elements is None else elements[order]
        value, bound, rivals = expected.value[order], expected.bound[order], expected.rivals
        if rivals is not None:
            rivals = np.c_[self._moved(expected.name, rivals[:, 0], moves), rivals[:, 1]]
        return dataclasses.replace(expected, elements=kept, value=value, bound=bound, rivals=rivals)

    def _deals_of(self, name: str) -> list[_Deal | None]:
        return [self._deals.get((name, axis)) for axis in range(len(self._sized.tensors[name].shape))]

    def _moved(self, name: str, elements: Array, moves: list[Array | None]) -> Array:
        if all(move is None for move in moves) or not elements.size:
            return elements
        shape = self._sized.tensors[name].shape
        places = zip(np.unravel_index(elements, shape), moves, strict=True)
        return np.asarray(np.ravel_multi_index([at if move is None else move[at] for at, move in places], shape))


def work_with(sized: SizedProgram, classes: int | None) -> int:
    """The least that it takes to draw such a palette's values, and to evaluate the reference on them."""
    cuts = {
        axis: np.linspace(0, dimension.extent - 1, classes).astype(np.int64)
        for dimension in dimensions_of(sized)
        if classes and dimension.is_symmetric and dimension.extent > classes
        for axis in dimension.axes
    }
    given = {
        name: Piecewise(np.empty(0), tuple(cuts.get((name, axis)) for axis in range(len(tensor.shape))))
        for name, tensor in sized.tensors.items()
        if name in sized.inputs or tensor.carried
    }
    drawn = sum(math.prod(box_shape(each.ends, sized.tensors[name].shape)) for name, each in given.items())
    return drawn + unavoidable_work(sized, given)


def classes_for(sized: SizedProgram, work: int) -> int | None:
    """The most classes that `work` pays for, or that cost little more than the fewest. None if none are needed."""
    if (plain := work_with(sized, None)) <= work:
        return None
    work = max(work, work_with(sized, _CLASS_COUNTS[0]) * 5 // 4)
    if plain <= work:
        return None
    affordable = bisect.bisect(_CLASS_COUNTS, work, key=lambda classes: work_with(sized, classes))
    return int(_CLASS_COUNTS[max(affordable - 1, 0)])
