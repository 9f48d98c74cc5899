"""Brings a tile's operands into shared memory.

A plain aligned read is copied asynchronously, past the registers. Whatever lies beyond an edge is 0: the copy then
reads nothing, so it needs no branch. Where the sizes leave only full tiles, it has no test either.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit import memory
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.emit.points import Point, Window, each_lane, each_vector
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.homes import SwizzledArray
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES, power_of_two_in
from polyevo.polyhedral.cuda.plan.alignment import divisor_of
from polyevo.polyhedral.cuda.plan.mapping import SharedTile, StageMapping, ThreadMapping
from polyevo.polyhedral.emit.loops import Array, Element, Local, Offset, Type, literal
from polyevo.polyhedral.ir.nodes import TRUE, Load, has_checks, indices_of, loads_in, stride_along
from polyevo.polyhedral.ir.operands import Coordinate

_NARROWEST_ASYNCHRONOUS = 4  # bytes
_MOST_UNROLLED_COPIES = 16

Windows = Mapping[str, Window]


@dataclass(frozen=True)
class ReductionStep:
    """One tile of a reduction, and the place of its operands."""

    mapping: StageMapping
    windows: Windows
    arrays: Mapping[Expr, Array]
    slot: Offset

    def element(self, tile: SharedTile, in_tile: Mapping[str, Offset]) -> Element:
        places = [
            sum((in_tile[name] * factor for name, factor in coordinate.terms), ZERO) + _lead(coordinate, self.mapping)
            for coordinate in tile.coordinates
        ]
        return Element(self.arrays[tile.operand], (self.slot, *places))


def _lead(coordinate: Coordinate, mapping: StageMapping) -> int:
    """How far before its first point a tile's footprint begins, along indices that run backwards."""
    return sum(-factor * (mapping.tiles[name] - 1) for name, factor in coordinate.terms if factor < 0)


def tile_arrays(frame: Frame, mapping: StageMapping) -> Mapping[Expr, Array]:
    described = [
        (f"{mapping.stage.name}_tile{position}", tile.operand.dtype, (mapping.buffers, *tile.shape))
        for position, tile in enumerate(mapping.shared_tiles)
    ]
    return {
        tile.operand: SwizzledArray(**vars(array), swizzle=tile.swizzle) if tile.swizzle else array
        for tile, array in zip(mapping.shared_tiles, frame.scratch(described), strict=True)
    }


def copy_tile(frame: Frame, step: ReductionStep, tile: SharedTile) -> None:
    integers, evaluator, operand = frame.integers, Evaluator(frame), tile.operand
    corners = [_corner(coordinate, step) for coordinate in tile.coordinates]
    lanes = _lanes(frame, tile, corners)
    windows, is_working = _spread(frame, tile, lanes)
    unrolls = math.prod(window.spread.repeats for window in windows.values()) <= _MOST_UNROLLED_COPIES
    with frame.when(is_working), each_vector(frame, windows, skips=True, unrolls=unrolls) as point:
        target = Element(step.arrays[operand], (step.slot, *point.in_tile.values()), (lanes,))
        inside = []
        point.indices = {name: ZERO for coordinate in tile.coordinates for name, _ in coordinate.terms}
        for name, (start, least, greatest) in zip(windows, corners, strict=True):
            point.indices[name] = place = start + point.in_tile[name]
            inside += integers.less(least + -1, place) + integers.less(place, greatest + 1)
        is_harmless = not has_checks(operand) and not loads_in(*operand.operands)  # to compute its address anywhere
        if inside and is_harmless and (source := _plain_source(evaluator, tile, point, lanes)):
            frame.emit("copy", target, source, frame.all_of(inside))
            return
        with frame.when(inside):
            if source := _plain_source(evaluator, tile, point, lanes):
                frame.emit("copy", target, source, literal(DType.BOOL, 1))
            else:
                with each_lane(frame, point, windows, skips=True):
                    each = Element(target.array, (step.slot, *point.in_tile.values()))
                    memory.write(frame, each, evaluator.value(operand, point), point)
        if inside:
            with frame.builder.otherwise():
                frame.emit("store", target, frame.builder.define("vector", Type(operand.dtype, lanes)))


def _corner(coordinate: Coordinate, step: ReductionStep) -> tuple[Offset, Offset, Offset]:
    """Where the tile begins along a coordinate, and the least and the greatest value that its real points reach."""
    start, least, greatest = number(-_lead(coordinate, step.mapping)), ZERO, ZERO
    for name, factor in coordinate.terms:
        window = step.windows[name]
        assert window.limit
        ends = window.start * factor, (window.limit + -1) * factor
        start, least, greatest = start + ends[0], least + ends[factor < 0], greatest + ends[factor > 0]
    return start, least, greatest


def _lanes(frame: Frame, tile: SharedTile, corners: list[tuple[Offset, Offset, Offset]]) -> int:
    """As many as keep each vector wholly inside or wholly outside, and its source aligned."""
    (start, least, greatest), carrier = corners[-1], tile.coordinates[-1].carrier
    names = {name for name, _ in tile.coordinates[-1].terms}
    source = max(loads_in(tile.operand), key=lambda each: each.buffer.bytes)
    if stride_along(source.offset, carrier) != 1:
        return 1
    others = tuple(term for term in source.offset.terms if not set() < indices_of(term[0]) <= names)
    ends = [frame.integers.range(each).multiple for each in (start, least, greatest + 1)]
    divisor = math.gcd(tile.spans[-1], divisor_of(Linear(others, source.offset.constant), frame.multiples.get), *ends)
    return power_of_two_in(divisor, VECTOR_BYTES // tile.operand.dtype.itemsize)


def _spread(frame: Frame, tile: SharedTile, lanes: int) -> tuple[Windows, list[Local]]:
    """All the block's threads copy, adjacent ones along the last coordinate."""
    spreads: list[ThreadMapping] = []
    left = frame.plan.threads
    for span in reversed(tile.spans):
        width = 1 if spreads else lanes
        repeats = math.ceil(span // width / left)
        threads = math.ceil(span // width / repeats)
        spreads.append(ThreadMapping(threads, repeats, width))
        left //= threads
    digits, is_working = frame.threads([spread.threads for spread in spreads])
    parts = zip(tile.coordinates, tile.spans, reversed(spreads), reversed(digits), strict=True)
    return {each.carrier: Window(spread, digit, ZERO, number(span)) for each, span, spread, digit in parts}, is_working


def _plain_source(evaluator: Evaluator, tile: SharedTile, point: Point, lanes: int) -> Element | None:
    operand = tile.operand
    if not isinstance(operand, Load) or operand.guard is not TRUE:
        return None
    if lanes > 1 and stride_along(operand.offset, tile.coordinates[-1].carrier) != 1:  # a gather's indices are adjacent
        return None
    source = evaluator.element(operand, point)
    is_wide = lanes * operand.dtype.itemsize >= _NARROWEST_ASYNCHRONOUS
    is_plain = source.array.space == "global" and is_wide and memory.is_aligned(evaluator.frame, source, lanes)
    return replace(source, box=(lanes,)) if is_plain else None
