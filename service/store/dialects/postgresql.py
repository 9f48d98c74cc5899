"""PostgreSQL, whatever its defaults are, and with a deadline for every answer.

TCP's own timeouts do not notice a server that is frozen, since its kernel still acknowledges what is sent.
"""

import math
from collections.abc import Callable, Generator
from time import monotonic
from typing import Any

import psycopg
import sqlalchemy
from sqlalchemy import URL, Connection, Engine, event

_WRITE_LOCK = int.from_bytes(b"polyevo")  # any number that other users of the database are unlikely to pick
# How long PostgreSQL lets a writer that has frozen, or whose machine has gone, keep every other writer waiting.
_IDLE_WRITER_SECONDS = 20
_RESPITE_SECONDS = 1.0  # after a silence. Those that have queued behind it then fail at once, and not one by one


class _Silence(psycopg.OperationalError):
    pass


class _ImpatientConnection(psycopg.Connection[Any]):
    seconds = math.inf
    on_silence: Callable[[], None]

    def wait(self, gen: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return super().wait(self._limited(gen), *arguments, **keywords)
        except _Silence:
            self.close()
            self.on_silence()
            raise

    def _limited(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The driver wakes these steps ten times a second, whether the socket is ready or not."""
        heard = monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard = monotonic()
                elif monotonic() > heard + self.seconds:
                    raise _Silence(f"it has not answered for {self.seconds:.3g} s")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class PostgresqlDialect:
    begin_read = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"

    def __init__(self, url: URL, lock_seconds: float, answer_seconds: float) -> None:
        self._url, self._lock_seconds, self._answer_seconds = url, lock_seconds, answer_seconds
        self._silent_until = -math.inf

    @property
    def begin_write(self) -> str:
        """Under any stricter isolation, a writer would see the rows as they were before it waited for the lock."""
        return f"""
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            SET LOCAL idle_in_transaction_session_timeout = {1000 * _IDLE_WRITER_SECONDS};
            SET LOCAL lock_timeout = {math.ceil(1000 * self._lock_seconds)};
            SELECT pg_advisory_xact_lock({_WRITE_LOCK});
            SET LOCAL lock_timeout = {math.ceil(900 * self._answer_seconds)}
        """

    def engine(self, foreign_keys: bool) -> Engine:
        seconds = math.ceil(self._answer_seconds)
        options = {
            "connect_timeout": max(2, math.ceil(self._lock_seconds)),
            "keepalives_idle": seconds,
            "tcp_user_timeout": 1000 * seconds,
            "client_encoding": "utf8",  # from a database in SQL_ASCII, the driver would give bytes
        }
        engine = sqlalchemy.create_engine(self._url, pool_pre_ping=True, connect_args=options)
        event.listen(engine, "do_connect", self._connect)
        return engine

    def is_lock_timeout(self, error: BaseException | None) -> bool:
        return isinstance(error, psycopg.errors.LockNotAvailable)

    def activity(self, connection: Connection) -> object:
        """When the lock's holder began its latest statement."""
        return connection.exec_driver_sql(f"""
            SELECT max(query_start) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND datname = current_database()
                  AND classid = {_WRITE_LOCK >> 32} AND objid = {_WRITE_LOCK & 0xFFFFFFFF}
        """).scalar()

    def _connect(self, _dialect: object, _record: object, arguments: Any, keywords: Any) -> _ImpatientConnection:
        if monotonic() < self._silent_until:
            raise _Silence("it does not answer")
        try:
            connection = _ImpatientConnection.connect(*arguments, **keywords)
        except psycopg.errors.ConnectionTimeout:
            self._note_silence()
            raise
        connection.seconds, connection.on_silence = self._answer_seconds, self._note_silence
        return connection

    def _note_silence(self) -> None:
        self._silent_until = monotonic() + _RESPITE_SECONDS
