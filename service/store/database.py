"""Opening a database, and the one boundary of every transaction."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from types import TracebackType
from typing import Protocol, Self

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, text
from sqlalchemy.exc import ArgumentError as UrlError
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from polyevo._core.deadlines import scaled
from polyevo._core.files import PRIVATE_FILE, make_private_folder
from polyevo._core.privacy import close_database, close_folders
from polyevo._core.settings import settings
from polyevo.service.results import StoreError
from polyevo.service.store import schema
from polyevo.service.store.dialects.sqlite import SqliteDialect
from polyevo.service.store.embedded import backed_up, failure, sqlite_file
from polyevo.service.store.lookup import REVISION

PATIENCE = scaled(30)
LONGEST_WRITE_SECONDS = 600.0  # for which others wait for a writer that is at work, such as an import
MAINTENANCE_PATIENCE = 240.0  # one of its statements may have to go through a whole table

_LOCK_SECONDS = 5.0  # at most, of one attempt
_ENCODINGS = "UTF8", "SQL_ASCII"  # the second keeps any bytes


class _Dialect(Protocol):
    @property
    def begin_read(self) -> str: ...

    @property
    def begin_write(self) -> str: ...

    def engine(self, foreign_keys: bool) -> Engine: ...

    def is_lock_timeout(self, error: BaseException | None) -> bool: ...

    def activity(self, connection: Connection) -> object:
        """It changes for as long as the writer that has the lock gets on."""


@dataclass(frozen=True)
class Upgrade:
    before: str | None  # None where there was no schema
    after: str
    backup: Path | None = None


class Database:
    """A pool of connections to SQLite or PostgreSQL. `Database.open` also makes sure of the schema."""

    def __init__(self, url: str, patience: float | None = None, salvages: bool = False) -> None:
        """A writer waits `patience` seconds for its turn, and PostgreSQL has half as long for each answer.

        By default, a writer also outwaits another that is getting on. One that `salvages` only reads, and goes on where
        an SQLite file is cut short or its schema is damaged.
        """
        self._url = _parse(url)
        self._patience, self._longest_wait = patience or PATIENCE, patience or LONGEST_WRITE_SECONDS
        self._salvages = salvages
        self._file = Path(self._url.database or "") if self._url.get_backend_name() == "sqlite" else None
        self._dialect = self._new_dialect()
        self._engine = self._dialect.engine(foreign_keys=True)

    @classmethod
    def open(cls, url: str, patience: float | None = None) -> Self:
        """The database at `url`, with this release's schema."""
        database = cls(url, patience)
        try:
            database.prepare()
        except BaseException:
            database.close()
            raise
        return database

    def __str__(self) -> str:
        return str(self._file or self._url.set(query={}).render_as_string(hide_password=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    def read(self) -> AbstractContextManager[Connection]:
        """A consistent view that waits for no writer."""
        return self._transaction(self._engine, writes=False)

    def write(self) -> AbstractContextManager[Connection]:
        """All or nothing, and one writer at a time, so what it reads stays true until it ends. Keep it short."""
        return self._transaction(self._engine, writes=True)

    def revision(self) -> str | None:
        """The schema's revision, or None where there is no schema. Nothing is created."""
        with self._translated_errors():
            if self._file and not self._file.exists():
                return None
        with self.read() as connection:
            return _revision(connection)

    def prepare(self) -> None:
        """Make sure of the schema. An older one in PostgreSQL is left to `upgrade`, since others may still need it."""
        self._close_to_others()
        found = self.revision()
        if found not in (None, REVISION) and not self._file:
            self._refuse_newer(found)
            raise StoreError(
                f"The database {self} has schema {found!r}, and this polyevo needs {REVISION!r}. "
                "Stop its servers, back it up, and run `polyevo db upgrade`."
            )
        if found != REVISION:
            self.upgrade()

    def upgrade(self) -> Upgrade:
        """Bring the schema to this release's, all or nothing. Any number of processes may try at once."""
        self._close_to_others()
        found = self.revision()
        if found == REVISION:
            return Upgrade(found, REVISION)
        self._refuse_newer(found)
        # SQLite alters a table by copying it and dropping the original, which foreign keys would obstruct.
        engine = self._dialect.engine(foreign_keys=False)
        try:
            with self._translated_errors(), self._prepared_file(), self._transaction(engine, writes=True) as connection:
                found = _revision(connection)  # another process may have come first
                self._refuse_newer(found)
                if found == REVISION:
                    return Upgrade(found, REVISION)
                if found is None:
                    self._refuse_encoding(connection)
                with backed_up(self._file, found) if self._file and found else nullcontext() as backup:
                    schema.migrate(connection, REVISION)
                return Upgrade(found, REVISION, backup)
        finally:
            engine.dispose()

    def _close_to_others(self) -> None:
        close_folders(settings())
        if self._file:
            close_database(self._file)

    def _refuse_newer(self, found: str | None) -> None:
        if found is not None and found not in schema.revisions():
            raise StoreError(
                f"The database {self} has schema {found!r}, which is newer than this polyevo's ({REVISION!r}), "
                "and was left as it is. Upgrade polyevo, or point POLYEVO_HOME or POLYEVO_DATABASE_URL elsewhere."
            )

    def _prepared_file(self) -> AbstractContextManager[object]:
        return _write_ahead(self._file, self._patience) if self._file else nullcontext()

    def _refuse_encoding(self, connection: Connection) -> None:
        if not self._file and (encoding := connection.scalar(text("SHOW server_encoding"))) not in _ENCODINGS:
            raise StoreError(
                f"The database {self} is in {encoding}, which cannot hold every program. "
                "Make it with `CREATE DATABASE NAME ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0`."
            )

    def _new_dialect(self) -> _Dialect:
        lock_seconds = min(self._patience / 6, _LOCK_SECONDS)
        if self._file:
            return SqliteDialect(self._url, max(lock_seconds, min(self._patience, 1)), self._salvages)
        try:
            from polyevo.service.store.dialects.postgresql import PostgresqlDialect
        except ImportError as error:
            raise StoreError(f"The driver for {self} is missing ({error}). Install psycopg with pip.") from None
        return PostgresqlDialect(self._url, lock_seconds, max(self._patience / 2, 2))

    @contextmanager
    def _transaction(self, engine: Engine, writes: bool) -> Iterator[Connection]:
        with self._translated_errors(), engine.connect() as connection:
            if writes:
                self._await_turn(connection)
            else:
                connection.exec_driver_sql(self._dialect.begin_read)
            yield connection
            if not self._salvages:  # SQLite commits nothing that has met damage
                connection.commit()

    def _await_turn(self, connection: Connection) -> None:
        started = stirred = time.monotonic()
        activities: list[object] = []
        while (moment := time.monotonic()) <= min(stirred + self._patience, started + self._longest_wait):
            try:
                connection.exec_driver_sql(self._dialect.begin_write)
                return
            except DBAPIError as error:
                if not self._dialect.is_lock_timeout(error.orig):
                    raise
            connection.rollback()
            activities = [*activities[-1:], self._dialect.activity(connection)]
            connection.rollback()
            if activities[0] != activities[-1]:
                stirred = time.monotonic()
        raise StoreError(f"Another writer has held the lock of the database {self} for {moment - started:.0f} s.")

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError, JSONDecodeError, UnicodeDecodeError) as error:
            cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
            if "password" in self._url.query and "invalid connection option" in str(cause):
                # The option is not named, since it may be the rest of the password.
                raise StoreError(
                    "POLYEVO_DATABASE_URL has an unknown option. Write %26 for an & in a password."
                ) from None
            raise failure(self, cause) from None


def now(connection: Connection) -> float:
    """The database's clock, on which all its users agree."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def _revision(connection: Connection) -> str | None:
    if not sqlalchemy.inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _parse(url: str) -> URL:
    try:
        file = sqlite_file(url)
        parsed = URL.create("sqlite", database=str(file)) if file else sqlalchemy.make_url(url)
        if parsed.get_backend_name() in ("postgres", "postgresql"):  # hosting providers spell it the first way
            parsed = parsed.set(drivername="postgresql+psycopg")
        backend = parsed.get_backend_name()
    except (UrlError, ValueError):
        backend = None
    # The URL is not repeated, since it may hold a password.
    if backend == "postgresql":
        # SQLAlchemy ends a password at the first @, and would take its rest for a host, which messages show.
        login = url.partition("://")[2].rpartition("@")[0]
        if "@" in login.partition(":")[2] or re.search(r"[?&]\w*password=", login):
            raise StoreError("POLYEVO_DATABASE_URL must have %40 for an @ in its password or its query.")
        if "=" not in f"{parsed.username}{parsed.host}{parsed.database}":  # as in `/NAME;password=...`
            return parsed
    elif (
        backend == "sqlite"
        and parsed.drivername in ("sqlite", "sqlite+pysqlite")
        and parsed.database not in (None, "", ":memory:")
    ):
        return parsed
    raise StoreError("POLYEVO_DATABASE_URL must look like sqlite:///PATH or postgresql://USER@HOST/NAME.")


@contextmanager
def _write_ahead(file: Path, patience: float) -> Iterator[None]:
    """Create an SQLite file, in the journal mode that lets readers work beside a writer."""
    from filelock import FileLock

    make_private_folder(file.parent)
    for path in file.resolve(), Path(f"{file}.lock"):  # SQLite gives its log the mode of the first
        with suppress(FileExistsError):
            path.touch(PRIVATE_FILE, exist_ok=False)
    # Of two processes that change the mode at once, one fails without waiting.
    with FileLock(f"{file}.lock", timeout=patience):
        connection = sqlite3.connect(file, timeout=patience)
        try:
            connection.execute("PRAGMA journal_mode=WAL")
        finally:
            connection.close()
        yield
