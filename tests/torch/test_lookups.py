"""What a model asks of a server, and what it tells it."""

import pytest
import torch
from fastapi.testclient import TestClient
from torch import nn

from polyevo import _lookup
from polyevo._lookup.endpoint import Endpoint, Response
from polyevo.dsl.workloads import open_names, sizes_of, workload_at, workload_of
from polyevo.runtime.device import host_device
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.store.database import Database
from polyevo.torch import tune_model
from polyevo.torch._backend import kernels
from polyevo.torch._backend.recent import Recent
from polyevo.torch._lowering import Lowered
from polyevo.torch._model_tuning import judging, tuning
from polyevo.torch._model_tuning.comparison import Comparison
from polyevo.tuner.trials import Task
from tests.service.samples import store_range, store_result
from tests.torch.test_model_tuning import as_the_regions_say

pytestmark = pytest.mark.slow


@pytest.fixture
def api(home, monkeypatch):
    """The server's routes in this process, with the paths that the client has `asked`."""

    def request(self, method, target, timeout, *, body=None, headers=None, most_bytes=None):
        api.asked.append(target.partition("?")[0])
        answer = api.request(method, target, json=body, headers=headers)
        return Response(answer.status_code, answer.headers.get("etag"), answer.content)

    with (
        Database.open(f"sqlite:///{home}/server.db") as database,
        TestClient(create_app(database, host_device(), Tokens()), base_url="http://localhost") as api,
    ):
        api.asked, api.database = [], database
        monkeypatch.setattr(kernels, "_kernels", Recent())
        monkeypatch.setattr(Endpoint, "request", request)
        monkeypatch.setattr(_lookup, "_sources", {})
        monkeypatch.setenv("POLYEVO_SERVER", "http://localhost")
        monkeypatch.setenv("POLYEVO_REFRESH_SECONDS", "0")
        torch.compiler.reset()
        yield api


@pytest.mark.filterwarnings("ignore:The tuned options do not fit")  # they are made up
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_models_kernels_are_looked_up_in_one_request(api, dynamic, monkeypatch):
    def first_call():
        built.clear()
        api.asked.clear()
        torch.compiler.reset()
        monkeypatch.setattr(kernels, "_kernels", Recent())
        fast = torch.compile(model, backend="polyevo", dynamic=dynamic, options={"autogen_policy": "mild"})
        with torch.no_grad():
            torch.testing.assert_close(fast(x), model(x))
        assert api.asked == ["/lookups"]
        return [slot.choice.origin for each in built for slot in each.kernel._slots.values()]

    model, x = nn.Sequential(nn.Softsign(), nn.Linear(13, 11), nn.Tanhshrink()).eval(), torch.randn(37, 13)
    built, build = [], Lowered.build
    monkeypatch.setattr(Lowered, "build", lambda self: built.append(self) or build(self))
    assert first_call() == ["default", "default"]

    program, (key,) = built[0].kernel._program, built[0].kernel._slots
    if dynamic:
        sizes = sizes_of(program, workload_at(program, key.workload, key.typical))
        varying = open_names(program, key.workload)[0]
        sizes |= {name: size.hint for name, size in built[0].kernel._declared.items()} | {varying: (1, 1000)}
        store_range(api.database, Task(workload_of(program, sizes), host_device()), program=program)
    else:
        store_result(api.database, Task(key.workload, host_device()), program=program)
    assert first_call() == ["tuned", "default"]


def test_a_tuned_model_is_recorded_with_the_kernels_that_it_runs(api, monkeypatch):
    monkeypatch.setattr(
        judging, "compare", lambda region, *_: Comparison(1, 2 if len(region.operators) == 3 else 0.5, 0)
    )
    monkeypatch.setattr(tuning, "model_seconds", as_the_regions_say)
    model = nn.Sequential(nn.Softsign(), nn.Dropout(), nn.Linear(7, 7), nn.Softsign()).eval()
    used = [choice for choice in tune_model(model, (torch.randn(5, 7),), seconds=0).choices if choice.used]
    (listed,) = api.get("/models").json()["items"]
    kernels = api.get(f"/models/{listed['id']}").json()["kernels"]
    assert (listed["name"], listed["seconds"]) == ("Sequential", 2)
    assert [(each["operators"], each["count"]) for each in kernels] == [(list(c.task.operators), c.used) for c in used]
