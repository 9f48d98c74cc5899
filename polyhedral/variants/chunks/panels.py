"""Finds the statements that can run on a few rows at a time, and the tensors that then need only those rows.

A panel starts from one statement and two of its indices, a row and a column. The temporaries that have both are its
matrices, such as attention's scores. It holds the statements that touch them, and those that must run in between.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from polyevo.dsl.expr import Expr, Index
from polyevo.dsl.sized import PLACES, SizedProgram, Statement
from polyevo.dsl.sizes.extents import Size, size_of
from polyevo.dsl.sizes.linear import index, integer, is_size
from polyevo.polyhedral.ir.guards import sizes_of
from polyevo.polyhedral.variants.editing import accesses_of, place_of

_MOST_STATEMENTS = 64


@dataclass
class Direction:
    """The rows, or the columns."""

    size: Size
    indices: dict[int, str] = field(default_factory=dict)  # by the numbers of the statements that have it
    dimensions: dict[str, int] = field(default_factory=dict)  # by the names of the panel's tensors that have it


@dataclass(frozen=True)
class Panel:
    before: tuple[int, ...]  # numbers of statements
    inside: tuple[int, ...]
    after: tuple[int, ...]
    rows: Direction
    columns: Direction
    matrices: frozenset[str]
    has_whole_columns: bool  # whether every use of a matrix has a column index of its own


def find_panel(program: SizedProgram, number: int, row: str, column: str) -> Panel | None:
    statements = program.statements
    sizes = [_length(statements[number], name) for name in (row, column)]
    if sizes[0] is None or sizes[1] is None:
        return None
    rows, columns = Direction(sizes[0], {number: row}), Direction(sizes[1], {number: column})
    accesses = [accesses_of(each) for each in statements]
    matrices, core = _matrices(program, accesses, number, rows, columns)
    before, inside, after = _sides(accesses, core)
    written = {statements[each].target for each in inside}
    if len(inside) > _MOST_STATEMENTS or any(
        statements[each].blocks or statements[each].is_recurrence for each in inside
    ):
        return None
    if any(statements[each].target in written for each in before) or any(program.tensors[t].carried for t in written):
        return None
    if any(statements[each].blocks and inside[0] < each < inside[-1] for each in range(len(statements))):
        return None
    if not _spread_rows(program, accesses, inside, rows):
        return None
    has_whole_columns = all(
        each in columns.indices
        and _length(statements[each], columns.indices[each]) == columns.size
        and columns.indices[each] != rows.indices[each]
        and place_of(subscripts, columns.indices[each]) == columns.dimensions[name]
        for each in core
        for name, subscripts in accesses[each]
        if name in matrices
    )
    return Panel(before, inside, after, rows, columns, frozenset(matrices), has_whole_columns)


def _length(statement: Statement, name: str) -> Size | None:
    """Of a range that starts at 0."""
    own = next(each for each in statement.ranges if each.index == name)
    return size_of(own.high) if own.low is integer(0) and is_size(own.high) else None


Accesses = Sequence[Sequence[tuple[str, tuple[Expr, ...]]]]


def _matrices(
    program: SizedProgram, accesses: Accesses, first: int, rows: Direction, columns: Direction
) -> tuple[set[str], set[int]]:
    """With the statements that touch them."""
    matrices, core, pending = set[str](), {first}, [first]
    while pending:
        number = pending.pop()
        if number not in rows.indices or number not in columns.indices:
            continue
        for name, subscripts in accesses[number]:
            row, column = (place_of(subscripts, each.indices[number]) for each in (rows, columns))
            if row is None or column is None or name in matrices or name in program.inputs + program.outputs:
                continue
            matrices.add(name)
            rows.dimensions[name], columns.dimensions[name] = row, column
            for user, own in enumerate(accesses):
                for used in (each for tensor, each in own if tensor == name):
                    for direction in rows, columns:
                        if isinstance(subscript := used[direction.dimensions[name]], Index):
                            direction.indices.setdefault(user, subscript.name)
                    core.add(user)
                    pending.append(user)
    return matrices, core


def _sides(accesses: Accesses, core: set[int]) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The statements that can run before all of the core, those that cannot leave it, and the rest."""

    def chained(order: Sequence[int]) -> set[int]:
        found, written, touched = set[int](), set[str](), set[str]()
        for number in order:
            names = [name for name, _ in accesses[number]]
            if number in core or names[0] in touched or not written.isdisjoint(names):
                found.add(number)
                written.add(names[0])
                touched.update(names)
        return found

    numbers = range(len(accesses))
    later, earlier = chained(numbers), chained(numbers[::-1])
    before = tuple(each for each in numbers if each not in later and each < max(core))
    inside = tuple(sorted(later & earlier))
    return before, inside, tuple(each for each in numbers if each not in before + inside)


def _spread_rows(program: SizedProgram, accesses: Accesses, inside: tuple[int, ...], rows: Direction) -> bool:
    """Gives each statement its row index. Returns whether every row then needs only itself."""
    known = -1
    while known < (known := len(rows.indices) + len(rows.dimensions)):
        for number in inside:
            for name, subscripts in accesses[number]:
                if name in rows.dimensions and isinstance(subscript := subscripts[rows.dimensions[name]], Index):
                    rows.indices.setdefault(number, subscript.name)
            read = {name for each in inside for name, _ in accesses[each][1:]}
            written = {accesses[each][0][0] for each in inside}
            for name, subscripts in accesses[number] if number in rows.indices else ():
                if name in read & written and (place := place_of(subscripts, rows.indices[number])) is not None:
                    rows.dimensions.setdefault(name, place)
    return all(_keeps_rows_apart(program, accesses, inside, number, rows) for number in inside)


def _keeps_rows_apart(
    program: SizedProgram, accesses: Accesses, inside: tuple[int, ...], number: int, rows: Direction
) -> bool:
    statement, row = program.statements[number], rows.indices.get(number)
    if row is None or _length(statement, row) != rows.size:
        return False
    written: Mapping[str, int] = {accesses[each][0][0]: each for each in inside}
    for position, (name, subscripts) in enumerate(accesses[number]):
        if name in rows.dimensions:
            place = rows.dimensions[name]
            if subscripts[place] is not index(row) or sizes_of(program.tensors[name])[place] != rows.size:
                return False
        elif position and name in written:
            return False
    # Any other target is only written, so each chunk may add its part.
    has_rows = place_of(statement.subscripts, row) is not None
    return statement.target in rows.dimensions or has_rows or statement.reduction not in (None, *PLACES)
