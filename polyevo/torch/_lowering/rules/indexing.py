"""Operators whose subscripts come from data."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import torch

from polyevo.dsl.expr import Expr, walk
from polyevo.dsl.sizes.formula import ZERO
from polyevo.torch._lowering.arrays import (
    Element,
    LazyArray,
    Requirement,
    ResultNode,
    Rules,
    Scatter,
    operand,
)
from polyevo.torch._lowering.errors import Unsupported
from polyevo.torch._lowering.subscripts import At, Subscript, digit_of, replaced, subscript_of
from polyevo.torch._lowering.symbols.lengths import Length, Shape
from polyevo.torch._lowering.terms import ShapedRead, apply, both, compare, declared, position, read, select

aten = torch.ops.aten
_OUT_OF_RANGE = "an index is out of range"
_SCATTERED = {"sum": "+", "prod": "*", "amax": "max", "amin": "min"}


def _require_inside(result: ResultNode, index: LazyArray, low: Length, high: Length) -> None:
    def holds(at: At) -> Expr:
        value = operand(index, at, torch.int64)
        return both(compare(">=", value, low), compare("<", value, high))

    result.requirements.append(Requirement(index.shape, holds, _OUT_OF_RANGE))


def _guard_read(result: ResultNode, array: LazyArray, dim: int, index: LazyArray, wraps: bool = False) -> None:
    """The kernel checks what it reads. That covers the index only if it addresses a whole dimension in memory."""
    extent = array.shape[dim]
    probe = read(declared("", torch.int64, ()), ())
    at = tuple(subscript_of(digit_of(d, 1, each)) for d, each in enumerate(array.shape))
    element = array.element(replaced(at, dim, subscript_of(probe)))
    reads = [each for each in walk(element) if isinstance(each, ShapedRead)]
    if not any((probe, extent) in zip(each.subscripts, each.shape, strict=True) for each in reads):
        _require_inside(result, index, -extent if wraps else 0, extent)


def _subscript(index: LazyArray, at: At, wrap: Length = 0) -> Subscript:
    value = operand(index, at, torch.int64)
    return subscript_of(select(compare("<", value, 0), apply("+", value, wrap), value) if wrap else value)


def _dimension(array: LazyArray, dim: int, *others: LazyArray) -> int:
    if not all(each.shape for each in (array, *others)):
        raise Unsupported("it indexes a tensor of rank 0, or with one")
    return dim % len(array.shape)


def _gather(result: ResultNode, array: LazyArray, dim: int, index: LazyArray, sparse_grad: bool = False) -> Element:
    dim = _dimension(array, dim, index)
    _guard_read(result, array, dim, index)
    return lambda at: array.element(replaced(at, dim, _subscript(index, at)))


def _index_select(result: ResultNode, array: LazyArray, dim: int, index: LazyArray) -> Element:
    dim = _dimension(array, dim)
    _guard_read(result, array, dim, index)
    return lambda at: array.element(replaced(at, dim, _subscript(index, at[dim : dim + 1])))


def _embedding(result: ResultNode, table: LazyArray, index: LazyArray, *_: Any) -> Element:
    _guard_read(result, table, 0, index)
    return lambda at: table.element((_subscript(index, at[:-1]), at[-1]))


def _advanced(array: LazyArray, indices: Sequence[LazyArray | None]) -> tuple[Shape, Callable[[At], At]]:
    """The shape of `array[indices]`, and where each of its elements comes from."""
    given = {d: index for d, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise Unsupported("indexing by a mask gives a shape that depends on data")
    aligned = zip_longest(*(reversed(index.shape) for index in given.values()), fillvalue=1)
    common = tuple(next((each for each in extents if each != 1), 1) for extents in aligned)[::-1]
    start = min(given) if max(given) - min(given) == len(given) - 1 else 0
    plain = [extent for d, extent in enumerate(array.shape) if d not in given]

    def source(at: At) -> At:
        chosen, others = at[start : start + len(common)], iter(at[:start] + at[start + len(common) :])
        return tuple(
            _subscript(given[d], chosen, extent) if d in given else next(others) for d, extent in enumerate(array.shape)
        )

    return (*plain[:start], *common, *plain[start:]), source


def _index(result: ResultNode, array: LazyArray, indices: Sequence[LazyArray | None]) -> Element:
    _, source = _advanced(array, indices)
    for d, index in enumerate(indices):
        if index is not None:
            _guard_read(result, array, d, index, wraps=True)
    return lambda at: array.element(source(at))


def _scatter_one(result: ResultNode, base: LazyArray, dim: int, index: LazyArray, source: LazyArray | float) -> Element:
    """With one index for each line along `dim`, an element can tell by itself whether it is the chosen one."""
    dim = _dimension(base, dim, index)
    if index.shape != (*base.shape[:dim], 1, *base.shape[dim + 1 :]):
        raise Unsupported("it must find the last of its indices that repeat first")
    _require_inside(result, index, 0, base.shape[dim])

    def element(at: At) -> Expr:
        value = operand(source, replaced(at, dim, ZERO), result.dtype)
        return select(compare("==", position(at[dim]), operand(index, at, torch.int64)), value, base.element(at))

    return element


def _accumulated(result: ResultNode, base: LazyArray, indices: Mapping[int, LazyArray], *parts: Any) -> Scatter:
    """A dimension of one element has no subscript, so the kernel would not check its index."""
    if result.dtype is torch.bool:
        raise Unsupported("the language does not reduce bools")
    for dim, index in indices.items():
        if base.shape[dim] == 1:
            _require_inside(result, index, 0, 1)
    return Scatter(base.element, *parts)


def _scatter_reduce(
    result: ResultNode,
    base: LazyArray,
    dim: int,
    index: LazyArray,
    source: LazyArray,
    name: str = "sum",
    include_self: bool = True,
) -> Scatter:
    if name not in _SCATTERED or not include_self:
        raise Unsupported("it must count its indices first")
    dim = _dimension(base, dim, index, source)

    def place(at: At) -> At:
        return replaced(at, dim, _subscript(index, at))

    return _accumulated(result, base, {dim: index}, index.shape, place, source.element, _SCATTERED[name])


def _index_add(
    result: ResultNode, base: LazyArray, dim: int, index: LazyArray, source: LazyArray, alpha: float = 1
) -> Scatter:
    dim = _dimension(base, dim, source)
    if source.shape != (*base.shape[:dim], *(index.shape or [1]), *base.shape[dim + 1 :]):
        raise Unsupported("its shapes do not match, which PyTorch refuses")
    return _accumulated(
        result,
        base,
        {dim: index},
        source.shape,
        lambda at: replaced(at, dim, _subscript(index, at[dim : dim + 1])),
        lambda at: apply("*", operand(alpha, at, result.dtype), source.element(at)),
    )


def _index_put(
    result: ResultNode,
    base: LazyArray,
    indices: Sequence[LazyArray | None],
    values: LazyArray,
    accumulate: bool = False,
) -> Scatter:
    if not accumulate:
        raise Unsupported("it must find the last of its indices that repeat first")
    parts = _advanced(base, indices)
    for dim, index in enumerate(indices):
        if index is not None and base.shape[dim] == 1:
            _require_inside(result, index, -1, 1)
    return _accumulated(result, base, {}, *parts, lambda at: operand(values, at, result.dtype))


GATHERS: Rules = {
    aten.gather.default: _gather,
    aten.index_select.default: _index_select,
    aten.embedding: _embedding,
    **dict.fromkeys((aten.index.Tensor, aten._unsafe_index.Tensor), _index),
    **dict.fromkeys((aten.scatter.src, aten.scatter.value), _scatter_one),
}
SCATTERS: Rules = {
    **dict.fromkeys((aten.scatter_add.default, aten.scatter_reduce.two), _scatter_reduce),
    aten.index_add.default: _index_add,
    **dict.fromkeys((aten.index_put.default, aten._unsafe_index_put.default), _index_put),
}
