"""Extents and strides: numbers where they are fixed, and formulas of the open sizes elsewhere.

Heuristics plan at a size's `typical` value. Whatever must be right uses the formula, or its `greatest` value.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Const, Expr, OpenSize, rewrite, walk
from polyevo.dsl.folding import INTEGER_OPERATORS
from polyevo.dsl.sizes.linear import Intervals, Linear, expression, integer, linear, remembered

Size = int | Expr  # a formula is in normal form, and has an open size in it

_LARGEST_TYPICAL = 1 << 12  # times the least; a range is often left open at the top


def size_of(form: Expr | Linear[Expr]) -> Size:
    """The normal form, in which equal sums are one object."""
    form = linear(form) if isinstance(form, Expr) else form
    if not form.terms:
        return form.constant
    return expression(Linear(tuple(sorted(form.terms, key=lambda term: repr(term[0]))), form.constant))


def formula(size: Size) -> Expr:
    return integer(size) if isinstance(size, int) else size


def times(node: Expr, size: Size) -> Expr:
    return expression(linear(Apply(DType.INT64, "mul", (node, formula(size)))))


def product(sizes: Iterable[Size]) -> Size:
    sizes = list(sizes)
    fixed = math.prod(each for each in sizes if isinstance(each, int))
    formulas = sorted((each for each in sizes if not isinstance(each, int)), key=repr)
    return size_of(times(reduce(times, formulas), fixed)) if formulas else fixed


def total(sizes: Iterable[Size]) -> Size:
    return size_of(sum((linear(formula(each)) for each in sizes), Linear[Expr]()))


def tiles_in(size: Size, tile: int) -> Size:
    """How many tiles cover it."""
    if isinstance(size, int):
        return -(-size // tile)
    if greatest(size) <= tile:
        return 1
    return size_of(Apply(DType.INT64, "div", (expression(linear(size) + (tile - 1)), integer(tile))))


def least(size: Size) -> int:
    return size if isinstance(size, int) else Intervals({}).of(size)[0]


def greatest(size: Size) -> int:
    return size if isinstance(size, int) else Intervals({}).of(size)[1]


def value_at(size: Size, choose: Callable[[OpenSize], int]) -> int:
    """With a value for each open size."""
    if isinstance(size, int):
        return size
    fixed = rewrite(size, lambda node: integer(choose(node)) if isinstance(node, OpenSize) else node)
    return Intervals({}).of(fixed)[0]


class SizeEvaluator:
    """Computes formulas from the values of the open sizes, each shared part once."""

    def __init__(self, sizes: Iterable[Size]) -> None:
        roots = list(map(formula, sizes))
        nodes = {node: place for place, node in enumerate(walk(*roots))}
        self._start = [int(node.value) if isinstance(node, Const) else 0 for node in nodes]
        self._given = [(place, node.number) for node, place in nodes.items() if isinstance(node, OpenSize)]
        self._operations = [
            (place, node.op, [nodes[each] for each in node.arguments])
            for node, place in nodes.items()
            if isinstance(node, Apply)
        ]
        self._results = [nodes[root] for root in roots]

    def __call__(self, values: Sequence[int]) -> list[int]:
        known = self._start.copy()
        for place, number in self._given:
            known[place] = values[number]
        for place, op, operands in self._operations:
            known[place] = INTEGER_OPERATORS[op](*[known[each] for each in operands])
        return [known[place] for place in self._results]


def middle(size: OpenSize) -> int:
    """By ratio, since speed changes with a size's magnitude."""
    if size.typical is not None:
        return max(size.least, min(size.typical, size.greatest))
    low = max(size.least, 1)
    return max(size.least, min(math.isqrt(low * max(size.greatest, 0)), low * _LARGEST_TYPICAL, size.greatest))


def typical(size: Size) -> int:
    return size if isinstance(size, int) else _typical(size)


@remembered
def _typical(size: Expr) -> int:
    return int(size.value) if isinstance(size, Const) else max(value_at(size, middle), 1)
