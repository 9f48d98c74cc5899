"""Asking a server for a workload's best options, or for a job that finds them.

A process's first call waits for this, so it uses the standard library alone: httpx and Pydantic take longer to import
than that whole call may. It trusts nothing that comes back.
"""

import base64
import http.client
import json
import math
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from polyevo._core.addresses import ENCODING_HINT, Address, address_of
from polyevo._core.errors import Error
from polyevo._core.records import Device, Options, Workload
from polyevo.dsl.program import Program
from polyevo.dsl.shapes import bind_sizes
from polyevo.service.results import Best, as_query, storable

if TYPE_CHECKING:
    from polyevo.tuner.trials import Task

TIMEOUT = 1.0
_SUBMIT_TIMEOUT = 10.0
_MAX_BYTES = 2**20


class ServerError(Error):
    """The server cannot be reached, refuses us, or answers with nonsense."""


class Refused(ServerError):
    """The server will not do this, however often it is asked."""


@dataclass(frozen=True)
class _Answer:
    status: int
    etag: str | None
    body: bytes


def find_best(
    url: str, token: str | None, workload: Workload, device: Device, known: Best | None = None, timeout: float = TIMEOUT
) -> Best | None:
    """What is tuned for the workload, or else the nearest result. Raises ServerError, within `timeout` seconds.

    An earlier answer, `known`, is revalidated by its ETag.
    """
    server = server_at(url)
    query = as_query(workload) | {"device": device.id}
    target = f"/kernels/{workload.kernel_id}/best?{urlencode(query, safe=',')}"
    condition = {"If-None-Match": known.etag} if known and known.etag else {}
    answer = _ask_within(server, target, authorization(server, token) | condition, None, timeout)
    if answer.status == 304 and condition:
        return known
    with _reading(server, answer) as document:
        if answer.status == 200:
            return _best(document, answer.etag)
        detail = str(document["detail"])
    if answer.status == 404:
        return None
    raise refusal(server, answer.status, detail)


def submit(url: str, token: str | None, program: Program, task: "Task") -> None:
    """Queue a job, without following it. Raises ServerError, within a few seconds."""
    server = server_at(url)
    headers = authorization(server, token) | {"Content-Type": "application/json"}
    answer = _ask_within(server, "/kernels", headers, json.dumps(submission(program, task)).encode(), _SUBMIT_TIMEOUT)
    if answer.status not in (200, 202):
        with _reading(server, answer) as document:
            raise refusal(server, answer.status, str(document["detail"]))


def submission(program: Program, task: "Task") -> dict[str, Any]:
    """The task as the body of `POST /kernels`."""
    workload = task.workload
    values = bind_sizes(program, workload.shapes, workload.constants).values
    return {
        "source": storable(program.source),
        "sizes": {name: values[name] for name in program.size_names},
        "constants": {name: value for name, value in values.items() if name not in program.size_names},
        "layouts": workload.layouts,
        "device": task.device.id,
        "budget": asdict(task.budget),
        "seed": task.seed,
        "strategy": task.strategy,
        "pin": dict(task.pin),
    }


def server_at(url: str) -> Address:
    if server := address_of(url, "http", "https"):
        return replace(server, path=server.path.rstrip("/"))
    raise Refused(f"POLYEVO_SERVER must look like http://HOST[:PORT][/PATH], or https://... {ENCODING_HINT}")


def authorization(server: Address, token: str | None) -> dict[str, str]:
    """A user and a password in the URL are for a proxy. There is only one such header, so a token comes first."""
    if not token and (server.user or server.password):
        return {"Authorization": f"Basic {base64.b64encode(b':'.join((server.user, server.password))).decode()}"}
    if token and not (token.isascii() and token.isprintable()):
        raise ServerError("POLYEVO_TOKEN and POLYEVO_READ_TOKEN must be printable ASCII.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def unreachable(server: Address, cause: object) -> ServerError:
    return ServerError(f"The server at {server} cannot be reached ({cause}). Start it, or unset POLYEVO_SERVER.")


def nonsense(server: Address, status: int) -> ServerError:
    return ServerError(
        f"The server at {server} does not answer as polyevo does (status {status}). Check POLYEVO_SERVER."
    )


def refusal(server: Address, status: int, detail: str) -> ServerError:
    kind = Refused if 400 <= status < 500 and status != 429 else ServerError
    return kind(f"The server at {server} answered {status}: {detail[:1000]}")


@contextmanager
def _reading(server: Address, answer: _Answer) -> Iterator[Any]:
    try:
        yield json.loads(answer.body)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise nonsense(server, answer.status) from None


def _ask_within(server: Address, target: str, headers: dict[str, str], body: bytes | None, timeout: float) -> _Answer:
    """In a thread, since a socket's timeout bounds neither the search for a host's name nor an answer that trickles."""
    outcome: list[_Answer | Exception] = []
    sockets: list[socket.socket] = []

    def ask() -> None:
        try:
            with closing(_connection(server, timeout)) as connection:
                connection.request("POST" if body else "GET", server.path + target, body, headers)
                sockets.append(connection.sock)
                with connection.getresponse() as response:
                    outcome.append(_Answer(response.status, response.getheader("ETag"), response.read(_MAX_BYTES)))
        except (OSError, ValueError, http.client.HTTPException) as error:
            outcome.append(error)

    thread = threading.Thread(target=ask, name="polyevo-lookup", daemon=True)
    thread.start()
    thread.join(timeout)
    answer = outcome[0] if outcome else TimeoutError(f"no answer in {timeout:g} s")
    if isinstance(answer, Exception):
        for trickling in sockets:  # or each revalidation would leave a thread behind
            with suppress(OSError):
                trickling.shutdown(socket.SHUT_RDWR)
        raise unreachable(server, answer)
    return answer


def _connection(server: Address, timeout: float) -> http.client.HTTPConnection:
    kind = http.client.HTTPSConnection if server.scheme == "https" else http.client.HTTPConnection
    return kind(server.host, server.port or kind.default_port, timeout=timeout)


def _best(document: Any, etag: str | None) -> Best:
    origin, values, version, device = (document[key] for key in ("origin", "options", "space_version", "device"))
    times = document["seconds"], document["default_seconds"]
    if not (
        origin in ("tuned", "nearest")
        and isinstance(values, dict)
        and all(isinstance(value, int | str) for value in values.values())
        and type(version) is int
        and isinstance(device, str)
        and all(time is None or (math.isfinite(time) and time >= 0) for time in times)
    ):
        raise ValueError("not a best result")
    return Best(origin, Options(values, version), *times, device, etag if etag and etag.isprintable() else None)
