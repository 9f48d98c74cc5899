"""The routes, in this process and with no worker."""

import json
import re
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import delete, select

from polyevo._core.errors import ToolchainError
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.space import Space
from polyevo.runtime.cuda.nvrtc import nvrtc_version
from polyevo.runtime.device import host_device
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.intake.inspector import Inspector
from polyevo.service.intake.submission import MAX_BODY_BYTES, Submission
from polyevo.service.jobs.driver import current_versions
from polyevo.service.presence import Presence
from polyevo.service.store import catalog, lookup, tables, workers
from polyevo.service.store.database import Database
from tests.servers import KINDS, free_port, new_database
from tests.service.samples import (
    DEVICE,
    GPU,
    PROGRAM,
    RENAMED,
    SHAPES,
    SIZES,
    SOURCE,
    problem,
    start,
    store_result,
    task,
    trial,
    workload,
)

HOST = host_device()
BODY = {"source": SOURCE, "sizes": SIZES}
BEST = f"/kernels/{PROGRAM.kernel_id}/best"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module", params=KINDS)
def shared(request, tmp_path_factory):
    with (
        Database.open(new_database(request.param, tmp_path_factory.mktemp("api"))) as database,
        TestClient(create_app(database, HOST, Tokens()), base_url="http://localhost") as api,
    ):
        yield api, database


@pytest.fixture
def database(shared):
    with shared[1].write() as connection:
        for table in reversed(tables.metadata.sorted_tables):
            connection.execute(delete(table))
        catalog.add_device(connection, HOST)
    return shared[1]


@pytest.fixture
def api(shared, database):
    return shared[0]


def is_empty(database):
    with database.read() as connection:
        rows = [row for table in tables.metadata.sorted_tables for row in connection.execute(select(table))]
    return len(rows) == 1  # the server's own device


def test_a_submission_queues_a_job_that_a_renamed_copy_joins(api):
    response = api.post("/kernels", json=BODY)
    receipt = response.json()
    assert response.status_code == 202
    assert receipt["kernel_id"] == PROGRAM.kernel_id
    assert receipt["outputs"] == [{"name": "C", "dtype": "float32", "shape": [16, 24]}]
    assert "best" not in receipt
    assert receipt["report"]["operations"] == 2 * 16 * 24 * 8
    job = api.get(response.headers["location"]).json()
    assert (job["id"], job["state"], job["trials"], job["device"]) == (receipt["job_id"], "queued", 0, HOST.id)
    assert job["budget"] == {"seconds": 60, "trials": None}
    assert HOST.id in job["waiting_for"]
    copy = api.post("/kernels", json={"source": RENAMED, "sizes": {"P": 16, "Q": 24, "R": 8}, "device": "cpu"})
    assert (copy.status_code, copy.json()["job_id"], copy.json()["joined"]) == (202, job["id"], True)
    assert api.get(f"/kernels/{PROGRAM.kernel_id}").json()["source"].strip() == SOURCE.strip()


def test_every_field_reaches_the_job(api):
    source = SOURCE + "def every(float(R, C) X, int step) -> (Y) { Y(r, c) = X(step * r, c) }"
    one_thread = replace(HOST, threads=1).id
    fields = {"device": one_thread, "seed": -7, "strategy": "random", "budget": {"seconds": None, "trials": 9}}
    body = {"source": source, "entry": "every", "sizes": {"R": 8, "C": 6}, "constants": {"step": 2}, "pin": None}
    receipts = [
        api.post("/kernels", json=body | fields | {"layouts": form}).json() for form in ({"X": [1, 0]}, [[1, 0]])
    ]
    assert receipts[0]["job_id"] == receipts[1]["job_id"]
    assert receipts[0]["outputs"][0]["shape"] == [4, 6]
    job = api.get(f"/jobs/{receipts[0]['job_id']}").json()
    assert job.items() >= (fields | {"shapes": [[8, 6]], "constants": [2], "layouts": [[1, 0]]}).items()
    assert job["id"] in problem(
        api.get(f"/kernels/{job['kernel_id']}/best?shapes=8x6&constants=2&layouts=1x0&device={one_thread}"), 404
    )


def test_the_two_checking_modes_store_nothing(api, database):
    space = Space(specialize_workload(workload()), HOST)
    name, gene = next(iter(space.genes.items()))
    value = next(choice for choice in gene.choices if choice != space.default()[name])
    checked = api.post("/kernels", json=BODY | {"mode": "validate_only"})
    compiled = api.post("/kernels", json=BODY | {"mode": "compile_only", "pin": {name: value}})
    assert (checked.status_code, compiled.status_code) == (200, 200)
    assert checked.json()["outputs"] == compiled.json()["outputs"]
    assert checked.json()["job_id"] is None
    assert "polyevo_kernel" in compiled.json()["source"]
    assert compiled.json()["options"][name] == value
    assert is_empty(database)


def test_cuda_is_compiled_for_an_architecture_or_a_known_gpu_with_none_at_hand(api, database):
    try:
        nvrtc_version()
    except ToolchainError as error:
        pytest.skip(str(error))
    for_architecture = api.post("/kernels", json=BODY | {"mode": "compile_only", "device": "cuda:sm_80"})
    assert "__global__" in for_architecture.json()["source"]
    assert is_empty(database)
    with database.write() as connection:
        catalog.add_device(connection, GPU)
    assert "__global__" in api.post("/kernels", json=BODY | {"mode": "compile_only", "device": "cuda"}).json()["source"]
    job = api.get(api.post("/kernels", json=BODY | {"device": "cuda"}).headers["location"]).json()
    assert (job["device"], job["waiting_for"]) == (GPU.id, f"a worker for the device {GPU.id}: none is connected")


def test_a_tuned_workload_is_answered_at_once_unless_retuned(api, database):
    job_id = store_result(database, task(HOST), versions=current_versions(), tile=8)
    response = api.post("/kernels", json=BODY)
    assert (response.status_code, response.json()["job_id"]) == (200, job_id)
    assert response.json()["best"] == api.get(BEST, params={"shapes": SHAPES}).json()
    assert api.post("/kernels", json=BODY | {"retune": True}).status_code == 202
    assert api.post("/kernels", json=BODY).json() == response.json()  # it does not wait for another's retune


@pytest.mark.parametrize(
    ("source", "line", "column"),
    [
        (SOURCE.replace("* B(n", "* Z(n"), 2, 27),
        (SOURCE.replace("+=!", "+=! $"), 2, 17),
        ("# a\0b\n" + SOURCE, 1, 4),
    ],
)
def test_a_fault_in_the_program_has_its_line_and_column(api, database, source, line, column):
    response = api.post("/kernels", json=BODY | {"source": source})
    assert problem(response, 422)
    assert (response.json()["line"], response.json()["column"]) == (line, column)
    assert is_empty(database)


def test_a_read_out_of_bounds_is_refused_at_its_line(api, database):
    source = "def f(float(N) A) -> (B) {\n    B(i) = A(i + 1) where i in 0:N\n}"
    response = api.post("/kernels", json={"source": source, "sizes": {"N": 4}})
    assert problem(response, 422)
    assert response.json()["line"] == 2
    assert is_empty(database)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"size": {}}, "size: unknown field"),
        ({"soft_check": None}, "soft_check: unknown field"),
        ({"source": None}, "source"),
        ({"source": 7}, "source"),
        ({"source": ""}, "def"),
        ({"source": SOURCE + RENAMED}, "tmm, product"),
        ({"entry": "mm\0"}, "entry"),
        ({"sizes": {"M": 1, "N": 1}}, "K"),
        ({"sizes": SIZES | {"Q": 1}}, "Q"),
        ({"sizes": SIZES | {"M": -1}}, "sizes.M"),
        ({"sizes": SIZES | {"M": True}}, "sizes.M"),
        ({"sizes": SIZES | {"M": "16"}}, "sizes.M"),
        ({"sizes": SIZES | {"M": 1.5}}, "sizes.M"),
        ({"sizes": SIZES | {"M": 10**400}}, "sizes.M"),
        ({"sizes": SIZES | {"M": 2**62}}, str(2**62)),
        ({"sizes": SIZES | {"M": 10**6, "N": 10**6}}, "largest, C,"),
        ({"sizes": {"M": 20_000, "N": 20_000, "K": 20_000}}, "too much work"),
        ({"constants": {"stride": 2}}, "stride"),
        ({"layouts": {"A": [0, 0]}}, "layout of A"),
        ({"layouts": {"C": [1, 0]}}, "layouts names 'C'"),
        ({"layouts": [[1, 0]]}, "a layout for each of (A, B)"),
        ({"layouts": "1x0"}, "layouts: should be like"),
        ({"device": "cuda"}, HOST.id),
        ({"device": "cuda:sm_90"}, "Tune on one of those"),
        ({"device": "cuda:sm_1", "mode": "compile_only"}, "sm_90"),
        ({"device": "\0"}, HOST.id),
        ({"budget": {"seconds": 0}}, "budget.seconds"),
        ({"budget": {"seconds": 10**400}}, "budget.seconds"),
        ({"budget": {"trials": 10**9}}, "budget.trials"),
        ({"budget": {"hours": 1}}, "budget.hours"),
        ({"seed": 2**63}, "seed"),
        ({"strategy": "best"}, "'genetic' or 'random'"),
        ({"mode": "fast"}, "compile_only"),
        ({"retune": "no"}, "retune"),
        ({"pin": {"nonesuch": 1}}, "nonesuch"),
        ({"pin": {"s0.vector": [1]}}, "pin.s0.vector: should be"),
    ],
    ids=lambda value: None if isinstance(value, str) else next(iter(value)),
)
def test_a_bad_field_is_named_and_nothing_is_stored(api, database, change, cause):
    assert cause in problem(api.post("/kernels", json=BODY | change), 422)
    assert is_empty(database)


@pytest.mark.parametrize(
    ("content", "status"),
    [
        pytest.param(b"", 422, id="empty"),
        pytest.param(b"[]", 422, id="list"),
        pytest.param(b'{"source": ', 400, id="cut short"),
        pytest.param(b'{"source": "\xff"}', 400, id="not UTF-8"),
        pytest.param(b'{"source": "\\ud800"}', 400, id="surrogate"),
        pytest.param(b'{"\\udc00": 1}', 400, id="surrogate key"),
        pytest.param(b'{"budget": {"seconds": NaN}}', 400, id="NaN"),
        pytest.param(b'{"source": "", "budget": {"seconds": 1e999}}', 422, id="infinity"),
        pytest.param(b'{"seed": ' + b"9" * 5000 + b"}", 400, id="endless integer"),
        pytest.param(b"[" * 100_000, 400, id="deep"),
        pytest.param(b" " * (MAX_BODY_BYTES + 1), 413, id="large"),
        pytest.param([b" " * MAX_BODY_BYTES, b"{}"], 413, id="large with no length"),
    ],
)
def test_a_bad_body_is_refused(api, database, content, status):
    assert re.search("body|budget.seconds", problem(api.post("/kernels", content=content, headers=JSON), status))
    assert is_empty(database)


def test_a_form_is_refused_with_the_cure(api):
    response = api.post("/kernels", content=json.dumps(BODY), headers={"Content-Type": "text/plain"})
    assert "application/json" in problem(response, 415)


def test_an_analysis_past_its_limit_is_stopped_and_the_next_one_starts_anew():
    statements = "\n".join(f"T{i + 1}(i, j) +=! T{i}(i, k) * T{i}(k, j)" for i in range(100))
    slow = Submission(source=f"def f(float(N, N) T0) -> (T100) {{ {statements} }}", sizes={"N": 8})
    inspector = Inspector(seconds=0.01)
    try:
        answers = [inspector.inspect(slow, HOST) for _ in range(2)]
    finally:
        inspector.close()
    assert all(answer.status == 422 and "more than 0.01 s" in answer.detail for answer in answers)


def test_the_best_has_an_etag_that_changes_with_it(api, database):
    store_result(database, task(HOST), tile=8)
    target = f"{BEST}?shapes={SHAPES}&device=cpu&layouts=0x1,0x1"
    response = api.get(target)
    times = {"seconds": 0.5, "default_seconds": 1.0, "tuned_range": None}
    assert response.json() == {"origin": "tuned", "options": {"tile": 8}, "space_version": 1, "device": HOST.id} | times
    known = {"If-None-Match": f'"other", W/{response.headers["etag"]}'}
    unchanged = api.get(target, headers=known)
    assert (unchanged.status_code, unchanged.content, unchanged.headers["etag"]) == (304, b"", response.headers["etag"])
    store_result(database, task(HOST), tile=16)
    assert api.get(target, headers=known).json()["options"] == {"tile": 16}


def test_an_untuned_workload_gets_the_nearest_result_or_a_404_that_says_why(api, database):
    assert "no kernel" in problem(api.get(f"{BEST}?shapes={SHAPES}"), 404)
    store_result(database, task(HOST), tile=8)
    stranger = replace(HOST, model="Another CPU")
    for query in "shapes=32x8,24x8&device=", f"shapes={SHAPES}&device={stranger.id}":
        nearest = api.get(f"{BEST}?{query}").json()
        assert (nearest["origin"], nearest["options"], nearest["seconds"]) == ("nearest", {"tile": 8}, None)
    for query in "shapes=16x8", f"shapes={SHAPES}&constants=1", f"shapes={SHAPES}&device=cpu-other-1t-00":
        assert f"among the tuned are shapes={SHAPES} on {HOST.id}" in problem(api.get(f"{BEST}?{query}"), 404)
    assert "no device 'cuda'" in problem(api.get(f"{BEST}?shapes={SHAPES}&device=cuda"), 404)


def test_a_gpu_is_served_like_a_processor_and_lends_only_to_its_architecture(api, database):
    store_result(database, task(HOST), tile=8)
    store_result(database, task(GPU), tile=32)
    best = api.get(f"{BEST}?shapes={SHAPES}&device=cuda").json()
    assert (best["origin"], best["options"], best["device"]) == ("tuned", {"tile": 32}, GPU.id)
    for device in "cuda:sm_90", replace(GPU, model="Another GPU", threads=114).id:
        nearest = api.get(f"{BEST}?shapes={SHAPES}&device={device}").json()
        assert (nearest["origin"], nearest["options"]) == ("nearest", {"tile": 32})
    assert problem(api.get(f"{BEST}?shapes={SHAPES}&device=cuda:sm_80"), 404)
    assert api.get(f"{BEST}?shapes={SHAPES}&device=cpu").json()["options"] == {"tile": 8}


def test_the_nearest_result_is_found_behind_any_number_for_other_architectures(api, database, monkeypatch):
    monkeypatch.setattr(lookup, "_NEIGHBOURS", 2)
    for size in 17, 18, 19:
        store_result(database, task(HOST, M=size))
    store_result(database, task(GPU, M=4096), tile=32)
    assert api.get(f"{BEST}?shapes={SHAPES}&device=cuda").json()["options"] == {"tile": 32}


def test_sizes_that_are_too_long_for_the_index_are_ranked_all_the_same(api, database, monkeypatch):
    monkeypatch.setattr(lookup, "_MOST_INDEXED", 0)
    for size in 4, 20, 64:
        store_result(database, task(HOST, M=size), tile=size)
    assert api.get(f"{BEST}?shapes={SHAPES}").json()["options"] == {"tile": 20}


def test_cpu_is_ambiguous_once_two_are_known(api, database):
    other = replace(HOST, model="Another CPU")
    store_result(database, task(other))
    assert other.id in problem(api.get(f"{BEST}?shapes={SHAPES}&device=cpu"), 422)
    assert api.get(f"{BEST}?shapes={SHAPES}&device={other.id}").json()["device"] == other.id
    assert {device["id"] for device in api.get("/devices").json()["items"]} == {HOST.id, other.id}


@pytest.mark.parametrize(
    ("target", "status", "cause"),
    [
        (f"{BEST}?shapes=16xx8", 422, "shapes"),
        (f"{BEST}?shapes=16x8%0A", 422, "shapes"),
        (f"{BEST}?shapes={'9' * 5000}", 422, "shapes"),
        (f"{BEST}?shapes={SHAPES}&constants=1.5", 422, "constants"),
        (f"{BEST}?shapes={SHAPES}&layouts=1x0", 422, "layouts"),
        (f"{BEST}?shapes={SHAPES}&layout=1x0,1x0", 422, "layout: unknown field"),
        ("/kernels/%00%FF", 404, "no kernel"),
        ("/kernels?limit=0", 422, "limit"),
        ("/jobs?limit=1001", 422, "limit"),
        (f"/jobs?after={2**70}", 422, "after"),
        ("/jobs?state=over", 422, "state"),
        ("/jobs/nonesuch", 404, "no job"),
        ("/jobs/nonesuch/trials", 404, "no job"),
        ("/jobs/nonesuch/cancel", 405, "no route GET"),
        ("/nowhere", 404, "/openapi.json"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_query_is_named(api, database, target, status, cause):
    store_result(database, task(HOST))
    assert cause in problem(api.get(target), status)


def test_lists_are_paged(api, database):
    def pages(target, field, limit=2):
        found, after = [], None  # which httpx sends as `after=`
        while True:
            page = api.get(target, params={"limit": limit, "after": after}).json()
            found.append([item[field] for item in page["items"]])
            if not (after := page["next"]):
                return found

    ids = [start(database, task(seed=seed), *(trial(n, 1.0) for n in range(4))).job_id for seed in range(3)]
    assert pages("/jobs", "id") == [[ids[2], ids[1]], [ids[0]]]
    assert pages(f"/jobs/{ids[0]}/trials", "number") == [[0, 1], [2, 3]]
    assert pages(f"/jobs/{ids[0]}/trials", "number", limit=1) == [[0], [1], [2], [3]]
    assert pages(f"/jobs/{ids[0]}/trials", "number", limit=None) == [[0, 1, 2, 3]]
    for name in "ab":
        source = f"def {name}(float(N) X) -> (Y) {{ Y(i) = X(i) + {ord(name)} }}"
        kernel_id = api.post("/kernels", json={"source": source, "sizes": {"N": 4}}).json()["kernel_id"]
    assert pages("/kernels", "name") == [["b", "a"], ["tmm"]]
    assert len(api.get("/jobs?state=running").json()["items"]) == 3
    assert len(api.get(f"/jobs?kernel_id={kernel_id}").json()["items"]) == 1


def test_a_kernel_lists_its_tuned_shapes(api, database):
    job_ids = [store_result(database, task(HOST, M=size)) for size in (4, 5)]
    tuned = api.get(f"/kernels/{PROGRAM.kernel_id}").json()["tuned"]
    assert {each["job_id"]: each["shapes"][0] for each in tuned} == {job_ids[0]: [4, 8], job_ids[1]: [5, 8]}


def test_a_queued_job_is_cancelled_at_once_and_can_be_submitted_anew(api):
    job_id = api.post("/kernels", json=BODY).json()["job_id"]
    assert api.post(f"/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    assert api.post("/kernels", json=BODY).json()["job_id"] != job_id
    assert problem(api.post("/jobs/nonesuch/cancel"), 404)


def test_openapi_describes_every_answer_and_its_example_works(api):
    document = api.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    answers = [
        (status, answer)
        for route in document["paths"].values()
        for operation in route.values()
        for status, answer in operation["responses"].items()
        if status not in ("204", "304")
    ]
    assert len(answers) > 9
    for status, answer in answers:
        ((media_type, content),) = answer["content"].items()
        if answer is document["paths"]["/metrics"]["get"]["responses"]["200"]:
            continue
        assert media_type == ("application/json" if status < "400" else "application/problem+json")
        assert schemas[content["schema"]["$ref"].rpartition("/")[2]]["properties"]
    assert api.post("/kernels", json=schemas["Submission"]["examples"][0]).status_code == 202


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example"},
        {"Origin": "http://evil.example"},
        {"Host": "[::1"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
    ],
)
def test_with_no_token_another_site_is_refused(api, database, headers):
    assert next(iter(headers)) in problem(api.post("/kernels", json=BODY, headers=headers), 403)
    assert problem(api.get("/kernels", headers=headers), 403)
    assert is_empty(database)


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_the_servers_own_pages_are_served(api, host):
    assert api.get("/kernels", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_tokens(database):
    def statuses(authorization):
        headers = {"Authorization": authorization}
        answers = api.get("/healthz"), api.get("/jobs", headers=headers), api.post("/jobs/x/cancel", headers=headers)
        return [answer.status_code for answer in answers]

    with TestClient(create_app(database, HOST, Tokens("writer", "reader")), base_url="http://team.example") as api:
        for wrong in b"", b"Bearer ", b"Bearer write", b"Basic writer", b"Bearer \xff":
            assert statuses(wrong) == [200, 401, 401]
        assert statuses("Bearer reader") == [200, 200, 403]
        assert statuses("Bearer writer") == [200, 200, 404]
        for token, status in ("reader", 200), ("other", 401):
            assert api.post("/lookups", json={}, headers={"Authorization": f"Bearer {token}"}).status_code == status
        assert api.get("/jobs").headers["www-authenticate"] == "Bearer"


def test_in_a_fleet_the_default_device_is_a_workers_and_not_the_servers(database, monkeypatch):
    with database.write() as connection:
        connection.execute(delete(tables.devices))
    monkeypatch.setenv("POLYEVO_BROKER_URL", f"redis://127.0.0.1:{free_port()}")
    with TestClient(create_app(database, HOST, Tokens()), base_url="http://localhost") as api:
        assert api.get("/devices").json()["items"] == []
        with database.write() as connection:
            workers.report(connection, {Presence("w", DEVICE, "rack", "socket", 4, "0.1.0", "cc 1.0"): 0})
        two_threads = replace(DEVICE, threads=2).id
        for name, device_id in (None, DEVICE.id), ("cpu", DEVICE.id), (two_threads, two_threads):
            receipt = api.post("/kernels", json=BODY | {"device": name})
            assert api.get(receipt.headers["location"]).json()["device"] == device_id
        assert api.post("/kernels", json=BODY | {"device": HOST.id}).status_code == 202  # which makes it known
        assert api.get(api.post("/kernels", json=BODY).headers["location"]).json()["device"] == DEVICE.id


def test_health_fails_with_the_database(home, caplog):
    with (
        Database.open(f"sqlite:///{home}/polyevo.db") as database,
        TestClient(create_app(database, HOST, Tokens()), base_url="http://localhost") as api,
    ):
        assert api.get("/healthz").json()["status"] == "ok"
        database.close()
        (home / "polyevo.db").write_text("damaged " * 100)
        assert not any(str(home) in problem(api.get("/healthz"), 503) for _ in range(3))
    assert caplog.text.count(str(home)) == 1
