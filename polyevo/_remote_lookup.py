"""Asking a server for a workload's best options.

A process's first call waits for this, so it uses the standard library alone: httpx and Pydantic take longer to import
than that whole call may. It trusts nothing that comes back.
"""

import http.client
import json
import math
import threading
from contextlib import closing
from typing import Any
from urllib.parse import urlencode, urlsplit

from polyevo._core.errors import Error
from polyevo._core.records import Device, Options, Workload
from polyevo.service.results import Best, as_query

TIMEOUT = 1.0
_MAX_BYTES = 2**20


class ServerError(Error):
    """The server cannot be reached, refuses us, or answers with nonsense."""


def find_best(url: str, token: str | None, workload: Workload, device: Device, timeout: float = TIMEOUT) -> Best | None:
    """What is tuned for the workload, or else the nearest result. Raises ServerError, within `timeout` seconds."""
    query = as_query(workload) | {"device": device.id}
    target = f"/kernels/{workload.kernel_id}/best?{urlencode(query, safe=',')}"
    status, body = _get_within(url, target, authorization(token), timeout)
    try:
        document = json.loads(body)
        if status == 200:
            return _best(document)
        detail = str(document["detail"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise nonsense(url, status) from None
    if status == 404:
        return None
    raise refusal(url, status, detail)


def authorization(token: str | None) -> dict[str, str]:
    if token and not (token.isascii() and token.isprintable()):
        raise ServerError("POLYEVO_TOKEN and POLYEVO_READ_TOKEN must be printable ASCII.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def unreachable(url: str, cause: object) -> ServerError:
    return ServerError(f"The server at {url} cannot be reached ({cause}). Start it, or unset POLYEVO_SERVER.")


def nonsense(url: str, status: int) -> ServerError:
    return ServerError(f"The server at {url} does not answer as polyevo does (status {status}). Check POLYEVO_SERVER.")


def refusal(url: str, status: int, detail: str) -> ServerError:
    return ServerError(f"The server at {url} answered {status}: {detail[:1000]}")


def _get_within(url: str, target: str, headers: dict[str, str], timeout: float) -> tuple[int, bytes]:
    """In a thread, since a socket's timeout bounds neither the search for a host's name nor an answer that trickles."""
    outcome: list[tuple[int, bytes] | Exception] = []

    def get() -> None:
        try:
            outcome.append(_get(url, target, headers, timeout))
        except (OSError, ValueError, http.client.HTTPException) as error:
            outcome.append(error)

    thread = threading.Thread(target=get, name="polyevo-lookup", daemon=True)
    thread.start()
    thread.join(timeout)
    answer = outcome[0] if outcome else TimeoutError(f"no answer in {timeout:g} s")
    if isinstance(answer, Exception):
        raise unreachable(url, answer)
    return answer


def _get(url: str, target: str, headers: dict[str, str], timeout: float) -> tuple[int, bytes]:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it is not an http:// or https:// address")
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    with closing(kind(parts.hostname, parts.port or kind.default_port, timeout=timeout)) as connection:
        connection.request("GET", parts.path + target, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read(_MAX_BYTES)


def _best(document: Any) -> Best:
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
    return Best(origin, Options(values, version), *times, device)
