"""Operators that reduce: over dimensions of one operand, or over the products of two."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from polyevo.dsl.expr import Expr
from polyevo.torch._lowering.arrays import Element, FoldedArray, LazyArray, Requirement, ResultNode, Rules, operand
from polyevo.torch._lowering.subscripts import At
from polyevo.torch._lowering.symbols import lengths
from polyevo.torch._lowering.terms import accumulated, apply, cast, compare, computed, nearest

aten = torch.ops.aten
Dimensions = Sequence[int] | int | None


def _reduced(
    op: str, result: ResultNode, array: LazyArray, dim: Dimensions = None, keepdim: bool = False, **_: object
) -> FoldedArray:
    rank = len(array.shape)
    named = [dim] if isinstance(dim, int) else dim or range(rank)
    folded = sorted({d % rank for d in named}) if rank else []
    is_logical = result.dtype is torch.bool
    dtype = torch.int32 if is_logical else computed(result.dtype)

    def term(at: At, inner: At) -> Expr:
        kept, moving = iter(each for d, each in enumerate(at) if not (keepdim and d in folded)), iter(inner)
        source = tuple(next(moving if d in folded else kept) for d in range(rank))
        return cast(operand(array, source, result.dtype), dtype)

    finish: Callable[[Expr, At], Expr] | None = (lambda total, at: compare(">", total, 0)) if is_logical else None
    return FoldedArray(op, dtype, tuple(array.shape[d] for d in folded), term, finish)


def wrapped(fold: FoldedArray) -> FoldedArray:
    """The language sums and multiplies narrow integers in int32, where PyTorch wraps the total."""
    if fold.op not in ("+", "*") or accumulated(fold.dtype) is fold.dtype:
        return fold

    def finish(total: Expr, at: At) -> Expr:
        narrow = cast(total, fold.dtype)
        return fold.finish(narrow, at) if fold.finish else narrow

    return FoldedArray(
        fold.op, torch.int32, fold.extents, lambda at, inner: cast(fold.term(at, inner), torch.int32), finish
    )


def _logical(op: str, result: ResultNode, array: LazyArray, *arguments: Any, **keywords: Any) -> FoldedArray:
    """`any` and `all` of bytes give bytes, which are 0 or 1 too."""
    fold = _reduced(op, ResultNode(result.shape, torch.bool), array, *arguments, **keywords)
    return replace(fold, finish=lambda total, at: cast(compare(">", total, 0), result.dtype))


def _mean(
    result: ResultNode, array: LazyArray, dim: Dimensions = None, keepdim: bool = False, **_: object
) -> FoldedArray:
    total = _reduced("+", result, array, dim, keepdim)
    count = lengths.product(total.extents)
    return FoldedArray("+", total.dtype, total.extents, total.term, lambda value, at: apply("/", value, count))


def _assertion(result: ResultNode, condition: LazyArray, message: str = "an assertion failed") -> Element:
    result.requirements.append(Requirement(condition.shape, lambda at: operand(condition, at, torch.bool), message))
    return condition.broadcast


def _product(result: ResultNode, left: LazyArray, right: LazyArray) -> FoldedArray:
    def term(at: At, inner: At) -> Expr:
        *batch, row, column = at
        return apply("*", left.element((*batch, row, *inner)), right.element((*batch, *inner, column)))

    return FoldedArray("+", computed(result.dtype), left.shape[-1:], term)


def _biased_product(
    result: ResultNode, bias: LazyArray, left: LazyArray, right: LazyArray, beta: float = 1, alpha: float = 1
) -> FoldedArray:
    def finish(total: Expr, at: At) -> Expr:
        scaled = apply("*", alpha, total)
        if not beta or (product.dtype.is_floating_point and not nearest(beta, product.dtype)):
            return scaled
        return apply("+", scaled, apply("*", beta, operand(bias, at, result.dtype)))

    product = _product(result, left, right)
    return FoldedArray("+", product.dtype, product.extents, product.term, finish)


REDUCTIONS: Rules = {
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), partial(_reduced, "+")),
    **dict.fromkeys((aten.prod.default, aten.prod.dim_int), partial(_reduced, "*")),
    **dict.fromkeys((aten.amax, aten.max.default), partial(_reduced, "max")),
    **dict.fromkeys((aten.amin, aten.min.default), partial(_reduced, "min")),
    **dict.fromkeys((aten.any.default, aten.any.dim), partial(_logical, "max")),
    **dict.fromkeys((aten.all.default, aten.all.dim), partial(_logical, "min")),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), _mean),
    aten._assert_async: _assertion,
}
CONTRACTIONS: Rules = {
    **dict.fromkeys((aten.mm.default, aten.bmm.default), _product),
    **dict.fromkeys((aten.addmm.default, aten.baddbmm.default), _biased_product),
}
