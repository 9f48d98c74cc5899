"""Writes one pass over a panel as a joint: a task takes some rows through the tiles of columns, with its sums at hand.

Top(s) max=! A(s, t)                        TopSoFar(s) = -inf;  ZSoFar(s) = 0
Z(s) +=! exp(A(s, t) - Top(s))      =>      for block in 0:T / 64 {
                                                ABlock(s, t) = ...
                                                ZSoFar(s) *= Correction(s)
                                                ZSoFar(s) += WeightBlock(s, t)
                                                TopSoFar(s) max= TopPart(s) }
                                            Top(s) = TopSoFar(s);  Z(s) = ZSoFar(s)

Everything is added in place, so that it can stay in registers. The last tile is padded.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Read, Step
from polyevo.dsl.sized import Reduction, Statement, Tensor, identity
from polyevo.dsl.sizes.extents import Size, formula, greatest, tiles_in, typical
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.ir.nodes import compared, constant, indices_of, substitute
from polyevo.polyhedral.ir.regions import FIRST_ROW, LAST_ROW, Joint, TileLoop, TileRange
from polyevo.polyhedral.variants.editing import Editor, reads_of
from polyevo.polyhedral.variants.margins import column_limit
from polyevo.polyhedral.variants.streams.blocks import applied, clamped
from polyevo.polyhedral.variants.streams.chains import Chain, Link
from polyevo.polyhedral.variants.streams.running import RunningWriter
from polyevo.polyhedral.variants.streams.terms import Derived
from polyevo.polyhedral.variants.tables import Extents, extents_of, ranges_of

TILE = 64  # columns


def row_indices(chain: Chain, link: Link) -> list[str]:
    """Those of a link's target that its matrices have too."""
    matrices = (each for each in reads_of(link.statement) if each.tensor in chain.matrices)
    shared = frozenset().union(*map(indices_of, matrices))
    return [name for each in link.statement.subscripts for name in indices_of(each) & shared]


def rows_of(chain: Chain) -> int:
    """How many tasks could share the pass, at typical sizes."""
    extents = ((extents_of(link.statement.ranges), row_indices(chain, link)) for link in chain.links)
    return min(math.prod(typical(own[name]) for name in names) for own, names in extents)


def _factors(term: Expr) -> Iterator[Expr]:
    match term:
        case Apply(op="mul", arguments=(left, right)):
            yield from (*_factors(left), *_factors(right))
        case Apply(op="div", arguments=(left, right)):
            yield from (*_factors(left), applied("div", constant(term.dtype, 1), right))
        case _:
            yield term


class TileWriter(RunningWriter):
    """Where no link has a term, the links are independent, and each is reduced as it is written."""

    def __init__(self, editor: Editor, chain: Chain, *, is_tested: bool) -> None:
        """It `is_tested` if the pass runs again, as it is written, where a sum is not finite."""
        self.is_padded, self.is_tested = False, is_tested
        super().__init__(editor, chain, TILE)

    def fit_last_block(self, length: int) -> None:
        self.is_padded = True

    def inside(self, column: str) -> Expr | None:
        whole_column = expression(linear(self.first_column) + linear(index(column)))
        return compared("lt", whole_column, formula(self.chain.size)) if self.is_padded else None

    counted = inside

    def joint(self, row: str, margins: Sequence[Expr]) -> list[Statement]:
        """`row` is the first link's index. A point may be skipped where one of the margins is negative."""
        for feeder in self.chain.feeders:
            self._feed(feeder)
        totals = [self.total(link) if self.chain.terms else self._plain_total(link) for link in self.chain.links]
        start, *others = self.prologue
        starts = [replace(start, ranges=tuple(sorted(start.ranges, key=lambda each: each.index != row))), *others]
        body, states = self.body + self.updates, tuple(each.target for each in starts)
        tiles = tuple(dict.fromkeys(each.target for each in body if each.target not in states))
        step, (block,) = Step(DType.INT64, next(self.editor.numbers), 0, 0), self.blocks
        joint = Joint(step, integer(0), integer(1), states, block.position, "joint", rows_of(self.chain))
        reach = self._reach(margins, typical(extents_of(start.ranges)[row]))
        loop = TileLoop(block.step, block.low, block.high, tiles, block.position, block.name, reach)
        return [
            *(replace(each, blocks=(joint,)) for each in starts),
            *(replace(each, blocks=(joint, loop)) for each in body),
            *(replace(each, blocks=(joint,)) for each in totals),
        ]

    def _reach(self, margins: Sequence[Expr], rows: int) -> TileRange:
        tiles = tiles_in(self.chain.size, TILE)
        limits = [limit for each in margins if (limit := column_limit(each, index(FIRST_ROW), index(LAST_ROW)))]
        lows = [applied("div", low, integer(TILE)) for side, low in limits if side > 0]
        highs = [
            applied("div", expression(linear(high) + TILE - 1), integer(TILE)) for side, high in limits if side < 0
        ]
        first = clamped(applied("max", *lows), tiles) if lows else integer(0)
        count = expression(linear(applied("min", formula(tiles), *highs)) - linear(first))
        count = applied("max", count, integer(1)) if limits else count
        middle = {FIRST_ROW: integer(rows // 2), LAST_ROW: integer(rows // 2 + TILE - 1)}
        return TileRange(first, count, min(typical(substitute(count, middle)), greatest(tiles)))

    def _plain_total(self, link: Link) -> Statement:
        statement = link.statement
        assert statement.reduction
        left = {name: size for name, size in extents_of(statement.ranges).items() if name not in link.reduced}
        nothing, value = identity(statement.reduction, statement.value.dtype), self.moved(statement.value, link)
        so_far = self._state(statement, f"{statement.target}SoFar", left, constant(value.dtype, nothing))
        value = self._as_product(link, value) if statement.reduction == "add" else value
        if statement.reduction == "add" and isinstance(value, Apply) and value.op == "mul":  # it stays a product
            value = value.with_operands(tuple(self.masked(each, link) for each in value.operands))
        else:
            value = self.masked(value, link, nothing)
        self.body.append(self.combining(statement, so_far, self.extents(link), statement.reduction, value))
        reduction = None if statement.reset else statement.reduction
        return replace(statement, value=so_far, ranges=ranges_of(left), reduction=reduction, reset=False)

    def _as_product(self, link: Link, term: Expr) -> Expr:
        """`G(s, d) / Z(s) * E(s, t)` becomes `(1 / Z(s) * E(s, t)) * G(s, d)`: a matrix, times a plain operand."""
        others = set(self.extents(link)) - link.reduced - {*row_indices(self.chain, link)}
        factors = list(_factors(term)) if self.is_tested else []
        own = [each for each in factors if indices_of(each) & others]
        if len(own) != 1 or len(factors) < 3:
            return term
        return applied("mul", applied("mul", *(each for each in factors if each is not own[0])), own[0])

    def combining(self, like: Statement, state: Expr, extents: Extents, op: Reduction, value: Expr) -> Statement:
        assert isinstance(state, Read)
        tensor = self.editor.tensors[state.tensor]
        return self.editor.statement(like, tensor, state.subscripts, value, ranges_of(extents), op, reset=False)

    def add_block(
        self, link: Link, term: Derived, so_far: Expr, left: Extents, corrections: list[Expr], extreme: Expr | None
    ) -> None:
        summand = self._as_product(link, self.summand(link, term, extreme))
        if corrections:
            self.body.append(self.combining(link.statement, so_far, left, "mul", applied("mul", *corrections)))
        self.body.append(self.combining(link.statement, so_far, self.extents(link), "add", summand))

    def _state(self, like: Statement, stem: str, extents: Extents, start: Expr) -> Expr:
        """Its rows come first, which makes a matrix the left factor of its product."""
        rows = row_indices(self.chain, next(link for link in self.chain.links if link.statement is like))
        return super()._state(like, stem, dict(sorted(extents.items(), key=lambda each: each[0] not in rows)), start)

    def _matrix(self, stem: str, dtype: DType, sizes: Sequence[Size], kept: Iterable[int]) -> Tensor:
        """Its columns lie innermost, as tensor cores leave them."""
        tensor, rows = self.editor.tensor(f"{stem}Block", dtype, sizes), tuple(kept)
        self.editor.tensors[tensor.name] = replace(tensor, layout=(*rows, *(d for d in tensor.layout if d not in rows)))
        return self.editor.tensors[tensor.name]
