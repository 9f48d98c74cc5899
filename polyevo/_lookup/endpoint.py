"""Requests to a server.

A process's first call waits for one, so this uses the standard library alone: httpx takes longer to import than that
whole call may.
"""

import base64
import http.client
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from polyevo._core.addresses import ENCODING_HINT, Address, address_of
from polyevo._core.errors import ArgumentError
from polyevo._lookup.errors import RequestRefused, ServerError, ServerUnavailable

_CONNECT_SECONDS = 5.0


@dataclass(frozen=True)
class Response:
    status: int
    etag: str | None
    body: bytes


class Endpoint:
    """A server, reached with no proxy and by the system's certificates. Its text shows no secret."""

    def __init__(self, url: str, token: str | None = None) -> None:
        if not (address := address_of(url, "http", "https")):
            raise RequestRefused(
                f"POLYEVO_SERVER must look like http://HOST[:PORT][/PATH], or https://... {ENCODING_HINT}"
            )
        self._address = replace(address, path=address.path.rstrip("/"))
        self._authorization = _authorization(address, token)

    def __str__(self) -> str:
        return str(self._address)

    def request(
        self,
        method: str,
        target: str,
        timeout: float,
        *,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        most_bytes: int = 2**20,
    ) -> Response:
        """Raises ServerUnavailable, within `timeout` seconds. `body` is sent as JSON.

        It runs in a thread, since a socket's timeout bounds neither the search for a host nor an answer that trickles.
        """
        content = None if body is None else _encoded(body)
        sent = {**self._authorization, **(headers or {}), **({"Content-Type": "application/json"} if content else {})}
        outcome: list[Response | Exception] = []
        sockets: list[socket.socket] = []

        def ask() -> None:
            try:
                with closing(self._connection(min(timeout, _CONNECT_SECONDS))) as connection:
                    connection.connect()
                    connection.sock.settimeout(timeout)
                    sockets.append(connection.sock)
                    connection.request(method, self._address.path + target, content, sent)
                    outcome.append(_read(connection, most_bytes))
            except (OSError, ValueError, http.client.HTTPException) as error:
                outcome.append(error)

        thread = threading.Thread(target=ask, name="polyevo-lookup", daemon=True)
        thread.start()
        thread.join(timeout)
        answer = outcome[0] if outcome else TimeoutError(f"no answer in {timeout:g} s")
        if isinstance(answer, Response):
            return answer
        for trickling in sockets:  # or each revalidation would leave a thread behind
            with suppress(OSError):
                trickling.shutdown(socket.SHUT_RDWR)
        raise ServerUnavailable(
            f"The server at {self} cannot be reached ({answer}). Start it, or unset POLYEVO_SERVER."
        )

    @contextmanager
    def reading(self, response: Response) -> Iterator[Any]:
        """Gives its JSON. What goes wrong in the reading of that is the server's fault."""
        try:
            yield json.loads(response.body)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise self.nonsense(response.status) from None

    def nonsense(self, status: int) -> ServerError:
        return ServerError(
            f"The server at {self} does not answer as polyevo does (status {status}). Check POLYEVO_SERVER."
        )

    def refusal(self, status: int, detail: str) -> ServerError:
        kind = RequestRefused if 400 <= status < 500 and status != 429 else ServerError
        return kind(f"The server at {self} answered {status}: {detail[:1000]}")

    def _connection(self, timeout: float) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if self._address.scheme == "https" else http.client.HTTPConnection
        return kind(self._address.host, self._address.port or kind.default_port, timeout=timeout)


def _authorization(address: Address, token: str | None) -> dict[str, str]:
    """A user and a password in the URL are for a proxy. There is only one such header, so a token comes first."""
    if not token and (address.user or address.password):
        return {"Authorization": f"Basic {base64.b64encode(b':'.join((address.user, address.password))).decode()}"}
    if token and not (token.isascii() and token.isprintable()):
        raise ServerError("POLYEVO_TOKEN and POLYEVO_READ_TOKEN must be printable ASCII.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _encoded(body: object) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"The request cannot be written as JSON: {error}") from None


def _read(connection: http.client.HTTPConnection, most_bytes: int) -> Response:
    with connection.getresponse() as response:
        body = response.read(most_bytes)
        if response.length and len(body) < most_bytes:  # a read of a given size does not notice that by itself
            raise http.client.IncompleteRead(body, response.length)
        return Response(response.status, response.getheader("ETag"), body)
