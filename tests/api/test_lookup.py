"""Where a call's options come from. A kernel that is defined anew looks them up as a new process does."""

import gc
import json
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo import _lookup
from polyevo._core.errors import InternalError
from polyevo._core.settings import settings
from polyevo._lookup import remote, revalidation
from polyevo.polyhedral import pipeline
from polyevo.service.store import jobs
from polyevo.service.store.database import Database
from tests.api.programs import MATMUL, RENAMED_MATMUL, floats, run_script
from tests.service.samples import contents, eventually, store_result

A = floats(24, 24)
FIND_BEST = remote.find_best

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def looked_up(a=A):
    compiled = polyevo.define(MATMUL).matmul.compile(a, A)
    assert_array_equal(compiled(a, A), a @ A)
    return compiled


def sample(seed):
    return polyevo.define(MATMUL).matmul.space(A, A).sample(seed)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.is_responsive.wait(60)
        status, body = self.server.answer
        etag = f'"{hash(str(body))}"'
        if status == 200 and self.headers["If-None-Match"] == etag:
            self.server.revalidations += 1
            status, body = 304, b""
        self.reply(status, body, etag)

    def do_POST(self):
        self.server.submissions.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.takes_jobs.wait(60)
        self.reply(*self.server.receipt)

    def reply(self, status, body, etag=""):
        self.send_response(status)
        self.send_header("ETag", etag)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


class StandInServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.answer, self.is_responsive = 0, (404, {"detail": "not tuned"}), threading.Event()
        self.revalidations, self.submissions, self.receipt, self.takes_jobs = 0, [], (202, {}), threading.Event()
        self.is_responsive.set()
        self.takes_jobs.set()

    def wait_for_requests(self, count):
        enough = self.requests + count
        eventually(lambda: self.requests >= enough)

    def offer(self, options, origin="tuned", **more):
        times = {"seconds": 1.0, "default_seconds": 2.0}
        self.answer = 200, {"origin": origin, "options": options, "space_version": 1, "device": "cpu", **times, **more}

    def handle_error(self, *_):
        pass  # a client that gave up waiting

    def stop(self):
        self.is_responsive.set()
        self.takes_jobs.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def server(home, monkeypatch):
    server = StandInServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("POLYEVO_SERVER", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("POLYEVO_REFRESH_SECONDS", "0")
    monkeypatch.setattr(_lookup, "_sources", {})
    # A busy machine can take more than the usual second over a server that is well.
    monkeypatch.setattr(remote, "find_best", partial(FIND_BEST, timeout=60))
    yield server
    for source in _lookup._sources.values():
        with source._revalidator._changed:
            source._revalidator._watches.clear()
    server.stop()


@pytest.fixture
def running(server, monkeypatch):
    """A kernel in a process that revalidates often."""
    monkeypatch.setenv("POLYEVO_REFRESH_SECONDS", "0.01")
    monkeypatch.setattr(revalidation, "_PAUSE_SECONDS", 0.01)
    return polyevo.define(MATMUL).matmul


def test_tuning_reaches_every_copy_shape_and_later_process(home):
    kernel, copy = polyevo.define(MATMUL).matmul, polyevo.define(RENAMED_MATMUL).product
    for _ in range(2):
        kernel(A, A), copy(A, A), copy(A[:12], A)
    assert {each.compile(A, A).origin for each in (kernel, copy)} == {"default"}
    gene = next(iter(kernel.space(A, A).genes))

    tuning = kernel.tune(A, A, trials=3, pin={gene: polyevo.AUTOTUNE})
    assert [trial.status for trial in tuning.trials] == ["ok"] * 3
    later = """
        print(matmul.compile(sizes={"M": 24, "K": 24, "N": 24}).origin, {"islpy", "sqlalchemy"} & set(sys.modules))
    """
    assert run_script(later) == "tuned set()"
    assert not copy._warm.launchers
    for each in (kernel, copy):
        assert (each.compile(A, A).origin, each.compile(A, A).options) == ("tuned", tuning.best.options)
    assert copy.compile(A[:12], A).origin == "nearest"
    assert_array_equal(copy(A[:12], A), A[:12] @ A)
    assert copy.tune(A, A, seconds=1000).best.options == tuning.best.options


def test_a_newer_result_replaces_the_cached_one(server):
    assert looked_up().origin == "default"
    server.offer(sample(1), "nearest")
    assert looked_up().origin == "nearest"
    for options in (sample(2), sample(3)):
        server.offer(options)
        compiled = looked_up()
        assert (compiled.origin, compiled.options) == ("tuned", options)


def test_a_process_asks_once_for_each_workload(server):
    kernel = polyevo.define(MATMUL).matmul
    kernel(A, A), kernel(A, A), kernel(A[::-1], A), kernel.compile(A, A)
    assert server.requests == 1


def test_the_disk_cache_outlives_the_servers_knowledge_and_the_server(server):
    server.offer(options := sample(2))
    looked_up()
    server.offer(sample(3), "nearest")
    assert looked_up().options == options
    server.stop()
    with pytest.warns(UserWarning, match="cannot get tuned options from its server") as caught:
        compiled, other = looked_up(), looked_up(A[:5])
    assert (compiled.origin, compiled.options, other.origin) == ("tuned", options, "default")
    assert len(caught) == 1


def test_a_silent_server_is_waited_for_once_and_used_again_when_it_returns(server, monkeypatch):
    server.offer(sample(2))
    server.is_responsive.clear()
    monkeypatch.setattr("polyevo._lookup.source.RETRY_SECONDS", 10_000)
    with pytest.warns(UserWarning, match="no answer|timed out"), monkeypatch.context() as patch:
        patch.setattr(remote, "find_best", FIND_BEST)
        assert looked_up().origin == "default"
    assert looked_up(A[:5]).origin == "default"
    assert eventually(lambda: server.requests) == 1

    server.is_responsive.set()
    _lookup.source_for(settings())._retry_at = 0.0  # the time for a retry has come
    eventually(lambda: looked_up().origin == "tuned")


@pytest.mark.parametrize("answer", [(200, b"<html>"), (200, []), (200, {"origin": "tuned"}), (500, b""), (302, b"")])
def test_nonsense_from_the_server_does_not_break_a_call(server, answer):
    server.answer = answer
    with pytest.warns(UserWarning, match="cannot get tuned options"):
        assert looked_up().origin == "default"


@pytest.mark.parametrize("origin", ["tuned", "nearest"])
def test_only_options_travel_and_only_valid_ones_are_used(server, origin):
    genes, code = polyevo.define(MATMUL).matmul.space(A, A).genes, "*/ abort(); /*"
    server.offer({**dict.fromkeys(genes, code), code: -(10**30)}, origin, source=code)
    with warnings.catch_warnings(action="ignore"):
        compiled = looked_up()
    assert code not in compiled.source
    assert all(value in genes[gene] for gene, value in compiled.options.items())


def test_options_that_do_not_build_give_way_to_the_default(server, monkeypatch):
    looked_up()  # caches the default's text
    server.offer(sample(2))

    def refuse(*_):
        raise InternalError("refused")

    monkeypatch.setattr(pipeline, "generate", refuse)
    with pytest.warns(UserWarning, match="the tuned ones do not build"):
        assert looked_up().origin == "default"


def test_a_damaged_database_does_not_break_a_call(home):
    home.mkdir()
    (home / "polyevo.db").write_bytes(b"not a database" * 100)
    with pytest.warns(UserWarning, match="cannot get tuned options from its database"):
        assert looked_up().origin == "default"


def test_a_running_process_revalidates_by_etag_and_takes_each_better_result(server, running):
    assert_array_equal(running(A, A), A @ A)
    fixed = running.compile(A, A)
    for options in sample(2), sample(3):
        server.offer(options)
        eventually(lambda: running.compile(A, A).options == options)  # noqa: B023
        eventually(lambda: not running._warm.launchers)
        assert_array_equal(running(A, A), A @ A)
    adopted, unchanged = running.compile(A, A), server.revalidations
    eventually(lambda: server.revalidations > unchanged + 2)
    assert running.compile(A, A) is adopted
    assert (adopted.origin, fixed.origin) == ("tuned", "default")


def test_calls_go_on_while_the_server_hangs_or_talks_nonsense_and_its_recovery_is_noticed(server, running):
    server.offer(options := sample(2))
    compiled = running.compile(A, A)
    server.is_responsive.clear()
    server.wait_for_requests(1)
    assert_array_equal(running(A, A), A @ A)
    server.is_responsive.set()
    for answer in (200, b"<html>"), (500, b""), (404, {"detail": "lost"}):
        server.answer = answer
        server.wait_for_requests(2)
    server.offer(sample(3), "nearest")
    server.wait_for_requests(2)
    assert running.compile(A, A) is compiled
    server.offer(sample(3))
    eventually(lambda: running.compile(A, A).options != options)


def test_a_new_result_that_does_not_build_is_tried_once_and_changes_nothing(server, running, monkeypatch):
    compiled, options, attempts = running.compile(A, A), sample(2), []

    def refuse(*_):
        attempts.append(threading.current_thread())
        raise InternalError("refused")

    monkeypatch.setattr(pipeline, "generate", refuse)
    with pytest.warns(UserWarning, match="keeps its options"):
        server.offer(options)
        server.wait_for_requests(4)
    assert len(attempts) == 1
    assert attempts[0] is not threading.current_thread()
    assert running.compile(A, A) is compiled


def test_a_kernel_that_is_dropped_is_no_longer_asked_about(running):
    kernel = polyevo.define(MATMUL).matmul
    kernel(A, A)
    watches = _lookup.source_for(settings())._revalidator._watches
    assert len(watches) == 1
    del kernel
    eventually(lambda: gc.collect() >= 0 and not watches)


@pytest.mark.slow
def test_a_forked_child_takes_better_results_too(server):
    server.offer(sample(2), "nearest")
    script = """
        import os, time
        origin = lambda: matmul.compile(sizes={"M": 24, "K": 24, "N": 24}).origin
        origin()
        if child := os.fork():
            os._exit(0)
        deadline = time.monotonic() + 100
        while origin() != "tuned" and time.monotonic() < deadline:
            time.sleep(0.05)
        print(origin())
    """
    with ThreadPoolExecutor(1) as pool:
        printed = pool.submit(run_script, script, POLYEVO_REFRESH_SECONDS="1")
        eventually(lambda: server.revalidations > 2 or printed.done())
        server.offer(sample(2))
        assert printed.result() == "tuned"


def test_a_fork_waits_for_a_miss_that_is_being_stored_and_its_child_can_store_its_own(home):
    script = """
        import multiprocessing, os, time
        os.dup2(1, 2)
        miss = lambda size: matmul.compile(sizes={"M": size, "K": 24, "N": 24})
        miss(1)
        while "sqlalchemy" not in sys.modules:  # which a background thread then imports
            time.sleep(0.001)
        child = multiprocessing.get_context("fork").Process(target=miss, args=[2])
        child.start()
        child.join(100)
        print(child.exitcode)
        child.kill()
    """
    assert run_script(script, POLYEVO_TUNE_ON_MISS="1") == "0"
    with Database.open(settings().database_url) as database:
        assert len(contents(database)["jobs"]) == 2


def test_the_exit_waits_for_a_build_in_the_background():
    script = """
        import threading, time
        from polyevo._core.background import unbroken
        def build():
            with unbroken():
                begun.set()
                time.sleep(0.5)
                print("built")
        begun = threading.Event()
        threading.Thread(target=build, daemon=True).start()
        begun.wait()
    """
    assert run_script(script) == "built"


def test_a_miss_queues_one_job_without_waiting_for_it_and_only_when_asked(server, running, monkeypatch):
    looked_up(A[:5])
    monkeypatch.setenv("POLYEVO_TUNE_ON_MISS", "1")
    server.takes_jobs.clear()
    assert_array_equal(running(A, A), A @ A)
    assert eventually(lambda: server.submissions)[0]["sizes"] == {"M": 24, "K": 24, "N": 24}
    server.takes_jobs.set()
    looked_up()
    server.wait_for_requests(3)
    assert len(server.submissions) == 1


def test_a_tuned_workload_is_no_miss(server, running, monkeypatch):
    monkeypatch.setenv("POLYEVO_TUNE_ON_MISS", "1")
    server.offer(sample(2))
    running(A, A)
    server.wait_for_requests(3)
    assert not server.submissions


@pytest.mark.parametrize(("status", "is_retried"), [(403, False), (429, True), (503, True)])
def test_a_job_that_is_not_taken_warns_once_and_is_offered_again_if_that_may_help(
    server, running, monkeypatch, status, is_retried
):
    monkeypatch.setenv("POLYEVO_TUNE_ON_MISS", "1")
    server.receipt = status, {"detail": "not now"}
    with pytest.warns(UserWarning, match="no job was queued for matmul.*not now") as caught:
        running(A, A)
        eventually(lambda: len(caught))
        server.wait_for_requests(3)
        eventually(lambda: len(server.submissions) > is_retried)
    assert (len(caught), len(server.submissions) > 1) == (1, is_retried)


def test_with_no_server_a_short_script_leaves_its_job_in_the_database_and_a_running_one_gets_the_result(
    running, monkeypatch
):
    monkeypatch.delenv("POLYEVO_SERVER")
    monkeypatch.setenv("POLYEVO_TUNE_ON_MISS", "1")
    run_script("matmul(*[np.ones((24, 24), np.float32)] * 2)", POLYEVO_REFRESH_SECONDS="0")
    with Database.open(settings().database_url) as database:
        (job,) = contents(database)["jobs"]
        assert (job["state"], job["budget_seconds"]) == ("queued", 60)
        assert running.compile(A, A).origin == "default"
        with database.read() as connection:
            queued = jobs.task_of(jobs.find_row(connection, job["id"]))
        store_result(database, queued, **sample(2))
    eventually(lambda: running.compile(A, A).origin == "tuned")
