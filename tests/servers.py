"""A private PostgreSQL and Redis on loopback. Where the program is not installed, asking for one skips the test."""

import atexit
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import pytest

KINDS = "sqlite", "postgresql"
_PATIENCE = 120


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _children_of(parent):
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if int((entry / "stat").read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(entry.name)


def _signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


class _Server:
    """Runs inside `with`. It keeps its port when it is stopped and started again."""

    def __init__(self):
        # Not pytest's tmp_path, whose parents another account cannot enter.
        self.folder = Path(tempfile.mkdtemp(prefix=f"polyevo-{type(self).__name__.lower()}-"))
        self.port = free_port()
        self._process = None
        self._account = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                **self._account,
            )
        deadline = time.monotonic() + _PATIENCE
        while not self._is_ready():
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    def stop(self):
        """At once, as a crash would."""
        if self._process:
            self._process.send_signal(self._CRASH)
            self._process.wait(_PATIENCE)
            self._process = None

    @contextmanager
    def frozen(self):
        """With all its processes stopped, while the system still accepts connections for it."""
        self._process.send_signal(signal.SIGSTOP)
        family = [self._process.pid, *_children_of(self._process.pid)]
        try:
            _signal_all(family, signal.SIGSTOP)
            yield
        finally:
            _signal_all(family, signal.SIGCONT)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Postgres(_Server):
    """It comes back from a stop with all that was committed."""

    _CRASH = signal.SIGQUIT  # unlike SIGKILL, this takes the server's children with it

    def __init__(self):
        pytest.importorskip("psycopg")
        installed = [*map(Path, filter(None, [shutil.which("initdb")]))]
        installed += sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not installed:
            pytest.skip("PostgreSQL is not installed (Debian: postgresql)")
        super().__init__()
        self._programs = installed[-1].resolve().parent
        self._numbers = itertools.count()
        if os.geteuid() == 0:  # which PostgreSQL refuses
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        command = [self._programs / "initdb", "-D", "data", "-A", "trust", "-U", "test", "-E", "UTF8", "--no-locale"]
        subprocess.run([*command, "--no-sync"], cwd=self.folder, check=True, capture_output=True, **self._account)

    def new_database(self, clauses="", **defaults):
        """The URL of an empty database, for POLYEVO_DATABASE_URL."""
        name = f"test{next(self._numbers)}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {clauses}")
            for setting, value in defaults.items():
                connection.execute(f"ALTER DATABASE {name} SET {setting} = '{value}'")
        return f"postgresql+psycopg://test@127.0.0.1:{self.port}/{name}"

    def _command(self):
        return [self._programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]

    def _connect(self):
        import psycopg

        return psycopg.connect(host="127.0.0.1", port=self.port, user="test", dbname="postgres", autocommit=True)

    def _is_ready(self):
        import psycopg

        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True


class Redis(_Server):
    """It comes back from a stop empty."""

    _CRASH = signal.SIGKILL

    def __init__(self, *options):
        self._options = options
        if not shutil.which("redis-server"):
            pytest.skip("Redis is not installed (Debian: redis-server)")
        super().__init__()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def _command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *self._options]

    def _is_ready(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
        except OSError:
            return False


@cache
def shared_postgres():
    """One server for the whole run, for tests that never stop it."""
    server = Postgres()
    atexit.register(server.close)
    server.start()
    return server


def new_database(kind, folder):
    """The URL of a database with no schema yet."""
    return f"sqlite:///{folder}/polyevo.db" if kind == "sqlite" else shared_postgres().new_database()
