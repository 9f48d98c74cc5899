"""Gives each buffer its memory. A temporary that lives inside one kernel stays in registers or in shared memory."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from polyevo.dsl.expr import Index
from polyevo.polyhedral.cuda.machine import LINE_BYTES, Gpu, registers_for, round_up
from polyevo.polyhedral.cuda.plan.cost import SPARE_REGISTERS, accumulator_registers
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, Spread, StageMapping
from polyevo.polyhedral.emit.arena import first_gap
from polyevo.polyhedral.emit.loops import Array, stored_type
from polyevo.polyhedral.ir.nodes import TRUE, Buffer, Load, Role, loads_in


@dataclass(frozen=True)
class Placement:
    array: Array
    # In shared memory, for each dimension: the shared loop whose tile is all that a block keeps of it.
    windows: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class Storage:
    placements: Mapping[Buffer, Placement]
    workspace: Mapping[str, int]  # where each temporary in global memory starts, by name
    workspace_bytes: int


def array_bytes(array: Array) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def place_buffers(plans: Sequence[KernelPlan], gpu: Gpu) -> Storage:
    used = [list(dict.fromkeys(access.buffer for _, access in _accesses(plan))) for plan in plans]
    kernels = Counter(buffer for buffers in used for buffer in buffers)
    placements: dict[Buffer, Placement] = {}
    live: dict[Buffer, range] = {}
    workspace: dict[str, int] = {}
    size = 0
    for plan, buffers in zip(plans, used, strict=True):
        private = [each for each in buffers if each.role is Role.TEMPORARY and each not in placements]
        placements.update(_on_chip(plan, [each for each in private if kernels[each] == 1], gpu))
        for buffer in [each for each in buffers if each not in placements]:
            placements[buffer] = Placement(Array(buffer.name, stored_type(buffer.dtype), buffer.shape, "global"))
            if buffer.role is Role.TEMPORARY:
                live[buffer] = first_gap(list(live.values()), round_up(max(buffer.bytes, 1), LINE_BYTES))
                workspace[buffer.name], size = live[buffer].start, max(size, live[buffer].stop)
        kernels.subtract(buffers)
        live = {buffer: span for buffer, span in live.items() if kernels[buffer]}
    return Storage(placements, workspace, size)


def _accesses(plan: KernelPlan, buffer: Buffer | None = None) -> list[tuple[int, Load]]:
    """With the position of the stage."""
    return [
        (position, access)
        for position, mapping in enumerate(plan.mappings)
        for access in mapping.stage.targets + mapping.stage.loads
        if buffer in (None, access.buffer)
    ]


def _on_chip(plan: KernelPlan, buffers: list[Buffer], gpu: Gpu) -> Iterator[tuple[Buffer, Placement]]:
    if len(plan.mappings) == 1:
        return
    taken = plan.scratch_bytes
    spare = registers_for(plan.threads) - SPARE_REGISTERS - max(map(accumulator_registers, plan.mappings))
    for buffer in sorted((each for each in buffers if each.bytes), key=lambda each: each.bytes):
        home = next(home for each, home in zip(plan.mappings, plan.homes, strict=True) if buffer in each.stage.writes)
        owned = _in_registers(plan, buffer) if home == "registers" else None
        if owned and (needed := 2 * math.prod(owned.shape) * max(owned.dtype.itemsize // 4, 1)) <= spare:
            spare -= needed
            yield buffer, Placement(owned)
        elif home != "global":
            placement = _in_shared_memory(plan, buffer, taken)
            if (end := taken + round_up(array_bytes(placement.array), LINE_BYTES)) <= gpu.shared_bytes:
                taken = end
                yield buffer, placement


def _in_shared_memory(plan: KernelPlan, buffer: Buffer, start: int) -> Placement:
    """The blocks share no dependence, so each reads only what it wrote."""
    accesses = _accesses(plan, buffer)
    windows, shape = [], []
    for d, extent in enumerate(buffer.shape):
        subscripts = [(position, access.subscripts[d]) for position, access in accesses]
        loops = {plan.shared_loop(at, each.name) if isinstance(each, Index) else None for at, each in subscripts}
        loop = loops.pop() if len(loops) == 1 else None
        windows.append(loop)
        shape.append(extent if loop is None else min(extent, plan.block_tiles[loop]))
    if shape:
        shape[-1] = plan.mappings[0].pitch(tuple(shape), buffer.dtype)
    return Placement(Array(buffer.name, stored_type(buffer.dtype), tuple(shape), "shared", start), tuple(windows))


def _in_registers(plan: KernelPlan, buffer: Buffer) -> Array | None:
    """Where every thread reads only elements that it computed itself, in one tile."""
    writers = [mapping for mapping in plan.mappings if buffer in mapping.stage.writes]
    writer = writers[0].stage
    if len(writers) > 1 or writer.is_scatter or writer.reads & writer.writes:
        return None
    owners = set()
    for position, access in _accesses(plan, buffer):
        mapping = plan.mappings[position]
        if mapping.threads > writers[0].threads or not _is_plain_value(mapping, access):
            return None
        owners.add(tuple(_owner(plan, position, access, d) for d in range(len(buffer.shape))))
    dimensions = owners.pop()
    if owners or None in dimensions:
        return None
    shape = tuple(each[0].points for each in dimensions if each)
    return Array(buffer.name, stored_type(buffer.dtype), shape, "register")


def _is_plain_value(mapping: StageMapping, access: Load) -> bool:
    """Past an edge a register holds no element, so it must not feed an address, nor another thread's copy."""
    stage = mapping.stage
    elsewhere = [*mapping.promoted, *(part for each in stage.loads + stage.targets for part in each.operands)]
    return access.guard is TRUE and not mapping.warp_tiles and access not in loads_in(*elsewhere)


def _owner(plan: KernelPlan, position: int, access: Load, dimension: int) -> tuple[Spread, int, int | None] | None:
    """How threads share one dimension: its spread, its place in a thread's number, and its shared loop."""
    mapping, subscript = plan.mappings[position], access.subscripts[dimension]
    if access.buffer.shape[dimension] == 1 and not subscript.operands:
        return Spread(), 0, None
    if not isinstance(subscript, Index) or not mapping.stage.is_rectangular or access.subscripts.count(subscript) > 1:
        return None
    name, spread = subscript.name, mapping.spreads[subscript.name]
    extent = mapping.stage.extents[name]
    if extent != access.buffer.shape[dimension] or spread.tile < min(extent, plan.reach(position, name)):
        return None
    below = list(mapping.spreads)[: list(mapping.spreads).index(name)]
    place = math.prod(mapping.spreads[each].threads for each in below) if spread.threads > 1 else 0
    return spread, place, plan.shared_loop(position, name)
