"""Chooses what a nest fetches early, beside its own work.

A fused task alternates between nests that wait for memory and nests that work in cache. Those that work in cache can
fetch what the next task will wait for, or with rolling rows the next round. A nest that streams can also run ahead of
itself, across the page boundaries at which the processor's own prefetcher stops.
"""

from dataclasses import replace
from functools import partial

from polyevo.dsl.expr import Expr
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.cpu.machine import L2_BYTES, LINE_BYTES
from polyevo.polyhedral.cpu.plan.accesses import repeats_along
from polyevo.polyhedral.cpu.plan.interior import without_edges
from polyevo.polyhedral.cpu.plan.nests import GroupPlan, Nest, RegisterTile
from polyevo.polyhedral.cpu.plan.packing import is_beyond_nearest_cache, is_packed_once
from polyevo.polyhedral.cpu.plan.registers import TILE_AXES
from polyevo.polyhedral.genes import NONE, Choices, GeneKind
from polyevo.polyhedral.ir.nodes import (
    Load,
    Role,
    fixed_stride_along,
    has_checks,
    indices_of,
    load,
    loads_in,
    stride_along,
    substitute,
)
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Halo, Stage

PREFETCH = GeneKind("prefetch", follows=TILE_AXES)
PREFETCHES = (NONE, "near", "far", "task", "sweep")

_DISTANCES = {"near": 512, "far": 2048}  # bytes
_LEAST_STEPS = 16  # of a reduction that outlasts a line's way from the last cache
_SWEEP_AHEAD, _NOT_CACHED = 4096, 4 << 20  # bytes


def choose_prefetches(plan: GroupPlan, choices: Choices) -> GroupPlan:
    nests, rounds = [], _of_next_round(plan)
    for position, nest in enumerate(plan.nests):
        streams = _streams(nest)
        options = {NONE: (), **{name: _ahead(streams, distance) for name, distance in _DISTANCES.items()}}
        options["sweep"] = _sweeps(nest)
        options["task"] = rounds[position] if plan.rolling else _of_next_task(plan, position, streams)
        allowed = [name for name in PREFETCHES if name == NONE or options[name] or (name == "sweep" and _panels(nest))]
        chosen = choices.pick(PREFETCH.of(nest.stage), allowed, partial(_usual, plan, nest, allowed))
        fetched = options[chosen]
        is_swept, nest = chosen == "sweep", replace(nest, finals=_finals(nest))
        nests.append(
            replace(nest, sweeps=fetched, sweeps_panels=True) if is_swept else replace(nest, prefetches=fetched)
        )
    return replace(plan, nests=tuple(nests))


def _usual(plan: GroupPlan, nest: Nest, allowed: list[str]) -> str:
    if _panels(nest) or any(each.buffer.bytes > _NOT_CACHED for each in _sweeps(nest)):
        return "sweep"
    if plan.rolling:
        return "task" if "task" in allowed else NONE
    if "task" in allowed:
        is_longest_in_cache = nest is max(plan.nests[1:], key=lambda each: each.cycles)
        return "task" if is_longest_in_cache else NONE
    if nest.stage.is_ragged:
        return NONE
    runs_along_memory = nest.stage.is_loop(nest.registers.vector_axis) or not nest.stage.loops
    return "far" if "far" in allowed and len(plan.nests) == 1 and runs_along_memory else NONE


def _panels(nest: Nest) -> bool:
    """Whether it reads a frozen operand that is too large to be near from the last call."""
    return any(
        is_packed_once(nest.stage, nest.registers, each) and is_beyond_nearest_cache(each) for each in nest.packs
    )


def _finals(nest: Nest) -> tuple[Load, ...]:
    """The large arguments that a product's tile touches only at its end. Their lines can come while it sums."""
    stage, registers = nest.stage, nest.registers
    is_product = len(operands(stage)) > 1 and stage.points >= _LEAST_STEPS * stage.outputs
    if not is_product or nest.is_blocked or stage.is_loop(registers.vector_axis) or registers.lanes == 1:
        return ()
    return tuple(
        access
        for access in dict.fromkeys([*stage.targets, *loads_in(*(store.value for store in stage.stores))])
        if access.buffer.role in (Role.INPUT, Role.OUTPUT) and access.buffer.bytes > L2_BYTES
        if registers.row_axis in indices_of(access) and stride_along(access.offset, registers.vector_axis) == 1
        if not has_checks(access) and len(loads_in(access)) == 1
    )


def _streams(nest: Nest) -> list[Load]:
    """The large arguments that the nest's innermost code goes through in whole vectors."""
    stage, packed = nest.stage, set(loads_in(*nest.packs))
    if nest.window:
        return [each for each in _furthest(stage) if each.buffer.role is not Role.TEMPORARY]
    inner = [node for node in stage.repeated_nodes if isinstance(node, Load)] + [each.target for each in stage.updates]
    return [
        access
        for access in dict.fromkeys(inner if stage.loops else stage.loads + stage.targets)
        if access.buffer.role in (Role.INPUT, Role.OUTPUT) and access.buffer.bytes > L2_BYTES and access not in packed
        if _runs_along(access, nest.registers) and not has_checks(access)
        if nest.registers.row_axis is None or nest.registers.row_axis in indices_of(access)
    ]


def _sweeps(nest: Nest) -> tuple[Load, ...]:
    """A tile walks a dense matrix in several short strands, which the processor's own prefetcher loses.

    So each step asks for as many elements as it takes, of the matrix that comes next, in the order of memory.
    """
    stage, registers, packed = nest.stage, nest.registers, set(loads_in(*nest.packs))
    if len(stage.loops) != 1 or not registers.row_axis or stage.is_loop(registers.vector_axis) or nest.is_blocked:
        return ()
    loop, found = stage.loops[0], []
    for access in (each for each in stage.repeated_nodes if isinstance(each, Load) and each not in packed):
        names = (
            indices_of(access.subscripts[0]) & {registers.row_axis, registers.vector_axis} if access.subscripts else ()
        )
        if access.buffer.role is not Role.INPUT or access.buffer.bytes <= L2_BYTES or len(names) != 1:
            continue
        (axis,) = names
        across, along = (fixed_stride_along(access.offset, name) or 0 for name in (axis, loop.name))
        size, width = access.dtype.itemsize, registers.extent(axis)
        if has_checks(access) or loop.bounds or loop.is_open or width * size > LINE_BYTES:
            continue
        if (across, along) == (loop.extent, 1):
            ahead = max(width * loop.extent, _SWEEP_AHEAD // size)
        elif (across, along) == (1, stage.extents[axis]) and along * loop.extent * size <= L2_BYTES // 2:
            ahead = along * loop.extent
        else:
            continue
        moves = linear(index(axis)) * (loop.extent - across) + linear(index(loop.name)) * (width - along)
        found.append(load(access.buffer, (expression(access.offset + moves + ahead),)))
    return tuple(found)


def _furthest(stage: Stage) -> list[Load]:
    """Of each large buffer, the access that is the first to reach a line."""
    last_steps = {loop.name: integer(loop.extent - 1) for loop in stage.loops}
    inside = without_edges(stage).substituted(last_steps)
    moving = (each for each in inside.loads + inside.targets if indices_of(each) and not has_checks(each))
    accesses = sorted(moving, key=lambda each: each.offset.constant)
    return list({each.buffer: each for each in accesses if each.buffer.bytes > L2_BYTES}.values())


def _of_next_round(plan: GroupPlan) -> list[tuple[Load, ...]]:
    """For each nest, its share of the rows that the other nests are about to take from memory, or put there."""
    shares: list[tuple[Load, ...]] = [() for _ in plan.nests]
    if not plan.rolling:
        return shares
    stages = plan.tasks.stages
    seen = {buffer for stage in stages[:-1] for buffer in stage.writes}
    # The nests at either end wait for memory themselves.
    hosts = sorted(range(len(stages)), key=lambda at: (at in (0, len(stages) - 1), -plan.nests[at].cycles))
    for at, stage in enumerate(stages):
        for access in (each for each in _furthest(stage) if each.buffer not in seen):
            seen.add(access.buffer)
            host = min((each for each in hosts if each != at), key=lambda each: len(shares[each]))
            moved = _next_rows(plan, at, host)
            fetched = load(access.buffer, tuple(substitute(each, moved) for each in access.subscripts))
            if indices_of(access) <= moved.keys() and _runs_along(fetched, plan.nests[host].registers):
                shares[host] += (fetched,)
    return shares


def _next_rows(plan: GroupPlan, position: int, host: int) -> dict[str, Expr]:
    """Where one nest will be when it next runs, in the indices of another."""
    assert plan.rolling
    rolled, moved = plan.rolling.loop, {loop[position]: linear(index(loop[host])) for loop in plan.shared}
    own, hosting = (plan.nests[at].stage.indices[rolled[at]].halo or Halo() for at in (position, host))
    moved[rolled[position]] += own.after - hosting.after + plan.rolling.rows * (position < host)
    return {name: expression(form) for name, form in moved.items()}


def _runs_along(access: Load, registers: RegisterTile) -> bool:
    repeats = repeats_along(access, registers.vector_axis)
    return repeats <= registers.lanes if repeats else stride_along(access.offset, registers.vector_axis) == 1


def _moved(access: Load, elements: int) -> Load:
    return load(access.buffer, (*access.subscripts[:-1], expression(linear(access.subscripts[-1]) + elements)))


def _ahead(streams: list[Load], distance: int) -> tuple[Load, ...]:
    return tuple(_moved(access, distance // access.dtype.itemsize) for access in streams)


def _of_next_task(plan: GroupPlan, position: int, streams: list[Load]) -> tuple[Load, ...]:
    nest = plan.nests[position]
    tiled = [loop[position] for loop in plan.tasks.tiles]
    if not tiled or len(plan.nests) == 1:
        return ()
    strides = (
        (access, stride_along(access.offset, tiled[-1])) for access in streams if access.buffer.role is Role.INPUT
    )
    return tuple(_moved(access, stride * nest.tiles[tiled[-1]]) for access, stride in strides if stride)
