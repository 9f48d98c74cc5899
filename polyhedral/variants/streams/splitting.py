"""Gives every block its own partial results, so that threads share the columns, and merges them.

Top max=! A(t)                        TopPart(b) max=! A(64 * b + t)
Z +=! exp(A(t) - Top)        =>       ZPart(b) +=! exp(A(64 * b + t) - TopPart(b))
                                      Top max=! TopPart(b)
                                      Z +=! ZPart(b) * exp(TopPart(b) - Top)
"""

from collections import Counter
from dataclasses import replace
from itertools import combinations

from polyevo.dsl.expr import Expr
from polyevo.dsl.sized import SizedProgram, Statement, identity
from polyevo.dsl.sizes.extents import formula, product, tiles_in, times
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.ir.nodes import cast, compared, constant, indices_of, substitute
from polyevo.polyhedral.variants.editing import Editor, unused_index
from polyevo.polyhedral.variants.streams.blocks import BlockWriter, applied, clamped
from polyevo.polyhedral.variants.streams.chains import Chain, Link
from polyevo.polyhedral.variants.streams.terms import Derived
from polyevo.polyhedral.variants.tables import extents_of, ranges_of


class SplitWriter(BlockWriter):
    """At a fixed size, blocks overlap by what is left over, and no read needs a guard. An open size pads the last."""

    def __init__(self, program: SizedProgram, chain: Chain, length: int) -> None:
        super().__init__(Editor(program), chain)
        self.block, self.stride, self.columns = unused_index(program, "block"), length, length
        self.numbering = {self.block: tiles_in(chain.size, length)}
        if isinstance(chain.size, int):
            self.numbering, self.columns = {self.block: chain.size // length}, length + chain.size % length
        self.first_column = expression(linear(index(self.block)) * length)

    def inside(self, column: str) -> Expr | None:
        if isinstance(self.chain.size, int):
            return None
        return compared("lt", expression(linear(self.first_column) + linear(index(column))), formula(self.chain.size))

    def counted(self, column: str) -> Expr | None:
        is_even = isinstance(self.chain.size, int) and self.columns == self.stride
        return None if is_even else self.inside(column) or compared("lt", index(column), self._counted_columns())

    def _counted_columns(self) -> Expr:
        """Of the block; or more than it has."""
        left = expression(linear(formula(self.chain.size)) - linear(self.first_column))
        if not isinstance(self.chain.size, int):
            return left
        is_last = applied("div", index(self.block), integer(self.chain.size // self.stride - 1))
        return expression(linear(is_last) * (self.chain.size % self.stride) + self.stride)

    def total(self, link: Link) -> Statement:
        statement, term = link.statement, link.term
        if not term:
            value = self.first_part = self._reduced(link, statement.value)
        elif term.deviations:
            value = self._about_the_whole(link, term)
        else:
            own = self.as_read_by(term, self.first_part)
            own = own and self.stored(link, f"{self.first.target}Finite", self.finite(own))
            corrections = term.corrections(own, term.context.extreme) if own and term.context.extreme else []
            value = applied("mul", self.part(link, term, own), *corrections)
        left = {name: size for name, size in extents_of(statement.ranges).items() if name not in link.reduced}
        value = term.finished(value) if term else value
        return replace(statement, value=value, ranges=ranges_of({**left, **self.numbering}))

    def _reduced(self, link: Link, value: Expr) -> Expr:
        reduction = link.statement.reduction
        assert reduction
        masked = self.masked(self.moved(value, link), link, identity(reduction, value.dtype))
        return self.stored(link, f"{link.statement.target}Part", masked, reduction)

    def _about_the_whole(self, link: Link, term: Derived) -> Expr:
        """Multiplies out `(X - Own) + (Own - Mean)` for each deviation. No large terms cancel."""
        dtype, extents, stem = link.statement.value.dtype, extents_of(link.statement.ranges), link.statement.target
        columns = self._counted_columns()
        columns = applied("min", columns, formula(self.stride)) if self.inside(link.column) else columns
        others = product(extents[name] for name in sorted(link.reduced - {link.column}))
        count = cast(dtype, expression(linear(times(columns, others))))
        means = {
            each: self.stored(link, f"{stem}Center", applied("div", self._reduced(link, each[0]), count))
            for each in term.deviations
        }
        summands = []
        for degree in range(len(term.deviations) + 1):
            for inner, ways in Counter(combinations(term.deviations, degree)).items():
                near = [applied("sub", self.moved(each[0], link), means[each]) for each in inner]
                part = (
                    self.stored(link, f"{stem}Part", self.masked(applied("mul", *near), link), "add") if near else count
                )
                far = [
                    applied("sub", means[each], each[1])
                    for each in (Counter(term.deviations) - Counter(inner)).elements()
                ]
                summands.append(applied("mul", part, *far, *[constant(dtype, ways)] * (ways > 1)))
        return applied("add", *summands)

    def picked(self, like: Statement, element: Expr, column: Expr) -> Expr:
        extents = {**self.numbering, **extents_of(like.ranges)}
        extents = {name: size for name, size in extents.items() if name in indices_of(element)}
        tensor = self.editor.tensor("Picked", element.dtype, list(extents.values()))
        self.body.append(self.editor.statement(like, tensor, map(index, extents), element, ranges_of(extents)))
        own = applied("div", clamped(column, self.chain.size), formula(self.stride))
        return substitute(
            self.editor.read(like, tensor, map(index, extents)), {self.block: clamped(own, extents[self.block])}
        )
