"""Cumulative operators, which are recurrences."""

from functools import partial

import torch

from polyevo.dsl.expr import Expr
from polyevo.torch._lowering.arrays import Definition, LazyArray, ResultNode, Rules, RunningArray, operand
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.rules.primitives import primitive
from polyevo.torch._lowering.terms import accumulated, apply, both, cast, compare, computed, select

aten = torch.ops.aten


def _running(op: str, result: ResultNode, array: LazyArray, dim: int, dtype: torch.dtype | None = None) -> Definition:
    """On a CPU, PyTorch carries a float32 sum or product in double."""
    is_wide = op in "+*" and result.is_on_cpu and result.dtype is torch.float32
    held = torch.float64 if is_wide else torch.int32 if result.dtype is torch.bool else accumulated(result.dtype)
    if not array.shape:
        return lambda at: operand(array, at, result.dtype)
    return RunningArray(
        partial(apply, op), held, dim % len(array.shape), lambda at: cast(operand(array, at, result.dtype), held)
    )


def _log_of_sum(first: Expr, second: Expr) -> Expr:
    low, high = apply("min", first, second), apply("max", first, second)
    is_infinite = both(compare("==", low, high), compare("==", apply("abs", low), torch.inf))
    return select(is_infinite, high, apply("+", apply("log1p", apply("exp", apply("-", low, high))), high))


def _running_log(result: ResultNode, array: LazyArray, dim: int) -> Definition:
    if not result.dtype.is_floating_point:
        raise Unsupported("PyTorch takes only floats")
    if not array.shape:
        return array.element
    return RunningArray(_log_of_sum, computed(result.dtype), dim % len(array.shape), array.element)


running_extreme = primitive("running_extreme(Tensor x, int dim, str op)", lambda x, *_: x.new_empty(x.shape))

SCANS: Rules = {
    aten.cumsum.default: partial(_running, "+"),
    aten.cumprod.default: partial(_running, "*"),
    aten.logcumsumexp.default: _running_log,
    running_extreme: lambda result, array, dim, op: _running(op, result, array, dim),
}
