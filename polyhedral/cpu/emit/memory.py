"""Reads and writes vectors in the cheapest way that an access's strides allow, touching no element outside it.

stride along the lanes      read                                write
0                           one scalar
1                           one vector, masked at an edge       one vector, or its leading lanes
-1, 2                       one or two vectors, shuffled
1 along the tile's rows     short rows, transposed in registers the same
any other                   lane by lane                        lane by lane
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cpu.emit.points import Point, block_size
from polyevo.polyhedral.cpu.machine import LINE_BYTES
from polyevo.polyhedral.emit.loops import Offset, Prefetch, Value, Variable, Write
from polyevo.polyhedral.ir.nodes import FALSE, TRUE, Buffer, Load, Role, indices_of, stride_along

if TYPE_CHECKING:
    from polyevo.polyhedral.cpu.emit.values import Evaluator


class Memory:
    def __init__(self, evaluator: "Evaluator", written: frozenset[Buffer]) -> None:
        self.evaluator = evaluator
        self.ops = evaluator.ops
        self.builder = evaluator.ops.builder
        self.frame = evaluator.frame
        self.written = written  # by the stage at hand, so reads of these stay where they are

    def read(self, access: Load, point: Point) -> Value:
        stored = self._read_stored(access, point)
        return self.ops.cast(DType.BOOL, DType.UINT8, stored) if access.dtype is DType.BOOL else stored

    def _read_stored(self, access: Load, point: Point) -> Value:
        if point.axis not in indices_of(access):
            return self.load(access.buffer, self._offset(access, point), 1, 1, self._guard(access, point))
        stride = stride_along(self.frame.offset(access), point.axis)
        if stride == 1:
            active = point.lanes if access.buffer.role is Role.PACK else point.active
            vector = self.load(
                access.buffer, self._offset(access, point), point.lanes, active, self._guard(access, point)
            )
            is_shared = point.row and point.row.count > 1 and point.row.axis not in indices_of(access)
            # A C compiler may load a shared operand again at each use, and the tile becomes bound by loads.
            return self.builder.define("in_register", vector.type, vector) if is_shared else vector
        if stride in (-1, 2):
            return self._read_shuffled(access, point, stride)
        if self.is_transposed(access, point):
            return self._read_transposed(access, point)
        return self.ops.vector(
            [self._read_stored(access, point.lane(lane)) for lane in range(point.active)], point.lanes
        )

    def _offset(self, access: Load, point: Point) -> Offset:
        return self.evaluator.offset(self.frame.offset(access), point)

    def _guard(self, access: Load, point: Point) -> Value | None:
        return None if access.guard is TRUE else self.evaluator.value(access.guard, point)

    def load(self, buffer: Buffer, offset: Offset, lanes: int, active: int, guard: Value | None = None) -> Variable:
        pointer, constant = self.builder.pointer(self.frame.pointers[buffer], offset)
        type_, here = pointer.type.with_lanes(lanes), buffer in self.written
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

    def _read_shuffled(self, access: Load, point: Point, stride: int) -> Value:
        lanes, active, guard = point.lanes, point.active, self._guard(access, point)
        span = abs(stride) * (active - 1) + 1
        first = 0 if stride > 0 else span - 1  # the first lane's element, within the span
        lowest = self._offset(access, point) + -first
        elements = [first + stride * min(lane, active - 1) for lane in range(lanes)]

        def load_from(start: int) -> Value:
            mask = guard
            if guard and guard.type.lanes > 1:  # each element takes the guard of the lane that it goes to
                owners = [elements.index(each) if each in elements else lanes for each in range(start, start + lanes)]
                mask = self.ops.shuffle(guard, self.ops.splat(self.ops.constant(DType.BOOL, False), lanes), owners)
            return self.load(access.buffer, lowest + start, lanes, min(span, lanes), mask)

        second = max(span - lanes, 0)  # that vector ends where the span does
        picks = [each if each < lanes else lanes + each - second for each in elements]
        return self.ops.shuffle(load_from(0), load_from(second), picks)

    def is_transposed(self, access: Load, point: Point) -> bool:
        """Whether the access is contiguous along the tile's rows instead of its lanes."""
        offset, size = self.frame.offset(access), block_size(access.dtype)
        if not point.row or min(point.row.count, point.lanes) < size or access.guard is not TRUE:
            return False
        return stride_along(offset, point.row.axis) == 1 and stride_along(offset, point.axis) not in (0, 1, None)

    def _block(self, access: Load, point: Point) -> tuple[int, list[Offset]]:
        """The point's place in its block of rows, and where that block starts for each lane.

        The last block overlaps the one before it rather than pass the edge.
        """
        assert point.row
        size = block_size(access.dtype)
        place = point.row.position - min(point.row.position // size * size, point.row.count - size)
        stride = stride_along(self.frame.offset(access), point.axis) or 0
        first = self._offset(access, point) + -place
        return place, [first + stride * min(lane, point.active - 1) for lane in range(point.lanes)]

    def _read_transposed(self, access: Load, point: Point) -> Value:
        size = block_size(access.dtype)
        place, starts = self._block(access, point)
        runs = [self.load(access.buffer, start, size, size) for start in starts]
        return self.ops.transpose_blocks([self.ops.concatenate(runs[row::size]) for row in range(size)])[place]

    def prefetch(self, access: Load, point: Point) -> None:
        """Of the vectors in one cache line, only the first asks for it."""
        pointer, constant = self.builder.pointer(self.frame.pointers[access.buffer], self._offset(access, point))
        size = access.dtype.itemsize
        if constant * size % LINE_BYTES < point.lanes * size:
            self.builder.emit(Prefetch(pointer, constant))

    def write(self, target: Load, point: Point, column: Sequence[Value]) -> None:
        """`column` holds the values of the tile's rows so far, this point's last."""
        if target.guard is FALSE:  # an empty target: only the subscripts' checks remain
            for lane in range(point.active):
                self._offset(target, point.lane(lane))
        elif self.is_transposed(target, point):
            self._write_transposed(target, point, column)
        elif point.axis is None or stride_along(self.frame.offset(target), point.axis) == 1:
            active = point.lanes if target.buffer.role is Role.PACK else point.active
            self.store(target.buffer, self._offset(target, point), self._stored(target, column[-1], point), active)
        else:
            vector = self._stored(target, column[-1], point)
            for lane in range(point.active):
                self.store(target.buffer, self._offset(target, point.lane(lane)), self.ops.lane(vector, lane), 1)

    def _stored(self, target: Load, value: Value, point: Point) -> Value:
        if target.dtype is DType.BOOL:
            value = self.ops.cast(DType.UINT8, DType.BOOL, value)
        return self.ops.splat(value, point.lanes)

    def store(self, buffer: Buffer, offset: Offset, value: Value, active: int) -> None:
        self.builder.emit(Write(*self.builder.pointer(self.frame.pointers[buffer], offset), value, active))

    def _write_transposed(self, target: Load, point: Point, column: Sequence[Value]) -> None:
        size = block_size(target.dtype)
        place, starts = self._block(target, point)
        if place == size - 1:
            vectors = self.ops.transpose_blocks([self._stored(target, value, point) for value in column[-size:]])
            for lane in range(point.active):
                run = self.ops.part(vectors[lane % size], lane - lane % size, size)
                self.store(target.buffer, starts[lane], run, size)
