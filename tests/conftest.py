"""Keeps every test away from the user's own cache, database and server."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("POLYEVO_")]:
            patch.delenv(name)
        patch.setenv("POLYEVO_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty POLYEVO_HOME for one test."""
    monkeypatch.setenv("POLYEVO_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
