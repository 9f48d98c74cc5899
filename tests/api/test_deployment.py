"""A cache that was built ahead of time serves a host that has no compiler, and cannot write to it."""

import errno
import shutil

import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo._core.errors import ToolchainError
from polyevo.runtime.building import binaries, cache
from tests.api.programs import ADD, floats, run_script

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def add_at(rows, columns=3):
    """As a new process would."""
    binaries._loaded.clear()
    a = floats(rows, columns)
    assert_array_equal(polyevo.define(ADD).add(a, a), 3 * a)


@pytest.fixture
def _built(home):
    add_at(2, 5)
    polyevo.define(ADD).add.compile(sizes={"M": (1, 100), "N": 3})


@pytest.mark.usefixtures("_built")
@pytest.mark.parametrize("host", [{"PATH": ""}, {"CC": "false"}, {"CC": "absent", "POLYEVO_THREADS": "7"}])
def test_what_is_cached_runs_and_the_rest_asks_for_a_compiler(monkeypatch, host):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.delenv("CC", raising=False)
    for name, value in host.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(cache, "write_whole", refuse)
    add_at(2, 5)
    for rows in (1, 37, 100):
        add_at(rows)
    with pytest.raises(ToolchainError, match="Install GCC or Clang"):
        add_at(101)


@pytest.mark.usefixtures("_built")
def test_a_processor_that_lacks_an_instruction_does_not_take_the_binary(monkeypatch):
    if not (instructions := sorted(binaries.host_instructions())):
        pytest.skip("this processor lists no features")
    monkeypatch.setenv("CC", "absent")
    monkeypatch.setattr(binaries, "host_instructions", lambda: frozenset(instructions[1:]))
    with pytest.raises(ToolchainError, match="needs a C compiler"):
        add_at(2, 5)


@pytest.mark.slow
def test_a_rehearsal_fills_a_cache_that_can_be_moved_and_made_read_only(home, tmp_path):
    script = """
        import warnings
        warnings.simplefilter("error", UserWarning)
        for rows in {}:
            assert (matmul(np.ones((rows, 8), np.float32), np.ones((8, 8), np.float32)) == 8).all()
        print("islpy" in sys.modules)
    """
    assert run_script(script.format((1, 2, 8, 64))) == "True"
    image = shutil.move(home, tmp_path / "image")
    paths = [image, *image.rglob("*")]
    for path in paths:
        path.chmod(0o500)
    try:
        assert run_script(script.format(range(300, 0, -7)), POLYEVO_HOME=str(image), PATH="", CC="") == "False"
        assert sorted(paths) == sorted([image, *image.rglob("*")])
    finally:
        for path in paths:
            path.chmod(0o700)
