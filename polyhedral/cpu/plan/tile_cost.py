"""Estimates a stage's cycles under a register tile, with all its data in the nearest cache.

It counts what one step of the reduction issues (arithmetic and memory operations), the latency of an accumulator, and
the registers needed. It knows strides and sharing, and nothing of what the stage computes. It only has to rank,
so its constants are round figures for current x86 cores, not fits.
"""

import math
from dataclasses import dataclass

from polyevo.dsl.expr import Cast, Expr
from polyevo.polyhedral.cpu.machine import L2_BYTES, LINE_BYTES, Machine, block_size
from polyevo.polyhedral.cpu.plan.accesses import is_guarded_by_point, is_lane_pattern, repeats_along
from polyevo.polyhedral.cpu.plan.carrying import carried_along, usual_form
from polyevo.polyhedral.cpu.plan.nests import RegisterTile
from polyevo.polyhedral.cpu.plan.packing import is_beyond_nearest_cache, is_packed_once, panel_axis, unpacking_axis
from polyevo.polyhedral.ir.nodes import Load, has_checks, indices_of, replace_nodes, stride_along
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.ir.word_nodes import Dot, WordNode, stride_of, word_loads
from polyevo.polyhedral.ir.work import own_cost, value_nodes
from polyevo.polyhedral.rewrites.freeze import can_be_kept

_ISSUE = 0.5  # cycles for one vector operation or load
_LATENCY = 4.4  # until an accumulator is ready again
_RECURRENCE_LATENCY = 7.0  # of one step, whose last value is in a register; twice that through memory
_FAR_STRIDE = 1.5  # for a run of addresses that is on another page, or in the same cache set, at each step
_FAR_VECTOR, _FAR_SCALARS = 0.5, 1.5  # that nothing hides, for each vector of a step; and for all its rows
_SET_BYTES, _EVICTION = 2048, 2.0  # a line that a recurrence's tile leaves half read may be gone by the next
_FAR_ROWS, _FAR_ROW_BYTES = 1.05, 1 << 16
_UNFETCHED = 1.05  # for weights that come from memory, and that no pack lets it fetch early
_WHOLE_VECTOR = 0.4  # more than a scalar, since a reduction's vectors tend to come from the second cache
_NARROW_ROW = 0.5  # at each step, for a row that takes a small piece of a line, or divides to find it
_WAYS, _WAY_BYTES, _CONFLICT = 8, 4096, 1.5  # of the nearest cache; and cycles for a load whose line was pushed out
_SPLAT = 1.0  # to fill a vector with a scalar that was widened, where a loaded one costs nothing more
_SPILL = 2.0
_SPARE_REGISTERS = 2  # one for the operand at hand; and C compilers spill before the last one is taken
_TILE_OVERHEAD = 4.0
_LONG = 16  # steps, from which the code after a reduction hardly counts


@dataclass
class _Work:
    """Cycles for one copy of some nodes."""

    arithmetic: float = 0.0
    memory: float = 0.0
    transposing: float = 0.0  # further cycles if the tile has too few rows to transpose
    loads: int = 0


@dataclass
class _Code:
    """Work by whether it varies with the tile's rows and with its lanes, which decides how many copies run."""

    works: dict[tuple[bool, bool], _Work]

    @staticmethod
    def empty() -> "_Code":
        return _Code({(by_row, by_lane): _Work() for by_row in (False, True) for by_lane in (False, True)})

    def cycles(self, rows: int, vectors: int) -> float:
        arithmetic = memory = 0.0
        for (by_row, by_lane), work in self.works.items():
            copies = (rows if by_row else 1) * (vectors if by_lane else 1)
            arithmetic += copies * work.arithmetic
            memory += copies * (work.memory + work.transposing * (1 if rows < 4 else -rows % 4 / (4 * rows)))
        return max(arithmetic, memory) + 0.2 * min(arithmetic, memory)  # the two overlap, but not perfectly


class TileCost:
    """For all register tiles on the axes of `axes`, and with its lanes."""

    def __init__(self, stage: Stage, axes: RegisterTile, packs: tuple[Expr, ...], machine: Machine) -> None:
        stage = usual_form(stage)
        if words := word_loads(axes.vector_axis, *stage.values):
            stage, packs = stage.replaced(words), tuple(replace_nodes(each, words) for each in packs)
        self._stage, self._axes, self._machine = stage, axes, machine
        self._reduces_lanes = stage.is_loop(axes.vector_axis)
        self._step, self._finish = _Code.empty(), _Code.empty()
        self._packing = [self._cycles_to_pack(each) for each in packs if not is_packed_once(stage, axes, each)]
        self._temporaries = 0
        self._row_sets: list[int] = []  # for each operand whose rows come back to their lines: the sets that they share
        # Of two row axes that are otherwise alike, the one that keeps the tile within a few pages is better.
        apart = (abs(stride_along(each.offset, axes.row_axis) or 0) * each.dtype.itemsize for each in stage.targets)
        self._handicap = _FAR_ROWS if any(distance > _FAR_ROW_BYTES for distance in apart) else 1.0
        kept = (each for each in operands(stage) if can_be_kept(stage, each) and is_beyond_nearest_cache(each))
        self._handicap *= _UNFETCHED if any(not is_packed_once(stage, axes, each) for each in kept) else 1.0
        rows = carried_along(stage, axes.row_axis)
        # Only the first rows load these, and only the last one stores the states.
        self._carried = {*rows.reads, *rows.states} if rows else set()
        self._rows_wait = bool(self._carried)
        crowded = (each for each in stage.loads + stage.targets if self._shares_a_set(each))
        self._rows_in_a_line = max((LINE_BYTES // each.dtype.itemsize for each in crowded), default=1)
        self._count_step(packs)
        for node in value_nodes(*(store.value for store in stage.stores), *(fold.initial for fold in stage.folds)):
            uses_result = bool(stage.folds) and not isinstance(node, Load)
            varies = (True, True) if uses_result else self._varies(node)
            self._count(self._finish.works[varies], node)
        for store in stage.stores:
            self._count(self._finish.works[store.target not in self._carried, True], store.target, is_store=True)

    def cycles(self, tile: RegisterTile) -> float:
        stage = self._stage
        others = math.prod(axis.extent for axis in stage.axes if axis.name not in (tile.vector_axis, tile.row_axis))
        steps = math.prod(loop.extent for loop in stage.loops if loop.name != tile.vector_axis) if stage.loops else 0
        all_vectors = math.ceil(stage.extents[tile.vector_axis] / tile.lanes) if tile.vector_axis else 1
        overhead = _TILE_OVERHEAD if stage.loops else _TILE_OVERHEAD / 4
        total = 0.0
        for rows, row_tiles in _pieces(stage.extents[tile.row_axis] if tile.row_axis else 1, tile.rows):
            for vectors, vector_tiles in _pieces(all_vectors, tile.vectors):
                finish = 0 if self._reduces_lanes else self._finish.cycles(rows, vectors) + overhead
                if stage.is_sequential and not stage.loops:
                    finish = max(finish, _RECURRENCE_LATENCY * (rows + 1 if self._rows_wait else 2))
                    finish *= _EVICTION if rows < self._rows_in_a_line else 1
                total += row_tiles * vector_tiles * (steps * self._step_cycles(rows, vectors) + finish)
            if self._reduces_lanes:
                combining = len(stage.folds) * (tile.vectors * _ISSUE + 1.5 * math.log2(tile.lanes))
                total += row_tiles * (rows * combining + self._finish.cycles(rows, 1) + overhead)
        # Of equals, the smaller code is better. Rows that share nothing are only more streams for the prefetcher.
        finishes = self._finish.works.values()
        rows_help = self._rows_wait or self._step.works[False, True].loads or any(work.transposing for work in finishes)
        is_product = self._step.works[False, True].loads and self._step.works[True, False].loads and steps >= _LONG
        clutter = 1 + (0.001 if is_product else 0.004) * tile.rows * tile.vectors
        clutter += 0 if rows_help else 0.25 * math.log2(tile.rows)
        packing = sum(cycles * self._vectors_to_pack(tile, along) for cycles, along in self._packing)
        return (others * total + packing) * clutter * self._handicap

    def _step_cycles(self, rows: int, vectors: int) -> float:
        works, folds = self._step.works, len(self._stage.folds)
        # The fewer of the shared operands are held while the others pass by.
        held = min(works[False, True].loads * vectors, works[True, False].loads * rows) if min(rows, vectors) > 1 else 1
        needed = rows * vectors * folds + held + self._temporaries + _SPARE_REGISTERS
        issued = self._step.cycles(rows, vectors) + _SPILL * max(0, needed - self._machine.registers)
        issued += sum(rows * _CONFLICT * min(max(rows / sets + 1 - _WAYS, 0) / 8, 1) for sets in self._row_sets)
        return max(issued, _LATENCY if folds else 0) + 0.25

    def _shares_a_set(self, access: Load) -> bool:
        """Whether each lane has a line of its own, and all those lines compete for one set of the cache."""
        stride = stride_along(access.offset, self._axes.vector_axis)
        return bool(stride) and (stride or 0) * access.dtype.itemsize % _SET_BYTES == 0

    def _varies(self, node: Expr) -> tuple[bool, bool]:
        names = indices_of(node)
        return self._axes.row_axis in names and node not in self._carried, self._axes.vector_axis in names

    def _count_step(self, packs: tuple[Expr, ...]) -> None:
        stage, works = self._stage, self._step.works
        packed = set(value_nodes(*packs))
        for node in stage.repeated_nodes:
            if node in packs:
                works[self._varies(node)].memory += _ISSUE
                works[self._varies(node)].loads += 1
            elif node not in packed:
                self._count(works[self._varies(node)], node)
                if _is_from_narrow(node) and self._axes.lanes > 1 and not self._varies(node)[1]:
                    works[self._varies(node)].arithmetic += _SPLAT
                if isinstance(node, Load):
                    self._count_rows(node)
                if isinstance(node, Load) and self._walks_far(node):
                    works[stride_of(node, self._axes.row_axis) not in (0, 1), False].memory += _FAR_STRIDE
                    self._count_waiting(node)
        for fold in stage.folds:
            if not (fold.factors or isinstance(fold.term, Dot)) or fold.term in packs:  # else one multiply-add
                works[True, True].arithmetic += _ISSUE * (1 if fold.op in ("add", "mul") else 3)
                self._temporaries = 2
        for update in stage.updates:
            self._count(works[update.target not in self._carried, True], update.target, is_store=True)
        for by_row in False, True:
            works[by_row, True].memory += _WHOLE_VECTOR * works[by_row, True].loads
        self._temporaries += min(8, int(works[True, True].arithmetic / 2))

    def _count_waiting(self, access: Load) -> None:
        """On a long walk with far steps, the pages and the sets of the second cache run out, and arithmetic stalls."""
        loop, (by_row, by_lane) = self._stage.loops[-1], self._varies(access)
        reach = abs(stride_of(access, loop.name) or 0) * access.dtype.itemsize * loop.extent
        if reach >= L2_BYTES and by_row != by_lane and not (self._stage.is_sequential or self._stage.updates):
            self._step.works[False, by_lane].arithmetic += _FAR_VECTOR if by_lane else _FAR_SCALARS

    def _count_rows(self, access: Load) -> None:
        apart = (stride_along(access.offset, self._axes.row_axis) or 0) * access.buffer.dtype.itemsize
        if apart and (self._reduces_lanes or stride_of(access, self._stage.loops[-1].name) == 1):
            self._row_sets.append(_WAY_BYTES // math.gcd(apart, _WAY_BYTES))
        is_narrow = access.dtype.is_integer and access.dtype.itemsize < 4
        if self._reduces_lanes and (is_narrow or repeats_along(access, self._axes.vector_axis)):
            self._step.works[self._varies(access)[0], False].arithmetic += _NARROW_ROW

    def _walks_far(self, access: Load) -> bool:
        stride = stride_of(access, self._stage.loops[-1].name)
        return not self._reduces_lanes and (stride is None or abs(stride) * access.dtype.itemsize > 8 * LINE_BYTES)

    def _count(self, work: _Work, node: Expr, *, is_store: bool = False) -> None:
        work.arithmetic += 0 if is_lane_pattern(node, self._axes.vector_axis) else _arithmetic(node)
        if isinstance(node, Load):
            work.loads += not is_store
            self._count_access(work, node, self._axes.vector_axis, self._axes.row_axis, is_store=is_store)

    def _count_access(
        self, work: _Work, access: Load, vector_axis: str | None, row_axis: str | None, *, is_store: bool = False
    ) -> None:
        """The cases are those of `memory.py`."""
        lanes, one, is_guarded = self._axes.lanes, 2 * _ISSUE if is_store else _ISSUE, is_guarded_by_point(access)
        scalar = one + is_guarded + has_checks(access)
        stride, is_plain = stride_of(access, vector_axis), not is_guarded or is_lane_pattern(access.guard, vector_axis)
        if vector_axis not in indices_of(access):
            work.memory += scalar
        elif not is_store and is_plain and (repeats := repeats_along(access, vector_axis)):
            work.memory += one
            work.arithmetic += _ISSUE * (repeats < lanes)
        elif stride == 1:
            is_aligned = all(k % lanes == 0 for atom, k in access.offset.terms if vector_axis not in indices_of(atom))
            work.memory += one * (1 if is_aligned else 1.3) + 2 * _ISSUE * is_guarded
        elif stride in (-1, 2) and not is_store:
            work.memory += 1.3 * abs(stride) * one + 4 * _ISSUE * is_guarded
            work.arithmetic += 1.5
        elif stride and row_axis and stride_of(access, row_axis) in (1, -1) and not is_guarded:
            is_far = is_store and not self._rows_wait and abs(stride) * access.dtype.itemsize > 8 * LINE_BYTES
            work.memory += (one + 4 * _FAR_STRIDE * is_far) * lanes / block_size(access.dtype)
            work.arithmetic += 1 + lanes / 16
            work.transposing += lanes * scalar
        else:
            is_far = (
                is_store and not self._stage.is_sequential and abs(stride or 0) * access.dtype.itemsize > 8 * LINE_BYTES
            )
            work.memory += lanes * (scalar + 2 * _FAR_STRIDE * is_far)
            work.arithmetic += lanes * 0.75

    def _vectors_to_pack(self, tile: RegisterTile, along: str) -> int:
        """A panel of rows fills only as many lanes as it has rows."""
        extent, width = self._stage.extents[along], tile.rows if along == tile.row_axis else tile.lanes
        return math.ceil(extent / width) * math.ceil(width / tile.lanes)

    def _cycles_to_pack(self, operand: Expr) -> tuple[float, str]:
        """For each vector along the index that the copy's lanes run along, and that index."""
        along, names = panel_axis(self._stage, self._axes, operand), sorted(indices_of(operand))
        assert along is not None
        work = _Work(memory=3 * _ISSUE)
        if unpacking := unpacking_axis(self._stage, operand, along):
            along, work.arithmetic = unpacking, 1 + self._axes.lanes / 16
        for node in value_nodes(operand):
            work.arithmetic += 0 if is_lane_pattern(node, along) else _arithmetic(node)
            if isinstance(node, Load):
                contiguous = next((name for name in names if stride_of(node, name) == 1), None)
                self._count_access(work, node, along, contiguous)
        return math.prod(self._stage.extents[name] for name in names if name != along) * (
            work.memory + work.arithmetic
        ), along


def _is_from_narrow(node: Expr) -> bool:
    is_widening = isinstance(node, Cast) and node.operand.dtype.is_integer and node.operand.dtype.itemsize < 4
    return is_widening or isinstance(node, WordNode)


def _arithmetic(node: Expr) -> float:
    return _ISSUE * (node.cost if isinstance(node, WordNode) else own_cost(node))


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """(length, count) of the full pieces and of the rest."""
    return [(length, count) for length, count in ((size, extent // size), (extent % size, 1)) if length and count]
