"""What the store keeps of its clients' requests: their own names, the shapes that they missed, and their models."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from polyevo.service.results import MOST_LOOKUPS
from polyevo.service.store import catalog, jobs, misses, models, pruning, tables
from polyevo.service.store.transfer import export_format, exporting, importing, merging
from tests.service.samples import (
    PROGRAM,
    RENAMED,
    SHAPES,
    SOURCE,
    VERSIONS,
    contents,
    problem,
    store_range,
    store_result,
    task,
)
from tests.service.seed import MODEL
from tests.service.test_api import BEST, BODY, HOST, api, database, shared  # noqa: F401
from tests.service.test_db_commands import empty

KERNEL = f"/kernels/{PROGRAM.kernel_id}"
COPY = {"source": RENAMED, "sizes": {"P": 16, "Q": 24, "R": 8}}

# ruff: noqa: F811


def found_by(database, word):
    with database.read() as connection:
        return connection.scalars(select(tables.kernels.c.id).where(catalog.mentions(word))).all()


def test_a_copy_keeps_its_own_names_whether_it_joins_a_job_or_makes_one(api, database):
    first = api.post("/kernels", json=BODY).json()
    assert "alias" not in first and not found_by(database, "left")
    joined, own = (api.post("/kernels", json=COPY | {"seed": seed}).json() for seed in (0, 1))
    assert joined["job_id"] == first["job_id"] and joined["alias"] == own["alias"]
    named = [api.get(f"/jobs/{each['job_id']}").json() for each in (first, own)]
    assert [(job["name"], job["alias"]) for job in named] == [("tmm", None), ("product", own["alias"])]
    kernel = api.get(KERNEL, params={"alias": own["alias"]}).json()
    assert (kernel["name"], [each["name"] for each in kernel["aliases"]]) == ("product", ["product"])
    assert "Left" in kernel["source"] and api.get(KERNEL).json()["name"] == "tmm"
    assert "Left" in api.get(f"{KERNEL}/variant?shapes={SHAPES}&alias={own['alias']}").json()["text"]
    assert found_by(database, "left") == [PROGRAM.kernel_id]


def test_only_the_latest_aliases_are_kept_and_those_of_jobs(database, monkeypatch):
    monkeypatch.setattr(catalog, "MOST_ALIASES", 2)
    store_result(database, task())
    for name in "abcde":
        with database.write() as connection:
            jobs.submit(connection, task(), name, SOURCE.replace("tmm", name), VERSIONS, retune=name == "a")
    assert sorted(row["name"] for row in contents(database)["aliases"]) == ["a", "d", "e"]


def wanted(api, *targets):
    for target in targets:
        api.get(f"{BEST}?{target}")
    api.app.state.service.misses.flush()
    return api.get("/misses").json()["items"]


def test_missed_shapes_are_listed_by_their_lookups_until_they_are_tuned(api, database):
    assert wanted(api, "shapes=1x8,24x8") == []  # of no known kernel
    store_result(database, task(HOST))
    stranger = replace(HOST, model="Another CPU", isa="other").id
    wanted(api, f"shapes={SHAPES}", "shapes=5x8,24x9", "shapes=5x8", "shapes=32x8,24x8", "shapes=2..9x8,24x8")
    listed = wanted(api, *2 * ["shapes=32x8,24x8", f"shapes={SHAPES}&device={stranger}"])
    assert [(each["request"]["sizes"]["M"], each["device"], each["lookups"]) for each in listed] == [
        (32, HOST.id, 3),
        (16, stranger, 2),
        ([2, 9], HOST.id, 1),
    ]
    job_id = api.post("/kernels", json=listed[0]["request"] | {"source": SOURCE}).json()["job_id"]
    assert [(each["shapes"][0], each["job_id"]) for each in wanted(api)][:2] == [([32, 8], job_id), ([16, 8], None)]
    store_result(database, task(HOST, M=32))
    store_range(database, task(HOST, M=(1, 10)))
    assert [each["device"] for each in wanted(api)] == [stranger]


@pytest.mark.parametrize("bound", ["MOST_OF_A_KERNEL", "MOST_MISSES"])
def test_the_list_of_misses_is_bounded(api, database, monkeypatch, bound):
    monkeypatch.setattr(misses, bound, 2)
    store_result(database, task(HOST))
    for size in 1, 1, 2, 3, 4:
        listed = wanted(api, f"shapes={size}x8,24x8")
    assert [each["shapes"][0][0] for each in listed] == [1, 4]
    assert len(contents(database)["misses"]) == 2


def test_pruning_a_kernel_takes_its_aliases_and_misses(api, database):
    for body in BODY, COPY:
        job_id = api.post("/kernels", json=body).json()["job_id"]
    assert wanted(api, f"shapes={SHAPES}")
    api.post(f"/jobs/{job_id}/cancel")
    pruning.prune(database, 0)
    assert [name for name, rows in contents(database).items() if rows] == ["devices"]


def test_a_model_has_its_kernels_by_their_share_of_the_time(api, database, monkeypatch):
    store_result(database, task(HOST))
    for name in "Earlier", MODEL["name"]:
        assert api.post("/models", json=MODEL | {"name": name}).status_code == 204
    (listed,) = api.get("/models").json()["items"]
    assert listed.items() >= {"name": "Net", "kernel_count": 2, "seconds": 4, "pytorch_seconds": 8}.items()
    kernels = api.get(f"/models/{listed['id']}").json()["kernels"]
    assert [(each["name"], each["share"], each["is_stored"]) for each in kernels] == [
        ("tmm", 0.75, True),
        ("fused_gelu", 0.25, False),
    ]
    assert "kernels.0.count" in problem(api.post("/models", json=MODEL | {"kernels": [{"count": 0}]}), 422)
    monkeypatch.setattr(models, "MOST_MODELS", 1)
    api.post("/models", json=MODEL | {"id": "d" * 32})
    assert problem(api.get(f"/models/{listed['id']}"), 404)


def test_the_history_carries_names_clocks_and_models_to_another_database(api, database):
    store_result(database, task(HOST))
    api.post(f"/jobs/{api.post('/kernels', json=COPY | {'retune': True}).json()['job_id']}/cancel")
    api.post("/models", json=MODEL)
    targets = "/jobs", "/models", KERNEL
    before = [api.get(target).json() for target in targets]
    with database.read() as connection:
        plain, whole = (exporting.export(connection, history).to_text() for history in (False, True))
    assert '"version": 1' in plain
    empty(database)
    for text in plain, whole:
        with database.write() as connection:
            merging.merge(connection, importing.checked_rows(export_format.parse(text.encode())))
    assert [api.get(target).json() for target in targets] == before


def test_many_lookups_in_one_request_give_what_each_gives_alone(api, database):
    store_result(database, task(HOST))
    store_range(database, task(HOST, M=(100, 200)))
    shapes = [SHAPES, "150x8,24x8", "100..200x8,24x8", "32x8,24x8", "16x8"]
    workloads = [{"kernel_id": PROGRAM.kernel_id, "shapes": each} for each in shapes] + [{"kernel_id": "k1-\0"}]
    body = {"device": HOST.id, "workloads": workloads, "surveys": [PROGRAM.kernel_id, "k1-0"]}
    found = api.post("/lookups", json=body).json()
    assert [each["lookups"] for each in wanted(api)] == [1]
    assert found["bests"] == [api.get(BEST, params={"shapes": each}).json() for each in shapes[:-1]] + [None, None]
    assert found["surveys"] == [api.get(f"/kernels/{each}/survey?device={HOST.id}").json() for each in body["surveys"]]
    assert "workloads" in problem(api.post("/lookups", json={"workloads": workloads * MOST_LOOKUPS}), 422)
