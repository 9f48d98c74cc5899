"""The source of a process that has POLYEVO_SERVER set."""

from urllib.parse import urlencode

from polyevo._core.records import Device, Workload
from polyevo._lookup.bodies import best_from, submission
from polyevo._lookup.endpoint import Endpoint
from polyevo._lookup.source import Source
from polyevo.dsl.program import Program
from polyevo.service.results import Best, as_query
from polyevo.tuner.trials import Observer, Task, Tuning

TIMEOUT = 1.0
_SUBMIT_TIMEOUT = 10.0


class RemoteSource(Source):
    noun = "server"

    def __init__(self, url: str, token: str | None, read_token: str | None) -> None:
        super().__init__()
        self._url, self._write_token, self._read_token = url, token or read_token, read_token or token

    def _find(self, workload: Workload, device: Device, known: Best | None = None) -> Best | None:
        return find_best(self._url, self._read_token, workload, device, known)

    def _queue(self, program: Program, task: Task) -> None:
        server = Endpoint(self._url, self._write_token)
        response = server.request("POST", "/kernels", _SUBMIT_TIMEOUT, body=submission(program, task))
        if response.status not in (200, 202):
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
    server = Endpoint(url, token)
    query = urlencode(as_query(workload) | {"device": device.id}, safe=",")
    condition = {"If-None-Match": known.etag} if known and known.etag else {}
    response = server.request("GET", f"/kernels/{workload.kernel_id}/best?{query}", timeout, headers=condition)
    if response.status == 304 and condition:
        return known
    with server.reading(response) as document:
        if response.status == 200:
            return best_from(document, response.etag)
        detail = str(document["detail"])
    if response.status == 404:
        return None
    raise server.refusal(response.status, detail)
