"""Where a call's options come from. A kernel that is defined anew looks them up as a new process does."""

import json
import threading
import warnings
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from numpy.testing import assert_array_equal

import polyevo
from polyevo import _lookup, _remote_lookup
from polyevo._core.errors import InternalError
from polyevo.polyhedral import pipeline
from tests.api.programs import MATMUL, RENAMED_MATMUL, floats, run_script
from tests.service.samples import eventually

A = floats(24, 24)
FIND_BEST = _remote_lookup.find_best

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
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


class StandInServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.answer, self.is_responsive = 0, (404, {"detail": "not tuned"}), threading.Event()
        self.is_responsive.set()

    def offer(self, options, origin="tuned", **more):
        times = {"seconds": 1.0, "default_seconds": 2.0}
        self.answer = 200, {"origin": origin, "options": options, "space_version": 1, "device": "cpu", **times, **more}

    def handle_error(self, *_):
        pass  # a client that gave up waiting

    def stop(self):
        self.is_responsive.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def server(home, monkeypatch):
    server = StandInServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("POLYEVO_SERVER", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(_lookup, "_failed", {})
    # A busy machine can take more than the usual second over a server that is well.
    monkeypatch.setattr(_remote_lookup, "find_best", partial(FIND_BEST, timeout=60))
    yield server
    server.stop()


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
    monkeypatch.setattr(_lookup, "RETRY_SECONDS", 10_000)
    with pytest.warns(UserWarning, match="no answer|timed out"), monkeypatch.context() as patch:
        patch.setattr(_remote_lookup, "find_best", FIND_BEST)
        assert looked_up().origin == "default"
    assert looked_up(A[:5]).origin == "default"
    assert eventually(lambda: server.requests) == 1

    server.is_responsive.set()
    _lookup._failed.update(dict.fromkeys(_lookup._failed, 0.0))  # the time for a retry has come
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
