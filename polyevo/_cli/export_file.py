"""Where `polyevo db export` writes. The file that is there may be a program, or results that are nowhere else."""

from collections.abc import Set
from pathlib import Path

from polyevo._core.errors import ArgumentError
from polyevo._core.files import write_whole
from polyevo.service.store.transfer.export_format import Export, parse

_SQLITE_HEADER = b"SQLite format 3\0"
_BEFORE_JSON = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # the bytes of byte-order marks and of space, in any encoding
_HEAD_BYTES = 4096


def write(file: Path, new: Export, is_salvage: bool, is_selection: bool, force: bool) -> None:
    try:
        if file.is_file():
            with file.open("rb") as old:
                head = old.read(_HEAD_BYTES)
            if head.startswith(_SQLITE_HEADER):
                raise ArgumentError(f"{file} is a database, and would be overwritten. Name a file for the export.")
            if head and not force and (loss := _loss(file, head, new, is_salvage, is_selection)):
                raise ArgumentError(
                    f"{file} {loss}. It was left as it is: name another file, or replace it with --force."
                )
        write_whole({file: new.to_text().encode()})
    except OSError as error:
        raise ArgumentError(f"{file} cannot be written: {error.strerror or error}") from None


def _loss(file: Path, head: bytes, new: Export, is_salvage: bool, is_selection: bool) -> str | None:
    if not head.lstrip(_BEFORE_JSON).startswith(b"{"):  # and so a large file is not read
        return "exists, and is not an export"
    try:
        old = parse(file.read_bytes())
    except ArgumentError as error:
        return f"exists, and is not an export that can be read ({error})"
    lacking: Set[object] = {each.place for each in old.results} - {each.place for each in new.results}
    if lacking and is_selection:
        return f"has results for {_workloads(len(lacking))} of other defs, of edited ones, or from another database"
    if lacking:
        return (
            f"has results for {_workloads(len(lacking))} that the database lacks, which `polyevo db import` would add"
        )
    if lacking := {each.place for each in old.jobs} - {each.place for each in new.jobs}:
        return f"has the history of {_workloads(len(lacking))} that the new export lacks"
    if lacking := {each.key for each in old.regions} - {each.key for each in new.regions}:
        return f"has choices for {len(lacking):,} of models' regions that the database lacks"
    if is_salvage and not _records(old) <= _records(new):
        return "has records that the damaged database no longer gives"
    return None


def _workloads(count: int) -> str:
    return f"{count:,} workload{'s' * (count > 1)}"


def _records(export: Export) -> set[str]:
    return {record.model_dump_json() for _, records in export for record in records}
