"""A database and an export of every release open whole. `seed` wrote them, and they never change."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, insert, select

from polyevo.service import local
from polyevo.service.results import StoreError
from polyevo.service.store import jobs, regions, schema, tables
from polyevo.service.store.database import Database
from polyevo.service.store.lookup import REVISION
from polyevo.service.store.transfer import export_format, exporting, importing, merging
from tests.service.samples import DEVICE, GPU, contents, store_result, task, workload
from tests.service.seed import FOLDER, REGIONS, STRIDED_WORKLOAD

REVISIONS = sorted(schema.revisions())
SQLITE_ONLY = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def restore(revision, url, folder):
    """Make the database as that release left it. Returns its rows by table."""
    folder.mkdir(exist_ok=True)
    with closing(sqlite3.connect(folder / "polyevo.db")) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.executescript((FOLDER / f"database-{revision}.sql").read_text(encoding="utf-8"))
    engine, old = create_engine(f"sqlite:///{folder}/polyevo.db"), MetaData()
    with engine.connect() as connection:
        old.reflect(connection, only=lambda name, _: name != "alembic_version")
        rows = {
            table.name: [dict(row) for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()]
            for table in old.sorted_tables
        }
    engine.dispose()
    if not url.startswith("sqlite"):
        with Database(url) as database, database.write() as connection:
            schema.migrate(connection, revision)
            for table in old.sorted_tables:
                numbered = [column.name for column in table.primary_key] == ["number"]  # by a sequence
                for row in rows[table.name]:
                    values = {name: value for name, value in row.items() if not (numbered and name == "number")}
                    connection.execute(insert(table).values(values))
    return rows


def assert_serves_the_seeded_results(database):
    best = local.find_best(workload(), DEVICE)
    assert (best.origin, best.seconds, best.default_seconds) == ("tuned", 0.5, 1.0)
    assert best.options.values == {"s0.rows": 4, "s0.vector": "i1", "s0.pack1": True}
    assert local.find_best(workload(M=60), DEVICE).options.values == {"s0.rows": 8}
    assert local.find_best(workload(M=60), GPU).options.values == {"s0.rows": 1}
    assert local.find_best(STRIDED_WORKLOAD, DEVICE).origin == "tuned"
    with database.read() as connection:
        tunings = [jobs.tuning_of(connection, job.id) for _, job in jobs.list_jobs(connection, None, 100)]
    assert sorted(
        tuning.best.seconds for tuning in tunings if tuning.keep and tuning.best and not tuning.tuned_range
    ) == [
        0.125,
        0.25,
        0.3,
        0.5,
        0.75,
    ]
    assert [trial.message for tuning in tunings for trial in tuning.trials if trial.message] == ["signal 11"]


def assert_serves_the_seeded_range(database):
    assert [local.find_best(workload(M=size, K=320), DEVICE).options.values for size in (1, 2)] == [
        {"tile": 2},
        {"tile": 1},
    ]
    with database.read() as connection:
        ((_, job),) = jobs.list_jobs(connection, None, 1)
        assert (job.weights, job.best_timings) == ([([1], 8)], [([1], 0.3125), ([700], 1.25)])
        assert regions.of_families(connection, DEVICE.id, "torch 2", list(REGIONS)) == REGIONS


@pytest.mark.parametrize("revision", REVISIONS)
def test_each_releases_database_is_upgraded_whole(revision, database_url, home):
    before = restore(revision, database_url, home)
    with Database(database_url) as database:
        assert database.upgrade().before == revision
        after = contents(database)
        for name, rows in before.items():
            assert len(after[name]) == len(rows)
            assert all(any(row.items() <= new.items() for new in after[name]) for row in rows)
        with database.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
            assert exporting.damage_in(connection) == []
        assert_serves_the_seeded_results(database)
        if revision >= "0003":
            assert_serves_the_seeded_range(database)
        store_result(database, task(), seconds=0.1)
        assert local.find_best(workload(), DEVICE).seconds == 0.1


@pytest.mark.parametrize("version", range(1, export_format.VERSION + 1))
def test_each_releases_export_is_imported_whole(version, database):
    content = (FOLDER / f"export-{version}.json").read_bytes()
    with database.write() as connection:
        merging.merge(connection, importing.checked_rows(export_format.parse(content)))
        again = exporting.export(connection, history=True).to_text()
    assert_serves_the_seeded_results(database)
    if version >= 2:
        assert_serves_the_seeded_range(database)
    assert again == content.decode()


@SQLITE_ONLY
def test_the_embedded_database_is_backed_up_once_before_it_is_upgraded(database_url, home):
    restore("0001", database_url, home)
    with closing(sqlite3.connect(home / "polyevo.db")) as other:  # keeps its change in the write-ahead log
        other.executescript("UPDATE kernels SET created = 7")
        before = list(other.iterdump())
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: Database.open(database_url).close(), range(3)))
    (backup,) = home.glob("polyevo.db.0001.*.backup")
    with closing(sqlite3.connect(backup)) as connection:
        assert list(connection.iterdump()) == before


@SQLITE_ONLY
def test_a_lookup_upgrades_the_embedded_database(database_url, home):
    restore("0001", database_url, home)
    assert local.find_best(workload(), DEVICE).seconds == 0.5
    assert len(list(home.glob("*.backup"))) == 1


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_shared_database_is_upgraded_only_on_request(database_url, home):
    restore("0001", database_url, home)
    with pytest.raises(StoreError, match="polyevo db upgrade"):
        Database.open(database_url)
    with pytest.raises(StoreError, match="polyevo db upgrade"):
        local.find_best(workload(), DEVICE)
    with Database(database_url) as database:
        assert database.revision() == "0001"


def test_an_upgrade_that_fails_midway_changes_nothing(database_url, home):
    restore("0001", database_url, home)
    with Database(database_url) as database:
        with database.write() as connection:
            connection.exec_driver_sql("CREATE INDEX ix_bests_job ON jobs (seed)")  # the revision's last step
        with pytest.raises(StoreError, match="ix_bests_job"):
            database.upgrade()
        assert database.revision() == "0001"
        assert not list(home.glob("*.backup"))
        with database.write() as connection:
            connection.exec_driver_sql("DROP INDEX ix_bests_job")
        assert database.upgrade().after == REVISION
