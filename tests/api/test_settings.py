import importlib.metadata

import pytest

import polyevo
from polyevo._core.settings import settings
from polyevo.runtime.device import host_device


def test_the_version_is_the_installed_one():
    assert polyevo.__version__ == importlib.metadata.version("polyevo")
    assert not hasattr(polyevo, "__author__")


def test_a_home_holds_cache_and_database_and_is_not_made_by_reading(home):
    assert settings().cache_dir == home / "cache"
    assert settings().database_url == f"sqlite:///{home}/polyevo.db"
    assert not home.exists()


def test_threads_default_to_openmps_and_are_part_of_the_device(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    five = host_device()
    monkeypatch.setenv("POLYEVO_THREADS", "3")
    assert (five.threads, host_device().threads) == (5, 3)
    assert five.id != host_device().id


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "99999"])
def test_a_wrong_thread_count_is_named(monkeypatch, text):
    monkeypatch.setenv("POLYEVO_THREADS", text)
    with pytest.raises(polyevo.ArgumentError, match=f"POLYEVO_THREADS must be .* '{text}'"):
        settings()


@pytest.mark.parametrize(("text", "is_on"), [("", False), ("0", False), ("Off", False), ("1", True), ("TRUE", True)])
def test_a_switch_is_read_by_its_meaning(monkeypatch, text, is_on):
    monkeypatch.setenv("POLYEVO_TUNE_ON_MISS", text)
    assert settings().tune_on_miss is is_on


@pytest.mark.parametrize("name", ["POLYEVO_TUNE_ON_MISS", "POLYEVO_REFRESH_SECONDS"])
@pytest.mark.parametrize("text", ["soon", "-1", "nan", "inf"])
def test_a_wrong_setting_is_named(monkeypatch, name, text):
    monkeypatch.setenv(name, text)
    with pytest.raises(polyevo.ArgumentError, match=f"{name} must be .* '{text}'"):
        settings()


def test_a_server_needs_no_scheme_and_its_token_is_never_shown(monkeypatch):
    monkeypatch.setenv("POLYEVO_SERVER", "127.0.0.1:8000/")
    monkeypatch.setenv("POLYEVO_TOKEN", "hidden-value")
    monkeypatch.setenv("POLYEVO_DATABASE_URL", "postgresql://me:hidden-value@localhost/db")
    monkeypatch.setenv("POLYEVO_BROKER_URL", "redis://:hidden-value@localhost")
    assert (settings().server, settings().token) == ("http://127.0.0.1:8000", "hidden-value")
    assert "hidden-value" not in repr(settings())
