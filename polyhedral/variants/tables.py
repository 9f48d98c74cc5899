"""Stores a part of a term in a new tensor, with one dimension for indices that only ever appear as their sum.

sum over p of X(h + p, w + q) * K(p)      =>      Table(h, u) +=! X(h + p, u) * K(p), to be read as Table(h, w + q)
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

from polyevo.dsl.expr import Expr, Read, rewrite, walk
from polyevo.dsl.sized import Range, Reduction, Statement
from polyevo.dsl.sizes.extents import Size, formula, least, size_of, typical
from polyevo.dsl.sizes.linear import Linear, expression, index, integer, is_affine, is_size, linear
from polyevo.polyhedral.ir.nodes import indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor

Extents = Mapping[str, Size]  # of indices that run from 0, outermost first


@dataclass(frozen=True)
class Table:
    value: Expr  # at one element, whose indices have the names of the extents
    extents: Extents
    subscripts: tuple[Expr, ...]  # of the element that the term needs

    @property
    def elements(self) -> int:
        return math.prod(map(typical, self.extents.values()))

    @property
    def ranges(self) -> tuple[Range, ...]:
        return ranges_of(self.extents)

    def stored(
        self, editor: Editor, like: Statement, reduction: Reduction | None = None, over: Sequence[Range] = ()
    ) -> tuple[Statement, Expr]:
        """The statement that fills it, and the read that stands for the part."""
        tensor = editor.tensor(f"{like.target}Part", self.value.dtype, list(self.extents.values()))
        filling = editor.statement(like, tensor, map(index, self.extents), self.value, (*self.ranges, *over), reduction)
        return filling, editor.read(like, tensor, self.subscripts)


def ranges_of(extents: Extents) -> tuple[Range, ...]:
    return tuple(Range(name, integer(0), formula(size)) for name, size in extents.items())


def extents_of(ranges: Sequence[Range]) -> dict[str, Size]:
    """Of those that run from 0, and are never empty."""
    boxes = (each for each in ranges if each.low is integer(0) and is_size(each.high) and least(each.high) >= 1)
    return {each.index: size_of(each.high) for each in boxes}


def table_of(value: Expr, extents: Extents, apart: frozenset[str] = frozenset()) -> Table:
    """Over those of the extents that the value has. The indices `apart` each get a dimension of their own."""
    own = {name: extents[name] for name in in_memory_order(value, extents) if name in indices_of(value) | apart}
    subscripts = {name: linear(index(name)) for name in own}
    for kept, other in permutations(own, 2):
        slope = slope_between(value, kept, other) if {kept, other} <= own.keys() - apart else None
        if slope and abs(slope) <= least(own[kept]):  # it leaves no holes
            reach = (linear(formula(own.pop(other))) - 1) * abs(slope)
            shift = reach if slope < 0 else Linear[Expr]()
            subscripts[kept] += subscripts.pop(other) * slope + shift
            own[kept] = size_of(linear(formula(own[kept])) + reach)
            value = substitute(value, {kept: expression(linear(index(kept)) - shift), other: integer(0)})
    return Table(_normal(value), own, tuple(expression(subscripts[name]) for name in own))


def slope_between(value: Expr, kept: str, other: str) -> int | None:
    """The number c for which the value depends on the two only through `kept + c * other`."""
    for node in (each for each in walk(value) if is_affine(each)):
        terms = dict(linear(node).terms)
        if (own := terms.get(index(kept))) and (slope := terms.get(index(other), 0) // own):
            joined = expression(linear(index(kept)) + linear(index(other)) * slope)
            at_zero = substitute(value, {other: integer(0)})
            return slope if _normal(substitute(at_zero, {kept: joined})) is _normal(value) else None
    return None


def _normal(root: Expr) -> Expr:
    """Equal sums of indices become one object."""

    def sorted_sum(node: Expr) -> Expr:
        if not is_affine(node):
            return node
        return expression(Linear(tuple(sorted(linear(node).terms, key=repr)), linear(node).constant))

    return rewrite(root, sorted_sum)


def in_memory_order(value: Expr, extents: Extents) -> list[str]:
    """As far from the innermost as any read has them, so that the table lies as its sources do."""
    depths = dict.fromkeys(extents, 0)
    for read in (each for each in walk(value) if isinstance(each, Read)):
        for depth, subscript in enumerate(reversed(read.subscripts)):
            for name in indices_of(subscript) & depths.keys():
                depths[name] = max(depths[name], depth)
    return sorted(extents, key=lambda name: -depths[name])
