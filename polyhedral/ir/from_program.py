"""Turns a sized program into stages.

Each statement that replaces a whole tensor writes a buffer of its own, so that most buffers have one writer and the
later passes are free to move reads. Resets, initial zeros and run-time checks become explicit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, Read
from polyevo.dsl.sized import Range, SizedProgram, Statement, Tensor, identity
from polyevo.dsl.sizes.extents import formula, greatest, least, product, size_of
from polyevo.dsl.sizes.linear import Intervals, expression, index, integer, is_affine, is_size, linear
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
from polyevo.polyhedral.ir.stages import Axis, Fold, Stage, Stages, Store, without_dead_stores

# Terms for one element of a scatter's target.
_LONG, _ALWAYS_LONG = 256, 1 << 16
_TERMS_THAT_PAY_FOR_A_COPY = 16


def argument_name(position: int) -> str:
    """The buffer of the kernel's argument at this position: inputs come first, then outputs."""
    return f"t{position}"


def make_stages(program: SizedProgram) -> Stages:
    staging = _Staging(program)
    for number, statement in enumerate(program.statements):
        staging.add(number, statement)
    return without_dead_stores(staging.finish())


class _Staging:
    def __init__(self, program: SizedProgram) -> None:
        self.program = program
        self.positions = {name: position for position, name in enumerate(program.tensors)}
        self.stages: list[Stage] = []
        self.current: dict[str, Buffer] = {}  # where each tensor's present value lives
        self.number = 0  # of the statement at hand
        self.buffers = 0
        for name, tensor in program.tensors.items():
            argument = argument_name(self.positions[name])
            if name in program.inputs:
                self.current[name] = Buffer(argument, tensor.dtype, (product(sizes_of(tensor)),), Role.INPUT)
            elif tensor.carried:
                self.current[name] = Buffer(argument, tensor.dtype, sizes_of(tensor), Role.OUTPUT)

    def finish(self) -> Stages:
        """Make the last buffer of each output the caller's."""
        outputs = {
            buffer: replace(buffer, name=argument_name(self.positions[name]), role=Role.OUTPUT)
            for name in self.program.outputs
            for buffer in [self.present(self.program.tensors[name])]
        }

        def redirect(node: Expr) -> Expr:
            if isinstance(node, Load) and node.buffer in outputs:
                return load(outputs[node.buffer], node.subscripts, node.guard)
            return node

        return tuple(stage.rewritten(redirect) for stage in self.stages)

    def temporary(self, tensor: Tensor, dtype: DType) -> Buffer:
        self.buffers += 1
        return Buffer(f"t{self.positions[tensor.name]}_{self.buffers}", dtype, sizes_of(tensor), Role.TEMPORARY)

    def renew(self, tensor: Tensor) -> Buffer:
        """A buffer for a value that replaces the whole tensor."""
        if not tensor.carried:
            self.current[tensor.name] = self.temporary(tensor, tensor.dtype)
        return self.current[tensor.name]

    def present(self, tensor: Tensor) -> Buffer:
        if tensor.name not in self.current:
            self.assign(self.renew(tensor), 0)
        return self.current[tensor.name]

    def assign(self, buffer: Buffer, source: Buffer | float) -> None:
        """Set a whole buffer to a number, or to another buffer."""
        if 0 in buffer.shape:
            return
        axes = tuple(Axis(f"i{d}", size) for d, size in enumerate(buffer.sizes) if size != 1)
        element = tuple(index(f"i{d}") if size != 1 else integer(0) for d, size in enumerate(buffer.sizes))
        value = load(source, element) if isinstance(source, Buffer) else constant(buffer.dtype.computed, source)
        store = Store(load(buffer, element), cast(buffer.dtype, value))
        self.stages.append(Stage(f"s{self.number}f{len(self.stages)}", axes, (store,)))

    def add(self, number: int, written: Statement) -> None:
        self.number = number
        tensor = self.program.tensors[written.target]
        start = identity(written.reduction, tensor.dtype) if written.reduction and written.reset else None
        statement = positional(written)
        if statement is None:
            if start is not None:
                self.assign(self.renew(tensor), start)
            return
        guards: Guards = Guards(self.program, statement, lambda read, guard: self.lower_read(read, guard, guards))
        value = guards.rebuild(statement.value)
        # The subscripts are lowered before the target's buffer is known.
        place = self.place(guards.target.with_operands(tuple(map(guards.rebuild, statement.subscripts))), TRUE, guards)
        axes, loops = _split_ranges(statement, place[0], guards.intervals)
        nest = Stage(f"s{number}", axes, (), _ordered(loops, value))
        covers = nest.covers(load(Buffer("", tensor.dtype, sizes_of(tensor), Role.TEMPORARY), *place))
        is_scatter = any(loop.name in indices_of(each) for loop in loops for each in place[0]) or bool(
            loops and guards.doubtful_dimensions(guards.target)
        )
        if start is not None and (is_scatter or not covers):
            self.assign(self.renew(tensor), start)
            start = None
        if is_scatter:
            self.add_scatter(nest, statement, tensor, place, value)
            return
        if statement.is_recurrence:
            self.add_recurrence(nest, Store(load(self.present(tensor), *place), cast(tensor.dtype, value)), covers)
            return
        if statement.reduction:
            dtype = value.dtype
            old = constant(dtype, start) if start is not None else cast(dtype, load(self.present(tensor), *place))
            if loops:
                fold = Fold(statement.reduction, old, value, owns_term=isinstance(value, Apply))
                nest, value = replace(nest, folds=(fold,)), Result(dtype, 0)
            else:
                value = Apply(dtype, statement.reduction, (old, value))
        target = load(self.renew(tensor) if covers else self.present(tensor), *place)
        self.stages.append(replace(nest, stores=(Store(target, cast(tensor.dtype, value)),)))

    def add_recurrence(self, nest: Stage, store: Store, covers: bool) -> None:
        """Its axes are not yet in an order in which it can run: `analysis/recurrences.py` finds one."""
        if covers:
            self.stages = [stage for stage in self.stages if store.target.buffer not in stage.writes]
        self.stages.append(replace(nest, stores=(store,), is_recurrence=True))

    def add_scatter(
        self, nest: Stage, statement: Statement, tensor: Tensor, place: tuple[tuple[Expr, ...], Expr], value: Expr
    ) -> None:
        buffer = narrow = self.present(tensor)
        if statement.reduction == "add" and value.dtype is DType.FLOAT32 and _is_long(nest, load(buffer, *place)):
            value = cast(DType.FLOAT64, value)
        if value.dtype is not tensor.dtype:  # as for 16-bit floats, which accumulate in float32
            buffer = self.temporary(tensor, value.dtype)
            self.assign(buffer, narrow)
        target = load(buffer, *place)
        updated = Apply(value.dtype, statement.reduction, (target, value)) if statement.reduction else value
        self.stages.append(replace(nest, updates=(Store(target, updated),)))
        if buffer is not narrow:
            self.assign(self.renew(tensor), buffer)

    def lower_read(self, read: Read, guard: Expr, guards: Guards) -> Expr:
        tensor = self.program.tensors[read.tensor]
        buffer = self.present(tensor)
        subscripts, guard = self.place(read, guard, guards)
        if buffer.role is Role.INPUT:
            strides = row_major(tuple(sizes_of(tensor)[d] for d in tensor.layout))
            subscripts = (expression(offset_of(tuple(subscripts[d] for d in tensor.layout), strides)),)
        return load(buffer, subscripts, guard)

    def place(self, read: Expr, guard: Expr, guards: Guards) -> tuple[tuple[Expr, ...], Expr]:
        """The subscripts of an access with their checks, and the guard that it still needs."""
        assert isinstance(read, Read)
        tensor = self.program.tensors[read.tensor]
        shape, sizes = tensor.shape, sizes_of(tensor)
        subscripts = list(read.subscripts)
        needed = guard if guards.is_recurrent(read) else TRUE
        doubtful = guards.doubtful_dimensions(read)
        for d, subscript in enumerate(read.subscripts):
            if is_affine(subscript):
                needed = guard if d in doubtful else needed
            elif d in doubtful or has_checks(subscript):
                check = Check(self.number, self.positions[read.tensor], d, shape[d])
                subscripts[d] = Checked(DType.INT64, subscript, guard, check, formula(sizes[d]))
        return tuple(subscripts), FALSE if 0 in shape else needed


def _is_long(scatter: Stage, target: Load) -> bool:
    """Whether an element may take so many terms that accumulating in a float64 copy of the target is worth its cost."""
    points, outputs = (
        greatest(product(each.size for each in part)) for part in (scatter.indices.values(), scatter.axes)
    )
    usual = points // max(least(product(target.buffer.sizes)), 1)
    most = usual if all(map(is_affine, target.subscripts)) else points // outputs
    return most > _ALWAYS_LONG or (most > _LONG and usual >= _TERMS_THAT_PAY_FOR_A_COPY)


def _split_ranges(
    statement: Statement, subscripts: tuple[Expr, ...], intervals: Intervals
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """The indices that select distinct elements of the target, in its order, and the others."""

    def axis(each: Range) -> Axis:
        if is_size(each.low) and is_size(each.high):
            return Axis(each.index, size_of(each.high))
        first, last = intervals.indices[each.index]
        return Axis(each.index, last - first + 1, (each.low, each.high))

    ranges = {each.index: axis(each) for each in statement.ranges}
    parallel = dict.fromkeys(name for name in _lone_indices(subscripts) if not ranges[name].bounds)
    return tuple(ranges[name] for name in parallel), tuple(ranges[name] for name in ranges if name not in parallel)


def _lone_indices(subscripts: tuple[Expr, ...]) -> Iterator[str]:
    for subscript in subscripts:
        match [atom for atom, _ in linear(subscript).terms if not is_size(atom)]:
            case [Index(name=name)]:
                yield name


def _ordered(loops: tuple[Axis, ...], value: Expr) -> tuple[Axis, ...]:
    """The loops in the order in which the largest operand lies in memory."""
    operands = [each for each in loads_in(value) if any(loop.name in indices_of(each) for loop in loops)]
    if not operands or any(loop.bounds for loop in loops):
        return loops
    largest = max(operands, key=lambda each: each.buffer.bytes)
    return tuple(sorted(loops, key=lambda loop: -abs(stride_along(largest.offset, loop.name) or math.inf)))
