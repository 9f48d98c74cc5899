import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from polyevo.runtime.building.cache import DiskCache, cache_key
from tests.runtime.limits import files_limited_to

KEY = cache_key("a")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_it_returns_what_was_put(tmp_path):
    cache = DiskCache(tmp_path / "new")
    assert cache.get(KEY) is None
    cache.put(KEY, b"content")
    assert DiskCache(tmp_path / "new").get(KEY) == b"content"
    assert cache.get(cache_key("b")) is None


@pytest.mark.parametrize(
    "damage",
    [lambda entry: b"", lambda entry: entry[:10], lambda entry: entry[:-1], lambda entry: entry[:-1] + b"?"],
    ids=["emptied", "cut in the checksum", "cut in the content", "changed"],
)
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(tmp_path, damage):
    cache = DiskCache(tmp_path)
    cache.put(KEY, b"content")
    [path] = files_in(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(KEY) is None
    cache.put(KEY, b"content")
    assert cache.get(KEY) == b"content"


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    cache, other = DiskCache(tmp_path), cache_key("b")
    cache.put(KEY, b"first")
    cache.put(other, b"second")
    paths = {path.name: path for path in files_in(tmp_path)}
    paths[other].replace(paths[KEY])
    assert cache.get(KEY) is None


def test_readers_never_see_part_of_a_write(tmp_path):
    cache, contents = DiskCache(tmp_path), [bytes([n]) * 100_000 for n in range(8)]
    cache.put(KEY, contents[0])

    def race(content):
        return [cache.put(KEY, content) or cache.get(KEY) for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        assert all(seen in contents for seens in pool.map(race, contents) for seen in seens)
    assert len(files_in(tmp_path)) == 1


def test_the_size_is_bounded_and_what_is_used_stays(tmp_path):
    cache = DiskCache(tmp_path, limit=2**20)
    cache.put(KEY, b"in use")
    for number in range(400):
        cache.put(key := cache_key(number), bytes(10_000))
        os.utime(cache._path(key), (number, number))  # a file system's clock may be too coarse to order them
        assert cache.get(KEY) == b"in use"
    assert 2**19 < sum(path.stat().st_size for path in files_in(tmp_path)) <= 2**20


def test_a_folder_that_cannot_be_made_warns_once(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file" / "cache")
    with pytest.warns(UserWarning, match="cannot write to its cache.*POLYEVO_HOME") as caught:
        cache.put(KEY, b"a")
        cache.put(KEY, b"b")
    assert len(caught) == 1
    assert cache.get(KEY) is None


def test_a_full_disk_warns_and_keeps_the_old_entry(tmp_path):
    cache = DiskCache(tmp_path)
    cache.put(KEY, b"old")
    with pytest.warns(UserWarning, match="File too large"), files_limited_to(1000):
        cache.put(KEY, bytes(2000))
    assert cache.get(KEY) == b"old"
    assert len(files_in(tmp_path)) == 1


def test_no_other_account_can_read_it(tmp_path):
    DiskCache(tmp_path / "home" / "cache").put(KEY, b"a program")
    assert [path.stat().st_mode & 0o777 for path in sorted(tmp_path.rglob("*"))] == [0o700, 0o700, 0o700, 0o600]
