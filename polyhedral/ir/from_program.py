"""Turns a sized program into stages. Resets, initial zeros and run-time checks become explicit."""

import math
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Expr, Read, walk
from polyevo.dsl.sized import PLACES, Block, SizedProgram, Statement, Tensor, identity
from polyevo.dsl.sizes.extents import formula, greatest, least, product
from polyevo.dsl.sizes.linear import expression, index, is_affine
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.guards import Guards, positional, sizes_of
from polyevo.polyhedral.ir.nodes import (
    FALSE,
    TRUE,
    Buffer,
    Checked,
    Load,
    Result,
    Role,
    cast,
    constant,
    has_checks,
    indices_of,
    load,
    loads_in,
    offset_of,
    row_major,
    stride_along,
)
from polyevo.polyhedral.ir.places import as_reductions
from polyevo.polyhedral.ir.ranges import RaggedAccess, StepExtents, is_checked_at_ends, split_ranges, with_whole_windows
from polyevo.polyhedral.ir.regions import Chunks, Repeat, Retry
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Stages, Store, without_dead_stores
from polyevo.polyhedral.ir.versions import TensorBuffers, stored_sizes, with_whole_target

# Terms for one element of a scatter's target.
_LONG, _ALWAYS_LONG = 256, 1 << 16
_TERMS_THAT_PAY_FOR_A_COPY = 16


def make_stages(program: SizedProgram, written: SizedProgram | None = None) -> Stages:
    """The checks of a variant go by the statements of the `written` program."""
    versions, extents = TensorBuffers(program), StepExtents(program)
    numbers = {each.position: number for number, each in enumerate(written.statements)} if written else {}
    for number, statement in enumerate(program.statements):
        versions.leave_all_but(statement.blocks)
        versions.number, tensors = number, program.tensors
        for block in statement.blocks:
            if not versions.is_inside(block):
                versions.enter(block, _outer_tensors(program, block))
        parts = {"": (statement, tensors[statement.target])}
        if statement.reduction in PLACES:
            parts = as_reductions(statement, tensors[statement.target])
            tensors = {**tensors, **{tensor.name: tensor for _, tensor in parts.values()}}
            versions.positions |= {tensor.name: versions.positions[statement.target] for _, tensor in parts.values()}
        for ending, (part, _) in parts.items():
            _Staging(replace(program, tensors=tensors), versions, extents, numbers.get(statement.position, number)).add(
                f"s{number}{ending}", part
            )
    return without_dead_stores(versions.finish())


def _outer_tensors(program: SizedProgram, block: Block) -> list[str]:
    inside = [each for each in program.statements if block in each.blocks]
    roots = [root for s in inside for root in (s.value, *s.subscripts, *(e for r in s.ranges for e in (r.low, r.high)))]
    used = {each.target for each in inside} | {node.tensor for node in walk(*roots) if isinstance(node, Read)}
    own = {name for each in inside for inner in each.blocks[each.blocks.index(block) :] for name in inner.temporaries}
    used |= {block.flag} if isinstance(block, Retry) else set()
    return [name for name in program.tensors if name in used - own]


def _flags(program: SizedProgram) -> set[str]:
    return {block.flag for each in program.statements for block in each.blocks if isinstance(block, Retry)}


class _Staging:
    """Of one statement."""

    def __init__(self, program: SizedProgram, versions: TensorBuffers, extents: StepExtents, source: int) -> None:
        self.source = source  # the number of the statement that a failed check names
        self.program, self.versions, self.extents = program, versions, extents
        self.reaches: list[RaggedAccess] = []
        self.repeats: dict[Repeat, None] = {}  # around its main stage alone

    def add(self, name: str, written: Statement) -> None:
        versions, tensor = self.versions, self.program.tensors[written.target]
        start = identity(written.reduction, tensor.dtype) if written.reduction and written.reset else None
        statement = positional(with_whole_target(with_whole_windows(written), tensor))
        if statement is None:
            if start is not None:
                versions.assign(versions.renew(tensor), start)
            return
        self.statement = statement
        self.guards = guards = Guards(self.program, statement, self.lower_read)
        value = guards.rebuild(statement.value)
        # The subscripts are lowered before the target's buffer is known.
        place = self.place(guards.target.with_operands(tuple(map(guards.rebuild, statement.subscripts))), TRUE)
        axes, loops = split_ranges(statement, place[0], guards, tuple(self.reaches))
        axes, loops = self.settled(axes, are_loops=False), self.settled(loops, are_loops=True)
        nest = Stage(name, axes, (), _ordered(loops, value))
        covers = nest.covers(load(Buffer("", tensor.dtype, stored_sizes(tensor), Role.TEMPORARY), *place))
        # A proof of the target's bounds says nothing of the points whose loops are empty.
        unsure = any(map(has_checks, place[0])) or (
            not nest.is_rectangular and guards.doubtful_dimensions(guards.target)
        )
        is_scatter = any(loop.name in indices_of(each) for loop in loops for each in place[0]) or bool(loops and unsure)
        if start is not None and (is_scatter or not covers):
            versions.assign(versions.renew(tensor), start)
            start = None
        if is_scatter:
            self.add_scatter(nest, tensor, place, value)
            return
        if statement.is_recurrence:  # its axes are not yet in order: `analysis/recurrences.py` finds one
            store = Store(load(versions.present(tensor), *place), cast(tensor.dtype, value))
            if covers:
                versions.drop_fill(store.target.buffer)
            versions.add(replace(nest, stores=(store,), is_recurrence=True), self.repeats)
            return
        if statement.reduction:
            dtype = value.dtype
            old = constant(dtype, start) if start is not None else cast(dtype, load(versions.present(tensor), *place))
            if loops:
                fold = Fold(statement.reduction, old, value, owns_term=isinstance(value, Apply))
                nest, value = replace(nest, folds=(fold,)), Result(dtype, 0)
            else:
                value = Apply(dtype, statement.reduction, (old, value))
        is_summing = bool(loops) or any(isinstance(block, Chunks) for block in statement.blocks)
        accumulates = is_summing and bool(statement.reduction) and start is None and versions.outlives_step(tensor)
        accumulates |= (
            start is None and bool(statement.reduction) and not tensor.shape and tensor.name in _flags(self.program)
        )
        target = load(versions.renew(tensor) if covers and not accumulates else versions.present(tensor), *place)
        versions.add(replace(nest, stores=(Store(target, cast(tensor.dtype, value)),)), self.repeats)

    def settled(self, axes: tuple[Axis, ...], *, are_loops: bool) -> tuple[Axis, ...]:
        pairs = [self.extents.settled(axis, self.statement.blocks, is_loop=are_loops) for axis in axes]
        self.repeats |= dict.fromkeys(repeat for _, repeats in pairs for repeat in repeats)
        return tuple(axis for axis, _ in pairs)

    def add_scatter(self, nest: Stage, tensor: Tensor, place: tuple[tuple[Expr, ...], Expr], value: Expr) -> None:
        versions, reduction = self.versions, self.statement.reduction
        buffer = narrow = versions.present(tensor)
        if reduction == "add" and value.dtype is DType.FLOAT32 and _is_long(nest, load(buffer, *place)):
            value = cast(DType.FLOAT64, value)
        if value.dtype is not tensor.dtype:  # as for 16-bit floats, which accumulate in float32
            buffer = versions.temporary(tensor, value.dtype)
            versions.assign(buffer, narrow)
        target = load(buffer, *place)
        updated = Apply(value.dtype, reduction, (target, value)) if reduction else value
        versions.add(replace(nest, updates=(Store(target, updated),)), self.repeats)
        if buffer is not narrow:
            versions.assign(versions.renew(tensor), buffer)

    def lower_read(self, read: Read, guard: Expr) -> Expr:
        tensor = self.program.tensors[read.tensor]
        buffer = self.versions.present(tensor)
        subscripts, guard = self.place(read, guard)
        if buffer.role is Role.INPUT:
            subscripts = (expression(offset_of(subscripts, row_major(stored_sizes(tensor)))),)
        return load(buffer, subscripts, guard)

    def place(self, read: Expr, guard: Expr) -> tuple[tuple[Expr, ...], Expr]:
        """The subscripts of an access in memory's order, with their checks; and the guard that it still needs."""
        assert isinstance(read, Read)
        tensor, guards = self.program.tensors[read.tensor], self.guards
        shape, sizes = tensor.shape, sizes_of(tensor)
        # The cast around a ragged index on the left only says that it makes a scatter.
        bare: dict[Expr, Expr] = {Cast(DType.INT64, index(name)): index(name) for name in guards.data}
        read = Read(read.dtype, read.tensor, tuple(bare.get(each, each) for each in read.subscripts), read.position)
        subscripts = list(read.subscripts)
        needed = guard if guards.is_recurrent(read) else TRUE
        doubtful = guards.doubtful_dimensions(read)
        for d, subscript in enumerate(read.subscripts):
            if guards.is_provable(subscript):
                needed = guard if d in doubtful else needed
            elif d in doubtful or has_checks(subscript):
                check = Check(self.source, self.versions.positions[read.tensor], d, shape[d])
                if guard is TRUE and not guards.data.isdisjoint(indices_of(subscript)):
                    self.reaches.append(RaggedAccess(subscript, sizes[d], check))
                    if is_checked_at_ends(self.statement, subscript):
                        continue
                subscripts[d] = Checked(DType.INT64, subscript, guard, check, formula(sizes[d]))
        return tuple(subscripts[d] for d in tensor.layout), FALSE if 0 in shape else needed


def _is_long(scatter: Stage, target: Load) -> bool:
    """Whether an element may take so many terms that accumulating in a float64 copy of the target is worth its cost."""
    points, outputs = (
        greatest(product(each.usual or each.size for each in part)) for part in (scatter.indices.values(), scatter.axes)
    )
    usual = points // max(least(product(target.buffer.sizes)), 1)
    most = usual if all(map(is_affine, target.subscripts)) else points // outputs
    return most > _ALWAYS_LONG or (most > _LONG and usual >= _TERMS_THAT_PAY_FOR_A_COPY)


def _ordered(loops: tuple[Axis, ...], value: Expr) -> tuple[Axis, ...]:
    """The loops in the order in which the largest operand lies in memory. A frozen one can be packed in any order."""
    operands = [each for each in loads_in(value) if any(loop.name in indices_of(each) for loop in loops)]
    if not operands or any(loop.bounds for loop in loops):
        return loops
    largest = max(operands, key=lambda each: (not each.buffer.is_frozen, each.buffer.bytes))
    return tuple(sorted(loops, key=lambda loop: -abs(stride_along(largest.offset, loop.name) or math.inf)))
