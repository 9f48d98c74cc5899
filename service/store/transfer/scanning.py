"""Reading each table by itself, with no index or join, so that damage in one place hides nothing in another."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import JSON, Connection, Integer, Select, Table, Text, bindparam, cast, literal_column, select
from sqlalchemy.exc import DatabaseError

Row = dict[str, Any]

_BATCH = 1000
_LAST_ROWID = 2**32
_PATIENCE = 256  # steps over unreadable rowids grow by one in so many, since the table's end may be unknown
# A damaged length asks for any amount of memory, and SQLite's message may repeat damaged text.
_UNREADABLE = DatabaseError, MemoryError, UnicodeDecodeError


def rows_of(connection: Connection, table: Table, on_damage: Callable[[str], None]) -> Iterator[Row]:
    """All that can be read. Their JSON is still text, for `decoded`."""
    query = select(*(cast(each, Text).label(each.name) if _is_json(each) else each for each in table.c))
    if connection.dialect.name != "sqlite":
        yield from map(dict, connection.execute(query.execution_options(yield_per=_BATCH)).mappings())
        return
    query, reached = query.add_columns(literal_column("rowid").label("row_id")), 0
    try:
        for row in connection.execute(query).mappings():
            reached = row["row_id"]
            yield dict(row)
    except _UNREADABLE:
        on_damage("some of its rows cannot be read")
        yield from _rows_beyond(connection, query, reached)


def decoded(table: Table, row: Row) -> Row:
    """Raises ValueError."""
    try:
        return row | {each.name: json.loads(row[each.name]) for each in table.c if _is_json(each)}
    except (ValueError, TypeError, RecursionError):
        raise ValueError("its JSON no longer parses") from None


def structural_fault(connection: Connection, table: Table | None = None) -> str | None:
    """What SQLite finds wrong with the pages of a table and its indexes, or with those of the whole file."""
    if connection.dialect.name != "sqlite":
        return None
    try:
        with connection.exec_driver_sql(f"PRAGMA integrity_check({1 if table is None else table.name})") as findings:
            finding = str(findings.scalar())
    except _UNREADABLE as error:
        finding = str(getattr(error, "orig", "they cannot be checked"))
    return (
        None if finding == "ok" else " ".join(finding.removeprefix("*** in database main ***").splitlines()[:2]).strip()
    )


def _rows_beyond(connection: Connection, query: Select[Any], reached: int) -> Iterator[Row]:
    """One at a time, each found from the table's root, which steps over the pages that are lost."""
    rowid = literal_column("rowid", Integer)
    first = query.where(rowid >= bindparam("start")).order_by(rowid).limit(1)
    start, step = reached + 1, 1
    while start < _LAST_ROWID:
        try:
            row = connection.execute(first, {"start": start}).mappings().first()
        except _UNREADABLE:
            step = 1 + (start - reached) // _PATIENCE
            start += step
            continue
        if step > 1:  # which may have passed rows that are whole
            reached = start - step
        elif row is None:
            return
        else:
            yield dict(row)
            reached = max(start, row["row_id"])
        start, step = reached + 1, 1


def _is_json(column: Any) -> bool:
    return isinstance(column.type, JSON)
