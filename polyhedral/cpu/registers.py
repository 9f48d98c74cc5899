"""Chooses a stage's register tile and its packs. Where the genes are silent, the lowest estimate of cycles wins.

The estimate counts what one step of the reduction issues: arithmetic, memory operations, and the latency of an
accumulator. It knows strides and sharing, and nothing of what the stage computes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.polyhedral.cpu.machine import LINE_BYTES, Machine
from polyevo.polyhedral.cpu.nests import Nest, RegisterTile
from polyevo.polyhedral.cpu.packing import operands, panel_axis
from polyevo.polyhedral.cpu.points import block_size
from polyevo.polyhedral.genes import NONE, Choices, nearest
from polyevo.polyhedral.nodes import TRUE, Load, has_checks, indices_of, stride_along
from polyevo.polyhedral.stages import Stage
from polyevo.polyhedral.work import own_cost, value_nodes

ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 16)
VECTORS = (1, 2, 3, 4, 5, 6, 7, 8)
UNROLLS = (1, 2, 4, 8, 16, 32)

_LARGEST_BODY = 1600  # operations in one register tile's code; the C compiler's time grows faster than this does
_ISSUE = 0.5  # cycles for one vector operation or load
_LATENCY = 4.0  # cycles before an accumulator is ready again
_FAR_STRIDE = 1.5  # extra cycles for a row that starts on another page or cache set at each step
_TILE_OVERHEAD = 4.0


@lru_cache(maxsize=1024)
def element_bytes(stage: Stage) -> int:
    """The width of a lane: 8 bytes where the stage's results or floats need them, else 4."""
    floats = [node for node in value_nodes(*stage.values) if node.dtype is DType.FLOAT64]
    results = [*(fold.term for fold in stage.folds), *stage.targets]
    return max(4, *(node.dtype.itemsize for node in (*floats, *results)))


def vector_axes(stage: Stage) -> list[str]:
    """Lanes and rows share their loops, so no loop's bounds may depend on their axis."""
    in_bounds = {name for loop in stage.loops for bound in loop.bounds or () for name in indices_of(bound)}
    candidates = stage.axes + (stage.loops if stage.folds else ())
    return [axis.name for axis in candidates if axis.name not in in_bounds]


def row_axes(stage: Stage, vector_axis: str | None) -> list[str]:
    return [axis.name for axis in stage.axes if axis.name != vector_axis and axis.name in vector_axes(stage)]


def choose_registers(stage: Stage, machine: Machine, choices: Choices) -> Nest:
    """The nest has no cache tiles yet."""

    def gene(name: str) -> str:
        return f"{stage.name}.{name}"

    def axis(name: str, allowed: list[str]) -> str | None:
        value = choices.pick(gene(name), [*allowed, NONE], lambda: min([*allowed, NONE], key=lowest[name]))
        return None if value == NONE else value

    lowest = {
        "vector": lambda name: best_row_axis(stage, machine, None if name == NONE else name)[1],
        "row_axis": lambda name: ranked_tiles(stage, machine, vector_axis, None if name == NONE else name)[0][1],
    }
    vector_axis = axis("vector", vector_axes(stage))
    row_axis = axis("row_axis", row_axes(stage, vector_axis))
    ranked = ranked_tiles(stage, machine, vector_axis, row_axis)
    vectors = choices.wanted(gene("vectors"), sorted({tile.vectors for tile, _ in ranked}))
    fitting = [tile for tile, _ in ranked if vectors in (None, tile.vectors)]
    rows = choices.pick(gene("rows"), sorted({tile.rows for tile, _ in ranked}), lambda: fitting[0].rows)
    fitting = [tile for tile, _ in ranked if tile.rows == rows]
    vectors = choices.pick(gene("vectors"), sorted(tile.vectors for tile in fitting), lambda: fitting[0].vectors)
    registers = next(tile for tile in fitting if tile.vectors == vectors)

    paying = paying_packs(stage, machine, vector_axis, row_axis)
    packs = tuple(
        operand
        for number, operand in enumerate(operands(stage))
        if panel_axis(stage, registers, operand) and choices.flag(gene(f"pack{number}"), operand in paying)
    )
    unrolls = _unrolls(stage, registers)
    unroll = choices.pick(gene("unroll"), unrolls, lambda: nearest(_wanted_unroll(stage, registers), unrolls))
    is_two_dimensional = row_axis is not None and any(vector_axis == each.name for each in stage.axes)
    rows_innermost = is_two_dimensional and choices.flag(
        gene("rows_innermost"), _shares_vectors(stage, registers)
    )
    cycles = _Estimate(stage, registers, packs).cycles(registers, machine)
    return Nest(stage, registers, {}, rows_innermost, unroll, packs, cycles)


def _shares_vectors(stage: Stage, registers: RegisterTile) -> bool:
    """Then a column of register tiles reads one panel, which stays in the nearest cache."""
    used = [indices_of(operand) for operand in operands(stage)]
    return any(registers.vector_axis in each and registers.row_axis not in each for each in used)


def _body_size(stage: Stage, cells: int) -> int:
    return cells * (1 + sum(max(1, min(own_cost(node), 40) // 2) for node in _step_nodes(stage)))


@lru_cache(maxsize=1024)
def _step_nodes(stage: Stage) -> list[Expr]:
    """What the innermost code computes."""
    if not stage.loops:
        return value_nodes(*(store.value for store in stage.stores))
    loops = {loop.name for loop in stage.loops}
    roots = [fold.term for fold in stage.folds] + [update.value for update in stage.updates]
    return [node for node in value_nodes(*roots) if indices_of(node) & loops]


def _unrolls(stage: Stage, registers: RegisterTile) -> list[int]:
    if not stage.loops or any(loop.name == registers.vector_axis for loop in stage.loops):
        return [1]
    steps = math.prod(loop.extent for loop in stage.loops)
    body = _body_size(stage, registers.rows * registers.vectors)
    return [factor for factor in UNROLLS if factor == 1 or (factor < 2 * steps and factor * body <= _LARGEST_BODY)]


def _wanted_unroll(stage: Stage, registers: RegisterTile) -> int:
    """Short inner loops disappear; a long one is unrolled until its counting no longer shows."""
    steps = 1
    for loop in reversed(stage.loops):
        if loop.bounds or loop.extent > 7 or steps * loop.extent > 16:
            break
        steps *= loop.extent
    return 1 << (steps - 1).bit_length() if steps > 1 else 2 if registers.rows * registers.vectors >= 8 else 4


@lru_cache(maxsize=4096)
def best_row_axis(stage: Stage, machine: Machine, vector_axis: str | None) -> tuple[str | None, float]:
    axes: list[str | None] = [None, *row_axes(stage, vector_axis)]
    return min(
        ((axis, ranked_tiles(stage, machine, vector_axis, axis)[0][1]) for axis in axes), key=lambda pair: pair[1]
    )


@lru_cache(maxsize=4096)
def ranked_tiles(
    stage: Stage, machine: Machine, vector_axis: str | None, row_axis: str | None
) -> list[tuple[RegisterTile, float]]:
    """Every register tile on these axes with its estimated cycles, the fewest first."""
    estimate = _Estimate(
        stage, _one_vector(stage, machine, vector_axis, row_axis), paying_packs(stage, machine, vector_axis, row_axis)
    )
    tiles = _tiles(stage, machine, estimate.unit)
    return sorted(((tile, estimate.cycles(tile, machine)) for tile in tiles), key=lambda pair: pair[1])


def _one_vector(stage: Stage, machine: Machine, vector_axis: str | None, row_axis: str | None) -> RegisterTile:
    if vector_axis is None:
        return RegisterTile(row_axis=row_axis)
    size = element_bytes(stage)
    lanes = max(16 // size, min(machine.vector_bytes // size, 1 << (stage.extents[vector_axis] - 1).bit_length()))
    return RegisterTile(vector_axis, lanes, lanes, row_axis)


def _tiles(stage: Stage, machine: Machine, unit: RegisterTile) -> Iterator[RegisterTile]:
    most_rows = stage.extents[unit.row_axis] if unit.row_axis else 1
    most_vectors = math.ceil(stage.extents[unit.vector_axis] / unit.lanes) if unit.vector_axis else 1
    most_cells = min(machine.registers // max(len(stage.folds), 1), _LARGEST_BODY // _body_size(stage, 1))
    for rows in ROWS:
        for vectors in VECTORS:
            if rows <= most_rows and vectors <= most_vectors and rows * vectors <= max(most_cells, 1):
                yield replace(unit, rows=rows, width=vectors * unit.lanes)


@lru_cache(maxsize=4096)
def paying_packs(stage: Stage, machine: Machine, vector_axis: str | None, row_axis: str | None) -> tuple[Expr, ...]:
    """The operands whose copy costs less than it saves."""
    unit = _one_vector(stage, machine, vector_axis, row_axis)
    typical = replace(unit, rows=min(machine.registers // 4, stage.extents[row_axis]) if row_axis else 1)
    typical = replace(typical, width=2 * unit.lanes if vector_axis else 1)
    packs: tuple[Expr, ...] = ()
    for operand in operands(stage):
        if panel_axis(stage, unit, operand):
            without, with_it = (
                _Estimate(stage, unit, each).cycles(typical, machine) for each in (packs, (*packs, operand))
            )
            packs += (operand,) if with_it < 0.97 * without else ()
    return packs


@dataclass
class _Work:
    """Cycles for one vector's worth of the nodes that vary with the same of rows and lanes."""

    arithmetic: float = 0.0
    memory: float = 0.0
    transposing: float = 0.0  # further cycles if the tile has too few rows to transpose
    values: int = 0


class _Estimate:
    def __init__(self, stage: Stage, unit: RegisterTile, packs: tuple[Expr, ...]) -> None:
        self.stage, self.unit = stage, unit
        self.reduces_lanes = any(loop.name == unit.vector_axis for loop in stage.loops)
        self.step = {(row, lanes): _Work() for row in (False, True) for lanes in (False, True)}
        self.finish = {key: _Work() for key in self.step}
        self.packing = sum(map(self.cycles_to_pack, packs))
        self.temporaries = 0
        if stage.loops:
            self.count_step(packs)
        finishing = [store.value for store in stage.stores] + [fold.initial for fold in stage.folds]
        for node in value_nodes(*finishing):
            self.count(self.finish, node, is_result=bool(stage.folds) and not isinstance(node, Load))
        for store in stage.stores:
            self.count(self.finish, store.target, is_store=True)

    def count_step(self, packs: tuple[Expr, ...]) -> None:
        stage, loops = self.stage, {loop.name for loop in self.stage.loops}
        roots = [fold.term for fold in stage.folds] + [update.value for update in stage.updates]
        packed = set(value_nodes(*packs))
        for node in value_nodes(*roots):
            if node in packs:
                work = self.step[self.kind(node)]
                work.memory += _ISSUE
                work.values += 1
            elif node not in packed and indices_of(node) & loops:
                self.count(self.step, node)
        for fold in stage.folds:
            is_fused = fold.op == "add" and isinstance(fold.term, Apply) and fold.term.op == "mul"
            is_fused = is_fused and fold.term.dtype.is_float and fold.term not in packs
            self.step[True, True].arithmetic += 0 if is_fused else _ISSUE * (1 if fold.op in ("add", "mul") else 2)
            self.temporaries = max(self.temporaries, 0 if is_fused else 2)
        for update in stage.updates:
            self.count(self.step, update.target, is_store=True)
        self.temporaries += min(8, int(self.step[True, True].arithmetic / 2))

    def kind(self, node: Expr) -> tuple[bool, bool]:
        names = indices_of(node)
        return self.unit.row_axis in names, self.unit.vector_axis in names

    def count(
        self, into: dict[tuple[bool, bool], _Work], node: Expr, is_store: bool = False, is_result: bool = False
    ) -> None:
        kind = (True, True) if is_result else self.kind(node)
        work = into[kind]
        if not isinstance(node, Load):
            work.arithmetic += _ISSUE * own_cost(node)
            return
        work.values += 1
        is_scalar = not kind[1]
        self.count_access(work, node, None if is_scalar else self.unit.vector_axis, self.unit.row_axis, is_store)
        if into is self.step and not self.reduces_lanes:
            stride = stride_along(node.offset, self.stage.loops[-1].name)
            if stride is None or abs(stride) * node.dtype.itemsize > 8 * LINE_BYTES:
                is_one_run = stride_along(node.offset, self.unit.row_axis) in (0, 1)
                into[kind[0] and not is_one_run, False].memory += _FAR_STRIDE

    def count_access(
        self, work: _Work, access: Load, lanes_along: str | None, rows_along: str | None, is_store: bool
    ) -> None:
        lanes, one = self.unit.lanes, 2 * _ISSUE if is_store else _ISSUE
        scalar = one + (access.guard is not TRUE) + has_checks(access)
        stride = stride_along(access.offset, lanes_along)
        if lanes_along is None:
            work.memory += scalar
        elif stride == 1:
            is_aligned = all(k % lanes == 0 for atom, k in access.offset.terms if lanes_along not in indices_of(atom))
            work.memory += one * (1 if is_aligned else 1.3) + _ISSUE * (access.guard is not TRUE)
        elif stride in (-1, 2) and not is_store and lanes_along not in indices_of(access.guard):
            work.memory += 1.3 * abs(stride) * one
            work.arithmetic += 1.5
        elif stride and rows_along and stride_along(access.offset, rows_along) == 1 and access.guard is TRUE:
            work.memory += one * lanes / block_size(access.dtype)
            work.arithmetic += 1 + lanes / 16
            work.transposing += lanes * scalar
        else:
            work.memory += lanes * scalar
            work.arithmetic += lanes * 0.75

    def cycles_to_pack(self, operand: Expr) -> float:
        along, names = panel_axis(self.stage, self.unit, operand), indices_of(operand)
        work = _Work(memory=1.5)
        for node in value_nodes(operand):
            if isinstance(node, Load):
                rows = next((name for name in sorted(names) if stride_along(node.offset, name) == 1), None)
                self.count_access(work, node, along if along in indices_of(node) else None, rows, is_store=False)
            work.arithmetic += _ISSUE * own_cost(node)
        assert along is not None
        points = math.prod(self.stage.extents[name] for name in names if name != along)
        return points * math.ceil(self.stage.extents[along] / self.unit.lanes) * (work.memory + work.arithmetic)

    def cycles(self, tile: RegisterTile, machine: Machine) -> float:
        stage = self.stage
        others = math.prod(axis.extent for axis in stage.axes if axis.name not in (tile.vector_axis, tile.row_axis))
        steps = math.prod(loop.extent for loop in stage.loops if loop.name != tile.vector_axis)
        row_tiles = _pieces(stage.extents[tile.row_axis] if tile.row_axis else 1, tile.rows)
        vector_tiles = _pieces(
            math.ceil(stage.extents[tile.vector_axis] / tile.lanes) if tile.vector_axis else 1, tile.vectors
        )
        total = 0.0
        for rows, row_count in row_tiles:
            for vectors, vector_count in vector_tiles:
                cycles = steps * self.step_cycles(rows, vectors, machine) if stage.loops else 0
                cycles += (
                    0
                    if self.reduces_lanes
                    else _cycles(self.finish, rows, vectors) + _TILE_OVERHEAD / (1 if stage.loops else 4)
                )
                total += row_count * vector_count * cycles
            if self.reduces_lanes:
                combining = len(stage.folds) * rows * (tile.vectors * _ISSUE + 1.5 * math.log2(tile.lanes))
                total += row_count * (combining + _cycles(self.finish, rows, 1) + 3 * _TILE_OVERHEAD)
        # Of equals, the smaller code is better; and rows that share nothing are only more streams for the prefetcher.
        shares = self.step[False, True].values if stage.loops else self.finish[False, True].values
        clutter = 1 + 0.002 * tile.rows * tile.vectors + (0 if shares else 0.02 * (tile.rows - 1))
        return (others * total + self.packing) * clutter

    def step_cycles(self, rows: int, vectors: int, machine: Machine) -> float:
        shared_vectors, shared_scalars = self.step[False, True].values * vectors, self.step[True, False].values * rows
        held = min(shared_vectors if rows > 1 else 0, shared_scalars if vectors > 1 else 0) if shared_scalars else 0
        needed = rows * vectors * len(self.stage.folds) + max(held, min(shared_vectors, 1)) + 1 + self.temporaries
        spills = 2.0 * max(0, needed - machine.registers)
        return max(_cycles(self.step, rows, vectors) + spills, _LATENCY * 1.1 if self.stage.folds else 0) + 0.25


def _cycles(works: dict[tuple[bool, bool], _Work], rows: int, vectors: int) -> float:
    arithmetic = memory = 0.0
    for (by_row, by_vector), work in works.items():
        copies = (rows if by_row else 1) * (vectors if by_vector else 1)
        arithmetic += copies * work.arithmetic
        memory += copies * (work.memory + work.transposing * (1 if rows < 4 else -rows % 4 / (4 * rows)))
    # The two overlap, but not perfectly.
    return max(arithmetic, memory) + 0.2 * min(arithmetic, memory)


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """(length, count) of the full pieces and of the rest."""
    return [(length, count) for length, count in ((size, extent // size), (extent % size, 1)) if length and count]
