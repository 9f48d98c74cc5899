"""What we store is private, and what we replace is replaced whole."""

import os
import stat
from pathlib import Path

import pytest

from polyevo._core.files import PRIVATE_FILE, make_private_folder, write_whole
from polyevo._core.settings import settings
from polyevo._lookup import source_for
from polyevo.service.store.database import Database
from tests.service.samples import DEVICE, store_result, task, workload

OF_THE_FIRST_RELEASE = "cache/0a/entry", "choices/v1/cpu/region.json", "locks/0123456789abcdef"
BESIDE_THE_DATABASE = "polyevo.db.lock", "polyevo.db.0001.20260101T000000Z.backup"


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def readable_by_all(folder):
    found = set()
    for path in folder.iterdir():
        if mode(path) & 0o077:
            found |= {f"{path.name}/{name}" for name in readable_by_all(path)} if path.is_dir() else {path.name}
    return found


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_new_database_and_its_log_are_private_in_a_folder_of_the_users(home):
    home.mkdir()
    with Database.open(settings().database_url) as database:
        store_result(database, task())
        assert (home / "polyevo.db-wal").exists()
        assert (readable_by_all(home), mode(home)) == (set(), 0o755)


def test_a_home_that_we_make_is_private(home):
    Database.open(settings().database_url).close()
    assert mode(home) == 0o700


@pytest.mark.parametrize("use", ["look up", "open"])
@pytest.mark.parametrize("users_own", [(), ("notes.txt", "cache/thumbnails/1.png", "polyevo.db.json")])
def test_what_was_left_open_is_closed_and_the_users_own_is_not(home, use, users_own):
    make(home, *OF_THE_FIRST_RELEASE, *BESIDE_THE_DATABASE, *users_own)
    with Database.open(settings().database_url) as database:
        store_result(database, task())
        for path in (*home.glob("polyevo.db*"), *home.glob("*/"), *home.glob("*/*/")):
            path.chmod(0o755 if path.is_dir() else 0o644)
        assert {"polyevo.db", "polyevo.db-wal", *OF_THE_FIRST_RELEASE} < readable_by_all(home)
        if use == "open":
            Database.open(settings().database_url).close()
        else:
            assert source_for(settings()).look_up(workload(), DEVICE, settings()).origin == "tuned"
        left = {name for name in readable_by_all(home) if not name.startswith("cache/") or "thumbnails" in name}
        assert (left, mode(home)) == (set(users_own), 0o755)
        assert "cache/0a/entry" not in readable_by_all(home)


def test_the_standard_folders_are_closed_themselves(tmp_path, monkeypatch):
    monkeypatch.delenv("POLYEVO_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "XDG_DATA_HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    config = settings()
    make(config.data_dir, "polyevo.db")
    make(config.cache_dir, "0a/entry")
    source_for(settings()).look_up(workload(), DEVICE, config)
    assert (mode(config.data_dir), mode(config.cache_dir), mode(config.cache_dir.parent)) == (0o700, 0o700, 0o755)


def test_a_database_that_is_shared_with_a_group_stays_so(home):
    Database.open(settings().database_url).close()
    (home / "polyevo.db").chmod(0o660)
    Database.open(settings().database_url).close()
    assert mode(home / "polyevo.db") == 0o660


def test_missing_parents_are_private_and_others_keep_their_mode(tmp_path):
    tmp_path.chmod(0o755)
    make_private_folder(tmp_path / "a" / "b")
    assert [mode(tmp_path / name) for name in (".", "a", "a/b")] == [0o755, 0o700, 0o700]


def test_a_replaced_file_keeps_its_mode_owner_and_links(tmp_path):
    old, link, new, secret = (tmp_path / name for name in ("old", "link", "new", "secret"))
    old.touch(0o640)
    link.symlink_to(old)
    if os.geteuid() == 0:
        os.chown(old, 12345, 23456)
    before = old.stat()
    write_whole({link: b"1", new: b"2"})
    write_whole({secret: b"3"}, PRIVATE_FILE)
    assert link.is_symlink() and (old.stat().st_uid, old.stat().st_gid) == (before.st_uid, before.st_gid)
    found = [(path.read_bytes(), mode(path)) for path in (old, new, secret)]
    assert found == [(b"1", 0o640), (b"2", 0o644), (b"3", 0o600)]


@pytest.mark.parametrize("second", ["nowhere/file", "."])
def test_no_file_is_replaced_unless_all_can_be_written(tmp_path, second):
    (first := tmp_path / "first").write_text("before")
    with pytest.raises(OSError, match=r"No such file|Is a directory"):
        write_whole({first: b"after", tmp_path / second: b""})
    assert list(tmp_path.iterdir()) == [first] and first.read_text() == "before"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := Path(tmp_path, "pipe"))
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole({pipe: b"through"})
        assert reader.read() == b"through" and pipe.is_fifo()
