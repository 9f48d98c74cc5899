"""Reads and writes elements, a whole vector at a time where the lanes are provably adjacent, aligned and inside."""

import math
from collections.abc import Sequence

from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES
from polyevo.polyhedral.emit.loops import Element, Local, Offset, Operand, Type, Value, variables_in


def flat_offset(element: Element) -> Offset:
    if element.flat is not None:
        return element.flat
    shape = element.array.shape
    strides = [math.prod(extent or 1 for extent in shape[d + 1 :]) for d in range(len(shape))]
    return sum((subscript * stride for subscript, stride in zip(element.subscripts, strides, strict=True)), ZERO)


def is_aligned(frame: Frame, element: Element, lanes: int) -> bool:
    needed = min(lanes, VECTOR_BYTES // element.array.dtype.itemsize)
    return frame.integers.range(flat_offset(element)).multiple % needed == 0


def read(frame: Frame, element: Element, point: Point, guard: Value | None = None) -> Value:
    builder, dtype, guards = frame.builder, element.array.dtype, [guard] if guard else []
    op = "load_if" if guard else "load"
    for lane, lanes in (point.lanes | point.packed).items():
        if vector := _as_vector(frame, element, point, lane, guards):
            return builder.define("lane", Type(dtype), builder.define(op, Type(dtype, lanes), vector, *guards), lane)
    return builder.define(op, Type(dtype), element, *guards)


def reread(frame: Frame, element: Element, guard: Value | None = None) -> Value:
    """An element that the loops around this point keep changing."""
    op, guards = ("load_if", [guard]) if guard else ("load", [])
    return frame.builder.define(op, Type(element.array.dtype), element, *guards, here=True)


def write(frame: Frame, element: Element, value: Value, point: Point, conditions: Sequence[Local] = ()) -> None:
    def store(place: Element, stored: Value) -> None:
        with frame.when(conditions):
            frame.emit("store", place, stored)

    lane = next(reversed(point.lanes), None)
    vector = _as_vector(frame, element, point, lane, conditions) if lane else None
    # Under another index's test, the lanes' loop cannot see a variable from which to store them.
    if not lane or not vector or point.ragged:
        store(element, value)
        return
    gathered = frame.builder.define("vector", Type(element.array.dtype, point.lanes[lane]), vector)
    frame.emit("set_lane", gathered, lane, value)
    point.after_lanes.append(lambda: store(vector, gathered))


def _as_vector(frame: Frame, element: Element, point: Point, lane: Local, tests: Sequence[Operand]) -> Element | None:
    if element.array.space == "register" or dict(flat_offset(element).terms).get(lane) != 1:
        return None
    # Beyond an edge, only a tile's own copy has elements.
    if lane in point.ragged and element not in point.nearby.values():
        return None

    def at_first_lane(offset: Offset) -> Offset:
        return offset - Linear.of(lane) * dict(offset.terms).get(lane, 0)

    counts = point.lanes | point.packed
    flat = None if element.flat is None else at_first_lane(element.flat)
    vector = Element(element.array, tuple(map(at_first_lane, element.subscripts)), (counts[lane],), flat)
    # What was computed inside the lanes' loop may differ between them.
    others = [each for operand in (vector, *tests) for each in variables_in(operand) if each not in point.lanes]
    if any(each.depth >= lane.depth for each in others) or not is_aligned(frame, vector, counts[lane]):
        return None
    return vector
