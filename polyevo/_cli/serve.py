"""`polyevo serve`."""

from typing import Annotated

import typer


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Run the HTTP service. It tunes on this machine, or on the workers of POLYEVO_BROKER_URL if that is set."""
    from polyevo.service import server

    server.serve(host, port)
