"""Chooses a stage's register tile, packs and unrolling. Where the genes are silent, the lowest estimate wins."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.polyhedral.cpu.machine import L2_BYTES, MATRIX_SIDE, Machine
from polyevo.polyhedral.cpu.plan.accesses import matrix_axes
from polyevo.polyhedral.cpu.plan.carrying import carried_rows, runs_along_memory
from polyevo.polyhedral.cpu.plan.nests import Nest, RegisterTile
from polyevo.polyhedral.cpu.plan.packing import is_beyond_nearest_cache, is_packed_once, panel_axis
from polyevo.polyhedral.cpu.plan.scatters import loops_for_lanes
from polyevo.polyhedral.cpu.plan.tile_cost import TileCost
from polyevo.polyhedral.cpu.plan.windows import WindowCost, window_along
from polyevo.polyhedral.genes import NONE, Choices, GeneKind, nearest
from polyevo.polyhedral.ir.nodes import indices_of, stride_along
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Stage
from polyevo.polyhedral.ir.work import own_cost, value_nodes

DOT = GeneKind("dot", is_ordered=True, is_structural=True)  # `cpu/dots/` reads it
VECTOR_AXIS = GeneKind("vector")
ROW_AXIS = GeneKind("row_axis", follows=(VECTOR_AXIS,))
TILE_AXES = (VECTOR_AXIS, ROW_AXIS)  # every later decision about a stage builds on these
VECTORS = GeneKind("vectors", is_ordered=True, follows=TILE_AXES)
ROWS = GeneKind("rows", is_ordered=True, follows=TILE_AXES)
ROWS_INNERMOST = GeneKind("rows_innermost", follows=TILE_AXES)
UNROLL = GeneKind("unroll", is_ordered=True, follows=TILE_AXES)
RELOAD = GeneKind("reload", follows=TILE_AXES)
PACK = GeneKind("pack", follows=TILE_AXES)  # one for each operand

_SHORT_REDUCTION = 64  # terms

ROW_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 14, 16)
VECTOR_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8)
UNROLLS = (1, 2, 4, 8, 16, 32)

_LARGEST_BODY = 1200  # operations in one register tile's code; the C compiler's time grows faster than this does

Ranking = list[tuple[RegisterTile, float]]  # with estimated cycles, the fewest first


@lru_cache(maxsize=1024)
def element_bytes(stage: Stage) -> int:
    """The width of a lane: 8 bytes where the stage's results or floats need them, else 4."""
    floats = [node for node in value_nodes(*stage.values) if node.dtype is DType.FLOAT64]
    results = [*(fold.term for fold in stage.folds), *stage.targets]
    return max([4, *(node.dtype.itemsize for node in (*floats, *results))])


def mask_type(stage: Stage) -> DType:
    return DType.INT64 if element_bytes(stage) == 8 else DType.INT32


def vector_axes(stage: Stage) -> list[str]:
    """Lanes and rows share their loops, so no loop's bounds may depend on their axis."""
    in_bounds = {name for loop in stage.loops for bound in loop.bounds or () for name in indices_of(bound)}
    loops = (loop for loop in stage.loops if (stage.folds or stage.is_sequential) and not loop.is_sequential)
    candidates = (*stage.parallel_axes, *loops, *loops_for_lanes(stage))
    return [axis.name for axis in candidates if axis.name not in in_bounds]


def row_axes(stage: Stage, vector_axis: str | None) -> list[str]:
    parallel = [name for name in vector_axes(stage) if name != vector_axis and not stage.is_loop(name)]
    return [*parallel, *([carried.axis] if (carried := carried_rows(stage)) else [])]


def choose_registers(stage: Stage, machine: Machine, choices: Choices) -> Nest:
    """The nest has no cache tiles yet."""
    if axes := matrix_axes(stage):
        return _for_matrices(stage, machine, *axes)
    registers = _choose_tile(stage, machine, choices)
    if window := window_along(stage, registers.vector_axis, registers.row_axis):
        cycles = _cost(stage, registers, (), machine).cycles(registers)
        return window.arranged(Nest(stage, registers, {}, cycles=cycles))
    pack_sets = _pack_sets(stage, machine, registers.vector_axis, registers.row_axis)
    paying = min(pack_sets, key=lambda each: _cost(stage, registers, each, machine).cycles(registers))
    packs = tuple(
        operand
        for number, operand in enumerate(operands(stage))
        if panel_axis(stage, registers, operand) and choices.flag(PACK.of(stage, number), operand in paying)
    )
    unrolls = _unrolls(stage, registers)
    unroll = choices.pick(UNROLL.of(stage), unrolls, lambda: nearest(_wanted_unroll(stage, registers), unrolls))
    rows_innermost = False
    if registers.row_axis and registers.vector_axis and not stage.is_loop(registers.vector_axis):
        runs_down = _has_panel(stage, registers) or runs_along_memory(stage, registers.row_axis)
        rows_innermost = choices.flag(ROWS_INNERMOST.of(stage), runs_down and not _updates_much(stage, registers))
    is_crowded = 2 * registers.rows * registers.vectors * len(stage.folds) > machine.registers
    reloads = unroll > 1 and choices.flag(RELOAD.of(stage), is_crowded)
    cycles = _cost(stage, registers, packs, machine).cycles(registers)
    return Nest(stage, registers, {}, rows_innermost, unroll, reloads, packs, cycles=cycles)


def _for_matrices(stage: Stage, machine: Machine, row_axis: str, vector_axis: str) -> Nest:
    """The instruction decides the tile."""
    width = MATRIX_SIDE * (2 if stage.extents[vector_axis] > MATRIX_SIDE else 1)
    registers = RegisterTile(vector_axis, MATRIX_SIDE, width, row_axis, min(stage.extents[row_axis], MATRIX_SIDE))
    packs = stage.folds[0].term.operands[1:]
    cycles = stage.points / MATRIX_SIDE**2 + stage.outputs / MATRIX_SIDE
    return Nest(stage, registers, {}, rows_innermost=True, packs=packs, cycles=cycles)


def _updates_much(stage: Stage, registers: RegisterTile) -> bool:
    """Whether a short reduction adds to a large array, which should then be walked in the order of memory."""
    updated = (each for each in stage.targets if each in stage.loads and each.buffer.bytes > L2_BYTES)
    is_short = stage.points <= _SHORT_REDUCTION * stage.outputs
    return is_short and any(stride_along(each.offset, registers.vector_axis) == 1 for each in updated)


def fewest_cycles(stage: Stage, machine: Machine) -> float:
    """Estimated, under the best register tile."""
    return min(_cycles_along(stage, machine, axis) for axis in (None, *vector_axes(stage)))


def _cycles_along(stage: Stage, machine: Machine, vector_axis: str | None) -> float:
    return min(ranked_tiles(stage, machine, vector_axis, axis)[0][1] for axis in (None, *row_axes(stage, vector_axis)))


def _choose_tile(stage: Stage, machine: Machine, choices: Choices) -> RegisterTile:
    def pick_axis(kind: GeneKind, axes: list[str], cycles: Callable[[str | None], float]) -> str | None:
        # Of equals the innermost wins, which keeps the cache tiles of the outer ones small.
        value = choices.pick(kind.of(stage), [*axes, NONE], lambda: min([None, *axes[::-1]], key=cycles) or NONE)
        return None if value == NONE else value

    vector_axis = pick_axis(VECTOR_AXIS, vector_axes(stage), lambda axis: _cycles_along(stage, machine, axis))
    row_axis = pick_axis(
        ROW_AXIS, row_axes(stage, vector_axis), lambda axis: ranked_tiles(stage, machine, vector_axis, axis)[0][1]
    )
    tiles = [tile for tile, _ in ranked_tiles(stage, machine, vector_axis, row_axis)]
    wanted_vectors = choices.wanted(VECTORS.of(stage), sorted({tile.vectors for tile in tiles}))
    best = next(tile for tile in tiles if wanted_vectors in (None, tile.vectors))
    rows = choices.pick(ROWS.of(stage), sorted({tile.rows for tile in tiles}), lambda: best.rows)
    by_vectors = {tile.vectors: tile for tile in tiles if tile.rows == rows}
    return by_vectors[choices.pick(VECTORS.of(stage), sorted(by_vectors), lambda: next(iter(by_vectors)))]


@lru_cache(maxsize=4096)
def ranked_tiles(stage: Stage, machine: Machine, vector_axis: str | None, row_axis: str | None) -> Ranking:
    """Every register tile on these axes."""
    unit = _one_vector(stage, machine, vector_axis, row_axis)
    costs = [_cost(stage, unit, packs, machine) for packs in _pack_sets(stage, machine, vector_axis, row_axis)]
    most_vectors = math.ceil(stage.extents[vector_axis] / unit.lanes) if vector_axis else 1
    most_cells = max(1, min(machine.registers // max(len(stage.folds), 1), _LARGEST_BODY // _cell_size(stage)))
    if window_along(stage, vector_axis, row_axis):  # all its steps are unrolled
        most_cells = max(1, min(most_cells, 2 * _LARGEST_BODY * stage.outputs // (stage.points * _cell_size(stage))))
    tiles = [
        replace(unit, rows=rows, width=vectors * unit.lanes)
        for rows in ROW_COUNTS
        for vectors in VECTOR_COUNTS
        if rows <= (stage.extents[row_axis] if row_axis else 1)
        and vectors <= most_vectors
        and rows * vectors <= most_cells
        if rows > 1 or not row_axis  # that is the tile with no row axis
    ]
    ranking = ((tile, min(cost.cycles(tile) for cost in costs)) for tile in tiles or [unit])
    return sorted(ranking, key=lambda pair: pair[1])


def _cost(stage: Stage, tile: RegisterTile, packs: tuple[Expr, ...], machine: Machine) -> TileCost | WindowCost:
    return _cached_cost(stage, replace(tile, rows=1, width=tile.lanes), packs, machine)


@lru_cache(maxsize=4096)
def _cached_cost(stage: Stage, axes: RegisterTile, packs: tuple[Expr, ...], machine: Machine) -> TileCost | WindowCost:
    window = window_along(stage, axes.vector_axis, axes.row_axis)
    return WindowCost(stage, window, axes, machine) if window else TileCost(stage, axes, packs, machine)


def _one_vector(stage: Stage, machine: Machine, vector_axis: str | None, row_axis: str | None) -> RegisterTile:
    """A short axis gets narrower vectors, down to 128 bits."""
    if vector_axis is None:
        return RegisterTile(row_axis=row_axis)
    size = element_bytes(stage)
    lanes = max(16 // size, min(machine.vector_bytes // size, 1 << (stage.extents[vector_axis] - 1).bit_length()))
    return RegisterTile(vector_axis, lanes, lanes, row_axis)


@lru_cache(maxsize=4096)
def _pack_sets(stage: Stage, machine: Machine, vector_axis: str | None, row_axis: str | None) -> list[tuple[Expr, ...]]:
    """The operands whose copy costs less than it saves under a tall register tile; and those that a low one needs."""
    unit = _one_vector(stage, machine, vector_axis, row_axis)
    rows = min(3 * machine.registers // 8, stage.extents[row_axis]) if row_axis else 1
    usual = replace(unit, rows=rows, width=2 * unit.lanes if vector_axis else 1)
    packs: tuple[Expr, ...] = ()
    for operand in operands(stage):
        if panel_axis(stage, unit, operand):
            without, with_it = (_cost(stage, unit, each, machine).cycles(usual) for each in (packs, (*packs, operand)))
            # Only a pack is fetched ahead of the rows that share it, and a model's weights come from memory.
            is_far = row_axis and is_packed_once(stage, unit, operand) and is_beyond_nearest_cache(operand)
            packs += (operand,) if with_it < 0.97 * without or is_far else ()
    in_lanes = tuple(each for each in packs if vector_axis in indices_of(each))
    return list(dict.fromkeys([in_lanes, packs]))


def _has_panel(stage: Stage, registers: RegisterTile) -> bool:
    """Whether a column of register tiles reads the same vectors, which can then stay in the nearest cache."""
    used = [indices_of(operand) for operand in operands(stage)]
    return any(registers.vector_axis in names and registers.row_axis not in names for names in used)


@lru_cache(maxsize=1024)
def _cell_size(stage: Stage) -> int:
    """The operations that each vector of a register tile adds to its innermost code."""
    nodes = stage.repeated_nodes if stage.loops else value_nodes(*stage.values)
    return 1 + sum(min(max(own_cost(node), 1), 40) for node in nodes)


def _unrolls(stage: Stage, registers: RegisterTile) -> list[int]:
    if not stage.loops or stage.is_loop(registers.vector_axis):
        return [1]
    steps = math.prod(loop.extent for loop in stage.loops)
    body = registers.rows * registers.vectors * _cell_size(stage)
    return [factor for factor in UNROLLS if factor == 1 or (factor < 2 * steps and factor * body <= _LARGEST_BODY)]


def _wanted_unroll(stage: Stage, registers: RegisterTile) -> int:
    """Short inner loops disappear; a long one is unrolled until its counting no longer shows."""
    steps = 1
    for loop in reversed(stage.loops):
        if loop.bounds or loop.extent > 7 or steps * loop.extent > 16:
            break
        steps *= loop.extent
    if steps > 1:
        return 1 << (steps - 1).bit_length()
    return 2 if registers.rows * registers.vectors >= 8 else 4
