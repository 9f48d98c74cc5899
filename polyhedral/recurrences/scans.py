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
from polyevo.polyhedral.ir.nodes import stride_along
from polyevo.polyhedral.ir.stages import Stage, Stages
from polyevo.polyhedral.recurrences.blocks import HEAD, HigherOrderBlocks, ScanBlocks
from polyevo.polyhedral.recurrences.breadth import Breadth
from polyevo.polyhedral.recurrences.compositions import composition_of
from polyevo.polyhedral.recurrences.consumers import gather_readers
from polyevo.polyhedral.recurrences.hosting import Host
from polyevo.polyhedral.recurrences.lags import first_order_axis, stands_alone

SCAN = GeneKind("scan", is_ordered=True, is_structural=True, follows_sizes=True)

# Whole cache lines, in numbers that spread the lanes of a vector over the sets of the cache.
_LENGTHS = (16, 48, 144, 400, 1168, 4240)
_SHORTEST_WORTH_BLOCKS = 1024  # steps
_LONGEST_FOR_A_WARP = 1 << 14  # steps, which take about as long as the launches of a scan in blocks


def block_lengths(stage: Stage) -> tuple[int, ...]:
    """1 stands for the recurrence as written."""
    if not (composition := composition_of(stage)):
        return (1,)
    room = greatest(composition.time.size) - HEAD - composition.after
    return 1, *(length for length in _LENGTHS if length <= room)


def scan_in_blocks(recurrence: Stage, stages: Stages, choices: Choices, breadth: Breadth, host: Host) -> Stages | None:
    allowed, composition = block_lengths(recurrence), composition_of(recurrence)
    length = choices.pick(
        SCAN.of(recurrence), allowed, lambda: nearest(_wanted_length(recurrence, stages, breadth), allowed)
    )
    if not composition or length == 1:
        return None
    position = stages.index(recurrence)
    blocks = HigherOrderBlocks if composition.earlier else ScanBlocks
    return *stages[:position], *blocks(recurrence, composition, length, host).stages(), *stages[position + 1 :]


def _wanted_length(stage: Stage, stages: Stages, breadth: Breadth) -> int:
    """The blocks do about twice the work. The steps that stay in order are about one block's, and one for each."""
    rows = math.prod(axis.extent for axis in stage.parallel_axes)
    steps = stage.points // rows
    if rows >= breadth.points or steps < _SHORTEST_WORTH_BLOCKS:
        return 1
    is_soon_done = steps <= _LONGEST_FOR_A_WARP or rows >= breadth.workers
    return 1 if not breadth.runs_loops_in_lanes and is_soon_done and _suits_a_warp(stage, stages) else math.isqrt(steps)


def _suits_a_warp(stage: Stage, stages: Stages) -> bool:
    """Whether its steps lie along memory and will pass on one state, so that a GPU can scan a row by shuffles."""
    time = first_order_axis(stage)
    if not time or not stands_alone(stage, stages) or stride_along(stage.targets[0].offset, time.name) not in (1, -1):
        return False
    joined = gather_readers(stage, stages, lambda loops: time not in loops, time.name).stage
    return not joined.loops and not joined.has_checks
