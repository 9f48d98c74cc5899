"""Register tiles for a stencil: a stage whose neighbouring points read some of the same elements.

Its window is unrolled whole, and its terms are taken in the order of their addresses. So each vector is loaded once
for all the rows of the tile that read it:

    for p: Y[h] += X[h + p], Y[h + 1] += X[h + 1 + p]     =>      Y[h] += X[h]
                                                                  Y[h] += X[h + 1], Y[h + 1] += X[h + 1]
                                                                  ...
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise, product

from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sizes.linear import Linear, integer, linear
from polyevo.polyhedral.cpu.machine import L2_BYTES, Machine
from polyevo.polyhedral.cpu.plan.interior import without_edges
from polyevo.polyhedral.cpu.plan.nests import Nest, RegisterTile
from polyevo.polyhedral.ir.nodes import Buffer, Load, Role, indices_of, scaled, stride_along
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.ir.work import arithmetic, own_cost

_MOST_STEPS = 64
_USUAL_ROWS = 4
_LARGEST_BODY = 400  # operations in a register tile, beyond which the decoded loop no longer stays in its cache

# In cycles for one vector. They only have to rank.
_OPERATION = 0.4
_LOAD = 0.65  # most are not aligned
_NEW_ROW = 1.0  # from the second cache
_TILE_OVERHEAD = 3.0
_SCATTERED = 3.0
_FOLLOWED_ROW_BYTES, _FOLLOWED_STREAMS = 1024, 12  # by the processor's prefetcher

Step = Mapping[str, int]  # a value for each loop
_Address = tuple[Buffer, frozenset[tuple[object, int]], int]


@dataclass(frozen=True, eq=False)
class Stencil:
    stage: Stage  # as it is away from its edges
    vector_axis: str
    loads: tuple[Load, ...]  # those that vary along the lanes

    def addresses(self, axis: str | None, count: int = 1) -> set[_Address]:
        """All that so many neighbours along an axis read."""
        points = [{**step, axis or "": at} for step in _steps(self.stage) for at in range(count)]
        return {_address(each, point) for each in self.loads for point in points}

    def slides_along(self, axis: str) -> bool:
        moving = Stencil(self.stage, self.vector_axis, tuple(each for each in self.loads if axis in indices_of(each)))
        return len(moving.addresses(axis, _USUAL_ROWS)) < _USUAL_ROWS * len(moving.addresses(axis))

    def arranged(self, nest: Nest) -> Nest:
        """The load that the most indices move sets the order of the terms."""
        tile, lead = nest.registers, max(self.loads, key=lambda each: len(indices_of(each)))
        strides = {name: stride_along(lead.offset, name) or 0 for name in self.stage.indices}
        cells = product(_steps(self.stage), range(tile.rows), range(0, tile.width, tile.lanes))
        points = [{**step, tile.row_axis or "": row, self.vector_axis: column} for step, row, column in cells]
        uses = Counter(_address(each, point) for each in self.loads for point in points)
        shared = (each for each in self.loads if any(uses[_address(each, point)] > 1 for point in points))
        return replace(nest, window=strides, shared_loads=tuple(shared))


def terms_of(nest: Nest, rows: int, vectors: int) -> list[tuple[Step, int, int]]:
    """Each step of each row and vector. All of those take their steps in the same order, so they round alike."""
    strides, lanes = nest.window, nest.registers.lanes

    def place(term: tuple[Step, int, int]) -> tuple[int, int, int]:
        step, row, vector = term
        column = sum(strides[name] * at for name, at in step.items() if abs(strides[name]) == 1)
        line = sum(strides[name] * at for name, at in step.items()) - column
        return line + strides.get(nest.registers.row_axis or "", 0) * row, column % lanes, column + vector * lanes

    return sorted(product(_steps(nest.stage), range(rows), range(vectors)), key=place)


def _steps(stage: Stage) -> list[Step]:
    names = [loop.name for loop in stage.loops]
    return [dict(zip(names, at, strict=True)) for at in product(*(range(loop.extent) for loop in stage.loops))]


def _address(access: Load, point: Step) -> _Address:
    """With these indices moved by these amounts. Open strides are multiplied out, so that equal addresses look so."""
    total = Linear[object]((), access.offset.constant)
    for atom, factor in access.offset.terms:
        subscript, stride = scaled(atom) or (atom, None)
        form = linear(subscript)
        shift = form.constant + sum(k * point.get(each.name, 0) for each, k in form.terms if isinstance(each, Index))
        total += Linear[object](tuple(((each, stride), k) for each, k in form.terms)) * factor
        total += (Linear[object].of((integer(1), stride)) * shift if stride else Linear[object]((), shift)) * factor
    return access.buffer, frozenset(total.terms), total.constant


@lru_cache(maxsize=1024)
def _window_of(stage: Stage) -> Stencil | None:
    is_small = (
        not any(loop.bounds or loop.is_open for loop in stage.loops) and stage.points <= _MOST_STEPS * stage.outputs
    )
    if not stage.axes or not is_small or stage.is_sequential or stage.updates or len(operands(stage)) > 1:
        return None
    axis = next((a.name for a in stage.axes if all(stride_along(t.offset, a.name) == 1 for t in stage.targets)), None)
    if axis is None or (inside := without_edges(stage)).has_checks:
        return None
    window = Stencil(inside, axis, tuple(each for each in inside.loads if axis in indices_of(each)))
    is_contiguous = all(stride_along(each.offset, axis) == 1 for each in window.loads)
    return window if is_contiguous and any(window.slides_along(each.name) for each in stage.axes) else None


@lru_cache(maxsize=4096)
def window_along(stage: Stage, vector_axis: str | None, row_axis: str | None) -> Stencil | None:
    """If a register tile on these axes is a stencil's."""
    window = _window_of(stage)
    fits = window and window.vector_axis == vector_axis and (row_axis is None or window.slides_along(row_axis))
    return window if fits else None


class WindowCost:
    """Stands in for `TileCost`. Away from the edges, a tile has no guards, and its rows share their loads."""

    def __init__(self, stage: Stage, window: Stencil, axes: RegisterTile, machine: Machine) -> None:
        self._stage, self._machine, self._axis = stage, machine, window.vector_axis
        reads = [window.addresses(axes.row_axis, rows) for rows in range(1, _USUAL_ROWS + 1)]
        self._loads = [_LOAD * len(each) + _NEW_ROW * _lines(each) for each in reads]  # by the rows of the tile
        self._streams = [_streams(stage, each, rows) for rows, each in enumerate(reads, 1)]
        self._operations = _operations(window.stage)
        self._has_edges = window.stage != stage
        self._scattering = _SCATTERED if axes.row_axis and _are_scattered(stage, axes.row_axis) else 0.0
        self._weights = sum(isinstance(node, Load) and node not in window.loads for node in window.stage.repeated_nodes)
        self._weights *= len(_steps(stage))

    def cycles(self, tile: RegisterTile) -> float:
        """The tiles at an edge go vector by vector."""
        stage, rows, inside = self._stage, tile.rows, 1.0
        for axis in filter(None, (tile.row_axis, self._axis)):
            extent, length = stage.extents[axis], tile.extent(axis)
            edges = extent % length + length * (1 + (extent % length == 0)) * self._has_edges
            inside *= max(0.0, 1 - edges / extent)
        each = inside * self._vector(rows, tile.vectors) + (1 - inside) * (self._vector(1, 1) + _TILE_OVERHEAD)
        each += self._scattering
        each *= max(1.0, self._streams[:rows][-1] / max(_FOLLOWED_STREAMS, self._streams[0] + _USUAL_ROWS - 1))
        # Further rows would crowd the sets of the cache. With powers of two, the stages of a group agree on a round.
        clutter = 1 + 0.008 * rows * tile.vectors + 0.15 * max(rows - _USUAL_ROWS, 0) + 0.05 * (rows.bit_count() > 1)
        length = stage.extents[self._axis]
        return stage.outputs // length * math.ceil(length / tile.lanes) * each * clutter

    def _vector(self, rows: int, vectors: int) -> float:
        """The cycles for each one of such a tile."""
        known = self._loads[:rows]
        loads = known[-1] + (rows - len(known)) * (self._loads[-1] - self._loads[-2])
        memory, work = loads / rows + _LOAD * len(self._stage.stores), _OPERATION * self._operations
        spilled = self._weights + rows * vectors * len(self._stage.folds) + 1 - self._machine.registers
        memory += _LOAD * min(max(spilled, 0), self._weights) / vectors
        cycles = max(work, memory) + 0.3 * min(work, memory)
        if sums := rows * vectors * len(self._stage.folds):  # too few wait for their last terms, and too many spill
            cycles *= (1 + 0.5 / sums) * max(1.0, 4 / 3 * sums / self._machine.registers)
        return cycles * max(1.0, rows * vectors * self._operations / _LARGEST_BODY) + _TILE_OVERHEAD / (rows * vectors)


def _are_scattered(stage: Stage, row_axis: str) -> bool:
    """Whether a tile's rows lie in different planes, or so close in a large array that the prefetcher confuses them."""
    target = stage.targets[0]
    strides = {axis.name: abs(stride_along(target.offset, axis.name) or 0) for axis in stage.axes}
    is_close = strides[row_axis] * target.dtype.itemsize < _FOLLOWED_ROW_BYTES and target.buffer.bytes > L2_BYTES
    return is_close or any(1 < stride < strides[row_axis] for stride in strides.values())


def _streams(stage: Stage, reads: set[_Address], rows: int) -> int:
    """The rows that a tile takes from memory or puts there, if its temporaries stay in cache."""

    def is_far(buffer: Buffer) -> bool:
        return buffer.role is not Role.TEMPORARY and buffer.bytes > L2_BYTES

    return _lines({each for each in reads if is_far(each[0])}) + rows * sum(map(is_far, stage.writes))


def _lines(addresses: set[_Address]) -> int:
    """The rows that they lie in."""
    places = sorted((buffer.name, hash(terms), constant) for buffer, terms, constant in addresses)
    return bool(places) + sum(a[:2] != b[:2] or b[2] - a[2] > 8 for a, b in pairwise(places))


def _operations(stage: Stage) -> int:
    """For one vector."""
    steps = stage.points // stage.outputs
    repeated: list[Expr] = stage.repeated_nodes
    each_step = sum(map(own_cost, repeated)) + sum(not fold.factors for fold in stage.folds)
    return steps * each_step + arithmetic(*(store.value for store in stage.stores))
