"""An SQLite file, by the standard library alone: the lookup that a first call waits for, and backups."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from polyevo._core.privacy import close_database
from polyevo.service.results import Damaged, StoreError
from polyevo.service.store.lookup import Query

_PREFIX = "sqlite:///"


def sqlite_file(url: str) -> Path | None:
    """The file that the URL names, if it is SQLite's. It is taken as it stands: a folder's name may hold `?` or `%`."""
    return Path(url.removeprefix(_PREFIX)) if url.startswith(_PREFIX) and url != _PREFIX else None


@contextmanager
def reading(file: Path, patience: float) -> Iterator[Query]:
    """Queries that can neither create the file nor change it."""
    close_database(file)
    try:
        with closing(sqlite3.connect(_read_only_uri(file), timeout=patience, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            yield lambda statement, parameters: connection.execute(statement, dict(parameters))
    except (sqlite3.Error, OSError, ValueError, TypeError) as error:  # the last two from a row that is damaged
        raise failure(file, error) from error


def failure(database: object, cause: BaseException) -> StoreError:
    is_broken = getattr(cause, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    if is_broken or isinstance(cause, ValueError | TypeError):
        return Damaged(f"The database {database} is damaged ({cause}). `polyevo doctor` says where, and what to do.")
    return StoreError(f"The database {database} cannot be used: {str(cause).strip()}")


@contextmanager
def backed_up(file: Path, schema: str) -> Iterator[Path]:
    """Copy the database before a change. If the change fails, and so changes nothing, the copy is removed."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    backup = file.with_name(f"{file.name}.{schema}.{stamp}.backup")
    draft = file.with_name(f"{file.name}.draft")  # so that whatever is called a backup is whole
    try:
        draft.unlink(missing_ok=True)
        draft.touch(file.stat().st_mode & 0o777)
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(draft)) as copy:
            source.backup(copy)
        yield draft.replace(backup)
    except BaseException:
        draft.unlink(missing_ok=True)
        backup.unlink(missing_ok=True)
        raise


def _read_only_uri(file: Path) -> str:
    # Even a reader makes the files of the write-ahead log. Where it cannot, and no writer has, the file holds it all.
    is_frozen = not os.access(file.parent, os.W_OK) and not Path(f"{file}-wal").exists()
    return f"{file.absolute().as_uri()}?mode=ro&immutable={int(is_frozen)}"


def revision(query: Query) -> str | None:
    """The schema's revision, or None while there is no schema."""
    if not list(query("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'", {})):
        return None
    return next((row["version_num"] for row in query("SELECT version_num FROM alembic_version", {})), None)
