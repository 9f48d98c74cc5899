"""Reads and writes elements, a whole vector at a time where the lanes are provably adjacent, aligned and inside."""

from collections.abc import Sequence
from dataclasses import replace

from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO
from polyevo.polyhedral.cuda.emit.points import Point
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES
from polyevo.polyhedral.emit.loops import Element, Offset, Operand, Type, Value, Variable, variables_in
from polyevo.polyhedral.ir.nodes import row_major


def flat_offset(element: Element) -> Offset:
    strides = row_major(element.array.shape)
    return sum((subscript * stride for subscript, stride in zip(element.subscripts, strides, strict=True)), ZERO)


def is_aligned(frame: Frame, element: Element, lanes: int) -> bool:
    needed = min(lanes, VECTOR_BYTES // element.array.dtype.itemsize)
    return frame.integers.range(flat_offset(element)).multiple % needed == 0


def read(frame: Frame, element: Element, point: Point, guard: Value | None = None) -> Value:
    builder, dtype, guards = frame.builder, element.array.dtype, [guard] if guard else []
    for lane, lanes in point.lanes.items():
        if vector := _as_vector(frame, element, point, lane, guards):
            return builder.define(
                "lane", Type(dtype), builder.define("load", Type(dtype, lanes), vector, *guards), lane
            )
    return builder.define("load", Type(dtype), element, *guards)


def reread(frame: Frame, element: Element, guard: Value | None = None) -> Value:
    """An element that the loops around this point keep changing."""
    return frame.builder.define("load", Type(element.array.dtype), element, *([guard] if guard else []), here=True)


def write(frame: Frame, element: Element, value: Value, point: Point, conditions: Sequence[Variable] = ()) -> None:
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


def _as_vector(
    frame: Frame, element: Element, point: Point, lane: Variable, tests: Sequence[Operand]
) -> Element | None:
    if element.array.space == "register" or dict(flat_offset(element).terms).get(lane) != 1:
        return None
    # Beyond an edge, only a tile's own copy has elements.
    if lane in point.ragged and element not in point.nearby.values():
        return None
    subscripts = tuple(each - Linear.of(lane) * dict(each.terms).get(lane, 0) for each in element.subscripts)
    vector = replace(element, subscripts=subscripts, box=(point.lanes[lane],))
    # What was computed inside the lanes' loop may differ between them.
    others = [each for operand in (vector, *tests) for each in variables_in(operand) if each not in point.lanes]
    if any(each.depth >= lane.depth for each in others) or not is_aligned(frame, vector, point.lanes[lane]):
        return None
    return vector
