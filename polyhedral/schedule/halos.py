"""Computes a stencil's producers at their consumer's tile. Neighbouring tiles both compute the halo between them.

    for h: G[h] = ...                       for each tile of 32 h:
    for h: Y[h] = G[h] + G[h + 2]     =>        for 34 h: G[h - first] = ...
                                                for 32 h: Y[h] = G[h - first] + G[h + 2 - first]

A producer joins only if it may be recomputed, and all its readers are in the group.
"""

from collections import defaultdict
from dataclasses import replace

from polyevo.dsl.expr import Apply, Expr, Index
from polyevo.dsl.sizes.extents import formula
from polyevo.dsl.sizes.linear import expression, index, linear
from polyevo.polyhedral.analysis.notation import is_exact
from polyevo.polyhedral.genes import Choices, GeneKind
from polyevo.polyhedral.ir.nodes import Buffer, Load, indices_of
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Axis, Halo, Stage, Stages, stable_buffers
from polyevo.polyhedral.schedule.groups import Group

OVERLAP = GeneKind("overlap", is_structural=True)

_LARGEST_GROUP = 12  # stages
_WIDEST_HALO = 64
_FEW_CHANNELS = 8
_LONG_ROW = 256  # elements
_STAYS_IN_CACHE = 256 << 10  # bytes


def overlap_stages(
    stages: Stages, choices: Choices, vector_bytes: int = 0, has_launches: bool = False
) -> tuple[Group, ...]:
    """Every other stage becomes a group of its own."""
    if not any(stage.is_stencil for stage in stages):
        return tuple(map(Group.of, stages))
    stable = stable_buffers(stages)
    readers: dict[Buffer, set[str]] = defaultdict(set)
    writers: dict[Buffer, set[str]] = defaultdict(set)
    for stage in stages:
        for users, buffers in (readers, stage.reads), (writers, stage.writes):
            for buffer in buffers:
                users[buffer].add(stage.name)

    def may_move_into(stage: Stage, group: Group) -> bool:
        members = {each.name for each in group.stages}
        is_only_for_them = all(readers[each] <= members and len(writers[each]) == 1 for each in stage.writes)
        return not stage.writes.isdisjoint(group.reads) and is_only_for_them and stage.reads <= stable

    groups: list[Group] = []
    left = list(stages)
    while left:
        group = grown = Group.of(left.pop())
        for stage in reversed(left):
            if len(grown.stages) == _LARGEST_GROUP or not may_move_into(stage, grown):
                continue
            if not (joined := _with_producer(stage, grown)):
                continue
            if not any(axis.halo and axis.halo.width for axis in joined.stages[0].axes):
                # Plain fusion serves this one, unless a stencil's producer joins through it.
                grown = joined if _keeps_enough_loops(joined, grown) else grown
            elif choices.flag(OVERLAP.of(stage), _pays(joined, has_launches)):
                group = grown = joined
        groups.append(_aligned(group, vector_bytes))
        left = [stage for stage in left if all(stage.name != each.name for each in group.stages)]
    return tuple(reversed(groups))


def _has_product(group: Group) -> bool:
    return any(len(operands(stage)) > 1 for stage in group.stages)


def _keeps_enough_loops(joined: Group, before: Group) -> bool:
    """A few channels that all read one plane may leave the shared loops. A product needs all its own for its tiles."""
    is_plain = not _has_product(before)
    return len(joined.shared) == len(before.shared) or (
        is_plain and _FEW_CHANNELS * joined.iterations >= before.iterations
    )


def _aligned(group: Group, vector_bytes: int) -> Group:
    """With halos of whole vectors along long rows, so that most loads and all stores stay within a cache line."""
    if not vector_bytes or not group.has_halos:
        return group
    aligned: Group | None = Group.of(group.stages[-1])
    for stage in reversed(group.stages[:-1]):
        unit = vector_bytes // stage.targets[0].dtype.itemsize if stage.axes[-1].extent >= _LONG_ROW else 1
        aligned = aligned and _with_producer(stage, aligned, unit)
    return aligned if aligned and aligned.shared == group.shared else group


def _pays(joined: Group, has_launches: bool) -> bool:
    """A product gains more from large tiles than from its operand or its result staying in cache."""
    producer = joined.stages[0]
    is_thin = all(8 * axis.halo.width <= axis.extent for axis in producer.axes if axis.halo)
    saves = sum(buffer.bytes for buffer in producer.writes) > _STAYS_IN_CACHE or (has_launches and producer.runs > 1)
    return is_thin and saves and not _has_product(joined)


def _with_producer(producer: Stage, group: Group, unit: int = 1) -> Group | None:
    """The group keeps the loops along which every read of the producer stays near the reader's own point."""
    if not producer.is_recomputable or any(stage.updates or stage.is_sequential for stage in group.stages):
        return None
    halos: dict[str, Halo] = {}
    shared = []
    for loop in group.shared:
        reaches = [
            reach_of(producer, reader, axis, read)
            for reader, axis in zip(group.stages, loop, strict=True)
            for read in reader.loads
            if read.buffer in producer.writes
        ]
        found = [each for each in reaches if each]
        if len(found) < len(reaches) or len({name for name, _ in found}) > 1 or found[0][0] in halos:
            continue
        halo = Halo(max(each.before for _, each in found), max(each.after for _, each in found))
        if found[0][0] == producer.axes[-1].name:
            halo = Halo(-(-halo.before // unit) * unit, -(-halo.after // unit) * unit)
        if halo.width <= _WIDEST_HALO * unit:
            halos[found[0][0]] = halo
            shared.append((found[0][0], *loop))
    if not shared:
        return None
    axes = tuple(replace(axis, halo=halos.get(axis.name)) for axis in producer.axes)
    stages = [replace(producer, axes=axes)]
    for position, stage in enumerate(group.stages, 1):
        kept = {loop[position] for loop in shared}
        stages.append(replace(stage, axes=tuple(a if a.name in kept else replace(a, halo=None) for a in stage.axes)))
    return Group(tuple(stages), tuple(shared))


def reach_of(producer: Stage, reader: Stage, axis: str, read: Load) -> tuple[str, Halo] | None:
    """The producer's axis that a read runs along the reader's, and how far past the last stage's tile it goes."""
    target = next(each for each in producer.targets if each.buffer == read.buffer)
    ends = [end for loop in reader.loops for end in loop.range]
    for own, subscript in zip(target.subscripts, read.subscripts, strict=True):
        if not is_exact(subscript) or (len(indices_of(subscript)) > 1 and not all(map(is_exact, ends))):
            continue  # the tree's check takes such a read to touch its whole dimension
        free = _unclamped(subscript, reader.indices[axis])
        shift = linear(free) - linear(index(axis))
        if isinstance(own, Index) and all(isinstance(a, Index) and reader.is_loop(a.name) for a, _ in shift.terms):
            (least, greatest), halo = reader.intervals().of(expression(shift)), reader.indices[axis].halo or Halo()
            if free is not subscript:
                least, greatest = min(least, 0), max(greatest, 0)
            return own.name, Halo(halo.before - least, halo.after + greatest)
    return None


def _unclamped(subscript: Expr, axis: Axis) -> Expr:
    """Without the clamps that hold no point of the axis back. They only move a read towards the reader's own point."""
    if isinstance(subscript, Apply) and subscript.op in ("min", "max"):
        for kept, bound in subscript.arguments, subscript.arguments[::-1]:
            room = -linear(bound) if subscript.op == "max" else linear(bound) + 1 - linear(formula(axis.size))
            if not room.terms and room.constant >= 0:
                return _unclamped(kept, axis)
    return subscript
