"""Chooses where each of a kernel's buffers lives. A temporary of its own stays in registers or in shared memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sizes.extents import Size, greatest
from polyevo.dsl.sizes.linear import index
from polyevo.polyhedral.analysis.parallelism import SharedLoop
from polyevo.polyhedral.cuda.machine import LINE_BYTES, Gpu, registers_for, round_up
from polyevo.polyhedral.cuda.plan.banks import access_pattern, best_pitch
from polyevo.polyhedral.cuda.plan.cost import SPARE_REGISTERS, accumulator_registers
from polyevo.polyhedral.cuda.plan.fragments import Swizzle
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan, StageMapping, ThreadMapping
from polyevo.polyhedral.emit.loops import Array, stored_type
from polyevo.polyhedral.ir.nodes import TRUE, Buffer, Load, loads_in
from polyevo.polyhedral.ir.stages import Halo
from polyevo.polyhedral.schedule.tree import Box


@dataclass(frozen=True)
class Home:
    array: Array  # at the greatest sizes
    sizes: tuple[Size, ...]
    box: Box | None = None  # where each block keeps only this part of the buffer
    block: tuple[Expr, ...] = ()  # where those parts are in global memory: the subscripts that pick the block's own

    def subscripts(self, access: Load) -> tuple[Expr, ...]:
        return (*self.block, *self.box.within(access)) if self.box else access.subscripts


@dataclass(frozen=True)
class SwizzledArray(Array):
    """Its last two dimensions are permuted, which only the printer needs to know."""

    swizzle: Swizzle = ()


def array_bytes(array: Array) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def overlap(one: Array, other: Array) -> bool:
    if not one.space == other.space == "shared":
        return one == other
    return one.start < other.start + array_bytes(other) and other.start < one.start + array_bytes(one)


def choose_homes(plan: KernelPlan, boxes: tuple[Box, ...], gpu: Gpu) -> Mapping[Buffer, Home]:
    """`boxes` are those of the temporaries that no other kernel touches."""
    homes = {access.buffer: _in_global_memory(access.buffer, access.buffer.sizes) for _, access in _accesses(plan)}
    tasks = plan.tasks
    for box in boxes:
        if any(stage.has_halo and box.buffer in stage.writes for stage in tasks.stages):  # blocks would race on a halo
            block = tuple(map(index, tasks.counters.values()))
            homes[box.buffer] = replace(
                _in_global_memory(box.buffer, (*tasks.counts, *box.sizes)), box=box, block=block
            )
    if len(plan.mappings) == 1:
        return homes
    fitted = dict(_on_chip(plan, boxes, gpu, fits_pitches=True))
    usual = dict(_on_chip(plan, boxes, gpu, fits_pitches=False)) if len(fitted) < len(boxes) else {}
    return homes | (fitted if fitted.keys() >= usual.keys() else usual)


def _in_global_memory(buffer: Buffer, sizes: tuple[Size, ...]) -> Home:
    return Home(Array(buffer.name, stored_type(buffer.dtype), tuple(map(greatest, sizes)), "global"), sizes)


def _accesses(plan: KernelPlan, buffer: Buffer | None = None) -> list[tuple[int, Load]]:
    """With the position of the stage."""
    return [
        (position, access)
        for position, mapping in enumerate(plan.mappings)
        for access in mapping.stage.targets + mapping.stage.loads
        if buffer in (None, access.buffer)
    ]


def _on_chip(
    plan: KernelPlan, boxes: tuple[Box, ...], gpu: Gpu, *, fits_pitches: bool
) -> Iterator[tuple[Buffer, Home]]:
    placed: list[tuple[Array, range]] = []  # in shared memory, each with the positions of the stages that need it
    boxes = tuple(sorted(boxes, key=lambda each: each.buffer.bytes))
    owned = _register_arrays(plan, [box.buffer for box in boxes if _nearest(plan, box.buffer) == "registers"])
    for box in boxes:
        if (buffer := box.buffer) in owned:
            yield buffer, Home(owned[buffer], owned[buffer].shape, box)
        elif _nearest(plan, buffer) != "global":
            shape = tuple(map(greatest, box.sizes))
            shape = (*shape[:-1], _pitch(plan, buffer, shape, is_fitted=fits_pitches)) if shape else ()
            life = plan.life_of(buffer)
            alive = [other for other, own in placed if own.start < life.stop and life.start < own.stop]
            array = _after(alive, Array(buffer.name, stored_type(buffer.dtype), shape, "shared", plan.reserved_bytes))
            if array.start + round_up(array_bytes(array), LINE_BYTES) <= gpu.shared_bytes:
                placed.append((array, life))
                yield buffer, Home(array, shape, box)


def _pitch(plan: KernelPlan, buffer: Buffer, shape: tuple[int, ...], *, is_fitted: bool) -> int:
    usual = plan.mappings[0].pitch(shape, buffer.dtype)
    if not (is_fitted and plan.mappings[0].is_padded):
        return usual
    uses = ((plan.mappings[position], access) for position, access in _accesses(plan, buffer))
    patterns = [access_pattern(mapping, access) for mapping, access in uses if access not in mapping.copied]
    return best_pitch(shape, buffer.dtype.itemsize, usual, patterns)


def _nearest(plan: KernelPlan, buffer: Buffer) -> str:
    return next(home for each, home in zip(plan.mappings, plan.homes, strict=True) if buffer in each.stage.writes)


def _register_arrays(plan: KernelPlan, buffers: list[Buffer]) -> dict[Buffer, Array]:
    """A joint counts its registers stage by stage, since it has many temporaries and a product adds to its own."""
    room, sums = registers_for(plan.threads) - SPARE_REGISTERS, list(map(accumulator_registers, plan.mappings))
    spare = [room - max(sums)] * len(sums)
    if plan.looped:
        spare = [room - own * (not each.warp_tiles) for each, own in zip(plan.mappings, sums, strict=True)]
    arrays = {}
    for buffer in buffers:
        if array := _in_registers(plan, buffer):
            needed = math.prod(array.shape) * max(array.dtype.itemsize // 4, 1) * (1 if plan.looped else 2)
            life = plan.life_of(buffer) if plan.looped else range(len(spare))
            if all(needed <= spare[at] for at in life):
                spare = [each - needed * (at in life) for at, each in enumerate(spare)]
                arrays[buffer] = array
    # Several threads compute what registers hold. They must not read what the first of them overwrites meanwhile.
    stages = [each.stage for each in plan.mappings] if plan.looped else []
    while mixed := {b for s in stages if (s.reads & s.writes) - arrays.keys() for b in s.writes & arrays.keys()}:
        arrays = {buffer: array for buffer, array in arrays.items() if buffer not in mixed}
    return arrays


def _after(others: list[Array], array: Array) -> Array:
    """In the first gap between them that holds it."""
    for other in sorted(others, key=lambda each: each.start):
        if overlap(array, other):
            array = replace(array, start=other.start + round_up(array_bytes(other), LINE_BYTES))
    return array


def _in_registers(plan: KernelPlan, buffer: Buffer) -> Array | None:
    """Where every thread reads only elements that it computed itself, in one tile."""
    writers = [mapping for mapping in plan.mappings if buffer in mapping.stage.writes]
    writer = writers[0].stage
    if not plan.looped and (len(writers) > 1 or writer.is_scatter or writer.reads & writer.writes):
        return None
    owners = set()
    for position, access in _accesses(plan, buffer):
        mapping = plan.mappings[position]
        if mapping.threads > min(each.threads for each in writers) or not _is_plain_value(mapping, access):
            return None
        owners.add(tuple(_owner(plan, position, access, d) for d in range(len(buffer.shape))))
    dimensions = owners.pop()
    if owners or None in dimensions:
        return None
    shape = tuple(each.spread.points for each in dimensions if each)
    return Array(buffer.name, stored_type(buffer.dtype), shape, "register")


def _is_plain_value(mapping: StageMapping, access: Load) -> bool:
    """Past an edge a register holds no element, so it must not feed an address, a range, or another thread's copy."""
    stage = mapping.stage
    elsewhere = [*mapping.promoted, *(part for each in stage.loads + stage.targets for part in each.operands)]
    elsewhere += [bound for loop in stage.loops for bound in loop.bounds or ()]
    return access.guard is TRUE and access not in loads_in(*elsewhere)


@dataclass(frozen=True)
class _Owner:
    """How threads share one dimension."""

    spread: ThreadMapping = field(default_factory=ThreadMapping)
    digits: tuple[tuple[int, int], ...] = ()  # of a thread's number
    task_loop: SharedLoop | None = None
    halo: Halo = field(default_factory=Halo)


def _owner(plan: KernelPlan, position: int, access: Load, dimension: int) -> _Owner | None:
    mapping, subscript, size = plan.mappings[position], access.subscripts[dimension], access.buffer.sizes[dimension]
    if size == 1 and not subscript.operands:
        return _Owner()
    if not isinstance(subscript, Index) or not mapping.stage.is_rectangular or access.subscripts.count(subscript) > 1:
        return None
    name = subscript.name
    (spread, digits), axis = mapping.holders(name), mapping.stage.indices[name]
    if axis.size != size or spread.tile < greatest(plan.tasks.length(position, name)):
        return None
    return _Owner(spread, digits, plan.tasks.loop_of(position, name), axis.halo or Halo())
