"""Keeps every test away from the user's own cache, database and server."""

import gc
import os
import shutil
from collections import defaultdict

import pytest

# Tests run beside each other, where the tuner would rightly store nothing.
ASSUME_QUIET = "_POLYEVO_ASSUME_QUIET"


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="of each slow test's cases, run only one in so many")


def pytest_collection_modifyitems(config, items):
    cases, one_in = defaultdict(list), config.getoption("--one-in")
    for item in (each for each in items if each.get_closest_marker("slow") and one_in > 1):
        cases[item.nodeid.partition("[")[0]].append(item)
    kept = {item for own in cases.values() for item in own[::-one_in] if not item.get_closest_marker("long")}
    dropped = {item for own in cases.values() for item in own} - kept
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk PyTorch's modules and thousands of tests


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("POLYEVO_")]:
            patch.delenv(name)
        patch.setenv("POLYEVO_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv(ASSUME_QUIET, "1")
        yield


@pytest.fixture(autouse=True)
def _quiet_tests_notice_contention(request, monkeypatch):
    if request.node.get_closest_marker("quiet"):
        monkeypatch.delenv(ASSUME_QUIET)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty POLYEVO_HOME for one test."""
    monkeypatch.setenv("POLYEVO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def compiler_runs(home, tmp_path, monkeypatch):
    """A function that counts the C compiler's runs, in this process and its children. The cache starts empty."""
    log, wrapper = tmp_path / "runs", tmp_path / "counting-cc"
    log.touch()
    wrapper.write_text(f'#!/bin/sh\necho >> "{log}"\nexec "{shutil.which("cc")}" "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CC", str(wrapper))
    return lambda: len(log.read_text())
