"""SQLite, in write-ahead mode."""

import sqlite3
from contextlib import suppress
from pathlib import Path

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, event


class SqliteDialect:
    begin_read, begin_write = "BEGIN", "BEGIN IMMEDIATE"

    def __init__(self, url: URL, lock_seconds: float, salvages: bool) -> None:
        self._url, self._lock_seconds, self._salvages = url, lock_seconds, salvages

    def engine(self, foreign_keys: bool) -> Engine:
        engine = sqlalchemy.create_engine(self._url, connect_args={"timeout": self._lock_seconds}, max_overflow=-1)

        @event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _record: object) -> None:
            connection.isolation_level = None  # the driver would begin too late, at the first change
            if self._salvages:
                connection.executescript("PRAGMA writable_schema=ON; PRAGMA query_only=ON")
            connection.execute("PRAGMA synchronous=NORMAL")
            connection.execute(f"PRAGMA foreign_keys={int(foreign_keys)}")

        return engine

    def is_lock_timeout(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def activity(self, connection: Connection) -> object:
        """A long transaction spills into the log before it ends."""
        with suppress(OSError):
            return Path(f"{Path(self._url.database or '').resolve()}-wal").stat().st_mtime_ns
        return None
