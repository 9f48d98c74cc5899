"""Where tuned options come from, and where tuning is asked for: the server, or else the local database."""

import os

from polyevo._core.settings import Settings
from polyevo._lookup.source import Source

_sources: dict[tuple[str, str | None, str | None], Source] = {}


def source_for(config: Settings) -> Source:
    """The same for the same settings, so that it remembers its failures and what it was asked."""
    key = config.source, config.token, config.read_token
    return _sources.get(key) or _sources.setdefault(key, _open(config))


def _open(config: Settings) -> Source:
    if config.server:
        from polyevo._lookup.remote import RemoteSource

        return RemoteSource(config.server, config.token, config.read_token)
    from polyevo._lookup.local import LocalSource

    return LocalSource(config.database_url)


def _restart_sources() -> None:
    for source in _sources.values():
        source.restart_after_fork()


os.register_at_fork(after_in_child=_restart_sources)
