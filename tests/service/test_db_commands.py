"""`polyevo db`, in this process."""

import json
from dataclasses import replace

import pytest
from sqlalchemy import delete, update
from typer.testing import CliRunner

import polyevo
from polyevo._cli.db import app
from polyevo.service.results import StoreError
from polyevo.service.store import jobs, tables
from polyevo.service.store.lookup import REVISION, StoredResult
from polyevo.service.store.transfer import merging
from tests.service.samples import SOURCE, VERSIONS, contents, result_of, store_result, submit, task
from tests.service.seed import FOLDER, seed

SAMPLE = FOLDER / "export-1.json"
OLDER = replace(VERSIONS, toolchain="cc 0.9")
SQLITE_ONLY = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def db(*arguments, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def imported(text):
    outcome = db("import", "-", "--json", stdin=text)
    return outcome["added"], outcome["replaced"], outcome["unchanged"]


def empty(database):
    with database.write() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.execute(delete(table))


def test_upgrade_creates_the_schema_and_is_repeatable(database_url):
    assert db("upgrade", "--json").items() >= {"before": None, "after": REVISION, "backup": None}.items()
    assert f"has schema {REVISION} already" in db("upgrade")


@pytest.mark.parametrize("command", ["export", "prune"])
def test_a_missing_database_is_named_and_not_created(home, command):
    with pytest.raises(polyevo.Error, match=r"Nothing is stored in .*polyevo\.db"):
        db(command)
    assert not home.exists()


def test_an_export_restores_every_result_and_repeats(database, tmp_path):
    seed(database)
    before, file = contents(database), tmp_path / "tuned.json"
    counts = {"kernels": 2, "devices": 2, "results": 4, "jobs": 4, "trials": 8}
    assert db("export", file, "--json") == {"file": str(file)} | counts
    empty(database)
    assert "4 added" in db("import", file)
    after = contents(database)
    assert after["bests"] == before["bests"]
    assert imported(file.read_text()) == (0, 0, 4)
    assert contents(database) == after
    assert db("export") == file.read_text()

    stored = submit(database, task())
    assert isinstance(stored, StoredResult)
    with database.read() as connection:
        tuning = jobs.tuning_of(connection, stored.job_id)
    assert (tuning.best.options, tuning.speedup) == (stored.values, 2)


def test_the_history_adds_to_what_a_plain_export_brought(database):
    seed(database)
    plain, history = db("export"), db("export", "--history")
    empty(database)
    imported(plain)
    assert db("import", "-", "--json", stdin=history).items() >= {"new_jobs": 3, "new_trials": 4}.items()
    assert db("export", "--history") == history


def test_a_new_result_changes_only_its_own_lines(database):
    seed(database)
    before = {line.rstrip(",") for line in db("export").splitlines()}
    store_result(database, task(M=32))
    after = {line.rstrip(",") for line in db("export").splitlines()}
    assert (len(after - before), before - after) == (4, set())  # the result, its job and two trials


@pytest.mark.parametrize(
    ("first", "second", "seconds"),
    [
        pytest.param((0.5, VERSIONS, 1), (0.4, VERSIONS, 2), 0.4, id="the later is faster"),
        pytest.param((0.4, VERSIONS, 1), (0.5, VERSIONS, 2), 0.4, id="the earlier is faster"),
        pytest.param((0.4, OLDER, 1), (0.5, VERSIONS, 1), 0.5, id="a revalidation"),
    ],
)
def test_of_two_machines_results_the_same_wins_in_either_order(database, first, second, seconds):
    exports = []
    for time, versions, tile in first, second:
        store_result(database, task(), time, versions, tile=tile)
        exports.append(db("export"))
        empty(database)
    for order in exports, exports[::-1]:
        for text in order * 2:
            imported(text)
        assert result_of(database, task()).seconds == seconds
        empty(database)


def test_an_old_export_does_not_bring_back_a_result_that_lost_its_place(database):
    store_result(database, task(), 0.4, tile=1)
    old = db("export")
    store_result(database, task(), 0.6, tile=2)  # timed beside it, on a busier day
    assert imported(old) == (0, 0, 1)
    db("prune", "--days", 0)
    assert imported(old) == (0, 0, 1)
    assert result_of(database, task()).values == {"tile": 2}


def changed(section, number, **fields):
    document = json.loads(SAMPLE.read_text())
    document[section][number] |= fields
    return json.dumps(document)


FAULTS = {
    "not valid JSON": SAMPLE.read_text()[:-200],
    "line 1 column 1": "",
    'lacks "format"': "[]",
    "newer than this polyevo's": SAMPLE.read_text().replace('"version": 1', '"version": 999'),
    "'results' is repeated": SAMPLE.read_text().replace('"jobs": [', '"results": [], "jobs": ['),
    "results[3].seconds": changed("results", 3, seconds=float("nan")),
    "results[3].layout:": changed("results", 3, layout=[]),
    "results[3].options.a": changed("results", 3, options={"a": [1]}),
    "results[3]: its options are not those": changed("results", 3, options={"a": 1}),
    "results[3]: no kernel": changed("results", 3, kernel_id="k1-0"),
    "results[3]: no job": changed("results", 3, job_id="0"),
    "needs a shape for each": changed("results", 3, shapes=[], layouts=[]),
    "jobs[0]: its layouts": changed("jobs", 0, layouts=[[0, 0], [0, 1]]),
    "jobs[0]: a search needs a limit": changed("jobs", 0, budget_trials=None),
    "jobs[0].state": changed("jobs", 0, state="running"),
    "jobs[0].seed": changed("jobs", 0, seed=2**63),
    "no verified best trial": changed("jobs", 1, best_trial=7),
    "kernels[1]: in line 1 of the source": changed("kernels", 1, source="def"),
    "its source is not that of the kernel": SAMPLE.read_text().replace("* B(n, k)", "+ B(n, k)"),
    "devices[0]: its fields": changed("devices", 0, threads=64),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_export_is_named_and_nothing_is_written(home, cause):
    with pytest.raises(polyevo.ArgumentError, match="Nothing was imported") as caught:
        imported(FAULTS[cause])
    assert cause in str(caught.value)
    assert not home.exists()


def test_an_import_that_fails_at_its_last_step_leaves_nothing(database, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    before = contents(database)
    monkeypatch.setattr(merging, "_merge_bests", fail)
    with pytest.raises(StoreError, match="No space"):
        db("import", SAMPLE)
    assert contents(database) == before


@SQLITE_ONLY
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_that_windows_saved_or_a_formatter_rewrote_is_the_same(database, encoding):
    backwards = json.loads(SAMPLE.read_text(), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    text = json.dumps(backwards, indent=2, ensure_ascii=False)
    imported(text.replace("\n", "\r\n").encode(encoding))
    assert db("export", "--history") == SAMPLE.read_text()


@SQLITE_ONLY
def test_files_that_will_not_do_are_named(database, home):
    for command, file, cause in [
        ("export", home / "polyevo.db", "is a database"),
        ("export", home / "nowhere" / "a.json", "cannot be written"),
        ("export", home, "cannot be written"),
        ("import", home / "nonesuch.json", "cannot be read"),
    ]:
        with pytest.raises(polyevo.ArgumentError, match=cause):
            db(command, file)
    assert database.revision() == REVISION


@SQLITE_ONLY
def test_only_an_export_that_has_no_other_workloads_is_replaced(database, tmp_path):
    store_result(database, task(), 0.75)
    store_result(database, task(M=64))
    file, ours = tmp_path / "tuned.json", db("export")
    other_device = ours.replace('"device_id": "cpu-avx2-4t', '"device_id": "cpu-avx2-8t')
    for text, cause in [
        (SOURCE, "is not an export"),
        ('{"name": "a package"}', "is not an export"),
        (ours.replace('"jobs"', '<<<<<<< HEAD\n"jobs"'), "not valid JSON"),
        (ours.replace('"version": 1', '"version": 99'), "newer"),
        (SAMPLE.read_text(), "results for 2 workloads that the database lacks"),
        (other_device, "results for 2 workloads"),
    ]:
        file.write_text(text)
        with pytest.raises(polyevo.ArgumentError, match=f"{cause}.*--force"):
            db("export", file)
        assert file.read_text() == text
    db("export", file, "--force")
    assert file.read_text() == ours

    store_result(database, task(), 0.5)
    store_result(database, task(M=32))
    file.chmod(0o640)
    for content in b"", ours.encode(), ours.replace("\n", "\r\n").encode("utf-16"):
        file.write_bytes(content)
        db("export", file)
        assert (file.read_text(), file.stat().st_mode & 0o777) == (db("export"), 0o640)
    empty(database)
    with pytest.raises(polyevo.ArgumentError, match="results for 3 workloads"):
        db("export", file)


def test_prune_deletes_only_old_history(database):
    seed(database)
    with database.write() as connection:
        connection.execute(update(tables.jobs).values(created=tables.jobs.c.created - 40 * 86_400))
    assert db("prune", "--json")["jobs"] == 0  # it is their end that counts
    with database.write() as connection:
        connection.execute(update(tables.jobs).values(finished=tables.jobs.c.finished - 31 * 86_400))
    before, exported = contents(database), db("export")
    assert db("prune", "--dry-run", "--json") == {"jobs": 2, "trials": 2, "dry_run": True}
    assert contents(database) == before

    assert "Jobs: 2, trials: 2." in db("prune")
    after = contents(database)
    assert sorted(job["state"] for job in after["jobs"]) == ["done"] * 5 + ["queued", "running"]
    assert (len(after["trials"]), len(after["workloads"])) == (12, 5)
    assert db("export") == exported
    assert db("prune", "--days", 0, "--json") == {"jobs": 0, "trials": 0, "dry_run": False}
