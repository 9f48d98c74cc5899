"""Writes a panel as a block over chunks of its rows. `choice.py` shows the result, and decides where it pays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from polyevo._core.dtypes import DType
from polyevo.dsl.expr import Apply, Expr, Index, Read, Step, rewrite, walk
from polyevo.dsl.sized import Block, Range, SizedProgram, Statement, Tensor, identity
from polyevo.dsl.sizes.extents import Size, formula, greatest, size_of, tiles_in, typical
from polyevo.dsl.sizes.linear import expression, index, integer, is_affine, is_size, linear
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.ir.nodes import constant, indices_of, substitute
from polyevo.polyhedral.ir.regions import Chunks, StepExtent
from polyevo.polyhedral.variants.chunks.masked import Breach
from polyevo.polyhedral.variants.chunks.panels import Panel
from polyevo.polyhedral.variants.editing import Editor, accesses_of, resized, whole
from polyevo.polyhedral.variants.margins import column_limit

_MOST_CHUNKS = 512  # a sum over the rows takes one rounding for each


@dataclass(frozen=True)
class Skipping:
    margins: tuple[Expr, ...]  # a point is skipped only if one of these is negative
    breaches: tuple[Breach, ...]


def chunked(program: SizedProgram, panel: Panel, rows: int, mask: Skipping | None) -> tuple[SizedProgram, int] | None:
    """With the columns that a typical chunk computes."""
    if (
        typical(panel.rows.size) < 2 * rows
        or greatest(panel.columns.size) < 1
        or not _has_plain_results(program, panel)
    ):
        return None
    writer = _ChunkWriter(program, panel, rows, mask)
    return writer.program(), typical(writer.columns)


def _has_plain_results(program: SizedProgram, panel: Panel) -> bool:
    """Whether what leaves the panel can be put together from chunks."""
    writers: dict[str, list[Statement]] = {}
    for number in panel.inside:
        statement = program.statements[number]
        writers.setdefault(statement.target, []).append(statement)
        accessed = [subscripts for name, subscripts in accesses_of(statement) if name in _kept(program, panel)]
        if not all(is_affine(each) for subscripts in accessed for each in subscripts):
            return False
        if statement.target not in panel.rows.dimensions and not _left_ranges(statement) and statement.subscripts:
            return False
    results = [each for name, each in writers.items() if name not in panel.rows.dimensions]
    return all(
        first.reduction not in ("argmin", "argmax")
        and all(first.reduction and s.reduction == first.reduction and not s.reset for s in others)
        for first, *others in results
    )


def _kept(program: SizedProgram, panel: Panel) -> set[str]:
    """The tensors that the panel reads back by rows, and that are needed whole afterwards."""
    later = {name for number in panel.after for name, _ in accesses_of(program.statements[number])}
    return (later | set(program.outputs)) & panel.rows.dimensions.keys()


def _left_ranges(statement: Statement) -> list[Range] | None:
    """If each subscript of the target is an index of its own, from 0."""
    ranges = {each.index: each for each in statement.ranges if each.low is integer(0) and is_size(each.high)}
    found = [ranges.pop(each.name, None) if isinstance(each, Index) else None for each in statement.subscripts]
    return None if None in found else [each for each in found if each]


def _apply(op: str, *sizes: Expr) -> Expr:
    return reduce(lambda left, right: Apply(DType.INT64, op, (left, right)), sizes)


class _ChunkWriter:
    def __init__(self, program: SizedProgram, panel: Panel, rows: int, mask: Skipping | None) -> None:
        self.written, self.panel, self.mask, self.editor = program, panel, mask, Editor(program)
        self.like = program.statements[panel.inside[0]]
        self.prologue: list[Statement] = []  # runs once
        self.outer: tuple[Block, ...] = ()
        if mask and mask.breaches:
            self.flag, lowering = self.editor.flag(self.like)
            self.prologue.append(lowering)
            self.outer = (self.editor.retry(self.like, self.flag, first=0),)
        self.extents: list[Block] = []
        self._lay_out_rows(rows)
        self._lay_out_columns()
        self.locals = {name: self._local(name) for name in panel.rows.dimensions}
        self.temporaries = [each.name for each in self.locals.values()]

    def _lay_out_rows(self, rows: int) -> None:
        size = self.panel.rows.size
        length: Size = rows
        count = tiles_in(size, rows)
        if greatest(count) > _MOST_CHUNKS:
            longer = linear(formula(tiles_in(size, rows * _MOST_CHUNKS))) * rows
            length = size_of(longer)
            count = _apply("div", expression(linear(formula(size)) + longer - 1), formula(length))
            count = typical(count) if isinstance(size, int) else count
        last = min(greatest(count), _MOST_CHUNKS) - 1
        self.step, self.count = Step(DType.INT64, next(self.editor.numbers), 0, last, typical(count) // 2), count
        self.first_row = expression(linear(_apply("mul", self.step, formula(length))))
        self.rows: Size = length
        if not isinstance(size, int) or size % greatest(length):
            left = expression(linear(formula(size)) - linear(self.first_row))
            self.rows = self._extent(_apply("min", formula(length), left), length)
        self.last_row = expression(linear(self.first_row) + linear(formula(length)) - 1)

    def _lay_out_columns(self) -> None:
        size = self.panel.columns.size
        self.first_column: Expr = integer(0)
        self.columns: Size = size
        if not self.mask:
            return
        slack = linear(self.outer[0].step) * greatest(size) if self.outer else linear(integer(0))
        limits = [limit for each in self.mask.margins if (limit := column_limit(each, self.first_row, self.last_row))]
        last = expression(linear(formula(size)) - 1)
        if lows := [low for side, low in limits if side > 0]:
            low = _apply("min", _apply("max", *lows), last)
            self.first_column = _apply("max", expression(linear(low) - slack), integer(0))
        highs = (_apply("max", high, integer(0)) for side, high in limits if side < 0)
        high = _apply("min", formula(size), *(expression(linear(each) + slack) for each in highs))
        self.columns = self._extent(
            _apply("max", expression(linear(high) - linear(self.first_column)), integer(1)), size
        )

    def _extent(self, length: Expr, ceiling: Size) -> StepExtent:
        extent, block = self.editor.extent(self.like, length, ceiling)
        self.extents.append(block)
        return extent

    def _local(self, name: str) -> Tensor:
        """A matrix has its rows innermost. Vectors then run across rows, and no product packs its long operand."""
        tensor, rows, columns = self.written.tensors[name], self.panel.rows.dimensions, self.panel.columns.dimensions
        sizes = list(sizes_of(tensor))
        sizes[rows[name]] = self.rows
        if name in _kept(self.written, self.panel):
            return self.editor.tensor(f"{name}Chunk", tensor.dtype, sizes)
        if name in self.panel.matrices:
            if self.mask:  # otherwise each keeps its own columns, which may be more than the panel's
                sizes[columns[name]] = self.columns
            if not self._touches_other_matrices():
                others = (d for d in range(len(sizes)) if d not in (rows[name], columns[name]))
                tensor = replace(tensor, layout=(*others, columns[name], rows[name]))
        self.editor.tensors[name] = resized(tensor, sizes)
        return self.editor.tensors[name]

    def _touches_other_matrices(self) -> bool:
        return any(
            name not in self.panel.matrices
            and {self.panel.rows.indices[number], column} <= frozenset().union(*map(indices_of, subscripts))
            for number, column in self.panel.columns.indices.items()
            for name, subscripts in accesses_of(self.written.statements[number])
        )

    def program(self) -> SizedProgram:
        statements = self.written.statements
        fills: dict[str, Statement] = {}
        ends: dict[str, Statement] = {}
        body: list[Statement] = []
        for number in self.panel.inside:
            body += self._tests(number)
            moved = self._moved(number, statements[number])
            body += [moved] if statements[number].target in self.locals else self._added(number, moved, fills, ends)
        for name in sorted({statements[each].target for each in self.panel.inside} - fills.keys()):
            if name not in self.locals or name in _kept(self.written, self.panel):
                element, ranges = whole(tensor := self.written.tensors[name])
                fills[name] = self.editor.statement(
                    self.like, tensor, element, constant(tensor.dtype.computed, 0), ranges
                )
        body += (self._copied_out(name) for name in sorted(_kept(self.written, self.panel)))
        chunks = Chunks(self.step, integer(0), formula(self.count), (), self.like.position, "chunk")
        blocks: list[Block] = [*self.outer, chunks, *self.extents]
        blocks[-1] = replace(blocks[-1], temporaries=tuple(self.temporaries))
        return self.editor.finished(
            [
                *(statements[number] for number in self.panel.before),
                *self.prologue,
                *(replace(each, blocks=self.outer) for each in fills.values()),
                *(replace(each, blocks=tuple(blocks)) for each in body),
                *ends.values(),
                *(statements[number] for number in self.panel.after),
            ]
        )

    def _tests(self, number: int) -> Iterator[Statement]:
        """Those that need nothing of the panel's run once, before it."""
        statement = self.written.statements[number]
        for condition in (each for at, each in (self.mask.breaches if self.mask else ()) if at == number):
            test = self.editor.raising(statement, self.flag, condition, statement.ranges)
            if any(isinstance(node, Read) and node.tensor in self.locals for node in walk(condition)):
                yield self._moved(number, test)
            else:
                self.prologue.append(test)

    def _moved(self, number: int, statement: Statement) -> Statement:
        """Its row and its column count from the chunk's first."""
        row, column = self.panel.rows.indices[number], self.panel.columns.indices.get(number) if self.mask else None
        firsts = {row: self.first_row} | ({column: self.first_column} if column else {})
        shifted = {name: expression(linear(index(name)) + linear(first)) for name, first in firsts.items()}

        def relocated(node: Expr) -> Expr:
            if not isinstance(node, Read) or node.tensor not in self.locals:
                return node
            subscripts = list(node.subscripts)
            subscripts[self.panel.rows.dimensions[node.tensor]] = index(row)
            if column and node.tensor in self.panel.matrices:
                subscripts[self.panel.columns.dimensions[node.tensor]] = index(column)
            return Read(node.dtype, self.locals[node.tensor].name, tuple(subscripts), node.position)

        def moved(root: Expr) -> Expr:
            return rewrite(substitute(root, shifted), relocated)

        lengths = {row: self.rows} | ({column: self.columns} if column else {})
        ranges = tuple(
            Range(r.index, r.low, formula(lengths[r.index]))
            if r.index in lengths
            else Range(r.index, moved(r.low), moved(r.high))
            for r in statement.ranges
        )
        target = moved(
            Read(
                self.editor.tensors[statement.target].dtype, statement.target, statement.subscripts, statement.position
            )
        )
        assert isinstance(target, Read)
        return replace(
            statement, target=target.tensor, subscripts=target.subscripts, value=moved(statement.value), ranges=ranges
        )

    def _added(
        self, number: int, moved: Statement, fills: dict[str, Statement], ends: dict[str, Statement]
    ) -> list[Statement]:
        """A chunk's part of a result. It is summed from nothing, so that no term is added to a large total."""
        editor, written = self.editor, self.written.statements[number]
        tensor = total = editor.tensors[written.target]
        if not written.reduction:
            return [moved]
        if tensor.name not in fills:
            element, ranges = whole(tensor)
            if tensor.dtype is not tensor.dtype.computed:
                total = editor.tensor(f"{tensor.name}Total", tensor.dtype.computed, sizes_of(tensor))
                ends[tensor.name] = editor.statement(
                    written, tensor, element, editor.read(written, total, element), ranges
                )
            start = constant(total.dtype, identity(written.reduction, total.dtype))
            fills[tensor.name] = editor.statement(written, total, element, start, ranges)
        total = editor.tensors[fills[tensor.name].target]
        ranges = tuple(next(r for r in moved.ranges if r.index == each.index) for each in _left_ranges(written) or ())
        part = editor.tensor(f"{tensor.name}Part", total.dtype, [size_of(each.high) for each in ranges])
        self.temporaries.append(part.name)
        value = editor.read(written, part, written.subscripts)
        return [
            replace(moved, target=part.name, subscripts=written.subscripts, reset=True),
            editor.statement(written, total, moved.subscripts, value, ranges, written.reduction, reset=False),
        ]

    def _copied_out(self, name: str) -> Statement:
        local, row = self.locals[name], self.panel.rows.dimensions[name]
        element, ranges = whole(local)
        place = (*element[:row], expression(linear(element[row]) + linear(self.first_row)), *element[row + 1 :])
        value = self.editor.read(self.like, local, element)
        return self.editor.statement(self.like, self.written.tensors[name], place, value, ranges)
