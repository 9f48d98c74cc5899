import re
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, inspect, select, update

from polyevo._core.settings import settings
from polyevo.service import local
from polyevo.service.results import StoreError
from polyevo.service.store import catalog, tables
from polyevo.service.store.database import Database
from polyevo.service.store.lookup import REVISION
from tests.servers import shared_postgres
from tests.service.samples import DEVICE, GPU, contents, job_of, store_result, submit, task, workload
from tests.service.seed import STRIDED, seed


def test_the_tables_match_the_migrations(database):
    assert database.revision() == REVISION
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        for table in tables.metadata.tables.values():  # which Alembic does not compare
            key = inspect(connection).get_pk_constraint(table.name)
            assert (key["name"], key["constrained_columns"]) == (f"pk_{table.name}", table.primary_key.columns.keys())


@pytest.mark.slow
def test_processes_that_open_a_new_database_at_once_all_succeed(database_url):
    script = """
import sys, alembic.command
from polyevo.service.store.database import Database
print(flush=True); input()
with Database.open(sys.argv[1]) as database: print(database.revision())
"""
    command = [sys.executable, "-c", script, database_url]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.communicate(timeout=60)[0].strip() for process in processes] == [REVISION] * 4


def test_a_newer_database_is_refused_untouched(home):
    home.mkdir()
    file = settings().data_dir / "polyevo.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9')")
    before = file.read_bytes()
    with pytest.raises(StoreError, match=r"newer.*Upgrade polyevo"):
        Database.open(settings().database_url)
    with pytest.raises(StoreError, match="newer"):
        local.find_best(workload(), DEVICE)
    assert file.read_bytes() == before
    assert list(home.iterdir()) == [file]


def test_a_newer_schema_is_refused_by_every_way_in(database, database_url):
    store_result(database, task())
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    before = contents(database)
    for way_in in partial(Database.open, database_url), database.upgrade, partial(local.find_best, workload(), DEVICE):
        with pytest.raises(StoreError, match="newer"):
            way_in()
    assert (database.revision(), contents(database)) == ("9999", before)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql"])
def test_postgresql_needs_no_driver_named_and_its_password_is_never_shown(scheme):
    url = shared_postgres().new_database().replace("postgresql+psycopg://test", f"{scheme}://test:secret")
    with Database.open(url) as database:
        assert database.revision() == REVISION
    with pytest.raises(StoreError, match="nonesuch") as caught:
        Database.open(f"{url}nonesuch")
    assert "secret" not in str(caught.value)


def test_a_writer_waits_for_another_only_as_long_as_its_patience(database, database_url):
    impatient = Database(database_url, patience=0.05)
    with database.write(), impatient, pytest.raises(StoreError, match="lock"), impatient.write():
        pass


def test_postgresql_ends_a_writer_that_has_frozen(monkeypatch):
    with Database.open(shared_postgres().new_database()) as database:
        with pytest.raises(StoreError), ExitStack() as frozen:
            with monkeypatch.context() as patch:
                patch.setattr("polyevo.service.store.dialects.postgresql._IDLE_WRITER_SECONDS", 1)
                catalog.add_device(frozen.enter_context(database.write()), GPU)
            with database.write() as connection:
                catalog.add_device(connection, DEVICE)
        assert [device["id"] for device in contents(database)["devices"]] == [DEVICE.id]


def test_a_file_that_is_no_database_is_named_and_left(home):
    home.mkdir()
    file = settings().data_dir / "polyevo.db"
    file.write_text("notes " * 100)
    with pytest.raises(StoreError, match=r"polyevo\.db"):
        Database.open(settings().database_url)
    with pytest.raises(StoreError, match=r"polyevo\.db"):
        local.find_best(workload(), DEVICE)
    assert file.read_text() == "notes " * 100


@pytest.mark.parametrize(
    "url",
    [
        *("nonsense", "sqlite://", "sqlite:///:memory:", "mysql://me:secret@localhost/db"),
        *(f"postgresql://me:a@{rest}@localhost/db" for rest in ("secret", "secret/b", "secret?b=c")),
    ],
)
def test_an_unusable_url_is_refused_without_being_repeated(url):
    with pytest.raises(StoreError, match="POLYEVO_DATABASE_URL must") as caught:
        Database.open(url)
    assert "secret" not in str(caught.value)


def test_any_folder_name_will_do(tmp_path, monkeypatch):
    monkeypatch.setenv("POLYEVO_HOME", str(tmp_path / "50%25 é?#"))
    with Database.open(settings().database_url) as database:
        store_result(database, task())
    assert (settings().data_dir / "polyevo.db").exists()
    assert local.find_best(workload(), DEVICE).origin == "tuned"


def test_writers_lose_no_update(database):
    store_result(database, task())

    def increment(_):
        with database.write() as connection:
            seed = connection.scalar(select(tables.jobs.c.seed))
            connection.execute(update(tables.jobs).values(seed=seed + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(60)))
    with database.read() as connection:
        assert connection.scalar(select(tables.jobs.c.seed)) == 60


def test_a_change_is_all_or_nothing_and_readers_do_not_wait_for_it(database):
    with pytest.raises(ZeroDivisionError), database.write() as connection:
        catalog.add_device(connection, DEVICE)
        with database.read() as other:
            assert catalog.list_devices(other) == []
        raise ZeroDivisionError
    with database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(tables.devices)) == 0


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_postgresqls_default_isolation_does_not_matter(isolation):
    url = shared_postgres().new_database(default_transaction_isolation=isolation)
    with Database.open(url) as database, ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda number: submit(database, task(M=1 + number // 8)), range(32)))
        assert len({job_of(database, outcome.job_id).id for outcome in outcomes}) == 4


def test_postgresql_keeps_any_text_in_sql_ascii_and_an_encoding_that_would_not_is_refused():
    with Database.open(shared_postgres().new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")) as database:
        seed(database)
        assert STRIDED in [kernel["source"] for kernel in contents(database)["kernels"]]
    with pytest.raises(StoreError, match=r"LATIN1.*CREATE DATABASE"):
        Database.open(shared_postgres().new_database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_the_manuals_role_and_database_are_enough():
    (recipe,) = re.findall(r"```sql\n([^`]*)```", (Path(__file__).parents[2] / "docs/deployment.md").read_text())
    postgres = shared_postgres()
    with postgres._connect() as connection:
        for statement in recipe.splitlines():
            connection.execute(statement)
    with Database.open(f"postgresql://polyevo@127.0.0.1:{postgres.port}/polyevo") as database:
        seed(database)
        assert STRIDED in [kernel["source"] for kernel in contents(database)["kernels"]]
