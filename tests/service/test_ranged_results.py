"""Ranges, generic defs and regions in the store, over HTTP and in exports."""

import json
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import delete, text

import polyevo
from polyevo._core.errors import ArgumentError
from polyevo._core.settings import settings
from polyevo._lookup import source_for
from polyevo._lookup.bodies import best_from, inventory_from, submission
from polyevo._lookup.client import Client
from polyevo._lookup.remote import RemoteSource
from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import workload_of
from polyevo.runtime.device import host_device
from polyevo.service import local
from polyevo.service.api.guard import Tokens
from polyevo.service.app import create_app
from polyevo.service.store import bests, jobs, lookup, pruning, tables
from polyevo.service.store.database import Database
from polyevo.service.store.lookup import StoredResult
from polyevo.service.store.transfer import export_format, exporting, importing, merging
from polyevo.tuner.trials import Budget, Task, Weighted
from tests.service.samples import (
    DEVICE,
    GENERIC,
    PROGRAM,
    SIZES,
    SOURCE,
    VERSIONS,
    eventually,
    problem,
    store_range,
    store_result,
    submit,
    task,
    workload,
)
from tests.service.seed import FOLDER, REGIONS
from tests.service.test_server import Server

SQLITE_ONLY = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
KERNEL = f"/kernels/{PROGRAM.kernel_id}"
WIDE = task(M=(1, 700))


def found(**sizes):
    best = local.find_best(workload(**sizes), DEVICE)
    return best.origin, best.tuned_range and best.tuned_range.workload, best.options.values["tile"]


def test_an_exact_result_comes_first_and_then_the_narrowest_range(database):
    narrow, tall = task(M=(8, 32)), task(N=(1, 64))
    for each in WIDE, narrow, tall:
        store_range(database, each)
    store_result(database, task(M=20), tile=7)
    assert found(M=20) == ("tuned", None, 7)
    assert [found(M=size) for size in (8, 9)] == [("tuned", narrow.workload, 2), ("tuned", narrow.workload, 1)]
    assert [found(M=size)[1:] for size in (1, 700, (2, 40))] == [(WIDE.workload, tile) for tile in (2, 1, 1)]
    assert found(N=1) == ("tuned", tall.workload, 2)
    for outside in (
        {"M": 701},
        {"M": (1, 701)},
        {"M": 9, "K": 9},
        {"M": 9, "N": (24, 25)},
        {"layouts": ((1, 0), (0, 1))},
    ):
        assert found(**outside)[:2] == ("nearest", None)
    assert (found(M=1, K=9)[2], found(M=900)[2]) == (2, 1)  # the configuration of the nearest sizes is lent
    assert [local.find_best(workload(M=size), DEVICE).seconds for size in (5, (1, 700))] == [None, 0.5]


@SQLITE_ONLY
def test_ranges_are_found_by_index(database):
    for depth in range(1, 20):
        store_range(database, task(M=(1, 700), K=depth))
    plans, rows = [], []
    with database.read() as connection:

        def query(statement, parameters):
            plans.extend(row.detail for row in connection.execute(text(f"EXPLAIN QUERY PLAN {statement}"), parameters))
            rows.extend(answer := list(bests.query_of(connection)(statement, parameters)))
            return answer

        assert lookup.best_for(query, workload(M=5), DEVICE).tuned_range.workload == WIDE.workload
    assert len(rows) == 2 and all(plan.startswith("SEARCH") for plan in plans)


def test_a_range_is_searched_again_for_other_weights_pins_or_versions(database):
    weighted = replace(WIDE, weights=(Weighted((5,), 2.0),))
    store_range(database, weighted)
    assert all(isinstance(submit(database, same), StoredResult) for same in (WIDE, weighted))
    others = replace(WIDE, weights=(Weighted((6,), 2.0),)), replace(WIDE, pin={"tile": 1}), task(M=5), task(M=(1, 9))
    assert len({submit(database, other).job_id for other in others}) == 4
    assert isinstance(submit(database, WIDE, replace(VERSIONS, toolchain="cc 2")), jobs.Queued)


def imported(database, content):
    with database.write() as connection:
        return merging.merge(connection, importing.checked_rows(export_format.parse(content.encode())))


def test_pruning_and_export_keep_every_configuration(database, tmp_path):
    job_id = store_range(database, WIDE)
    assert pruning.prune(database, 0).trials == 1
    with database.read() as connection:
        content, tuning = exporting.export(connection).to_text(), jobs.tuning_of(connection, job_id)
        assert exporting.damage_in(connection) == []
    assert [trial.number for trial in tuning.trials] == [0, 1, 2]
    with Database.open(f"sqlite:///{tmp_path}/other.db") as other:
        assert (imported(other, content).added, imported(other, content).unchanged) == (1, 1)
        assert pruning.prune(other, 0).trials == 0
        with other.read() as connection:
            assert jobs.tuning_of(connection, job_id) == tuning


@SQLITE_ONLY
@pytest.mark.parametrize("table", [tables.trials, tables.bests])
def test_a_range_is_rebuilt_where_damage_took_half_of_it(database, table):
    store_range(database, WIDE)
    with database.write() as connection:
        (whole,) = exporting.export(connection).results
        connection.execute(text(f"UPDATE {table.name} SET options = '{{'"))
        salvage = exporting.salvage(connection)
    assert salvage.damage and salvage.export.results[0].configurations == whole.configurations
    importing.checked_rows(salvage.export)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[[[2, 700]]]", "[[[3, 700]]]", "fill its range"),
        ("[[[2, 700]]]", "[[[1, 699]]]", "fill its range"),
        ('"trial": 2', '"trial": 3', "not a trial that the job"),
        ("[0, 1, 700]", "[0, 1, 701]", "do not fit"),
        ("[0, 1, 700]", "[9, 1, 700]", "do not fit"),
        ("[[[1], 8.0]]", "[[[1, 2], 8.0]]", "weights"),
        ("[[[1], 8.0]]", '[[[1], "8"]]', "weights"),
    ],
)
def test_an_export_with_a_false_range_is_refused(old, new, words):
    content = (FOLDER / "export-2.json").read_text()
    assert old in content
    with pytest.raises(ArgumentError, match=words):
        importing.checked_rows(export_format.parse(content.replace(old, new).encode()))


@SQLITE_ONLY
def test_a_range_that_was_seen_once_serves_new_shapes_without_the_store(database):
    store_range(database, WIDE)
    store_result(database, task(M=20), tile=7)
    source = source_for(config := settings())
    survey = source.survey(workload(), DEVICE, config)
    assert ([each.workload for each in survey.ranges], survey.exact) == ([WIDE.workload], {workload(M=20).key})
    with database.write() as connection:
        connection.execute(delete(tables.bests))
    assert source.survey(workload(), DEVICE, config) == survey
    choice = source.look_up(workload(M=1), DEVICE, config)
    assert (choice.origin, choice.values, choice.tuned_range) == ("tuned", {"tile": 2}, survey.ranges[0])


@SQLITE_ONLY
def test_too_many_results_to_survey_send_every_shape_to_the_lookup(database, monkeypatch):
    monkeypatch.setattr(lookup, "MOST_SURVEYED", 1)
    for size in 3, 4:
        store_result(database, task(M=size))
    assert workload(M=4).key in source_for(settings()).survey(workload(), DEVICE, settings()).exact


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with (
        Database.open(f"sqlite:///{tmp_path_factory.mktemp('ranges')}/polyevo.db") as database,
        TestClient(create_app(database, DEVICE, Tokens()), base_url="http://localhost") as api,
    ):
        store_range(database, WIDE)
        yield api


def test_a_range_is_served_and_listed(served):
    best = served.get(f"{KERNEL}/best?shapes=1x8,24x8").json()
    assert (best["origin"], best["options"], best["seconds"]) == ("tuned", {"tile": 2}, None)
    assert best_from(workload(M=1), best, None).tuned_range.workload == WIDE.workload
    assert served.get(f"{KERNEL}/best?shapes=1..700x8,24x8").json()["seconds"] == 0.5
    assert served.get(f"{KERNEL}/best?shapes=1..701x8,24x8").json()["origin"] == "nearest"
    assert "least value first" in problem(served.get(f"{KERNEL}/best?shapes=9..1x8,24x8"), 422)
    (tuned,) = served.get(KERNEL).json()["tuned"]
    assert (tuned["ranges"][0], tuned["tuned_range"]) == ([0, 1, 700], best["tuned_range"])
    survey = served.get(f"{KERNEL}/survey?device={DEVICE.id}")
    assert [each.workload for each in inventory_from(workload(), survey.json(), None).ranges] == [WIDE.workload]
    assert served.get(survey.url, headers={"If-None-Match": survey.headers["etag"]}).status_code == 304
    assert served.get("/kernels/k1-0/survey?device=%00").json() == {"ranges": [], "exact": [], "is_whole": True}
    for old, new in ("[2, 700]", "[3, 700]"), ("[2, 700]", "[2.0, 700]"), ("[0, 1, 700]", "[4, 1, 700]"):
        with pytest.raises(ValueError, match="not a tuned range"):
            best_from(workload(M=1), json.loads(json.dumps(best).replace(old, new)), None)


def test_a_range_is_submitted_with_its_weights(served):
    wanted = replace(task(M=(2, 90)), weights=(Weighted((3,), 2.0),))
    receipt = served.post("/kernels", json=submission(PROGRAM, wanted)).json()
    job = served.get(f"/jobs/{receipt['job_id']}").json()
    assert receipt["outputs"][0]["shape"] == [90, 24]
    assert (job["shapes"][0], job["least_numbers"][:2], job["weights"]) == ([90, 8], [2, 8], [[[3], 2]])
    for fields, words in [
        ({"sizes": SIZES | {"M": [9, 2]}}, "the least first"),
        ({"sizes": SIZES | {"M": [1, 2, 3]}}, "sizes.M: input should be an integer from 0 to 2**63 - 1, or a range"),
        ({"sizes": SIZES | {"M": [1, 2**36]}}, "too large"),
        ({"weights": [{"sizes": {"M": 1}, "weight": 1}]}, "no size is a range"),
        ({"types": {"T": "float"}}, "not generic"),
    ]:
        assert words in problem(served.post("/kernels", json={"source": SOURCE, "sizes": SIZES} | fields), 422)


def test_a_generic_def_is_submitted_with_its_types_and_leading_sizes(served):
    body = {"source": GENERIC, "entry": "total", "types": {"T": "float64"}, "leading": [3, [1, 9]], "sizes": {"N": 5}}
    receipt = served.post("/kernels", json=body).json()
    assert receipt["outputs"] == [{"name": "Y", "dtype": "float64", "shape": [3, 9]}]
    (stored,) = load_programs(served.get(f"/kernels/{receipt['kernel_id']}").json()["source"]).values()
    assert stored.kernel_id == receipt["kernel_id"]
    for field in "types", "leading":
        assert f"`{field}`" in problem(served.post("/kernels", json=body | {field: None}), 422)


def test_a_fault_in_a_def_that_another_uses_names_the_call(served):
    source = """def next(float(N) X) -> (Y) { Y(i) = X(i + 1) where i in 0:N }
    def f(float(N) X) -> (Y) { Y = next(X) }"""
    response = served.post("/kernels", json={"source": source, "entry": "f", "sizes": {"N": 5}})
    assert problem(response, 422).endswith("(called from line 2)")
    assert (response.json()["line"], response.json()["callers"][0][0]) == (1, 2)


def test_bad_regions_are_refused(served):
    body = {"device": "d", "library": "torch 2", "families": REGIONS}
    for fault in {"library": "\0"}, {"families": {"x": {}}}, {"families": {"a" * 32: {"b" * 32: {"": "x" * 5000}}}}:
        problem(served.post("/regions", json=body | fault), 422)
    assert served.get(f"/regions?device=d&library=torch+2&families={'a' * 32}").json() == {"families": {}}


class Listener:
    def __init__(self):
        self.surveys = []

    def adopt(self, survey):
        self.surveys.append(survey)


STEPS = """
def smooth(float(N) X) -> (Y) { Y(i) = (X(max(i - 1, 0)) + X(i)) / 2 where i in 0:N }
def segments(float(N) X, int64(R + 1) Starts, float(R) Scale) -> (Y) {
    U(i) = X(i)
    for t in 0:3 {
        V = smooth(U)
        U(i) = V(i)
    }
    Y(r) +=! U(j) * Scale(r) where j in Starts(r):Starts(r + 1)
}
"""


def test_the_limit_on_work_counts_steps_and_the_entries_of_ragged_ranges(served):
    body = {"source": STEPS, "entry": "segments", "sizes": {"N": 10**6, "R": 1000}}
    assert served.post("/kernels", json=body).status_code == 202
    endless = {"source": STEPS.replace("0:3", "0:2000000000")}
    assert "too much work" in problem(served.post("/kernels", json=body | endless), 422)


@pytest.mark.slow
def test_a_real_server_tunes_a_range_with_calls_steps_and_ragged_bounds(tmp_path, home, monkeypatch):
    program, host, listener = load_programs(STEPS)["segments"], host_device(), Listener()
    wanted = Task(workload_of(program, {"N": (1, 300), "R": 6}), host, Budget(None, 2), weights=(Weighted((7,), 1),))
    with Server(tmp_path / "server", POLYEVO_TOKEN="writer", POLYEVO_READ_TOKEN="reader") as server:
        monkeypatch.setenv("POLYEVO_SERVER", server.url)
        monkeypatch.setenv("POLYEVO_READ_TOKEN", "reader")
        reader, writer = source_for(settings()), RemoteSource(server.url, "writer", None)
        assert reader.survey(wanted.workload, host, settings(), listener.adopt).ranges == ()
        tuning = Client(server.url, "writer").tune(program, wanted)
        assert [trial.status for trial in tuning.trials] == ["ok", "ok"] and (7,) in dict(tuning.best.timings)
        assert eventually(lambda: listener.surveys)[0].ranges == (tuning.tuned_range,)
        assert polyevo.define(STEPS).segments.compile(sizes={"N": 33, "R": 6}).origin == "tuned"

        with pytest.raises(polyevo.Error, match="403"):
            reader.share_regions(host, "torch 2", REGIONS)
        for regions in {"a" * 32: {"b" * 32: {}}}, REGIONS:
            writer.share_regions(host, "torch 2", regions)
        assert reader.shared_regions(host, "torch 2", [*(f"{n:032x}" for n in range(300)), *REGIONS]) == REGIONS
        assert reader.shared_regions(host, "torch 3", list(REGIONS)) == {}
