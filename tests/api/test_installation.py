"""The product as a user gets it: installed outside the checkout, and by `make demo`."""

import shutil
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.api.programs import MATMUL, run

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow

USERS_SCRIPT = """
import numpy as np, polyevo, service, tuner
kernel, a = polyevo.load("ops.tc").matmul, np.ones((16, 16), np.float32)
assert [trial.status for trial in kernel.tune(a, a, trials=2).trials] == ["ok", "ok"]
assert (kernel(a, a) == 16).all() and tuner.OWNER == service.OWNER == "user"
print(kernel.compile(a, a).origin, polyevo.__file__)
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy of the working tree as one commit, without what git ignores."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in run(["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT).stdout.splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run(["git", *arguments], cwd=copy)
    return copy


def wheel_of(repository, folder):
    """Built by way of the source distribution, so that one is tried too."""
    run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository])
    [wheel] = folder.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"polyevo"}
    for package in ("dsl", "polyhedral", "runtime", "tuner", "service", "migrations"):
        sources = run(["git", "ls-files", package], cwd=repository).stdout.splitlines()
        assert {f"polyevo/{source}" for source in sources} <= set(names)
    return str(wheel)


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_tunes_beside_a_users_own_modules(repository, tmp_path, home, form):
    # The new environment borrows this one's packages by a path, which leaves out its editable install of polyevo.
    venv.create(prefix := tmp_path / "environment", symlinks=True)
    [packages] = prefix.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = prefix / "bin" / "python"
    requirement = wheel_of(repository, tmp_path / "dist") if form == "wheel" else f"git+{repository.as_uri()}"
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run([python, "-m", "pip", "install", *flags, requirement], cwd=tmp_path)

    (project := tmp_path / "project").mkdir()
    (project / "service").mkdir()
    for module in ("tuner.py", "service/__init__.py"):
        (project / module).write_text("OWNER = 'user'")
    (project / "ops.tc").write_text(MATMUL)
    (project / "script.py").write_text(USERS_SCRIPT)
    origin, location = run([python, "script.py"], cwd=project).stdout.split()
    assert origin == "tuned"
    assert Path(location).is_relative_to(prefix)
    assert run([prefix / "bin" / "polyevo", "check", "ops.tc"], cwd=project).stdout == "matmul: ok\n"


def test_the_demo_needs_no_torch_and_leaves_nothing_behind(tmp_path, home):
    (blocker := tmp_path / "blocker").mkdir()
    (blocker / "torch.py").write_text("raise SystemExit('the demo imported torch')")
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, ROOT / "examples" / "demo.py", "--seconds", "4"]
    output = run(command, PYTHONPATH=str(blocker), TMPDIR=str(scratch)).stdout
    assert "got the tuned options from the server" in output
    assert [line.split()[0] for line in output.splitlines()[-3:]] == ["default", "tuned", "NumPy"]
    assert not list(scratch.iterdir())
    assert not home.exists()
    assert not [path for path in Path("/proc").glob("[0-9]*/environ") if str(scratch).encode() in content_of(path)]


def content_of(path):
    try:
        return path.read_bytes()
    except OSError:  # the process has ended, or is another user's
        return b""
