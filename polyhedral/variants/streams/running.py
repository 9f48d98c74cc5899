"""Takes the blocks one after another, and corrects the sums so far whenever the extreme moves.

Top max=! A(t)                        for block in 0:T / 64 {
Z +=! exp(A(t) - Top)        =>           Part max=! A(64 * block + t)
                                          New = max(Top, Part)
                                          ZPart +=! exp(A(64 * block + t) - New)
                                          Z = Z * exp(Top - New) + ZPart
                                          Top = New }
"""

from dataclasses import replace

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Read, Step
from polyevo.dsl.sized import Block, Reduction, Statement, identity
from polyevo.dsl.sizes.extents import formula, greatest, tiles_in, typical
from polyevo.dsl.sizes.linear import expression, index, integer, linear
from polyevo.polyhedral.ir.nodes import compared, constant, indices_of
from polyevo.polyhedral.ir.regions import Chunks
from polyevo.polyhedral.variants.editing import Editor
from polyevo.polyhedral.variants.streams.blocks import BlockWriter, applied
from polyevo.polyhedral.variants.streams.chains import Chain, Link
from polyevo.polyhedral.variants.streams.terms import Derived
from polyevo.polyhedral.variants.tables import Extents, extents_of, ranges_of


def can_run_in_turn(chain: Chain) -> bool:
    return chain.links[0].statement.reduction != "add" and not any(t.divisions or t.deviations for t in chain.terms)


class RunningWriter(BlockWriter):
    def __init__(self, editor: Editor, chain: Chain, length: int) -> None:
        super().__init__(editor, chain)
        count, position = tiles_in(chain.size, length), self.first.position
        step = Step(DType.INT64, next(self.editor.numbers), 0, greatest(count) - 1, typical(count) // 2)
        self.blocks: list[Block] = [Chunks(step, integer(0), formula(count), (), position, "block")]
        self.first_column, self.columns = expression(linear(step) * length), length
        self.updates: list[Statement] = []
        if not isinstance(chain.size, int) or chain.size % length:
            self.fit_last_block(length)

    def fit_last_block(self, length: int) -> None:
        left = expression(linear(formula(self.chain.size)) - linear(self.first_column))
        self.columns, block = self.editor.extent(self.first, applied("min", integer(length), left), length)
        self.blocks.append(block)

    def total(self, link: Link) -> Statement:
        statement, term = link.statement, link.term
        left = {name: size for name, size in extents_of(statement.ranges).items() if name not in link.reduced}
        assert statement.reduction
        start = constant(statement.value.dtype, identity(statement.reduction, statement.value.dtype))
        value = so_far = self._state(statement, f"{statement.target}SoFar", left, start)
        if not term:
            compared_value = self.masked(
                self.moved(statement.value, link), link, identity(statement.reduction, start.dtype)
            )
            part = self.stored(link, f"{statement.target}Part", compared_value, statement.reduction)
            self.old, extreme = self.finite(so_far), applied(statement.reduction, so_far, part)
            self.new = self.stored(link, f"{statement.target}Finite", self.finite(extreme))
            self.updates.append(self.combining(statement, so_far, left, statement.reduction, part))
        else:
            old, new = (self.as_read_by(term, each) for each in (self.old, self.new))
            factors = (
                [self.stored(link, "Correction", each) for each in term.corrections(old, new)] if old and new else []
            )
            self.add_block(link, term, so_far, left, factors, new)
            # These are 1 unless the extreme is infinite, or was rounded as it was stored.
            last = term.corrections(old, term.context.extreme) if old and term.context.extreme else []
            value = term.finished(applied("mul", so_far, *last))
        return replace(statement, value=value, ranges=ranges_of(left), reduction=None, reset=False)

    def combining(self, like: Statement, state: Expr, extents: Extents, op: Reduction, value: Expr) -> Statement:
        return self._assignment(like, state, extents, applied(op, state, value))

    def add_block(
        self, link: Link, term: Derived, so_far: Expr, left: Extents, corrections: list[Expr], extreme: Expr | None
    ) -> None:
        corrected, zero = applied("mul", so_far, *corrections), constant(so_far.dtype, 0)
        if term.is_exact:  # nothing runs again, and a scale of the other sign makes the first correction infinite
            corrected = Apply(zero.dtype, "select", (compared("eq", so_far, zero), zero, corrected))
        total = applied("add", corrected, self.part(link, term, extreme))
        self.body.append(self._assignment(link.statement, so_far, left, total))

    def picked(self, like: Statement, element: Expr, column: Expr) -> Expr:
        extents = {name: size for name, size in extents_of(like.ranges).items() if name in indices_of(element)}
        so_far = self._state(like, "Picked", extents, constant(element.dtype, 0))
        value = Apply(element.dtype, "select", (compared("ge", column, self.first_column), element, so_far))
        self.body.append(self._assignment(like, so_far, extents, value))
        return so_far

    def finished_body(self) -> list[Statement]:
        body, states = self.body + self.updates, {each.target for each in self.prologue}
        temporaries = tuple(dict.fromkeys(each.target for each in body if each.target not in states))
        blocks = (*self.blocks[:-1], replace(self.blocks[-1], temporaries=temporaries))
        return [replace(each, blocks=blocks) for each in body]

    def _state(self, like: Statement, stem: str, extents: Extents, start: Expr) -> Expr:
        tensor = self.editor.tensor(stem, start.dtype, list(extents.values()))
        state = self.editor.read(like, tensor, map(index, extents))
        self.prologue.append(self._assignment(like, state, extents, start))
        return state

    def _assignment(self, like: Statement, state: Expr, extents: Extents, value: Expr) -> Statement:
        assert isinstance(state, Read)
        return self.editor.statement(
            like, self.editor.tensors[state.tensor], state.subscripts, value, ranges_of(extents)
        )
