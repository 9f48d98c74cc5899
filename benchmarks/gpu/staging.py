"""A copy of the repository that runs where nothing can be installed: its package, and the wheels unpacked beside it."""

import shutil
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

_BESIDE = ("tests", "benchmarks", "examples")


def stage(tree: Path, wheels: Path) -> None:
    """Python finds all of it with `tree` on its path. `wheels` need not exist."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {name.replace(".", "/"): folder for name, folder in project["tool"]["setuptools"]["package-dir"].items()}
    for place, folder in sorted((folders | {name: name for name in _BESIDE}).items()):
        shutil.rmtree(tree / place, ignore_errors=True)
        shutil.copytree(ROOT / folder, tree / place, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tree)
    _describe(project["project"], tree)
    for wheel in wheels.glob("*.whl"):
        if not (done := tree / f"{wheel.name}.unpacked").exists():
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(tree)
            done.touch()


def _describe(project: dict, tree: Path) -> None:
    """The version goes with stored results, and `torch.compile` finds its backend by an entry point."""
    (folder := tree / f"polyevo-{project['version']}.dist-info").mkdir(exist_ok=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: polyevo\nVersion: {project['version']}\n")
    (folder / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {place}\n" for name, place in entries.items())
            for group, entries in project["entry-points"].items()
        )
    )
