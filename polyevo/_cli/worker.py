"""`polyevo worker`."""

from pathlib import Path
from typing import Annotated

import typer


def worker(
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    hardware: Annotated[
        str | None,
        typer.Option(help="A name for the physical device. Workers of one name take turns.", show_default="its own id"),
    ] = None,
    heartbeat_file: Annotated[
        Path | None, typer.Option(help="Touch this file whenever the broker has taken a heartbeat.")
    ] = None,
) -> None:
    """Measure candidates on one device of this machine, for the servers that use POLYEVO_BROKER_URL."""
    from polyevo.service import fleet

    fleet.serve_device(device, hardware, heartbeat_file)
