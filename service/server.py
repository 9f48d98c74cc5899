"""`polyevo serve`: the HTTP interface and the processes that run its jobs, until SIGTERM or Ctrl-C."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

import uvicorn

from polyevo._core.errors import ArgumentError
from polyevo._core.settings import settings
from polyevo.runtime.device import host_device
from polyevo.service import fleet, logs, stopping
from polyevo.service.api.accounts import can_tell_owners
from polyevo.service.api.guard import Tokens, is_loopback
from polyevo.service.app import create_app
from polyevo.service.jobs.supervisor import Supervisor
from polyevo.service.presence import Presence, served_devices
from polyevo.service.store.database import Database
from polyevo.service.workers import hardware
from polyevo.service.workers.built_in import BuiltInWorker
from polyevo.service.workers.registrar import Roster, registering
from polyevo.tuner.measure import hush

_MOST_JOBS = 16  # that one server runs on a fleet at once, each in a process

_log = logging.getLogger("polyevo.server")


class _HttpServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_stop: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stop = on_stop

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Uvicorn's own would raise the signal again at its end, which would end this process before its runners."""
        if not self.should_exit:
            self.should_exit = True
            stopping.begin(self._on_stop)


def serve(host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve until stopped. The address is printed once it takes connections; port 0 picks a free one."""
    chosen = settings()
    device = host_device() if chosen.broker_url else hardware.processor().device  # a fleet's server times nothing
    tokens = Tokens(chosen.token, chosen.read_token)
    if not all(token.isascii() and token.isprintable() for token in (tokens.write, tokens.read) if token):
        raise ArgumentError("POLYEVO_TOKEN and POLYEVO_READ_TOKEN must be printable ASCII, to fit in a header.")
    if not tokens.write and not is_loopback(host):
        raise ArgumentError(
            f"Serving on {host!r} would let anyone on the network run jobs on this machine. "
            "Set POLYEVO_TOKEN to a secret, or serve on 127.0.0.1."
        )
    name = hardware.new_process_name()
    supervisor = Supervisor(name, most=_MOST_JOBS if chosen.broker_url else 1)
    broker = fleet.connect(chosen.broker_url) if chosen.broker_url else None
    roster = broker.roster if broker else _built_in_roster(name, supervisor)
    logs.to_stderr()
    with _listen(host, port) as listener, Database.open(chosen.database_url) as database:
        made_token = None
        if tokens == Tokens() and not can_tell_owners(listener):
            tokens = Tokens(made_token := secrets.token_hex(24))
        app = create_app(database, device, tokens, os.geteuid(), hush.listen())
        proxies = list(chosen.trusted_proxies)
        config = uvicorn.Config(
            app, log_level="warning", ws="none", timeout_graceful_shutdown=2, forwarded_allow_ips=proxies
        )
        server = _HttpServer(config, supervisor.end)
        with _stopped_by_signals(server), registering(database, roster), supervisor.running(database):
            address = f"[{host}]" if ":" in host else host
            url = f"http://{address}:{listener.getsockname()[1]}"
            print(f"Serving on {url}", flush=True)
            print(f"Tuning on {f'the workers of {broker}' if broker else device.id}, into {database}", flush=True)
            if made_token:
                print(_token_notice(url, made_token), flush=True)
            server.run([listener])
            _log.info("Stopping. Jobs that are running go back to the queue.")


def _token_notice(url: str, token: str) -> str:
    """A browser sends a link's fragment to no server, so it reaches no log."""
    return (
        "This system cannot tell which account a request comes from, so the server has made a token for this run.\n"
        f"    Dashboard:  {url}/#/?token={token}\n"
        f"    Programs:   export POLYEVO_TOKEN={token}\n"
        f"    curl:       -H 'Authorization: Bearer {token}'"
    )


def _built_in_roster(name: str, supervisor: Supervisor) -> Roster:
    presences = BuiltInWorker(name).presences()  # a missing C compiler is better found now than by the first job

    def standing(presence: Presence) -> Presence:
        jobs = (supervisor.job_on(device.id) for device in served_devices(presence.device, presence.cores))
        return replace(presence, job_id=next(filter(None, jobs), None), stopped=supervisor.has_ended)

    return lambda: {standing(presence): 0.0 for presence in presences}


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ArgumentError(f"The port must be from 0 to 65535, not {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise ArgumentError(f"Cannot serve on {host}, port {port}: {error}. Choose another --host or --port.") from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _stopped_by_signals(server: uvicorn.Server) -> Iterator[None]:
    """Also before and after the time in which uvicorn listens for them."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, server.handle_exit) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
