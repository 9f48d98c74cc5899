"""Reads and writes vectors in the cheapest way that an access's strides allow, touching no element outside it.

stride along the lanes      read                                write
0                           one scalar
1                           one vector, masked at an edge       one vector, or its leading lanes
-1, 2                       one or two vectors, shuffled
±1 along the tile's rows    short rows, transposed in registers the same
a fraction, as of k / 2     fewer elements, shuffled            lane by lane
checked subscripts          gathered                            lane by lane
any other                   lane by lane                        lane by lane

At an edge that only a call's sizes decide, the mask is computed, and single lanes past it read the last one inside.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Cast, Expr
from polyevo.dsl.sizes.extents import greatest
from polyevo.dsl.sizes.linear import Linear, linear
from polyevo.polyhedral.cpu.emit.frame import FAULT, GroupFrame
from polyevo.polyhedral.cpu.emit.operations import Operations
from polyevo.polyhedral.cpu.emit.points import VectorPoint
from polyevo.polyhedral.cpu.machine import LINE_BYTES, block_size
from polyevo.polyhedral.cpu.plan.accesses import is_guarded_by_point, repeats_along
from polyevo.polyhedral.emit.loops import Local, Offset, Prefetch, Type, Value, Write, literal, stored_type
from polyevo.polyhedral.generated import number_of
from polyevo.polyhedral.ir.nodes import FALSE, TRUE, Buffer, Checked, Load, Role, indices_of, stride_along
from polyevo.polyhedral.ir.word_nodes import parts_of, stride_of


class _Evaluating(Protocol):
    """Addresses and guards are values, which may themselves read memory."""

    def value(self, node: Expr, point: VectorPoint) -> Value: ...

    def offset(self, form: Linear[Expr], point: VectorPoint) -> Offset: ...

    def lane(self, point: VectorPoint, lane: int) -> VectorPoint: ...


class VectorMemory:
    def __init__(self, evaluator: _Evaluating, ops: Operations, frame: GroupFrame, written: frozenset[Buffer]) -> None:
        self.evaluator, self.ops, self.builder, self.frame = evaluator, ops, ops.builder, frame
        self.written = written  # by the stage at hand, so reads of these stay where they are

    def read(self, access: Load, point: VectorPoint) -> Value:
        stored = self._read_stored(access, point)
        return self.ops.cast(DType.BOOL, DType.UINT8, stored) if access.dtype is DType.BOOL else stored

    def _read_stored(self, access: Load, point: VectorPoint) -> Value:
        if point.axis not in indices_of(access):
            return self._load(access, self._offset(access, point), 1, 1, self._guard(access, point))
        stride = self._stride(access, point.axis)
        if stride == 1:
            is_padded, guard = access.buffer.role is Role.PACK, self._guard(access, point)
            if point.last is not None and not is_padded:
                guard = self.ops.apply("and", DType.BOOL, guard, self.inside(point)) if guard else self.inside(point)
            active = point.lanes if is_padded else point.active
            vector = self._load(access, self._offset(access, point), point.lanes, active, guard)
            is_shared = point.row and point.row.count > 1 and point.row.axis not in indices_of(access)
            # A C compiler may load a shared operand again at each use, and the tile becomes bound by loads.
            return self.builder.define("in_register", vector.type, vector) if is_shared else vector
        if stride in (-1, 2) and point.last is None:
            return self._read_shuffled(access, point, stride)
        if self.is_transposed(access, point):
            return self.read_transposed(access, point)
        if at_once := self._read_repeated(access, point) or self._read_gathered(access, point):
            return at_once
        return self.ops.vector(
            [self._read_stored(access, self.evaluator.lane(point, lane)) for lane in range(point.active)], point.lanes
        )

    def _stride(self, access: Load, axis: str | None) -> int | None:
        return stride_of(access, axis, self.frame.offset(access))

    def _read_repeated(self, access: Load, point: VectorPoint) -> Value | None:
        """Where it is known how the first lane is aligned, so that the others' elements are at constant distances."""
        if not repeats_along(access, point.axis) or point.axis in indices_of(access.guard) or not point.is_whole:
            return None
        first, guard = self._offset(access, point), self._guard(access, point)
        gaps = [self._offset(access, self.evaluator.lane(point, lane)) - first for lane in range(point.lanes)]
        span = gaps[-1].constant + 1
        if any(gap.terms for gap in gaps) or span.bit_count() > 1 or parts_of(access) > 1:
            return None
        elements = self._load(access, first, span, span, guard)
        if span == 1:
            return elements
        copies = self.ops.concatenate([elements] * (point.lanes // span))
        return self.ops.shuffle(copies, copies, [gap.constant for gap in gaps])

    def _read_gathered(self, access: Load, point: VectorPoint) -> Value | None:
        """For 32-bit elements at 32-bit subscripts, which are then checked a vector at a time."""
        offset = self.frame.offset(access)
        match [term for term in offset.terms if point.axis in indices_of(term[0])]:
            case [(Checked(subscript=Cast(operand=source), guard=guard, check=check, size=size) as atom, 1)]:
                is_plain = guard is TRUE and access.guard is TRUE and greatest(size) < 2**31
                is_32_bits = source.dtype is DType.INT32 and access.buffer.dtype.itemsize == 4
                if not is_plain or not is_32_bits or point.lanes < 4:
                    return None
            case _:
                return None
        start = self.evaluator.offset(offset - Linear.of(atom), point)
        pointer = self.builder.pointer(self.frame.pointers[access.buffer], start)
        checking = self.evaluator.offset(linear(size), point), FAULT, number_of(check, self.frame.checks)
        type_, here = pointer[0].type.with_lanes(point.lanes), access.buffer in self.written
        if (
            point.is_whole
            and isinstance(source, Load)
            and source.guard is TRUE
            and source.buffer not in self.written
            and stride_along(self.frame.offset(source), point.axis) == 1
        ):
            subscripts = self.builder.pointer(self.frame.pointers[source.buffer], self._offset(source, point))
            return self.builder.load("gather_at", type_, *pointer, *subscripts, *checking, here=here)
        mask = self.ops.as_wide_as(self.inside(point), DType.INT32)
        return self.builder.load(
            "gather", type_, *pointer, self.evaluator.value(source, point), mask, *checking, here=here
        )

    def inside(self, point: VectorPoint) -> Value:
        """The mask of the lanes that lie inside the axis."""
        if point.last is None:
            return self.ops.first_lanes(point.active, point.lanes)
        steps = self.ops.vector([literal(self.ops.mask, lane) for lane in range(point.lanes)], point.lanes)
        return self.ops.apply("lt", self.ops.mask, steps, self.ops.convert(self.ops.mask, self._count_inside(point)))

    def _count_inside(self, point: VectorPoint) -> Value:
        """From the first lane to a run-time edge. That may be more than the lanes, or less than none."""
        assert point.axis and point.last is not None
        return self.builder.index(point.last - point.indices[point.axis] + 1)

    def _only_inside(self, point: VectorPoint, lane: int) -> AbstractContextManager[None]:
        if point.last is None:
            return nullcontext()
        return self.builder.when(
            self.ops.apply("gt", DType.INT64, self._count_inside(point), literal(DType.INT64, lane))
        )

    def _offset(self, access: Load, point: VectorPoint) -> Offset:
        return self.evaluator.offset(self.frame.offset(access), point)

    def _guard(self, access: Load, point: VectorPoint) -> Value | None:
        return None if access.guard is TRUE else self.evaluator.value(access.guard, point)

    def _load(self, access: Load, offset: Offset, lanes: int, active: int, guard: Value | None = None) -> Local:
        return self.load(access.buffer, offset, lanes, active, guard, dtype=stored_type(access.dtype))

    def load(
        self,
        buffer: Buffer,
        offset: Offset,
        lanes: int,
        active: int,
        guard: Value | None = None,
        *,
        dtype: DType | None = None,
    ) -> Local:
        """With a `dtype` that is wider than the buffer's, each lane takes several elements."""
        pointer, constant = self.builder.pointer(self.frame.pointers[buffer], offset)
        type_, here = Type(dtype or pointer.type.dtype, lanes), buffer in self.written
        if active < lanes:
            edge = self.ops.first_lanes(active, lanes)
            guard = edge if guard is None else self.ops.apply("and", DType.BOOL, guard, edge)
        if guard is None:
            return self.builder.load("load", type_, pointer, constant, here=here)
        if guard.type.lanes == 1:
            return self.builder.load("load_if", type_, pointer, constant, guard, here=here)
        return self.builder.load(
            "load_masked", type_, pointer, constant, self.ops.as_wide_as(guard, type_.dtype), here=here
        )

    def _read_shuffled(self, access: Load, point: VectorPoint, stride: int) -> Value:
        lanes, active, guard = point.lanes, point.active, self._guard(access, point)
        span = abs(stride) * (active - 1) + 1
        first = 0 if stride > 0 else span - 1  # the first lane's element, within the span
        lowest = self._offset(access, point) + -first * parts_of(access)
        elements = [first + stride * min(lane, active - 1) for lane in range(lanes)]

        def load_from(start: int) -> Value:
            mask = guard
            if guard and guard.type.lanes > 1:  # each element takes the guard of the lane that it goes to
                owners = [elements.index(each) if each in elements else lanes for each in range(start, start + lanes)]
                mask = self.ops.shuffle(guard, self.ops.splat(self.ops.constant(DType.BOOL, False), lanes), owners)
            return self._load(access, lowest + start * parts_of(access), lanes, min(span, lanes), mask)

        second = max(span - lanes, 0)  # that vector ends where the span does
        picks = [each if each < lanes else lanes + each - second for each in elements]
        return self.ops.shuffle(load_from(0), load_from(second), picks)

    def is_transposed(self, access: Load, point: VectorPoint) -> bool:
        """Whether the access is contiguous along the tile's rows instead of its lanes."""
        row, size = point.row, block_size(access.dtype)
        if not row or row.is_ragged or min(row.count, point.lanes) < size or is_guarded_by_point(access):
            return False
        return self._stride(access, row.axis) in (1, -1) and self._stride(access, point.axis) not in (0, 1, None)

    def _runs_down(self, access: Load, point: VectorPoint) -> bool:
        return point.row is not None and self._stride(access, point.row.axis) == -1

    def _block(self, access: Load, point: VectorPoint) -> tuple[int, list[Offset]]:
        """The point's place in memory within its block of rows, and where that block starts for each lane.

        The last block overlaps the one before it rather than pass the edge.
        """
        assert point.row
        size = block_size(access.dtype)
        place = point.row.position - min(point.row.position // size * size, point.row.count - size)
        place = size - 1 - place if self._runs_down(access, point) else place
        lanes = (self.evaluator.lane(point, min(lane, point.active - 1)) for lane in range(point.lanes))
        return place, [self._offset(access, lane) + -place * parts_of(access) for lane in lanes]

    def read_transposed(
        self, access: Load, point: VectorPoint, widen: Callable[[Value], Value] = lambda value: value
    ) -> Value:
        """Narrow elements are widened first, since the instructions that shuffle 32-bit lanes suit the blocks."""
        size = block_size(access.dtype)
        place, starts = self._block(access, point)
        runs = [self._load(access, start, size, size, self._guard(access, point.first)) for start in starts]
        return self.ops.transpose_blocks([widen(self.ops.concatenate(runs[row::size])) for row in range(size)])[place]

    def prefetch(self, access: Load, point: VectorPoint, *, is_alone: bool) -> None:
        """Of a row's vectors in one cache line, only the first asks for it."""
        pointer, constant = self.builder.pointer(self.frame.pointers[access.buffer], self._offset(access, point))
        size = access.dtype.itemsize
        taken = point.lanes * size // (repeats_along(access, point.axis) or 1)
        if is_alone or constant * size % LINE_BYTES < taken:
            self.builder.emit(Prefetch(pointer, constant))

    def prefetch_line(self, access: Load, point: VectorPoint) -> None:
        self.builder.emit(
            Prefetch(*self.builder.pointer(self.frame.pointers[access.buffer], self._offset(access, point)))
        )

    def write(self, target: Load, point: VectorPoint, column: Sequence[Value]) -> None:
        """`column` holds the values of the tile's rows so far, this point's last."""
        if target.guard is FALSE:  # an empty target: only the subscripts' checks remain
            for lane in range(point.active):
                self._offset(target, self.evaluator.lane(point, lane))
        elif self.is_transposed(target, point):
            self._write_transposed(target, point, column)
        elif point.axis is None or stride_along(self.frame.offset(target), point.axis) == 1:
            inside = point.active if point.last is None else self._count_inside(point)
            active = point.lanes if target.buffer.role is Role.PACK else inside
            self.store(target.buffer, self._offset(target, point), self._stored(target, column[-1], point), active)
        else:
            vector = self._stored(target, column[-1], point)
            for lane in range(point.active):
                offset = self._offset(target, self.evaluator.lane(point, lane))
                with self._only_inside(point, lane):
                    self.store(target.buffer, offset, self.ops.lane(vector, lane), 1)

    def _stored(self, target: Load, value: Value, point: VectorPoint) -> Value:
        if target.dtype is DType.BOOL:
            value = self.ops.cast(DType.UINT8, DType.BOOL, value)
        return self.ops.splat(value, point.lanes)

    def store(self, buffer: Buffer, offset: Offset, value: Value, active: int | Value) -> None:
        self.builder.emit(Write(*self.builder.pointer(self.frame.pointers[buffer], offset), value, active))

    def _write_transposed(self, target: Load, point: VectorPoint, column: Sequence[Value]) -> None:
        size = block_size(target.dtype)
        place, starts = self._block(target, point)
        if place == (0 if (runs_down := self._runs_down(target, point)) else size - 1):
            rows = column[-size:][:: -1 if runs_down else 1]
            vectors = self.ops.transpose_blocks([self._stored(target, value, point) for value in rows])
            for lane in range(point.active):
                run = self.ops.part(vectors[lane % size], lane - lane % size, size)
                with self._only_inside(point, lane):
                    self.store(target.buffer, starts[lane], run, size)
