"""Cuts one long recurrence into blocks that run side by side, where its steps compose.

    for t: Y[t] = A[t] * Y[t - 1] + X[t]      =>      the first few steps, as written
                                                      for block: its Gain, and its Local result from 0
                                                      for block, in order: Carry = Gain * Carry before + Local
                                                      for block: its steps as written, from its Carry
                                                      the last steps, as written

The steps compose if the right side is linear in the last few elements, or is the `min` or `max` of the last and others.
A block whose carry or end is not finite is where the last steps begin, so the new order makes no overflow or NaN.
So is one whose gain underflows where its values do not.
"""

import math

from polyevo.dsl.sizes.extents import greatest
from polyevo.polyhedral.genes import Choices, GeneKind, nearest
from polyevo.polyhedral.ir.stages import Stage, Stages
from polyevo.polyhedral.recurrences.blocks import HEAD, HigherOrderBlocks, ScanBlocks
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.compositions import composition_of
from polyevo.polyhedral.recurrences.hosting import Host

SCAN = GeneKind("scan", is_ordered=True, is_structural=True, follows_sizes=True)

# Whole cache lines, in numbers that spread the lanes of a vector over the sets of the cache.
_LENGTHS = (16, 48, 144, 400, 1168, 4240)
_SHORTEST_WORTH_BLOCKS = 1024  # steps


def block_lengths(stage: Stage) -> tuple[int, ...]:
    """1 stands for the recurrence as written."""
    if not (composition := composition_of(stage)):
        return (1,)
    room = greatest(composition.time.size) - HEAD - composition.after
    return 1, *(length for length in _LENGTHS if length <= room)


def scan_in_blocks(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth, host: Host) -> Stages | None:
    allowed, composition = block_lengths(recurrence), composition_of(recurrence)
    length = choices.pick(SCAN.of(recurrence), allowed, lambda: nearest(_wanted_length(recurrence, breadth), allowed))
    if not composition or length == 1:
        return None
    position = stages.index(recurrence)
    blocks = HigherOrderBlocks if composition.earlier else ScanBlocks
    return *stages[:position], *blocks(recurrence, composition, length, host).stages(), *stages[position + 1 :]


def _wanted_length(stage: Stage, breadth: Breadth) -> int:
    """The blocks do about twice the work. The steps that stay in order are about one block's, and one for each."""
    rows = math.prod(axis.extent for axis in stage.parallel_axes)
    steps = stage.points // rows
    if rows >= breadth.points or steps < _SHORTEST_WORTH_BLOCKS:
        return 1
    return math.isqrt(steps)
