"""Workers on many machines. Celery carries orders to them, and Redis their replies, claims and heartbeats.

Both libraries are optional, so the rest of polyevo enters through the functions here.
"""

import threading
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from polyevo._core.cores import usable_cores
from polyevo._core.errors import ArgumentError
from polyevo._core.settings import settings
from polyevo.service.workers import hardware
from polyevo.service.workers.workforce import Workforce

if TYPE_CHECKING:
    from polyevo.service.fleet.broker import Broker


def connect(url: str) -> "Broker":
    """Nothing is sent yet, so the broker may be down."""
    if not all(map(find_spec, ("celery", "redis"))):
        raise ArgumentError("POLYEVO_BROKER_URL is set, but Celery is missing. Run: pip install 'polyevo[fleet]'")
    from polyevo.service.fleet.broker import Broker

    return Broker(url)


def workforce(url: str, shutdown: threading.Event) -> Workforce:
    broker = connect(url)
    from polyevo.service.fleet.workforce import Fleet

    return Fleet(broker, shutdown)


def serve_device(name: str, hardware_id: str | None, heartbeat_file: Path | None) -> None:
    """Be the worker of one device of this machine, until stopped."""
    own = hardware.named(name)
    if not (url := settings().broker_url):
        raise ArgumentError(
            "A worker needs POLYEVO_BROKER_URL, such as redis://HOST:6379/0, and so does its server. "
            "Without one, `polyevo serve` measures by itself."
        )
    broker = connect(url)
    from polyevo.service.fleet.worker import work

    presence = own.presence(hardware.new_process_name(), usable_cores())
    work(broker, replace(presence, hardware=hardware_id or own.id), own.measurer, heartbeat_file)
