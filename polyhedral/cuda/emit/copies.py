"""Brings a tile's operands into shared memory.

A plain aligned read is copied asynchronously, past the registers. Whatever lies beyond an edge or a guard is 0: the
copy then reads nothing, so it needs no branch. Where the sizes leave only full tiles, it has no test either.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Const, Expr
from polyevo.dsl.sizes.linear import Linear
from polyevo.polyhedral.cuda.emit import memory
from polyevo.polyhedral.cuda.emit.frame import Frame
from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.emit.points import Point, Window, each_lane, each_vector
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.homes import SwizzledArray
from polyevo.polyhedral.cuda.machine import LINE_BYTES, VECTOR_BYTES, WARP, power_of_two_in, round_up
from polyevo.polyhedral.cuda.plan.alignment import divisor_of
from polyevo.polyhedral.cuda.plan.banks import BankPattern, conflicts
from polyevo.polyhedral.cuda.plan.mapping import SharedTile, StageMapping, ThreadMapping
from polyevo.polyhedral.cuda.plan.traits import packing_of
from polyevo.polyhedral.emit.loops import Array, Element, Local, Offset, Type, literal
from polyevo.polyhedral.ir.nodes import FALSE, TRUE, Load, has_checks, indices_of, load, loads_in, stride_along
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
    slots: Mapping[Expr, Offset]

    def element(self, tile: SharedTile, in_tile: Mapping[str, Offset]) -> Element:
        places = [
            sum((in_tile[name] * factor for name, factor in coordinate.terms), ZERO) + _lead(coordinate, self.mapping)
            for coordinate in tile.coordinates
        ]
        return Element(self.arrays[tile.operand], (self.slots[tile.operand], *places))


def _lead(coordinate: Coordinate, mapping: StageMapping) -> int:
    """How far before its first point a tile's footprint begins, along indices that run backwards."""
    return sum(-factor * (mapping.tiles[name] - 1) for name, factor in coordinate.terms if factor < 0)


def tile_arrays(frame: Frame, mapping: StageMapping) -> Mapping[Expr, Array]:
    described = {
        tile: (f"{mapping.stage.name}_tile{position}", tile.operand.dtype, (mapping.buffers, *tile.shape))
        for position, tile in enumerate(mapping.shared_tiles)
    }
    arrays = dict(zip(mapping.own_tiles, frame.scratch([described[tile] for tile in mapping.own_tiles]), strict=True))
    for tile, (name, dtype, _) in described.items():
        if buffers := mapping.fed.get(tile.operand):
            place = frame.plan.fed_places[mapping.stage.name, tile.operand]
            arrays[tile] = Array(name, dtype, (buffers, *tile.shape), "shared", place.start)
    return {
        tile.operand: SwizzledArray(**vars(array), swizzle=tile.swizzle) if tile.swizzle else array
        for tile, array in arrays.items()
    }


def copy_tile(frame: Frame, step: ReductionStep, tile: SharedTile) -> None:
    integers, evaluator, operand = frame.integers, Evaluator(frame), tile.operand
    corners = [_corner(coordinate, step) for coordinate in tile.coordinates]
    lanes = _lanes(frame, tile, corners)
    windows, is_working = _spread(frame, tile, lanes)
    unrolls = math.prod(window.spread.repeats for window in windows.values()) <= _MOST_UNROLLED_COPIES
    with frame.when(is_working), each_vector(frame, windows, skips=True, unrolls=unrolls) as point:
        target = Element(step.arrays[operand], (step.slots[operand], *point.in_tile.values()), (lanes,))
        inside = []
        point.indices = {name: ZERO for coordinate in tile.coordinates for name, _ in coordinate.terms}
        for name, (start, least, greatest) in zip(windows, corners, strict=True):
            point.indices[name] = place = start + point.in_tile[name]
            inside += integers.less(least + -1, place) + integers.less(place, greatest + 1)
        read, guards = _without_guards(operand)
        is_harmless = not has_checks(operand) and not loads_in(*read.operands, *guards)  # to compute anywhere
        is_alike = lanes == 1 or all(indices_of(each).isdisjoint(dict(tile.coordinates[-1].terms)) for each in guards)
        if (
            (inside or guards)
            and is_harmless
            and is_alike
            and (source := _plain_source(evaluator, tile, read, point, lanes))
        ):
            frame.emit("copy", target, source, frame.all_of([*inside, *(evaluator.value(g, point) for g in guards)]))
            return
        with frame.when(inside):
            if source := _plain_source(evaluator, tile, operand, point, lanes):
                frame.emit("copy", target, source, literal(DType.BOOL, 1))
            else:
                with each_lane(frame, point, windows, skips=True):
                    each = Element(target.array, (step.slots[operand], *point.in_tile.values()))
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
    along, packing = packing_of(source) or (None, 1)
    if stride_along(source.offset, carrier) != 1 and along != carrier:
        return 1
    others = tuple(term for term in source.offset.terms if not set() < indices_of(term[0]) <= names)
    ends = [frame.integers.range(each).multiple for each in (start, least, greatest + 1)]
    rows = divisor_of(Linear(others, source.offset.constant), frame.multiples.get) * packing
    divisor = math.gcd(tile.spans[-1], rows, *ends)
    return power_of_two_in(divisor, VECTOR_BYTES // tile.operand.dtype.itemsize)


def _spread(frame: Frame, tile: SharedTile, lanes: int) -> tuple[Windows, list[Local]]:
    """All the block's threads copy, adjacent ones along the last coordinate.

    Where padding would make them meet in a bank, a row gets some idle ones: for its padding, or to fill a whole pass.
    """
    itemsize, needed = tile.operand.dtype.itemsize, tile.spans[-1] // lanes

    def cost(spreads: list[ThreadMapping]) -> tuple[int, int]:
        last, repeats = len(spreads) - 1, math.prod(spread.repeats for spread in spreads)
        digits = tuple(
            (spread.threads, tuple(spread.lanes * (d == last - at) for d in range(last + 1)))
            for at, spread in enumerate(spreads)
        )
        pattern = BankPattern(digits, lanes, repeats, max(spreads[0].threads - needed, 0))
        return conflicts(pattern, tile.shape, itemsize), repeats

    spreads = _shares(frame.plan.threads, (needed, *tile.spans[-2::-1]), lanes)
    if tile.pitch > tile.spans[-1] and (usual := cost(spreads))[0]:
        widths = tile.pitch // lanes, round_up(needed, min(WARP, LINE_BYTES // (lanes * itemsize)))
        others = (_shares(frame.plan.threads, (each, *tile.spans[-2::-1]), lanes) for each in widths)
        spreads = min([spreads, *(each for each in others if cost(each)[1] <= 2 * usual[1])], key=cost)
    digits, is_working = frame.threads([spread.threads for spread in spreads])
    parts = zip(tile.coordinates, tile.spans, reversed(spreads), reversed(digits), strict=True)
    return {each.carrier: Window(spread, digit, ZERO, number(span)) for each, span, spread, digit in parts}, is_working


def _shares(left: int, counts: Sequence[int], lanes: int) -> list[ThreadMapping]:
    """How that many threads share a box. The first count is of vectors."""
    spreads: list[ThreadMapping] = []
    for count in counts:
        repeats = math.ceil(count / left)
        spreads.append(ThreadMapping(math.ceil(count / repeats), repeats, 1 if spreads else lanes))
        left //= spreads[-1].threads
    return spreads


def _without_guards(operand: Expr) -> tuple[Expr, list[Expr]]:
    """Of a read that is 0 unless some conditions hold: that read, and those. Anything else stays as it is."""
    node, guards = operand, dict[Expr, None]()
    while node.dtype in (operand.dtype, operand.dtype.computed):
        match node:
            case Cast(operand=inner):
                node = inner
            case Apply(op="select", arguments=(test, inner, Const(value=0) as zero)) if (
                math.copysign(1, zero.value) > 0
            ):
                node, guards[test] = inner, None
            case Load(guard=guard) if node.dtype is operand.dtype and guard is not FALSE:
                return load(node.buffer, node.subscripts), [each for each in guards | {guard: None} if each is not TRUE]
            case _:
                break
    return operand, []


def _plain_source(evaluator: Evaluator, tile: SharedTile, operand: Expr, point: Point, lanes: int) -> Element | None:
    if not isinstance(operand, Load) or operand.guard is not TRUE:
        return None
    if lanes > 1 and stride_along(operand.offset, tile.coordinates[-1].carrier) != 1:  # a gather's indices are adjacent
        return None
    source = evaluator.element(operand, point)
    is_wide = lanes * operand.dtype.itemsize >= _NARROWEST_ASYNCHRONOUS
    is_plain = source.array.space == "global" and is_wide and memory.is_aligned(evaluator.frame, source, lanes)
    return replace(source, box=(lanes,)) if is_plain else None
