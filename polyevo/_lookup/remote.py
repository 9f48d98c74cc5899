"""The source of a process that has POLYEVO_SERVER set."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlencode

from polyevo._core.records import Device, Workload
from polyevo._lookup.bodies import best_from, inventory_from, submission
from polyevo._lookup.endpoint import Endpoint
from polyevo._lookup.source import Foreknowledge, Source
from polyevo.dsl.program import Program
from polyevo.service.results import MOST_FAMILIES, MOST_LOOKUPS, Best, Inventory, Regions, as_query
from polyevo.tuner.trials import Observer, Task, Tuning

TIMEOUT = 1.0
_SECONDS_FOR_EACH = 0.01  # of many lookups at once, besides the timeout
_SUBMIT_TIMEOUT = 10.0
_MOST_BEST_BYTES, _MOST_BYTES = 2**20, 2**24

_Answer = TypeVar("_Answer")


class RemoteSource(Source):
    noun = "server"

    def __init__(self, url: str, token: str | None, read_token: str | None) -> None:
        super().__init__()
        self._url, self._write_token, self._read_token = url, token or read_token, read_token or token

    def _find(self, workload: Workload, device: Device, known: Best | None = None) -> Best | None:
        return find_best(self._url, self._read_token, workload, device, known)

    def _inventory(self, workload: Workload, device: Device, known: Inventory | None = None) -> Inventory | None:
        server = Endpoint(self._url, self._read_token)
        target = f"/kernels/{workload.kernel_id}/survey?{urlencode({'device': device.id})}"
        found = _get(server, target, known, partial(inventory_from, workload))
        return found or Inventory(is_whole=False)  # an older server has no such route

    def _find_all(self, workloads: Sequence[Workload], surveyed: Sequence[Workload], device: Device) -> Foreknowledge:
        server, answers = Endpoint(self._url, self._read_token), Foreknowledge()
        for start in range(0, max(len(workloads), len(surveyed)), MOST_LOOKUPS):
            asked, kernels = (each[start : start + MOST_LOOKUPS] for each in (workloads, surveyed))
            body = {
                "device": device.id,
                "workloads": [{"kernel_id": each.kernel_id, **as_query(each)} for each in asked],
                "surveys": [each.kernel_id for each in kernels],
            }
            timeout = TIMEOUT + _SECONDS_FOR_EACH * (len(asked) + len(kernels))
            response = server.request("POST", "/lookups", timeout, body=body, most_bytes=_MOST_BYTES)
            if response.status != 200:  # as from an older server. Each lookup then asks by itself, and tells the cause
                break
            with server.reading(response) as document:
                for workload, best in zip(asked, document["bests"], strict=True):
                    answers.bests[workload] = None if best is None else best_from(workload, best, None)
                for workload, survey in zip(kernels, document["surveys"], strict=True):
                    answers.inventories[workload.kernel_id] = inventory_from(workload, survey, None)
        return answers

    def _regions(self, device: Device, library: str, families: Sequence[str]) -> Regions:
        server, found = Endpoint(self._url, self._read_token), dict[str, Any]()
        for start in range(0, len(families), MOST_FAMILIES):
            query = {"device": device.id, "library": library, "families": ",".join(families[start:][:MOST_FAMILIES])}
            found |= _get(server, f"/regions?{urlencode(query, safe=',')}", None, _regions_from) or {}
        return found

    def share_regions(self, device: Device, library: str, regions: Regions) -> None:
        self._post("/regions", {"device": device.id, "library": library, "families": regions})

    def share_model(self, model: Mapping[str, object]) -> None:
        self._post("/models", model)

    def _queue(self, program: Program, task: Task) -> None:
        self._post("/kernels", submission(program, task))

    def _post(self, target: str, body: object) -> None:
        server = Endpoint(self._url, self._write_token)
        response = server.request("POST", target, _SUBMIT_TIMEOUT, body=body)
        if response.status not in (200, 202, 204):
            with server.reading(response) as document:
                detail = str(document["detail"])
            raise server.refusal(response.status, detail)

    def _tune(self, program: Program, task: Task, retune: bool, observer: Observer) -> Tuning:
        from polyevo._lookup.client import Client

        return Client(self._url, self._write_token).tune(program, task, retune=retune, observer=observer)


def find_best(
    url: str, token: str | None, workload: Workload, device: Device, known: Best | None = None, timeout: float = TIMEOUT
) -> Best | None:
    """What is tuned for the workload, or else the nearest result. Raises ServerError, within `timeout` seconds.

    An earlier answer, `known`, is revalidated by its ETag.
    """
    query = urlencode(as_query(workload) | {"device": device.id}, safe=",")
    target = f"/kernels/{workload.kernel_id}/best?{query}"
    return _get(Endpoint(url, token), target, known, partial(best_from, workload), timeout, _MOST_BEST_BYTES)


def _get(
    server: Endpoint,
    target: str,
    known: _Answer | None,
    read: Callable[[Any, str | None], _Answer],
    timeout: float = TIMEOUT,
    most_bytes: int = _MOST_BYTES,
) -> _Answer | None:
    """None where it is not found."""
    etag = getattr(known, "etag", None)
    condition = {"If-None-Match": etag} if etag else {}
    response = server.request("GET", target, timeout, headers=condition, most_bytes=most_bytes)
    if response.status == 304 and condition:
        return known
    with server.reading(response) as document:
        if response.status == 200:
            return read(document, response.etag)
        detail = str(document["detail"])
    if response.status == 404:
        return None
    raise server.refusal(response.status, detail)


def _regions_from(document: Any, etag: str | None) -> Regions:
    return {family: dict(members) for family, members in dict(document["families"]).items()}
