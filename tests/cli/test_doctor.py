import json
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from polyevo._core.errors import ToolchainError
from polyevo.runtime.cuda import gpu
from polyevo.service.store.database import Database


@pytest.fixture
def doctor(polyevo_command, monkeypatch):
    """Gives the checks by name, once it has seen that the status tells of the faults, and that each has a cure."""

    def no_gpus():
        raise ToolchainError("There is no driver. Install it.")

    monkeypatch.setattr(gpu, "all_gpus", no_gpus)

    def examine(*faulty):
        status, output, _ = polyevo_command("doctor --json")
        checks = {check["name"]: check for check in json.loads(output)["checks"]}
        assert [name for name in checks if checks[name]["status"] == "fault"] == list(faulty), checks
        assert (status, json.loads(output)["ok"]) == (int(bool(faulty)), not faulty)
        assert all(checks[name]["cure"] for name in faulty)
        return checks

    return examine


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_a_sound_machine_has_no_fault_and_is_left_as_it_was(doctor, polyevo_command, home):
    checks = doctor()
    assert {"C compiler", "CPU", "CUDA compiler", "cache", "database", "server"} < checks.keys()
    assert (checks["GPU"]["status"], checks["GPU"]["detail"]) == ("absent", "There is no driver. Install it.")
    assert not home.exists()
    status, output, _ = polyevo_command("doctor")
    assert status == 0 and output.endswith("No faults.\n") and str(home) in output


@pytest.mark.parametrize(("compiler", "detail"), [("no-such-compiler", "was not found"), ("false", "does not work")])
def test_a_missing_or_broken_compiler(doctor, monkeypatch, compiler, detail):
    monkeypatch.setenv("CC", compiler)
    check = doctor("C compiler")["C compiler"]
    assert detail in check["detail"] and "Install GCC" in check["cure"]


def test_a_bad_setting(doctor, monkeypatch):
    monkeypatch.setenv("POLYEVO_THREADS", "many")
    assert "POLYEVO_THREADS" in doctor("settings")["settings"]["detail"]


def test_a_home_that_cannot_be_written(doctor, home):
    home.write_text("a file")
    assert "POLYEVO_HOME" in doctor("cache", "database")["cache"]["cure"]


def test_a_database_that_is_sound_newer_or_damaged(doctor, home):
    file = Path(home, "polyevo.db")
    Database.open(f"sqlite:///{file}").close()
    assert "schema" in doctor()["database"]["detail"]
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'future'")
    assert doctor("database")["database"]["cure"] == "Upgrade polyevo."
    file.write_bytes(b"damaged" * 100)
    check = doctor("database")["database"]
    assert "not a database" in check["detail"] and check["cure"].startswith("Restore the file")


def test_services_that_are_down_are_named_without_their_passwords(doctor, monkeypatch, closed_port):
    monkeypatch.setenv("POLYEVO_DATABASE_URL", f"postgresql://user:hunter2@127.0.0.1:{closed_port}/polyevo")
    monkeypatch.setenv("POLYEVO_SERVER", f"user:hunter2@127.0.0.1:{closed_port}")
    monkeypatch.setenv("POLYEVO_BROKER_URL", f"redis://:hunter2@127.0.0.1:{closed_port}")
    checks = doctor("database", "server", "broker")
    assert "cannot be reached" in checks["server"]["detail"] and "hunter2" not in json.dumps(checks)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="finds the server's processes in /proc")
def test_a_server_and_its_token(doctor, monkeypatch, tmp_path):
    from tests.service.test_server import Server

    with Server(tmp_path / "server", POLYEVO_TOKEN="right") as server:
        monkeypatch.setenv("POLYEVO_SERVER", server.url)
        assert "401" in doctor("server")["server"]["detail"]
        monkeypatch.setenv("POLYEVO_TOKEN", "right")
        assert server.url in doctor()["server"]["detail"]
        monkeypatch.setenv("POLYEVO_READ_TOKEN", "wrong")
        doctor("server")
