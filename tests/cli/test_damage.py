"""A damaged database: `doctor` names the damage, `db export` saves what is whole, and lookups go on."""

import json
import random
import shutil
import sqlite3
import struct
import warnings
from contextlib import closing
from pathlib import Path

import pytest

from polyevo._cli import examination
from polyevo._core.settings import settings
from polyevo._lookup import source_for
from polyevo.runtime.device import host_device
from polyevo.service.store.database import Database
from polyevo.service.store.transfer import export_format, importing
from tests.service.samples import store_result, task, workload

COUNT = 60
PAGE = 4096


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A file whose larger tables have several pages each."""
    file = tmp_path_factory.mktemp("sound") / "polyevo.db"
    with Database.open(f"sqlite:///{file}") as database:
        for number in range(COUNT):
            store_result(database, task(host_device(), M=100 + number), **{"s0.unroll": 1000 + number})
    return file


@pytest.fixture
def file(sound, home):
    home.mkdir()
    return Path(shutil.copy(sound, home))


@pytest.fixture
def salvaged(polyevo_command):
    """Gives the sizes M whose results were saved, once it has seen that they are right, and the damage named."""

    def salvage(name, *options):
        doctor = examination._tried("database", lambda: examination._database(settings()), "")
        assert doctor.status == "fault" and f"{name}: " in doctor.detail and "db export" in doctor.cure
        status, output, errors = polyevo_command(" ".join(["db export --force --json saved.json", *options]))
        assert status == 1 and "is damaged" in errors and json.loads(output)["damage"]
        saved = export_format.parse(Path("saved.json").read_bytes())
        importing.checked_rows(saved)
        assert all(each.options == {"s0.unroll": 900 + each.shapes[0][0]} for each in saved.results)
        with warnings.catch_warnings(action="ignore"):
            source_for(settings()).look_up(workload(M=130), host_device(), settings())
        return {each.shapes[0][0] for each in saved.results}

    return salvage


def leaves(file, name):
    """The numbers of a table's or an index's leaf pages, from its root (sqlite.org/fileformat.html)."""
    with closing(sqlite3.connect(file)) as connection:
        (root,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
    page = file.read_bytes()[(root - 1) * PAGE : root * PAGE]
    if page[0] not in (2, 5):
        return [root]
    cells = (int.from_bytes(page[12 + 2 * at : 14 + 2 * at]) for at in range(int.from_bytes(page[3:5])))
    return [int.from_bytes(page[at : at + 4]) for at in (*cells, 8)]


def overwrite(file, at, content):
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(content)


def change(file, name, old, new):
    content = file.read_bytes()
    found = (content.find(old, (page - 1) * PAGE, page * PAGE) for page in leaves(file, name))
    overwrite(file, next(at for at in found if at >= 0), new)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "table", "which"),
    [
        *(("bests", "bests", which) for which in (0, 1, -1)),
        ("jobs", "jobs", 1),
        ("trials", "trials", 0),
        ("devices", "devices", 0),
        ("ix_bests_nearest", "bests", 0),
        ("sqlite_autoindex_workloads_1", "workloads", 0),
    ],
)
def test_a_zeroed_page_loses_no_result_that_is_stored_elsewhere_too(file, salvaged, name, table, which):
    overwrite(file, (leaves(file, name)[which] - 1) * PAGE, bytes(PAGE))
    assert len(salvaged(table)) == len(salvaged(table, "--history")) == COUNT


def test_the_rows_on_both_sides_of_a_lost_page_are_saved(file, salvaged):
    first, *_ = leaves(file, "workloads")
    lost = int.from_bytes(file.read_bytes()[(first - 1) * PAGE + 3 :][:2])
    overwrite(file, (first - 1) * PAGE, bytes(PAGE))
    assert salvaged("workloads") == set(range(100 + lost, 100 + COUNT)) and lost < COUNT


@pytest.mark.parametrize(
    ("table", "old", "new", "lost"),
    [
        ("bests", b": 1030}", b": 1030]", set()),
        ("bests", b": 1030}", b": 10\xff0}", set()),
        ("bests", b": 1030}", b": 1930}", {130}),  # which of the two copies has changed cannot be told
        ("bests", host_device().id.encode(), host_device().id.upper().encode(), set()),
        ("workloads", b"[[130,", b"[[930,", {130}),
        ("jobs", b"genetic", b"gemetic", set()),
        ("kernels", b"k) * B(n", b"k) + B(n", set()),
    ],
)
def test_a_changed_byte(file, salvaged, table, old, new, lost):
    change(file, table, old, new)
    assert set(range(100, 100 + COUNT)) - salvaged(table) == lost


def test_doctor_passes_a_sound_file_and_not_one_whose_time_has_changed(file):
    assert "schema" in examination._database(settings())
    change(file, "bests", struct.pack(">d", 0.5), struct.pack(">d", 0.25))
    with pytest.raises(examination._Fault, match=r"bests: .* its times"):
        examination._database(settings())


def test_a_file_that_is_cut_short(file, salvaged):
    file.write_bytes(file.read_bytes()[:-PAGE])
    assert len(salvaged("the file")) > COUNT / 2


def test_a_salvage_replaces_no_export_from_before_the_damage(file, polyevo_command):
    assert polyevo_command("db export --history tuned.json")[0] == 0
    before = Path("tuned.json").read_text()
    overwrite(file, (leaves(file, "trials")[0] - 1) * PAGE, bytes(PAGE))
    status, _, errors = polyevo_command("db export --history tuned.json")
    assert (status, Path("tuned.json").read_text()) == (1, before) and "--force" in errors


@pytest.mark.slow
def test_no_changed_byte_ends_in_a_traceback(sound, file, polyevo_command):
    generator = random.Random(0)
    used = [at for at, byte in enumerate(sound.read_bytes()) if byte]
    for at in generator.sample(used, 15):
        shutil.copy(sound, file)
        overwrite(file, at, generator.randbytes(1))
        examination._tried("database", lambda: examination._database(settings()), "")
        _, output, _ = polyevo_command("db export --history")
        if output:
            importing.checked_rows(export_format.parse(output.encode()))
