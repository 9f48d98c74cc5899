"""Bounds the values of integer data, which decides the types that can hold them."""

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Cast, Expr
from polyevo.dsl.sizes.linear import Interval, Intervals
from polyevo.polyhedral.ir.stages import Stage


class ValueBounds(Intervals):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage.intervals().indices)

    def fits(self, node: Expr, dtype: DType) -> bool:
        return self.within(node, *dtype.limits)

    def magnitude(self, node: Expr) -> int:
        return max(map(abs, self.of(node)))

    def _exact(self, node: Expr) -> Interval:
        match node:
            case Cast(operand=operand) if operand.dtype is DType.BOOL:
                return 0, 1
            case Apply(op="abs", arguments=(operand,)):
                return 0, self.magnitude(operand)
            case Apply(op="bitor" | "bitxor", arguments=arguments):
                ends = [end for each in arguments for end in self.of(each)]
                power = 1 << max((~end if end < 0 else end).bit_length() for end in ends)
                return -power if min(ends) < 0 else 0, power - 1
        return super()._exact(node)
