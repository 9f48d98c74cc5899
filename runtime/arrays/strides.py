"""What an array's strides say about its memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Layout = tuple[int, ...]  # the dimensions in memory, outermost first

_OVERLAP_WORK = 100_000


def row_major(rank: int) -> Layout:
    return tuple(range(rank))


def layout_of(array: Array) -> Layout:
    """The layout in which a kernel can read `array` in place; row-major if it must be copied anyway."""
    if array.flags.c_contiguous:
        return row_major(array.ndim)
    # A dimension of one element has no meaningful stride. It keeps its place, so that equal memory gives equal layouts.
    moving = [axis for axis, extent in enumerate(array.shape) if extent != 1]
    ordered = iter(sorted(moving, key=lambda axis: -array.strides[axis]))
    layout = tuple(next(ordered) if axis in moving else axis for axis in range(array.ndim))
    return layout if is_dense(array, layout) else row_major(array.ndim)


def is_dense(array: Array, layout: Layout) -> bool:
    """Whether a kernel compiled for `layout` can use the array's own memory. Only integers must be aligned."""
    is_aligned = array.flags.aligned or array.dtype.kind not in "iu"
    return array.dtype.isnative and is_aligned and array.transpose(layout).flags.c_contiguous


def as_dense(array: Array, layout: Layout) -> Array:
    """The array itself where a kernel can use it, and otherwise a copy that it can."""
    if is_dense(array, layout):
        return array
    return np.array(array.transpose(layout), array.dtype.newbyteorder("="), order="C").transpose(np.argsort(layout))


def bytes_of(array: Array, layout: Layout) -> Array:
    """A flat view of the memory of an array that is dense in this layout."""
    return array.transpose(layout).reshape(-1).view(np.uint8)


def overlaps_itself(array: Array) -> bool:
    """Whether two elements may have one address, as in a broadcast or a view of sliding windows."""
    if array.size == 0:
        return False
    span = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def overlap(first: Array, second: Array) -> bool:
    """Whether two arrays have an element in common. Where that is too hard to decide, they count as having one."""
    try:
        return np.shares_memory(first, second, max_work=_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
