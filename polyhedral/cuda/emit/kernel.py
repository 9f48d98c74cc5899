"""One kernel's loop IR, which the race proof and the printer both read."""

from collections.abc import Mapping
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Step
from polyevo.dsl.sizes.extents import Size, formula, product, size_of, tiles_in, total
from polyevo.dsl.sizes.linear import integer
from polyevo.polyhedral.cuda import machine
from polyevo.polyhedral.cuda.emit.integers import KnownRange
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan
from polyevo.polyhedral.emit.loops import Instruction, Local


@dataclass(frozen=True, eq=False)
class KernelCode:
    plan: KernelPlan
    grid: tuple[Size, ...]  # the radices of a block's number
    most_blocks: int
    body: list[Instruction]
    ranges: Mapping[Local, KnownRange]  # of its indices
    is_taken: Size = 1  # or 0, at the sizes that another version of it serves
    wave: Step | None = None  # numbers its launches, where it may have more blocks than a grid holds

    @property
    def waves(self) -> Size:
        return tiles_in(product(self.grid), machine.MOST_BLOCKS)

    @property
    def blocks(self) -> Size:
        """Of one launch."""
        blocks = product(self.grid)
        if self.wave:
            left = formula(total([blocks, product([self.wave, -machine.MOST_BLOCKS])]))
            blocks = size_of(Apply(DType.INT64, "min", (left, integer(machine.MOST_BLOCKS))))
        return product([blocks, self.is_taken])
