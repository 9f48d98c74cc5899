"""Keeps a long float sum accurate, however the options lay it out.

An accumulator's error grows with the terms that it takes in a row: a million tenths lose 1% in float32. So it takes a
short chain of them, and then settles into a total:

    for each chain:
        for each term of the chain: running += term
        total, running = settled(total, running)

After many chains the total would drift in its turn. There the running sum keeps what the total's rounding lost.
"""

import math
from dataclasses import dataclass

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr
from polyevo.polyhedral.ir.nodes import Result, constant
from polyevo.polyhedral.ir.operands import operands
from polyevo.polyhedral.ir.stages import Stage

_CHAIN = 64  # terms
_PRODUCT_CHAIN = 256  # where operands are reused, arithmetic is the limit; BLAS libraries' chains are as long
_LONGEST_PLAIN_PRODUCT, _LONGEST_CROWDED_PRODUCT = 1024, 8192
_MOST_PLAIN_SETTLEMENTS = 32


@dataclass(frozen=True)
class Cascade:
    chain: int  # the most terms between two settlements
    is_compensated: bool

    def settled(self, dtype: DType) -> tuple[Expr, Expr]:
        """The next total and running sum, from `settling_values`."""
        total, running = settling_values(dtype)
        grown, zero = Apply(dtype, "add", (total, running)), constant(dtype, 0)
        if not self.is_compensated:
            return grown, zero
        lost = Apply(dtype, "sub", (running, Apply(dtype, "sub", (grown, total))))
        is_finite = Apply(DType.BOOL, "lt", (Apply(dtype, "fabs", (lost,)), constant(dtype, math.inf)))
        return grown, Apply(dtype, "select", (is_finite, lost, zero))


def settling_values(dtype: DType) -> tuple[Expr, Expr]:
    """The nodes that stand for the total and the running sum."""
    return Result(dtype, 0), Result(dtype, 1)


def cascade_for(stage: Stage, terms: int, *, blocks: int = 1, is_crowded: bool = False) -> Cascade | None:
    """For accumulators that take this many terms, in `blocks` that each end a chain. None if they are short enough.

    A tile `is_crowded` if its totals would take the registers that its speed depends on.
    """
    chain, longest = _CHAIN, 2 * _CHAIN
    if len(operands(stage)) > 1:
        chain, longest = _PRODUCT_CHAIN, _LONGEST_CROWDED_PRODUCT if is_crowded else _LONGEST_PLAIN_PRODUCT
    if terms <= longest or not any(fold.is_float_sum for fold in stage.folds):
        return None
    return Cascade(chain, max(terms // chain, blocks) > _MOST_PLAIN_SETTLEMENTS)
