"""schemathesis against the OpenAPI document, and against the dashboard's private routes too."""

import threading

import httpx
import pytest
import schemathesis
import uvicorn
from fastapi import FastAPI
from hypothesis import HealthCheck, Phase, given, settings, strategies
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from polyevo.runtime.device import host_device
from polyevo.service.api import rates
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.dashboard import routes as dashboard
from polyevo.service.server import _listen
from tests.service.samples import PROGRAM, SIZES, SOURCE, eventually, store_result, task
from tests.service.seed import seed

pytestmark = pytest.mark.slow

EXAMPLES = 40  # for each operation
NO_5XX = [schemathesis.checks.not_a_server_error]
AS_DOCUMENTED = [*NO_5XX, status_code_conformance, content_type_conformance, response_schema_conformance]


@pytest.fixture
def url(database, monkeypatch):
    monkeypatch.setattr(rates, "CHANGES", rates.READS)  # a 429 would keep a request from its route
    seed(database)
    server = uvicorn.Server(
        uvicorn.Config(create_app(database, host_device(), Tokens()), log_level="warning", ws="none")
    )
    with _listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def statuses_by_operation(document, url, job_id, checks):
    """Random ids and programs would end at a 404 or a syntax error, so half the requests get real ones."""
    real = {"kernel_id": PROGRAM.kernel_id, "job_id": job_id}
    statuses = {}

    def send(operation):
        cases = strategies.one_of(
            *(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
        )

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, strategies.booleans())
        def check(case, is_real):
            if is_real and case.path_parameters:
                case.path_parameters |= {name: real[name] for name in real.keys() & case.path_parameters.keys()}
            if is_real and isinstance(case.body, dict) and "source" in case.body:
                kept = {name: case.body[name] for name in case.body.keys() & {"budget", "seed", "strategy", "mode"}}
                case.body = kept | {"source": SOURCE, "sizes": SIZES}
            response = case.call(base_url=url, timeout=120)
            case.validate_response(response, checks=checks)
            statuses.setdefault(operation.label, set()).add(response.status_code)

        check()

    for found in schemathesis.openapi.from_dict(document).get_all_operations():
        send(found.ok())
    return statuses


def test_no_request_gets_a_5xx_and_every_answer_is_as_documented(database, url):
    job_id = store_result(database, task(host_device()))
    document = httpx.get(f"{url}/openapi.json", trust_env=False).json()
    statuses = statuses_by_operation(document, url, job_id, AS_DOCUMENTED)
    assert len(statuses) == sum(map(len, document["paths"].values()))
    assert {202, 422} <= statuses["POST /kernels"]
    assert {200, 404} <= statuses["GET /jobs/{job_id}/trials"]


@pytest.mark.filterwarnings("ignore:Duplicate Operation ID")
def test_no_request_to_the_dashboard_gets_a_5xx(database, url):
    job_id = store_result(database, task(host_device()))
    private = FastAPI()
    private.include_router(dashboard.files.router)
    private.include_router(dashboard.router)
    statuses = statuses_by_operation(private.openapi(), url, job_id, NO_5XX)
    assert {200, 404} <= statuses["GET /_dashboard/jobs/{job_id}"]
