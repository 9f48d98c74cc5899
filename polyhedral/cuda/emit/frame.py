"""What all the code of one kernel can refer to: its thread and block, its memory, and the barriers so far."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.polyhedral.cuda.emit.integers import TRUTH, Integers, Range, number
from polyevo.polyhedral.cuda.emit.storage import Storage, array_bytes
from polyevo.polyhedral.cuda.machine import LINE_BYTES, round_up
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.emit.loops import Array, Effect, Element, Offset, Operand, Variable, stored_type
from polyevo.polyhedral.generated import Check
from polyevo.polyhedral.ir.nodes import Buffer
from polyevo.polyhedral.ir.stages import Stage


class Frame:
    def __init__(self, plan: KernelPlan, storage: Storage, checks: list[Check]) -> None:
        self.plan, self.storage, self.checks = plan, storage, checks
        self.builder = Builder()
        self.integers = Integers(self.builder)
        self.thread = self.integers.define("thread", Range(0, plan.threads - 1))
        block = self.integers.define("block", Range(0, plan.blocks - 1))
        digits = self.integers.digits(block, plan.grid[::-1])[:-1][::-1]
        self.block_starts = [digit * tile for digit, tile in zip(digits, plan.block_tiles, strict=True)]
        self.is_scratch_busy = False  # whether some thread may still be using the stages' shared memory
        self._read: set[Buffer] = set()  # by earlier stages, since the last barrier
        self._written: set[Buffer] = set()

    def emit(self, op: str, *operands: Operand) -> None:
        self.builder.emit(Effect(op, operands))

    def declare(self, array: Array) -> Array:
        self.emit("declare", Element(array, ()))
        return array

    def barrier(self) -> None:
        self.emit("barrier")
        self._read.clear()
        self._written.clear()
        self.is_scratch_busy = False

    @contextmanager
    def in_turn(self, stage: Stage) -> Iterator[None]:
        """Waits for the block's other threads, if the stage's memory is that of an earlier one."""
        reads, writes = (
            {each for each in buffers if self.storage.placements[each].array.space != "register"}
            for buffers in (stage.reads, stage.writes)
        )
        if self._written & (reads | writes) or self._read & writes:
            self.barrier()
        with self.builder.fence():
            yield
        self._read |= reads
        self._written |= writes

    def scratch(self, arrays: Sequence[tuple[str, DType, tuple[int, ...]]]) -> list[Array]:
        """Shared memory for a stage's own use, in the place of whatever was there."""
        if self.is_scratch_busy:
            self.barrier()
        placed, start = [], 0
        for name, dtype, shape in arrays:
            placed.append(Array(name, stored_type(dtype), shape, "shared", start))
            start += round_up(array_bytes(placed[-1]), LINE_BYTES)
        assert start <= self.plan.scratch_bytes
        return placed

    def threads(self, radices: Sequence[int]) -> tuple[list[Offset], list[Variable]]:
        """The digits of this thread's number, and the test that it is not one of those left over."""
        assert math.prod(radices) <= self.plan.threads
        *digits, rest = self.integers.digits(self.thread, radices)
        return digits, self.integers.less(rest, number(1))

    def all_of(self, conditions: Sequence[Variable]) -> Variable:
        return reduce(lambda left, right: self.builder.define("and", TRUTH, left, right), conditions)

    @contextmanager
    def when(self, conditions: Sequence[Variable]) -> Iterator[None]:
        with self.builder.when(self.all_of(conditions)) if conditions else nullcontext():
            yield
