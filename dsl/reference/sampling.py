"""Choosing the elements to check when all would take too long.

Samples are boxes, that is, products of a few positions along each dimension. The elements of a box share most of their
work, and the boxes that they need from temporaries are again small.
"""

from collections.abc import Callable, Sequence

import numpy as np

from polyevo._core.records import Shape
from polyevo.dsl.reference.feedback.blocks import has_stencil
from polyevo.dsl.reference.grid import Box
from polyevo.dsl.reference.plans import Plan, plan_for, work_of
from polyevo.dsl.reference.values import Array
from polyevo.dsl.sized import SizedProgram

_MOST_POSITIONS = 1 << 16  # along a dimension that is not taken whole
_RUN = 64


def least_work(sized: SizedProgram) -> int:
    """What even one element of each output needs, such as a mean over everything."""
    corners = {name: tuple(np.array([extent - 1]) for extent in sized.tensors[name].shape) for name in sized.outputs}
    return sum(
        work_of(sized, plan_for(sized, name, corner))
        for name, corner in corners.items()
        if 0 not in sized.tensors[name].shape
    )


def sample_boxes(sized: SizedProgram, output: str, work: int, rng: np.random.Generator) -> list[Box]:
    """One box that holds the corners, and then a thin one along each dimension, so that every position is seen."""
    shape = sized.tensors[output].shape
    if 0 in shape:
        return []
    in_patches = has_stencil(sized)
    orders = [_positions_by_ends(extent) if in_patches else _positions_by_interest(extent, rng) for extent in shape]

    def plan(counts: Sequence[int], candidates: Sequence[Array]) -> Plan:
        return plan_for(sized, output, _box(shape, counts, candidates))

    def grow(counts: list[int], candidates: Sequence[Array], axes: Sequence[int], allowed: int) -> list[int]:
        return _grown(counts, shape, axes, lambda larger: work_of(sized, plan(larger, candidates)) <= allowed)

    everywhere = range(len(shape))
    # The work that even one element needs, such as a mean over everything, has to be paid.
    floor = work_of(sized, plan([1] * len(shape), orders))
    counts = grow([1] * len(shape), orders, everywhere, max(work * 2 // 3, floor * (8 if in_patches else 5) // 4))
    boxes = [_box(shape, counts, orders)]
    unseen = [axis for axis in everywhere if counts[axis] < shape[axis]]
    share = (work - work_of(sized, plan(counts, orders))) // max(len(unseen), 1)
    for axis in unseen if share > floor else ():
        line = [rng.integers(extent, size=1) for extent in shape]
        line[axis] = np.roll(orders[axis], -counts[axis])
        boxes.append(_box(shape, grow([1] * len(shape), line, [axis], share), line))
    return boxes


def _positions_by_ends(extent: int) -> Array:
    """A run at the end, and then runs at both ends."""
    steps = np.arange(min(extent, _MOST_POSITIONS))
    from_end = steps // _RUN % 2 == 0
    return np.asarray(np.where(from_end, extent - np.cumsum(from_end), np.cumsum(~from_end) - 1))


def _positions_by_interest(extent: int, rng: np.random.Generator) -> Array:
    """The two ends come first, since tiles go wrong there. Then come their neighbours, among random positions."""
    ends = np.array([*dict.fromkeys(at for at in (extent - 1, 0, extent - 2, 1, extent - 3, 2) if 0 <= at < extent)])
    inner = extent - len(ends)
    scattered = 3 + rng.choice(inner, min(inner, _MOST_POSITIONS), replace=False)
    return np.concatenate([ends[:2], scattered[:1], ends[2:3], scattered[1:4], ends[3:], scattered[4:]])


def _box(shape: Shape, counts: Sequence[int], candidates: Sequence[Array]) -> Box:
    dimensions = zip(shape, counts, candidates, strict=True)
    return tuple(None if count >= extent else np.sort(positions[:count]) for extent, count, positions in dimensions)


def _grown(counts: list[int], shape: Shape, axes: Sequence[int], affordable: Callable[[list[int]], bool]) -> list[int]:
    """Double the dimensions in turn, for as long as any can be."""
    growing = [axis for axis in axes if counts[axis] < shape[axis]]
    while growing:
        axis = growing.pop(0)
        larger = [*counts[:axis], min(2 * counts[axis], shape[axis]), *counts[axis + 1 :]]
        if affordable(larger):
            counts = larger
            growing += [axis] if counts[axis] < shape[axis] else []
    return counts
