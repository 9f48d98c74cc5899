"""What a stage's mapping hangs on: its strides, its work, and which of its indices can be spread."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

from polyevo.dsl.expr import Apply, Cast, Const, Expr, Index
from polyevo.dsl.sized import Reduction, identity
from polyevo.dsl.sizes.linear import Linear, integer, is_size, linear
from polyevo.polyhedral.cuda.machine import VECTOR_BYTES, power_of_two_in
from polyevo.polyhedral.cuda.plan.alignment import divisor_of
from polyevo.polyhedral.ir.nodes import Buffer, Load, Result, constant, indices_of, loads_in, stride_along
from polyevo.polyhedral.ir.operands import Coordinate, footprint, operands
from polyevo.polyhedral.ir.stages import PART, Axis, Fold, Stage, Store
from polyevo.polyhedral.ir.work import own_cost, value_nodes

FAR = 1 << 20  # stands for a stride that varies


@dataclass(frozen=True, eq=False)
class Access:
    load: Load
    strides: Mapping[str, int]  # in elements, along the indices that move it
    is_repeated: bool  # whether it runs at each step of the loops
    operand: Expr | None  # the promotable one that it belongs to
    contiguous: str | None  # the index that runs along it in memory
    widest: int  # the most lanes along that index that are always aligned
    packing: int = 1  # the points along that index that share an element. The strides then count such parts of one

    @property
    def itemsize(self) -> float:
        return self.load.dtype.itemsize / self.packing


@dataclass(frozen=True, eq=False)
class Traits:
    accesses: tuple[Access, ...]
    operands: tuple[Expr, ...]
    work: Mapping[tuple[frozenset[str], bool], int]  # by the indices that it varies with, and whether it is repeated
    order: tuple[str, ...]  # the indices, from the one that coalesces best
    bounding: frozenset[str]  # those that some loop's bounds depend on
    depth: int  # of loads that wait for one another


def varies(loop: Axis) -> bool:
    """Whether the threads of a block may have different bounds. The shorter last part of a split is one block's."""
    low, high = loop.range
    return low is not integer(0) or not (is_size(high) or indices_of(high) == {PART})


def may_be_empty(loop: Axis) -> bool:
    """Whether it has one length in all the threads of a launch, and that may be 0 or less."""
    return loop.bounds is not None and not varies(loop) and is_size(loop.bounds[1])


@lru_cache(maxsize=1024)
def traits_of(stage: Stage) -> Traits:
    loops = frozenset(loop.name for loop in stage.loops)
    box = replace(stage, loops=tuple(loop if varies(loop) else replace(loop, bounds=None) for loop in stage.loops))
    promotable = tuple(dict.fromkeys(map(_as_stored, operands(box))))
    owners = {each: operand for operand in promotable for each in loads_in(operand)}
    accesses = tuple(
        _access(stage, each, bool(indices_of(each) & loops), owners.get(each))
        for each in dict.fromkeys(stage.loads + stage.targets)
    )
    work: Counter[tuple[frozenset[str], bool]] = Counter()
    for node in stage.repeated_nodes:
        work[indices_of(node), True] += own_cost(node)
    for fold in stage.folds:
        work[frozenset(stage.extents), True] += not fold.factors
    finishing = value_nodes(*(each.value for each in (stage.stores if stage.loops else stage.stores + stage.updates)))
    work[frozenset(stage.extents) - loops, False] += sum(map(own_cost, finishing))
    bounding = frozenset().union(*(indices_of(bound) for loop in stage.loops for bound in loop.range))
    is_indirect = any(loads_in(*each.subscripts) for each in stage.loads)
    return Traits(accesses, promotable, work, _coalescing_order(stage, accesses), bounding, 1 + is_indirect)


def _as_stored(operand: Expr) -> Expr:
    """A narrow element is widened as it is read, and not in its copy."""
    is_widened = isinstance(operand, Cast) and operand.operand.dtype.itemsize <= operand.dtype.itemsize
    return operand.operands[0] if is_widened and operand.operands[0].dtype.is_float else operand


def _access(stage: Stage, load: Load, is_repeated: bool, operand: Expr | None) -> Access:
    along = {name: stride_along(load.offset, name) for name in stage.extents}
    packing = 1
    if 1 not in along.values() and (packed := packing_of(load)):
        name, packing = packed
        along = {other: stride and stride * packing for other, stride in along.items()} | {name: 1}
    strides = {name: FAR if stride is None else abs(stride) for name, stride in along.items() if stride != 0}
    for loop in reversed(stage.loops):  # a ragged range usually begins where its neighbour's ends
        if loop.is_ragged and loop.name in strides:
            strides = dict.fromkeys(sorted(indices_of(loop.range[0])), strides[loop.name] * loop.extent) | strides
    contiguous = next((name for name, stride in along.items() if stride == 1), None)
    others = tuple(term for term in load.offset.terms if indices_of(term[0]) != {contiguous})
    widest = power_of_two_in(divisor_of(Linear(others, load.offset.constant)), VECTOR_BYTES // load.dtype.itemsize)
    widest = 1 if contiguous in indices_of(load.guard) else min(widest * packing, VECTOR_BYTES)
    return Access(load, strides, is_repeated, operand, contiguous, widest, packing)


def packing_of(load: Load) -> tuple[str, int] | None:
    """Of a read such as `W(n, k / 2)`: the index that runs along memory, and its points for one element."""
    for atom, factor in load.offset.terms:
        match atom:
            case Apply(op="div", arguments=(Index(name=name), Const(value=int(count)))) if factor == 1 and count > 1:
                if count.bit_count() == 1 and sum(name in indices_of(each) for each, _ in load.offset.terms) == 1:
                    return name, count
    return None


def tile_footprint(stage: Stage, operand: Expr, *, merges: bool = True) -> tuple[Coordinate, ...]:
    """In the order of its largest source, even where that is packed."""
    packed = packing_of(max(loads_in(operand), key=lambda each: each.buffer.bytes))
    last = packed[0] if packed else None
    return tuple(sorted(footprint(stage, operand, merges=merges), key=lambda each: each.carrier == last))


def _coalescing_order(stage: Stage, accesses: tuple[Access, ...]) -> tuple[str, ...]:
    """By the bytes that would be fetched if adjacent threads ran along each index."""

    def fetched(name: str) -> float:
        waste = max(1.0, 8 / stage.extents[name])
        return sum(
            math.prod(stage.extents[each] for each in access.strides)
            * min(access.strides.get(name, 1) * access.itemsize * waste, 32)
            * (1 + 1e-3 * math.log2(access.strides.get(name, FAR)))
            for access in accesses
        )

    return tuple(sorted(stage.extents, key=fetched, reverse=True))[::-1]  # among equals, the last index leads


@lru_cache(maxsize=4096)
def widest_lanes(stage: Stage, promoted: tuple[Expr, ...], is_atomic: bool) -> Mapping[str, int]:
    """For each index, the lanes that some access would load or store in one instruction."""
    traits = traits_of(stage)
    widest = dict.fromkeys(stage.extents, 1)
    # Where operands are reused, lanes for the stores' sake would only spread the threads' reads over more banks.
    accesses = [each for each in traits.accesses if each.is_repeated or not traits.operands]
    for access in sorted(accesses, key=lambda each: each.load.buffer.bytes):
        if access.contiguous and access.widest > 1 and access.operand not in promoted:
            widest[access.contiguous] = power_of_two_in(range_divisor(stage, access.contiguous), access.widest)
    for operand in promoted:
        last = tile_footprint(stage, operand)[-1]
        if len(last.terms) == 1:
            widest[last.carrier] = VECTOR_BYTES // operand.dtype.itemsize
    if is_atomic:  # each is one element wide, so adjacent threads should have adjacent ones
        widest |= {each.contiguous: 1 for each in traits.accesses if each.contiguous and each.load in stage.targets}
    return widest


def life_of(buffer: Buffer, stages: Sequence[Stage]) -> range:
    """The positions from the first of the stages that uses it to the last."""
    users = [at for at, stage in enumerate(stages) if buffer in stage.reads | stage.writes]
    return range(users[0], users[-1] + 1)


def unrollable_axis(stage: Stage) -> str | None:
    """The sequential axis along which a thread may take several points at once, and issue all their loads together."""
    names = [axis.name for axis in stage.axes if axis.is_sequential]
    results = loads_in(*(store.value for store in stage.stores)) if stage.loops else []
    if any(loop.is_sequential for loop in stage.loops) or any(each.buffer in stage.writes for each in results):
        return None
    return names[-1] if names else None


def states_of(stage: Stage) -> list[Load]:
    """The elements that a sequential stage overwrites at each step, and that no other point reads."""

    def is_state(target: Load) -> bool:
        names = [each.name for each in target.subscripts if isinstance(each, Index)]
        reads = [each for each in stage.loads if each.buffer == target.buffer]
        is_own = len(names) == len(target.subscripts) and all(each.subscripts == target.subscripts for each in reads)
        return bool(reads) and is_own and sorted(names) == parallel

    parallel = sorted(name for name, axis in stage.indices.items() if not axis.is_sequential)
    return list(filter(is_state, stage.targets)) if unrollable_axis(stage) and stage.is_rectangular else []


def range_divisor(stage: Stage, name: str) -> int:
    """A number that divides both ends of an index's range."""
    return math.gcd(*(divisor_of(linear(end)) for end in stage.indices[name].range))


def atomic_form(stage: Stage) -> Stage | None:
    """A scatter as a stage whose store is atomic, or None if atomics cannot update its target.

    The loops that move the target become axes. The others are folded in registers first. Where a loop's bounds vary it
    cannot be an axis, so the stage stays a scatter, whose last loops are those that leave the target alone.
    """
    if not stage.is_scatter or len(stage.updates) > 1:
        return None
    target, value = stage.updates[0].target, stage.updates[0].value
    if target.dtype.itemsize < 4 or not isinstance(value, Apply) or value.arguments[0] is not target:
        return None
    if any(each.buffer == target.buffer for each in loads_in(*value.arguments[1:], *target.operands)):
        return None
    bounds = [bound for loop in stage.loops for bound in loop.bounds or ()]
    if any(each.buffer == target.buffer for each in loads_in(*bounds)):
        return None
    moving = indices_of(target).union(*map(indices_of, bounds))
    axes = stage.axes + tuple(loop for loop in stage.loops if loop.name in moving and not loop.bounds)
    loops = tuple(loop for loop in stage.loops if loop not in axes)
    if bounds:
        return replace(stage, axes=axes, loops=tuple(sorted(loops, key=lambda loop: not loop.bounds)))
    if not loops:
        return replace(stage, axes=axes, stores=stage.updates, loops=(), updates=())
    op, dtype = cast(Reduction, value.op), value.dtype
    fold = Fold(op, constant(dtype, identity(op, dtype)), value.arguments[1])
    store = Store(target, Apply(dtype, op, (target, Result(dtype, 0))))
    return replace(stage, axes=axes, stores=(store,), loops=loops, folds=(fold,), updates=())
