"""The page's files and private routes, and the peaks."""

import json
import os
import re
import subprocess
import sys
import time

import anyio
import pytest
from sqlalchemy import update

from polyevo._core.errors import Error
from polyevo.dsl.workloads import specialize_workload
from polyevo.polyhedral.pipeline import generate
from polyevo.polyhedral.space import Space
from polyevo.runtime.device import host_device
from polyevo.service.api.guard import Tokens
from polyevo.service.dashboard import listings
from polyevo.service.dashboard.explanations import Explanations
from polyevo.service.dashboard.highlighting import highlight
from polyevo.service.dashboard.questions import AboutText, Outline
from polyevo.service.jobs import roofline
from polyevo.service.store import peaks, tables
from polyevo.service.store.database import Database
from polyevo.tuner.measure.builder import digest_of
from polyevo.tuner.trials import Tuning
from tests.dashboard.stage import Stage, named, trial
from tests.servers import shared_postgres
from tests.service.samples import DEVICE, GPU, SOURCE, workload


def text_of(lines):
    return "\n".join("".join(text for _, text in line) for line in lines)


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """A stage that is not serving, on each kind of database."""
    url = f"sqlite:///{tmp_path}/polyevo.db" if request.param == "sqlite" else shared_postgres().new_database()
    with Database.open(url) as database:
        yield Stage(database)


def test_files_need_no_token_and_data_does(empty_database):
    with Stage(empty_database, Tokens("write", "read")) as stage:
        page = stage.http.get("/")
        assert page.status_code == 200
        assert "default-src 'none'" in (policy := page.headers["content-security-policy"])
        assert "unsafe" not in policy
        assert "plotly.js v" in stage.http.get("/_dashboard/static/plotly.min.js").text[:100]
        assert stage.http.get("/", headers={"If-None-Match": page.headers["etag"]}).status_code == 304
        assert stage.http.get("/_dashboard/static/..%2Ffiles.py").status_code == 404

        reader = {"Authorization": "Bearer read"}
        assert stage.http.get("/_dashboard/overview").status_code == 401
        assert stage.http.get("/_dashboard/static/..%2Foverview").status_code == 404
        assert stage.http.get("/_dashboard/overview", headers=reader).status_code == 200
        assert stage.http.post("/_dashboard/outline", json={"source": ""}, headers=reader).status_code == 403
        paths = stage.http.get("/openapi.json", headers=reader).json()["paths"]
        assert "/kernels" in paths
        assert not [path for path in paths if path == "/" or "dashboard" in path]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("jobs/none", 404),
        ("jobs/none/analysis?server=x", 404),
        ("jobs/{job}/trials/7/code", 404),
        ("jobs/{job}/trials/7/variant", 404),
        ("jobs/none/work", 404),
        ("kernels/none/outline", 404),
        ("kernels?limit=101", 422),
        ("kernels?search=%00", 422),
        ("jobs?offset=-1", 422),
    ],
)
def test_bad_requests_get_problems(stage, path, status):
    answer = stage.http.get(f"/_dashboard/{path}".format(job=stage.tuned(2).job_id))
    assert (answer.status_code, answer.headers["content-type"]) == (status, "application/problem+json")


def test_a_poll_has_no_body_until_something_changes(stage):
    lease = stage.start([trial(0, 1.0)])
    for number, path in enumerate(["/_dashboard/overview", f"/_dashboard/jobs/{lease.job_id}"], start=1):
        known = {"If-None-Match": stage.http.get(path).headers["etag"]}
        again = stage.http.get(path, headers=known)
        assert (again.status_code, again.content) == (304, b"")
        assert float(again.headers["polyevo-time"]) == pytest.approx(time.time(), abs=600)
        stage.record(lease, [trial(number, 0.5)])
        assert stage.http.get(path, headers=known).status_code == 200


def test_kernels_are_searched_ordered_and_paged(store):
    store.tuned(2, source=named("a_b", 2))
    store.tuned(5, source=named("a_b", 2), sizes={"M": 1, "N": 2, "K": 3})
    store.tuned(3, source=named("Axb", 3))
    store.queue(source=named("untuned", 4))

    def listed(search="", order="newest", offset=0, limit=10):
        with store.database.read() as connection:
            found = listings.list_kernels(connection, search, order, offset, limit)
        return found.total, [(k.name, k.tuned, k.least_speedup, k.most_speedup) for k in found.items]

    a_b, axb, untuned = ("a_b", 2, 2, pytest.approx(5)), ("Axb", 1, *[pytest.approx(3)] * 2), ("untuned", 0, None, None)
    assert listed() == (3, [untuned, axb, a_b])
    assert listed(order="speedup") == (3, [a_b, axb, untuned])
    assert listed(offset=1, limit=1) == (3, [axb])
    assert listed("A_B float") == (1, [a_b])  # the underscore is no wildcard
    assert listed("%") == (0, [])

    for name in "wanted", "b", "c", "d":
        store.queue(source=named(name, 3))
    store.tuned(2, source=named("Axb", 3), sizes={"M": 1, "N": 2, "K": 3}, pin={"s0.rows": 2})
    with store.database.read() as connection:
        (found,) = listings.list_kernels(connection, "WANTED", "newest", 0, 10).items
    assert (found.name, found.aliases[0].name, len(found.aliases)) == ("Axb", "wanted", 3)
    assert (found.tuned, found.pinned) == (2, 1)


def test_open_jobs_are_listed_as_they_came_and_the_others_as_they_ended(store):
    slow, quick = (store.start([trial(0, 1.0)]) for _ in range(2))
    first, second = store.queue(), store.queue()
    store.finish(quick)
    time.sleep(0.01)  # for the store's clock to move on
    store.finish(slow)
    with store.database.read() as connection:
        assert [job.id for job in listings.overview(connection).queued.items] == [first, second]
        ended, own = (listings.list_jobs(connection, kernel, 0, 9).items for kernel in (None, workload().kernel_id))
    assert [job.id for job in ended] == [slow.job_id, quick.job_id]
    assert [job.id for job in own] == [second, first, slow.job_id, quick.job_id]


@pytest.mark.parametrize(("device", "language", "entry"), [(DEVICE, "c", "void group0("), (GPU, "cuda", "__global__")])
def test_a_trial_shows_the_text_that_was_measured(stage, device, language, entry):
    sized = specialize_workload(workload())
    options = Space(sized, device).sample(1)
    generated = generate(sized, device, options)
    source, digest = generated.source, digest_of(generated)
    lease = stage.start([trial(0, 1.0, options, digest=digest), trial(1, 1.0, options, digest="0" * 32)], device=device)
    code, changed = (stage.http.get(f"/_dashboard/jobs/{lease.job_id}/trials/{n}/code").json() for n in (0, 1))
    assert (text_of(code["source"]), code["language"]) == (source.rstrip(), language)
    assert entry in text_of([code["source"][code["support_lines"]]])
    assert re.match(rf"(?s)domain .*{'vectors of' if language == 'c' else 'blocks of'}", text_of(code["schedule"]))
    assert (code["is_as_measured"], changed["is_as_measured"]) == (True, False)


def test_a_schedule_tree_is_coloured_by_its_nodes():
    assert highlight("├─ filter    a[i]\n│  mark      tile", "schedule") == [
        [("comment", "├─ "), ("keyword", "filter"), ("", "    a[i]")],
        [("comment", "│  "), ("keyword", "mark"), ("type", "      tile")],
    ]


def test_highlighting_keeps_every_character():
    source = "\n\ndef f(float(N) X) -> (Y) {  # <b>&\n\tY max=! exp(X(n)) * 1e-3 \ufeff $ é\n\n"
    lines = highlight(source, "polyevo")
    assert text_of(lines) == source
    classed = {text: kind for line in lines for kind, text in line if kind}
    expected = {"def": "keyword", "float": "type", "# <b>&": "comment", "max=!": "keyword", "exp": "call"}
    assert classed == expected | {"1e-3": "number"}


@pytest.mark.parametrize(
    ("source", "word", "kinds"),
    [
        ("def f<T>(frozen float(N) W,\n  frozen T(N) B, frozen int k)", "frozen", ["keyword"] * 3),
        ("def f(float(N) frozen) -> (Y) { Y = frozen(i) * frozen where frozen in 0:N }", "frozen", [""] * 4),
        *((f"Y = {name}(X) + {name}", name, ["call", ""]) for name in ("detach", "digamma", "trigamma")),
    ],
)
def test_a_word_that_is_not_reserved_is_coloured_by_its_place(source, word, kinds):
    pieces = [piece for line in highlight(source, "polyevo") for piece in line]
    assert [kind for kind, text in pieces for _ in range(text.count(word))] == kinds


def test_the_lines_to_copy_run_as_they_stand(stage, home):
    source = '''def shift(float(M, K, 2) A, int by, int32(K) Ids, float scale) -> (C) {  # it's """ \\ $HOME
        C(m) +=! A(m + by, Ids(k), 1) * scale
    }'''
    request = {"source": source, "sizes": {"M": 9, "K": 4, "by": 2}, "layouts": ((1, 2, 0), (0,))}
    lease = stage.tuned(2, device=host_device(), **request)
    analysis = stage.http.get(f"/_dashboard/jobs/{lease.job_id}/analysis", params={"server": stage.url}).json()
    assert (analysis["sizes"], analysis["constants"]) == ({"M": 9, "K": 4}, {"by": 2})
    assert analysis["statements"] == [{"line": 2, "target": "C", "indices": ["m", "k"]}]

    # The stored result is found only with the very shapes, constants and layouts.
    script = (
        text_of(analysis["python"]).replace("result = kernel(", "result = kernel.compile(") + "\nprint(result.origin)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "tuned\n"
    best, receipt = (
        json.loads(subprocess.check_output(["sh", "-c", text_of(analysis[use])], env=os.environ | {"no_proxy": "*"}))
        for use in ("lookup", "retune")
    )
    assert best["origin"] == "tuned"
    again = stage.http.get(f"/jobs/{receipt['job_id']}").json()
    assert (again["kernel_id"], again["layouts"]) == (lease.task.workload.kernel_id, [[1, 2, 0], [0]])


def test_answers_are_kept_within_their_room(monkeypatch):
    asked = []
    explanations = Explanations(room=2500)

    def ask(subject):
        asked.append(subject.source[0])
        return Outline(lines=[], defs=[], fault=None)

    async def explain(letters):
        for letter in letters:
            await explanations.of(AboutText(source=letter * 1000))

    monkeypatch.setattr(explanations.inspector, "ask", ask)
    anyio.run(explain, "abacab")
    assert asked == list("abcb")


def test_the_server_never_loads_isl():
    script = "import sys, polyevo.service.dashboard.routes; sys.exit('islpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_peaks_are_work_over_time():
    def tune(task):
        return Tuning(trial(0, 0.5), None)

    found = roofline.measure(DEVICE, tune)
    assert found.operations_per_second == 2 * (16 * DEVICE.threads) * 128 * 96 * 128 / 0.5
    assert found.bandwidths == ((2**21, 2**22), (2**23, 2**24), (2**28, 2**29))
    assert [size for size, _ in roofline.measure(GPU, tune).bandwidths] == [2**24, 2**28]
    assert roofline.measure(DEVICE, lambda task: Tuning(trial(0, 0.5), None, stop="cancelled")) is None
    with pytest.raises(Error, match="Every trial failed"):
        roofline.measure(DEVICE, lambda task: Tuning(None, None, reason="Every trial failed."))


def test_peaks_are_measured_for_results_and_only_rise(store):
    def wanted():
        with store.database.read() as connection:
            return peaks.wanted(connection, [DEVICE.id, GPU.id])

    store.queue(source=SOURCE)
    assert wanted() is None
    store.tuned(2)
    assert wanted() == DEVICE
    with store.database.write() as connection:
        peaks.record(connection, DEVICE, peaks.Peaks(5.0, ((1, 9.0), (2, 1.0))))
    assert wanted() is None
    with store.database.write() as connection:
        connection.execute(update(tables.peaks).values(measured=time.time() - 2 * peaks.LASTING_SECONDS))
    assert wanted() == DEVICE
    with store.database.write() as connection:
        peaks.record(connection, DEVICE, peaks.Peaks(4.0, ((1, 8.0), (2, 3.0))))
        assert peaks.by_device(connection) == {DEVICE.id: peaks.Peaks(5.0, ((1, 9.0), (2, 3.0)))}
    assert wanted() is None
