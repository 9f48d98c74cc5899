"""Combines the partial results of a block's threads in a fixed order: within a warp by shuffles, then across warps."""

from collections.abc import Sequence

from polyevo.polyhedral.cuda.emit.integers import ZERO, number
from polyevo.polyhedral.cuda.emit.values import Evaluator
from polyevo.polyhedral.cuda.machine import WARP
from polyevo.polyhedral.cuda.plan.mapping import StageMapping
from polyevo.polyhedral.emit.loops import Array, Element, Local, Offset


class Partials:
    """`digits` are those of the thread's number."""

    def __init__(
        self, evaluator: Evaluator, mapping: StageMapping, digits: Sequence[Offset], sums: list[Array]
    ) -> None:
        self.evaluator, self.frame, self.integers = evaluator, evaluator.frame, evaluator.integers
        self.mapping, self.sums = mapping, sums
        self.distances: list[int] = []
        self.within_warp: list[Offset] = []
        self.warp = self.owner = ZERO
        below = warps = owners = 1
        for (name, radix), digit in zip(mapping.digits, digits, strict=True):
            if not mapping.stage.is_loop(name):
                self.owner, owners = self.owner + digit * owners, owners * radix
            elif below < WARP:
                self.distances += [below << bit for bit in range(radix.bit_length() - 1)]
                self.within_warp.append(digit)
            else:
                self.warp, warps = self.warp + digit * warps, warps * radix
            below *= radix
        described = [(f"{each.name}_parts", each.dtype, mapping.partials_shape) for each in sums]
        self.parts = self.frame.scratch(described) if warps > 1 else []

    def combine_within_warps(self, is_working: list[Local]) -> None:
        """Leaves each warp's results in shared memory, if there are several."""
        evaluator, integers, cells = self.evaluator, self.integers, self.mapping.cells
        with integers.counter("cell", cells) as cell:
            for fold, array in zip(self.mapping.stage.folds, self.sums, strict=True):
                total = evaluator.current(Element(array, (cell,)), fold.term.dtype)
                for distance in self.distances:
                    other = self.frame.builder.define("shuffle", total.type, total, distance)
                    total = evaluator.fold(fold.op, total, other)
                evaluator.assign(Element(array, (cell,)), total)
        if not self.parts:
            return
        is_first = [test for digit in self.within_warp for test in integers.less(digit, number(1))]
        with self.frame.when(is_working + is_first), integers.counter("cell", cells) as cell:
            for array, parts in zip(self.sums, self.parts, strict=True):
                total = evaluator.current(Element(array, (cell,)), array.dtype)
                evaluator.assign(Element(parts, (self.warp, cell, self.owner)), total)

    def combine_across_warps(self) -> None:
        evaluator, integers = self.evaluator, self.integers
        if not self.parts:
            return
        with integers.counter("cell", self.mapping.cells) as cell:
            for fold, array, parts in zip(self.mapping.stage.folds, self.sums, self.parts, strict=True):
                own, dtype = Element(array, (cell,)), fold.term.dtype
                evaluator.assign(own, evaluator.current(Element(parts, (ZERO, cell, self.owner)), dtype))
                with integers.counter("warp", self.mapping.sharing_warps - 1, unroll=8) as earlier:
                    part = evaluator.current(Element(parts, (earlier + 1, cell, self.owner)), dtype)
                    evaluator.assign(own, evaluator.fold(fold.op, evaluator.current(own, dtype), part))
