"""The one reader of the POLYEVO_* environment variables."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from polyevo._core.cores import usable_cores
from polyevo._core.errors import ArgumentError

MAX_THREADS = 1024
DATABASE_NAME = "polyevo.db"

_REFRESH_SECONDS = 30.0
_MAX_REFRESH_SECONDS = 86_400
_LOOPBACK = "127.0.0.1", "::1"
_ON = "1", "true", "yes", "on"
_OFF = "", "0", "false", "no", "off"


@dataclass(frozen=True)
class Settings:
    cache_dir: Path  # all in here can be rebuilt
    data_dir: Path  # holds the embedded database
    database_url: str = field(repr=False)  # like every URL here, it may hold a password
    server: str | None = field(repr=False)  # a URL with no trailing slash
    threads: int
    token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)
    broker_url: str | None = field(default=None, repr=False)
    tune_on_miss: bool = False
    defers_checks: bool = False  # whether a call on a GPU leaves a bad index for a later call to report
    refresh_seconds: float = _REFRESH_SECONDS  # between a running process's lookups of one workload; 0 for never
    trusted_proxies: tuple[str, ...] = _LOOPBACK  # networks whose X-Forwarded-For a server believes
    has_standard_folders: bool = False  # the platform's, which are named after us, and not POLYEVO_HOME

    @property
    def source(self) -> str:
        """The URL that tuned options come from."""
        return self.server or self.database_url


def settings() -> Settings:
    """The settings as the environment has them now. An empty variable counts as unset. No folder is created."""
    if home := _variable("POLYEVO_HOME"):
        data_dir = Path(home).expanduser().absolute()
        cache_dir = data_dir / "cache"
    else:
        data_dir = platformdirs.user_data_path("polyevo")
        cache_dir = platformdirs.user_cache_path("polyevo")
    database_url = _variable("POLYEVO_DATABASE_URL") or f"sqlite:///{data_dir / DATABASE_NAME}"
    return Settings(
        cache_dir,
        data_dir,
        database_url,
        _server(),
        _threads(),
        token=_variable("POLYEVO_TOKEN") or None,
        read_token=_variable("POLYEVO_READ_TOKEN") or None,
        broker_url=_variable("POLYEVO_BROKER_URL") or None,
        tune_on_miss=_switch("POLYEVO_TUNE_ON_MISS"),
        defers_checks=_switch("POLYEVO_DEFER_CHECKS"),
        refresh_seconds=_refresh_seconds(),
        trusted_proxies=_trusted_proxies(),
        has_standard_folders=not home,
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _switch(name: str) -> bool:
    text = _variable(name)
    if text.lower() not in (*_ON, *_OFF):
        raise ArgumentError(f"{name} must be 1 or 0, but it is {text!r}")
    return text.lower() in _ON


def _refresh_seconds() -> float:
    text = _variable("POLYEVO_REFRESH_SECONDS")
    with suppress(ValueError):
        if 0 <= (seconds := float(text or _REFRESH_SECONDS)) <= _MAX_REFRESH_SECONDS:
            return seconds
    raise ArgumentError(f"POLYEVO_REFRESH_SECONDS must be from 0 to {_MAX_REFRESH_SECONDS}, but it is {text!r}")


def _trusted_proxies() -> tuple[str, ...]:
    text = _variable("POLYEVO_TRUSTED_PROXIES")
    if text.lower() in ("", "none"):
        return () if text else _LOOPBACK
    import ipaddress

    with suppress(ValueError):
        return tuple(str(ipaddress.ip_network(each.strip(), strict=False)) for each in text.split(","))
    raise ArgumentError(f"POLYEVO_TRUSTED_PROXIES must be like 10.0.0.7,172.16.0.0/12, or none, but it is {text!r}")


def _server() -> str | None:
    server = _variable("POLYEVO_SERVER").rstrip("/")
    if not server:
        return None
    return server if "://" in server else f"http://{server}"


def _threads() -> int:
    if text := _variable("POLYEVO_THREADS"):
        if not _is_thread_count(text):
            raise ArgumentError(f"POLYEVO_THREADS must be a whole number from 1 to {MAX_THREADS}, but it is {text!r}")
        return int(text)
    # OpenMP's own default, found without loading it. Its variable may list one count for each level of nesting.
    outermost = _variable("OMP_NUM_THREADS").partition(",")[0].strip()
    return int(outermost) if _is_thread_count(outermost) else min(usable_cores(), MAX_THREADS)


def _is_thread_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS
