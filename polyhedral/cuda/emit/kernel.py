"""One kernel's loop IR, which the race proof and the printer both read."""

from collections.abc import Mapping
from dataclasses import dataclass

from polyevo.dsl.sizes.extents import Size
from polyevo.polyhedral.cuda.emit.integers import KnownRange
from polyevo.polyhedral.cuda.plan.mapping import KernelPlan
from polyevo.polyhedral.emit.loops import Instruction, Local


@dataclass(frozen=True, eq=False)
class KernelCode:
    plan: KernelPlan
    grid: tuple[Size, ...]  # the radices of a block's number
    body: list[Instruction]
    ranges: Mapping[Local, KnownRange]  # of its indices
