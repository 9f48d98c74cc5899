"""Each way to use polyevo, once. `make test-oldest` runs this on the lowest versions that pyproject.toml allows."""

import json
import sys

import httpx
import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

import polyevo
from benchmarks.fallbacks import require_kernels
from polyevo.torch import autogen, fused_vocab_parallel_cross_entropy, losses, tune_model
from tests import servers
from tests.api.programs import MATMUL, floats, run, run_script
from tests.cuda import stand_in
from tests.fleet.rig import Rig, said
from tests.service.samples import eventually

# Each fallback to eager PyTorch is announced by a UserWarning.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.usefixtures("home")]

A, B = floats(24, 40), floats(40, 32, seed=1)
SIZES = {"M": 24, "K": 40, "N": 32}


def test_calls_on_numpy_arrays_and_tensors():
    np.testing.assert_array_equal(polyevo.define(MATMUL).matmul(A, B), A @ B)
    narrow = polyevo.define("def f(bfloat16(N) X) -> (Y) { Y(i) = erf(X(i)) }").f
    x = (A[0] / 8).astype(ml_dtypes.bfloat16)
    np.testing.assert_allclose(narrow(x).astype("f4"), narrow.reference(x).astype("f4"), rtol=0.01)
    assert_like_eager(polyevo.define(MATMUL).matmul, torch.matmul, leaf(5, 7), leaf(7, 3))


def test_a_search_that_is_long_enough_to_train_its_model():
    kernel = polyevo.define(MATMUL).matmul
    tuning = kernel.tune(A, B, seconds=None, trials=24)
    assert {trial.status for trial in tuning.trials} <= {"ok", "rejected"}
    assert any(trial.predicted_seconds for trial in tuning.trials)
    assert kernel.compile(A, B).origin == "tuned"
    np.testing.assert_array_equal(kernel(A, B), A @ B)


def test_the_command_line(tmp_path):
    def polyevo_says(*words):
        return run([sys.executable, "-m", "polyevo", *words], cwd=tmp_path).stdout

    (tmp_path / "ops.tc").write_text(MATMUL)
    sizes = [f"--size={name}={value}" for name, value in SIZES.items()]
    assert "--strategy" in polyevo_says("tune", "--help")
    assert polyevo_says("check", "ops.tc") == "matmul: ok\n"
    assert json.loads(polyevo_says("tune", "ops.tc", *sizes, "--trials=2", "--strategy=random", "--json"))["kept"]
    assert json.loads(polyevo_says("export", "ops.tc", *sizes, "--output=kernels", "--json"))["origin"] == "tuned"
    assert json.loads(polyevo_says("doctor", "--json"))["ok"]


@pytest.fixture(params=["built-in", "fleet"])
def address(request, tmp_path):
    """Of a server on SQLite with its own worker, or on PostgreSQL with a worker behind Redis."""
    if request.param == "built-in":
        with Rig(tmp_path, "", "") as rig:
            yield address_of_server(rig)
    else:
        with (
            servers.Redis() as redis,
            Rig(tmp_path, redis.url, servers.new_database("postgresql", tmp_path)) as rig,
        ):
            rig.worker(kind="real")
            yield address_of_server(rig)


def address_of_server(rig):
    server = rig.start("-m", "polyevo", "serve", "--port", "0", POLYEVO_DATABASE_URL=rig.database_url)
    return said(server, "Serving on ").split()[0]


def test_a_server_tunes_and_a_call_looks_it_up(address, monkeypatch):
    with httpx.Client(base_url=address, timeout=60, trust_env=False) as http:
        eventually(lambda: http.get("/workers").json()["items"])
        request = {"source": MATMUL, "sizes": SIZES, "budget": {"trials": 3}}
        assert http.post("/kernels", json=request | {"sizes": "none"}).status_code == 422
        job = "/jobs/" + http.post("/kernels", json=request).raise_for_status().json()["job_id"]
        eventually(lambda: http.get(job).json()["state"] not in ("queued", "running"))
        assert http.get(job).json()["state"] == "done"
        for path in "/", "/openapi.json", "/metrics", "/healthz", "/kernels", f"{job}/trials":
            http.get(path).raise_for_status()
    monkeypatch.setenv("POLYEVO_SERVER", address)
    kernel = polyevo.define(MATMUL).matmul
    assert kernel.compile(A, B).origin == "tuned"
    np.testing.assert_array_equal(kernel(A, B), A @ B)


@pytest.mark.skipif(not stand_in.is_available(), reason="pycuda is missing")
def test_cuda_on_the_stand_in_driver(tmp_path):
    script = """
        import pycuda.autoprimaryctx, pycuda.gpuarray
        a = pycuda.gpuarray.to_gpu(np.ones((16, 16), np.float32))
        print(matmul(a, a).get().sum(), matmul.tune(a, a, trials=2).best.status)
        half = polyevo.define(matmul.source.replace("float", "half")).matmul
        print("mma" in half.compile(*[np.ones((64, 64), np.float16)] * 2, target="cuda:sm_90").source)
    """
    assert run_script(script, **stand_in.environment(tmp_path)).split() == ["4096.0", "ok", "True"]


def leaf(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def assert_like_eager(ours, eager, *inputs, parameters=()):
    """Forward and backward, each of which must run a generated kernel."""
    varied = [each for each in (*inputs, *parameters) if each.requires_grad]
    result, expected = require_kernels("the forward pass", ours, *inputs), eager(*inputs)
    weights = leaf(*expected.shape).detach()
    gradients = require_kernels("the backward pass", torch.autograd.grad, result, varied, weights)
    expected_gradients = torch.autograd.grad(expected, varied, weights)
    torch.testing.assert_close((result, gradients), (expected, expected_gradients), rtol=1e-4, atol=1e-4)


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 4), nn.Softmax(-1))


def test_autogen():
    def distance(x, y):
        return (x - y).square().sum(1).sqrt()

    assert_like_eager(autogen(distance), distance, leaf(5, 8), leaf(8))
    model = small_model()
    assert_like_eager(autogen(model), model, leaf(5, 8), parameters=model.parameters())


def test_losses():
    logits, target = leaf(6, 9), torch.tensor([3, 0, 8, -100, 2, 2])
    assert_like_eager(*(each.CrossEntropyLoss(label_smoothing=0.1) for each in (losses, nn)), logits, target)
    assert_like_eager(losses.HuberLoss(), nn.HuberLoss(), logits, torch.ones(6, 9))
    assert_like_eager(fused_vocab_parallel_cross_entropy, nn.CrossEntropyLoss(reduction="none"), logits, target)


@pytest.mark.parametrize("policy", ["medium", "aggressive"])
def test_the_backend(policy):
    torch.compiler.reset()
    model = small_model()
    compiled = torch.compile(model, backend="polyevo", options={"autogen_policy": policy}, fullgraph=True)
    for rows in 5, 7:  # the second makes the graph dynamic
        assert_like_eager(compiled, model, leaf(rows, 8), parameters=model.parameters())


def test_tuning_a_model():
    torch.compiler.reset()
    model, x = small_model().eval(), leaf(5, 8).detach()
    choices = tune_model(model, (x,), seconds=0).choices
    assert choices and all(choice.kernel_seconds for choice in choices)
    torch.testing.assert_close(torch.compile(model, backend="polyevo")(x), model(x))
