"""Results travel with the code: in a file that `db export` writes, `load` reads and `verify` checks."""

import json
import pickle
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from numpy.testing import assert_array_equal

import polyevo
from polyevo._core.records import Device
from polyevo._core.settings import settings
from polyevo.dsl.workloads import workload_of
from polyevo.polyhedral import pipeline
from polyevo.runtime.device import host_device
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.store.database import Database
from polyevo.service.store.transfer import exporting
from polyevo.tuner.measure import local
from polyevo.tuner.trials import Task
from tests.api.programs import ADD, MATMUL, floats
from tests.cli.conftest import polyevo_command  # noqa: F401
from tests.service.samples import GENERIC, GPU, problem, store_range, store_result

SIZES = {"M": 8, "K": 8, "N": 8}
A = floats(8, 8)
SHIPPED, LOCAL = {"s0.vector": "none"}, {"s0.vector": "i0"}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def database(home):
    with Database.open(settings().database_url) as database:
        yield database


def task_of(kernel, sizes=SIZES, device=None):
    return Task(workload_of(kernel._program, sizes), device or host_device())


def store(database, kernel, options, sizes=SIZES, device=None):
    store_result(database, task_of(kernel, sizes, device), program=kernel._program, **options)


def store_for_rows(database, kernel, most, options):
    task = task_of(kernel, SIZES | {"M": (1, most)})
    store_range(database, task, program=kernel._program, options=lambda n: options | {"s0.unroll": 2 ** (n % 3)})


@pytest.fixture
def package(tmp_path, home):
    """A folder with a program, and results at SIZES and for a range of M. The home has no database."""
    folder, matmul = tmp_path / "package", polyevo.define(MATMUL).matmul
    folder.mkdir()
    (folder / "ops.tc").write_text(f"{MATMUL}\n{GENERIC}")
    total = polyevo.define(GENERIC).total._bind_named({"T": "float32"}, [8])[0]
    with Database.open(f"sqlite:///{tmp_path}/author.db") as database:
        store(database, matmul, SHIPPED)
        store(database, matmul.gradient(), {"s0.vector": "none", "s1.vector": "i0"})
        store(database, total, SHIPPED, {"L0": 8, "N": 8})
        store_for_rows(database, matmul, 40, {})
        with database.read() as connection:
            (folder / "tuned.json").write_text(exporting.export(connection).to_text())
    return folder


def shipped(package):
    return polyevo.load(package / "ops.tc", results="tuned.json")


def test_a_package_gives_its_users_its_results_with_no_database(package, home):
    ops = shipped(package)
    for kernel in ops.matmul, pickle.loads(pickle.dumps(ops.matmul)):
        compiled = kernel.compile(A, A)
        assert (compiled.origin, compiled.options["s0.vector"]) == ("tuned", "none")
    assert_array_equal(ops.matmul(A, A), A @ A)
    assert ops.total.compile(A).origin == "tuned"
    assert ops.matmul.compile(A, floats(8, 9)).origin == "nearest"
    assert polyevo.define(MATMUL).matmul.compile(A, A).origin == "default"
    assert not (home / "polyevo.db").exists()


def test_a_shipped_range_serves_calls_and_an_exact_result_beats_it(package, compiler_runs, monkeypatch):
    monkeypatch.setenv("POLYEVO_REFRESH_SECONDS", "0")  # or the exact result would be built in the background
    matmul = shipped(package).matmul
    for rows in 1, 2, 3, 17, 40, 8:
        assert_array_equal(matmul(floats(rows, 8), A), floats(rows, 8) @ A)
    assert sorted(map(repr, matmul._compiled.values())) == [
        "<compiled matmul(A: 8x8, B: 8x8), tuned options>",
        "<compiled matmul(M=1..40, K=8, N=8), tuned options>",
    ]
    assert compiler_runs() <= 3


def test_an_exact_result_in_the_database_wins_and_a_wider_one_does_not(package, database):
    matmul = polyevo.define(MATMUL).matmul
    store_for_rows(database, matmul, 9, LOCAL)
    assert shipped(package).matmul.compile(A, A).options["s0.vector"] == "none"
    store(database, matmul, LOCAL)
    assert shipped(package).matmul.compile(A, A).options["s0.vector"] == "i0"


def test_a_tuned_gradient_lends_its_options_to_one_of_fewer_inputs(package):
    matmul = shipped(package).matmul
    whole = matmul.gradient()
    assert whole.compile(A, A, A).origin == "tuned"
    vectors = dict(zip((each.target for each in whole._program.statements), ("none", "i0"), strict=True))
    for name, expected in {"A": A @ A.T, "B": A.T @ A}.items():
        compiled = matmul.gradient(inputs=[name]).compile(A, A, A)
        assert (compiled.origin, compiled.options["s0.vector"]) == ("nearest", vectors[f"d{name}"])
        assert_array_equal(compiled(A, A, A), expected)


def test_a_file_that_cannot_be_used_is_refused_as_it_is_loaded(package):
    text = (package / "tuned.json").read_text()
    for content, words in [
        ("[]", 'lacks "format"'),
        (text[:-50], "not valid JSON"),
        (text.replace("[2, 40]", "[3, 40]"), "must fill its range"),
        (text.replace('{"id": "cpu', '{"id": "gpu'), "no device is called"),
    ]:
        (package / "tuned.json").write_text(content)
        with pytest.raises(polyevo.ArgumentError, match=f"tuned.json' cannot be read: .*{words}"):
            shipped(package)
    for results, words in [(package / "absent.json", "No such file"), ({}, "but it is a dict")]:
        with pytest.raises(polyevo.ArgumentError, match=words):
            polyevo.define(MATMUL, results=results)


def test_an_export_takes_only_the_given_defs_and_their_gradients(polyevo_command, database):  # noqa: F811
    ops, secret = polyevo.define(f"{MATMUL}\n{GENERIC}"), polyevo.define(ADD).add
    total = ops.total._bind_named({"T": "float64"}, [])[0]
    own = [ops.matmul, ops.matmul.gradient(inputs=["B"]), total, total.gradient()]
    for kernel in *own, secret, secret.gradient():
        store(database, kernel, SHIPPED, dict.fromkeys(kernel._program.size_names, 8))
    Path("generic.tc").write_text(GENERIC)
    assert polyevo_command("db export tuned.json --program ops.tc --program generic.tc")[0] == 0
    text = Path("tuned.json").read_text()
    assert {each["kernel_id"] for each in json.loads(text)["results"]} == {each._program.kernel_id for each in own}
    assert "def add" not in text
    assert "2 workloads of other defs" in polyevo_command("db export tuned.json --program ops.tc")[2]
    assert polyevo_command("db import tuned.json")[0] == 0


def verified(command, database, source=MATMUL):
    Path("k.tc").write_text(source)
    with database.read() as connection:
        Path("tuned.json").write_text(exporting.export(connection).to_text())
    status, output, errors = command("verify k.tc --results tuned.json --json")
    return status, [(each["name"], each["status"], each["detail"]) for each in json.loads(output)["results"]], errors


def test_verify_compiles_for_absent_devices_and_names_what_fails(polyevo_command, database):  # noqa: F811
    matmul = polyevo.define(MATMUL).matmul
    store(database, matmul, SHIPPED, device=Device("cpu", "Another", "neon", 64))
    store(database, matmul, {"s0.x": "i1"}, device=GPU)
    status, found, _ = verified(polyevo_command, database)
    assert (status, found[0][1:]) == (0, ("compiled", "it was compiled only, since its device is not at hand"))
    assert found[1][1] in ("compiled", "generated")
    status, ((_, _, detail),), errors = verified(polyevo_command, database, MATMUL.replace(" * ", " + "))
    assert status == 1 and "edited" in detail and errors.endswith("does not hold for matmul\n")
    calling = "def times(float x, float y) -> (z) { z = x * y }\n" + MATMUL.replace(
        "A(m, k) * B(k, n)", "times(A(m, k), B(k, n))"
    )
    status, found, errors = verified(polyevo_command, database, calling)
    assert found[0][:2] == ("times", "called") and "times" not in errors
    store(database, matmul, {"s0.x": "sideways"}, device=GPU)
    status, found, _ = verified(polyevo_command, database)
    assert (status, found[1][1]) == (1, "failed") and "sideways" in found[1][2]


def subtracting(sized, device, values):
    wrong = polyevo.define(MATMUL.replace(" * ", " - ")).matmul
    return pipeline.generate(wrong._specialize(workload_of(wrong._program, SIZES)), device, values)


@pytest.mark.slow
def test_verify_runs_what_is_at_hand_against_the_reference(polyevo_command, database, monkeypatch):  # noqa: F811
    store(database, polyevo.define(MATMUL).matmul, SHIPPED)
    assert verified(polyevo_command, database)[:2] == (0, [("matmul", "verified", "it agrees with the reference")])
    measurer = local.LocalMeasurer
    monkeypatch.setattr(local, "LocalMeasurer", lambda *place: measurer(*place, generator=subtracting))
    status, ((name, verdict, detail),), _ = verified(polyevo_command, database)
    assert (status, name, verdict) == (1, "matmul", "failed") and detail.startswith("wrong: ")


def test_a_gradient_is_named_on_the_command_line_and_over_http(polyevo_command, database):  # noqa: F811
    gradient = polyevo.define(MATMUL).matmul.gradient()
    store(database, gradient, SHIPPED)
    request = "ops.tc --entry matmul --gradient --size M=8 --size K=8 --size N=8"
    exported = json.loads(polyevo_command(f"export {request} --json")[1])
    assert (exported["function"], exported["origin"]) == ("polyevo_matmul_gradient", "tuned")
    Path("conv.tc").write_text("def conv(float(N) X, float(K) W) -> (Y) { Y(i) +=! X(i + k) * W(k) }")
    assert polyevo_command("export conv.tc --gradient --size N=9..90 --size K=1..9")[0] == 0
    assert "at N=1, K=9" in polyevo_command("export conv.tc --gradient --size N=1..90 --size K=1..9")[2]
    body = {"source": MATMUL, "sizes": SIZES | {"M": [1, 9]}, "gradient": True, "layouts": {"B": [1, 0]}}
    with TestClient(create_app(database, host_device(), Tokens()), base_url="http://localhost") as api:
        receipt = api.post("/kernels", json=body).json()
        assert receipt["kernel_id"] == gradient._program.kernel_id
        assert api.get(f"/jobs/{receipt['job_id']}").json()["layouts"] == [[0, 1], [1, 0], [0, 1]]
        integers = {"source": MATMUL.replace("float", "int")}
        assert "no gradient" in problem(api.post("/kernels", json=body | integers), 422)
