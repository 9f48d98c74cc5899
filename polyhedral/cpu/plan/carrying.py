"""Lets the rows of a register tile run along a recurrence. Each row hands its value to the later ones in a register."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from polyevo.dsl.sizes.linear import linear
from polyevo.polyhedral.ir.nodes import Load, fixed_stride_along, loads_in
from polyevo.polyhedral.ir.stages import Stage


@dataclass(frozen=True, eq=False)
class CarriedRows:
    axis: str  # the innermost sequential one
    distances: Mapping[Load, int]  # the reads of earlier rows, and how many rows back each goes


@lru_cache(maxsize=1024)
def carried_rows(stage: Stage) -> CarriedRows | None:
    """None where a read of the target has no constant distance, or feeds an address: those must come from memory."""
    sequential = [axis.name for axis in stage.axes if axis.is_sequential]
    if not sequential:
        return None
    (target,) = stage.targets
    addresses = (part for access in (*stage.loads, target) for part in access.operands)
    if any(each.buffer == target.buffer for each in loads_in(*addresses)):
        return None
    slopes = [fixed_stride_along(linear(subscript), sequential[-1]) for subscript in target.subscripts]
    distances = {}
    for read in (each for each in stage.loads if each.buffer == target.buffer):
        gaps = [linear(own) - linear(other) for own, other in zip(target.subscripts, read.subscripts, strict=True)]
        if any(gap.terms for gap in gaps) or None in slopes:
            return None
        rows = next(gap.constant // slope for gap, slope in zip(gaps, slopes, strict=True) if slope)
        if rows > 0 and [gap.constant for gap in gaps] == [rows * (slope or 0) for slope in slopes]:
            distances[read] = rows
    return CarriedRows(sequential[-1], distances)
