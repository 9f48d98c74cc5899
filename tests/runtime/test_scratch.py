import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from polyevo.runtime.building.scratch import scratch_folder

OWNER = """
import pathlib, sys
from polyevo.runtime.building.scratch import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "kernel.so").write_text("built")
    print(folder.name, flush=True)
    sys.stdin.read()
"""


def test_a_folder_is_swept_once_its_owner_is_killed_and_not_before(tmp_path):
    (other := tmp_path / "polyevo-notes").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], **pipes) as owner:
        built = tmp_path / owner.stdout.readline().strip() / "kernel.so"
        with scratch_folder(tmp_path):
            assert built.exists()
        owner.kill()
    assert built.exists()
    with scratch_folder(tmp_path) as folder:
        assert set(tmp_path.iterdir()) == {other, folder}


def test_a_folder_goes_with_an_error(tmp_path):
    with pytest.raises(OSError, match="full"), scratch_folder(tmp_path) as folder:
        (folder / "kernel.so").touch()
        raise OSError("full")
    assert not list(tmp_path.iterdir())


def test_no_other_account_can_read_it(tmp_path):
    with scratch_folder(tmp_path) as folder:
        assert folder.stat().st_mode & 0o777 == 0o700


def test_a_link_is_not_followed(tmp_path):
    (kept := tmp_path / "data").mkdir()
    (kept / "file").touch()
    (tmp_path / "polyevo-scratch-link").symlink_to(kept)
    with scratch_folder(tmp_path):
        assert (kept / "file").exists()


def test_owners_that_race_keep_their_folders(tmp_path):
    def use(number):
        with scratch_folder(tmp_path) as folder:
            (folder / "file").write_text(str(number))
            return int((folder / "file").read_text())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(300))) == list(range(300))
    assert not list(tmp_path.iterdir())
