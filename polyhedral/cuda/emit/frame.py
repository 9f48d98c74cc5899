"""What all the code of one kernel can refer to: its thread, its memory, and the counters of the loops around it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Expr
from polyevo.polyhedral.cuda.emit.integers import TRUTH, ZERO, Integers, KnownRange, number
from polyevo.polyhedral.cuda.homes import array_bytes
from polyevo.polyhedral.cuda.machine import LINE_BYTES, round_up
from polyevo.polyhedral.cuda.plan.alignment import Multiples
from polyevo.polyhedral.cuda.schedule import KernelLayout
from polyevo.polyhedral.emit.builder import Builder
from polyevo.polyhedral.emit.loops import Array, Effect, Element, Local, Offset, Operand, Value, stored_type
from polyevo.polyhedral.generated import Check


class Frame:
    def __init__(self, layout: KernelLayout, multiples: Multiples, checks: list[Check]) -> None:
        self.plan, self.homes, self.multiples, self.checks = layout.plan, layout.homes, multiples, checks
        self.builder = Builder()
        self.integers = Integers(self.builder)
        self.thread = self.integers.define("thread", KnownRange(0, self.plan.threads - 1))
        self.counters: dict[str, Offset] = {}  # isl's iterators, and the counters of the leaf at hand
        self.worked_out: dict[Expr, Offset] = {}  # the step and the length of a joint's loop, which no launch gives
        self.turn = ZERO  # of that loop: the one that the leaf at hand works for

    def emit(self, op: str, *operands: Operand) -> None:
        self.builder.emit(Effect(op, operands))

    def declare(self, array: Array) -> Array:
        self.emit("declare", Element(array, ()))
        return array

    def scratch(self, arrays: Sequence[tuple[str, DType, tuple[int, ...]]]) -> list[Array]:
        """Shared memory for a stage's own use, in the place of whatever was there."""
        placed, start = [], 0
        for name, dtype, shape in arrays:
            placed.append(Array(name, stored_type(dtype), shape, "shared", start))
            start += round_up(array_bytes(placed[-1]), LINE_BYTES)
        assert start <= self.plan.scratch_bytes
        return placed

    def threads(self, radices: Sequence[int]) -> tuple[list[Offset], list[Local]]:
        """The digits of this thread's number, and the test that it is not one of those left over."""
        assert math.prod(radices) <= self.plan.threads
        *digits, rest = self.integers.digits(self.thread, list(map(number, radices)))
        return digits, self.integers.less(rest, number(1))

    def all_of(self, conditions: Sequence[Value]) -> Value:
        return reduce(lambda left, right: self.builder.define("and", TRUTH, left, right), conditions)

    @contextmanager
    def when(self, conditions: Sequence[Local]) -> Iterator[None]:
        with self.builder.when(self.all_of(conditions)) if conditions else nullcontext():
            yield
