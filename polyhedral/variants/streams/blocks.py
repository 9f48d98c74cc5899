"""What both forms of a stream do with one block of a chain's columns, and how the results take the chain's place."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Read, rewrite, walk
from polyevo.dsl.expr import indices_of as indices_by_first_use
from polyevo.dsl.sized import Reduction, SizedProgram, Statement, Tensor
from polyevo.dsl.sizes.extents import Size, formula, typical
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, linear
from polyevo.polyhedral.ir.guards import intervals_of, sizes_of
from polyevo.polyhedral.ir.nodes import cast, constant, indices_of, replace_nodes, substitute
from polyevo.polyhedral.variants.editing import Editor, reads_of, resized, whole, without_positions
from polyevo.polyhedral.variants.streams.chains import Chain, Link
from polyevo.polyhedral.variants.streams.terms import Derived
from polyevo.polyhedral.variants.tables import Extents, extents_of, in_memory_order, ranges_of

_FEWEST_ROWS = 8  # for vectors to run across them


def applied(op: str, *operands: Expr) -> Expr:
    return reduce(lambda left, right: Apply(left.dtype, op, (left, right)), operands)


class BlockWriter(ABC):
    """A block's statements count their columns from its first."""

    def __init__(self, editor: Editor, chain: Chain) -> None:
        self.written, self.chain, self.editor = editor.program, chain, editor
        self.first = chain.links[0].statement
        self.first_column: Expr = integer(0)
        self.columns: Size = chain.size
        self.numbering: Extents = {}  # the index of the blocks, where they all exist at once
        self.prologue: list[Statement] = []
        self.body: list[Statement] = []
        self._matrices: dict[str, Tensor] = {}
        self._stored: dict[tuple[object, ...], tuple[Tensor, list[int]]] = {}

    @abstractmethod
    def total(self, link: Link) -> Statement:
        """Adds the link's part to the body, and gives the statement that takes its place."""

    @abstractmethod
    def picked(self, like: Statement, element: Expr, column: Expr) -> Expr:
        """From the element that each block has nearest to a column, that of the column's own block."""

    def finished_body(self) -> list[Statement]:
        return self.body

    def inside(self, column: str) -> Expr | None:
        """Whether a column exists, where the last block is padded."""
        return None

    def counted(self, column: str) -> Expr | None:
        """Whether a column exists, and is no other block's."""
        return None

    def program(self) -> SizedProgram:
        chain, editor = self.chain, self.editor
        for feeder in chain.feeders:
            self._feed(feeder)
        totals = {link.statement.target: self.total(link) for link in chain.links}
        after = [self._with_picks(each) for each in chain.after]
        feeders = [link.statement for link in chain.feeders]
        ending = [totals.get(each.target, each) for each in chain.inside]
        if not chain.is_exact:
            flag, lowering = editor.flag(self.first)
            sums = (link.statement for link in chain.links if link.statement.reduction == "add")
            ending += [lowering, *(editor.raising_unless_finite(s, flag, editor.tensors[s.target]) for s in sums)]
            ending += editor.otherwise(flag, [*feeders, *chain.inside], chain.matrices)
        before = [each for each in chain.before if each.target not in chain.matrices]
        return editor.finished([*before, *self.prologue, *self.finished_body(), *ending, *after])

    def extents(self, link: Link) -> dict[str, Size]:
        return {**self.numbering, **extents_of(link.statement.ranges), link.column: self.columns}

    def moved(self, root: Expr, link: Link) -> Expr:
        """An expression of the link's, at a column of the block."""
        column, inside = index(link.column), self.inside(link.column)

        def relocated(node: Expr) -> Expr:
            if isinstance(node, Read) and node.tensor in self.chain.matrices:
                return self._element(node, column)
            if isinstance(node, Read) and inside and self._may_leave_in_the_padding(node, link):
                dtype = node.dtype.computed
                return cast(node.dtype, Apply(dtype, "select", (inside, cast(dtype, node), constant(dtype, 0))))
            return node

        whole_column = expression(linear(self.first_column) + linear(column))
        return rewrite(substitute(root, {link.column: whole_column}), relocated)

    def _may_leave_in_the_padding(self, read: Read, link: Link) -> bool:
        """One without the column may count on a guard such as `s <= t`, which a column past the end passes."""
        intervals, sizes = intervals_of(link.statement), sizes_of(self.editor.tensors[read.tensor])
        return link.column in indices_of(read) or any(
            is_affine(each) and not intervals.is_inside(each, formula(size))
            for each, size in zip(read.subscripts, sizes, strict=True)
        )

    def _element(self, read: Read, column: Expr) -> Expr:
        place, tensor = self.chain.matrices[read.tensor], self._matrices[read.tensor]
        subscripts = (*map(index, self.numbering), *read.subscripts[:place], column, *read.subscripts[place + 1 :])
        return Read(read.dtype, tensor.name, subscripts, read.position)

    def _feed(self, feeder: Link) -> None:
        statement, tensor = feeder.statement, self.written.tensors[feeder.statement.target]
        if tensor.name not in self._matrices:
            sizes = list(sizes_of(tensor))
            sizes[self.chain.matrices[tensor.name]] = self.columns
            kept = [d + len(self.numbering) for d in range(len(sizes)) if d != self.chain.matrices[tensor.name]]
            self._matrices[tensor.name] = self._matrix(
                tensor.name, tensor.dtype, [*self.numbering.values(), *sizes], kept
            )
        target = self.moved(Read(tensor.dtype, tensor.name, statement.subscripts, statement.position), feeder)
        assert isinstance(target, Read)
        value, ranges = self.moved(statement.value, feeder), ranges_of(self.extents(feeder))
        self.body.append(
            replace(statement, target=target.tensor, subscripts=target.subscripts, value=value, ranges=ranges)
        )

    def _matrix(self, stem: str, dtype: DType, sizes: Sequence[Size], kept: Iterable[int]) -> Tensor:
        """Its rows lie innermost. Vectors then run across rows, and no product packs its long operand."""
        tensor = self.editor.tensor(f"{stem}Block", dtype, sizes)
        if (row := max((d for d in kept if sizes[d] == self._rows()), default=None)) is not None:
            tensor = replace(tensor, layout=(*(d for d in tensor.layout if d != row), row))
            self.editor.tensors[tensor.name] = tensor
        return tensor

    def _rows(self) -> Size | None:
        """The length of an index of the first matrix that no other tensor has together with the column."""
        if not self.chain.feeders:
            return None
        shared = {
            size
            for link in self.chain.feeders + self.chain.links
            for read in reads_of(link.statement)
            if read.tensor not in self.chain.matrices and link.column in indices_of(read)
            for name, size in extents_of(link.statement.ranges).items()
            if name in indices_of(read) - {link.column} - link.reduced and link in self.chain.feeders
        }
        first = self.chain.feeders[0]
        sizes = [size for name, size in self.extents(first).items() if index(name) in first.statement.subscripts]
        sizes.remove(self.columns)
        return next((size for size in reversed(sizes) if size not in shared and typical(size) >= _FEWEST_ROWS), None)

    def stored(self, link: Link, stem: str, value: Expr, reduction: Reduction | None = None) -> Expr:
        """A read of a value of the block, or of its reduction over the link's loops. Links share equal ones."""
        extents, reduced = self.extents(link), link.reduced if reduction else frozenset()
        names = list(dict.fromkeys([*indices_by_first_use(value), *sorted(reduced)]))
        common = substitute(without_positions(value), {name: index(f"_{number}") for number, name in enumerate(names)})
        key = (reduction, common, *((extents[name], name in reduced) for name in names))
        if key not in self._stored:
            natural = extents if reduction else (*self.numbering, *in_memory_order(value, extents))
            kept = [name for name in dict.fromkeys(natural) if name in names and name not in reduced]
            sizes = [extents[name] for name in kept]
            if link.column in kept:
                rows = (d for d, name in enumerate(kept) if name != link.column and name not in self.numbering)
                tensor = self._matrix(stem, value.dtype, sizes, rows)
            else:
                tensor = self.editor.tensor(stem, value.dtype, sizes)
            ranges = ranges_of(
                {name: extents[name] for name in (*kept, *(each for each in extents if each in reduced))}
            )
            self.body.append(self.editor.statement(link.statement, tensor, map(index, kept), value, ranges, reduction))
            self._stored[key] = tensor, [names.index(name) for name in kept]
        tensor, order = self._stored[key]
        return self.editor.read(link.statement, tensor, (index(names[each]) for each in order))

    def masked(self, value: Expr, link: Link, nothing: float = 0) -> Expr:
        """An extreme may take a column twice."""
        if not (test := self.inside(link.column) if nothing else self.counted(link.column)):
            return value
        return Apply(value.dtype, "select", (test, value, constant(value.dtype, nothing)))

    def finite(self, extreme: Expr) -> Expr:
        """A block that is masked whole must weigh 0, and an infinity minus itself is NaN."""
        largest = float(np.finfo(extreme.dtype.numpy).max)
        limit = constant(extreme.dtype, -largest if self.first.reduction == "max" else largest)
        return Apply(extreme.dtype, str(self.first.reduction), (extreme, limit))

    def part(self, link: Link, term: Derived, extreme: Expr | None) -> Expr:
        """The block's sum, for some value of the extreme."""
        return self.stored(link, f"{link.statement.target}Part", self.summand(link, term, extreme), "add")

    def summand(self, link: Link, term: Derived, extreme: Expr | None) -> Expr:
        assert term.summed
        shifted = {self.moved(term.context.extreme, link): extreme} if term.context.extreme and extreme else {}
        weights = [self.moved(each, link) for each in term.weights]
        stored = {
            each: self.stored(link, "Weight", self.masked(replace_nodes(each, shifted), link)) for each in weights
        }
        summed = replace_nodes(self.moved(term.summed, link), stored | shifted)
        # A weight of 0 is mask enough. Should the rest of that term not be finite, the chain runs again as written.
        return summed if weights else self.masked(summed, link)

    def as_read_by(self, term: Derived, value: Expr) -> Expr | None:
        """A value in the first link's indices, in those of a term that reads its extreme."""
        reads = [each for each in walk(term.context.extreme) if isinstance(each, Read)] if term.context.extreme else []
        if not reads:
            return None
        pairs = zip(self.first.subscripts, reads[0].subscripts, strict=True)
        return substitute(value, {name: own for each, own in pairs for name in indices_of(each)})

    def _with_picks(self, statement: Statement) -> Statement:
        def replaced(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.tensor not in self.chain.matrices:
                return node
            place, tensor = self.chain.matrices[node.tensor], self.written.tensors[node.tensor]
            column = node.subscripts[place]
            local = clamped(applied("sub", column, self.first_column), self.columns)
            value = self.picked(statement, cast(node.dtype.computed, self._element(node, local)), column)
            return cast(node.dtype, applied("add", value, self._probe(tensor, place, node)))

        return replace(
            statement,
            value=rewrite(statement.value, replaced),
            subscripts=tuple(rewrite(each, replaced) for each in statement.subscripts),
        )

    def _probe(self, matrix: Tensor, place: int, read: Read) -> Expr:
        """One row of zeros keeps the matrix's name, so that a bad column raises the error that it would as written."""
        row = resized(matrix, [size if d == place else 1 for d, size in enumerate(sizes_of(matrix))])
        if self.editor.tensors[matrix.name] is matrix:
            self.editor.tensors[matrix.name] = row
            element, ranges = whole(row)
            zero = constant(row.dtype.computed, math.copysign(0, -1))
            self.prologue.append(self.editor.statement(self.first, row, element, zero, ranges))
        subscripts = (each if d == place else integer(0) for d, each in enumerate(read.subscripts))
        return cast(row.dtype.computed, read.with_operands(tuple(subscripts)))


def clamped(position: Expr, size: Size) -> Expr:
    return applied("min", applied("max", position, integer(0)), expression(linear(formula(size)) - 1))
