"""Opening a database, and the one boundary of every transaction."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.resources import files
from pathlib import Path
from types import TracebackType
from typing import Self

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, event, text
from sqlalchemy.exc import ArgumentError as UrlError
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from polyevo.service.results import StoreError
from polyevo.service.store.embedded import sqlite_file
from polyevo.service.store.lookup import REVISION

_WRITE_LOCK = int.from_bytes(b"polyevo")  # any number that other users of a PostgreSQL database are unlikely to pick


class Database:
    """A pool of connections to SQLite or PostgreSQL. `Database.open` also makes sure of the schema."""

    def __init__(self, url: str, patience: float = 30) -> None:
        self._url = _parse(url)
        self._patience = patience
        self._file = Path(self._url.database or "") if self._url.get_backend_name() == "sqlite" else None
        self._engine = self._new_engine(foreign_keys=True)

    @classmethod
    def open(cls, url: str) -> Self:
        """The database at `url`, created or upgraded as needed."""
        database = cls(url)
        try:
            database.upgrade()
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
            if not sqlalchemy.inspect(connection).has_table("alembic_version"):
                return None
            revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
            return revision

    def upgrade(self) -> None:
        """Bring the schema to this release's. Any number of processes may try at once."""
        found = self.revision()
        if found == REVISION:
            return
        # Alembic takes longer to import than all the rest of a lookup.
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config()
        config.set_main_option("script_location", str(files("polyevo.migrations")).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if found is not None and found not in known:
            raise StoreError(
                f"The database {self} has schema {found!r}, which is newer than this polyevo's ({REVISION!r}), "
                "and was left as it is. Upgrade polyevo, or point POLYEVO_HOME or POLYEVO_DATABASE_URL elsewhere."
            )
        # SQLite alters a table by copying it and dropping the original, which foreign keys would obstruct.
        engine = self._new_engine(foreign_keys=False)
        try:
            with self._translated_errors(), self._prepared_file(), self._transaction(engine, writes=True) as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        finally:
            engine.dispose()

    def _prepared_file(self) -> AbstractContextManager[object]:
        return _write_ahead(self._file, self._patience) if self._file else nullcontext()

    def _new_engine(self, foreign_keys: bool) -> Engine:
        try:
            if not self._file:
                timeout = {"connect_timeout": max(2, round(self._patience))}
                return sqlalchemy.create_engine(self._url, pool_pre_ping=True, connect_args=timeout)
            engine = sqlalchemy.create_engine(self._url, connect_args={"timeout": self._patience}, max_overflow=-1)
        except (ImportError, UrlError) as error:
            raise StoreError(f"The driver for {self} is missing ({error}). Install it with pip.") from None

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _record: object) -> None:
            connection.isolation_level = None  # the driver would begin too late, at the first change
            connection.execute("PRAGMA synchronous=NORMAL")
            connection.execute(f"PRAGMA foreign_keys={int(foreign_keys)}")

        return engine

    @contextmanager
    def _transaction(self, engine: Engine, writes: bool) -> Iterator[Connection]:
        if self._file:
            begin = "BEGIN IMMEDIATE" if writes else "BEGIN"
        elif writes:
            begin = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
        else:
            begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._translated_errors(), engine.begin() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise StoreError(f"The database {self} cannot be used: {str(cause).strip()}") from error


def now(connection: Connection) -> float:
    """The database's clock, on which all its users agree."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.exec_driver_sql("SELECT extract(epoch FROM clock_timestamp())").scalar_one())


def _parse(url: str) -> URL:
    try:
        file = sqlite_file(url)
        parsed = URL.create("sqlite", database=str(file)) if file else sqlalchemy.make_url(url)
        backend = parsed.get_backend_name()
    except (UrlError, ValueError):
        backend = None
    if backend == "postgresql" or (backend == "sqlite" and parsed.database not in (None, "", ":memory:")):
        return parsed
    # The URL is not repeated, since it may hold a password.
    raise StoreError("POLYEVO_DATABASE_URL must look like sqlite:///PATH or postgresql+psycopg://USER@HOST/NAME.")


@contextmanager
def _write_ahead(file: Path, patience: float) -> Iterator[None]:
    """Create an SQLite file, in the journal mode that lets readers work beside a writer."""
    from filelock import FileLock

    file.parent.mkdir(parents=True, exist_ok=True)
    # Of two processes that change the mode at once, one fails without waiting.
    with FileLock(f"{file}.lock", timeout=patience):
        connection = sqlite3.connect(file, timeout=patience)
        try:
            connection.execute("PRAGMA journal_mode=WAL")
        finally:
            connection.close()
        yield
