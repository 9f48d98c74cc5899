"""The lookup and the client, against servers that are dead, slow or not polyevo's."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from polyevo._core.records import Options
from polyevo._lookup.client import Client
from polyevo._lookup.errors import ServerError
from polyevo._lookup.remote import find_best
from polyevo.service.results import Best
from tests.service.samples import DEVICE, PROGRAM, eventually, task, workload

GOOD = {"origin": "tuned", "options": {"a": 1}, "space_version": 1, "seconds": 1, "default_seconds": 2, "device": "d"}


@contextmanager
def answering(*pieces, pause=0):
    """The URL of a server that answers every request with these bytes."""
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with suppress(OSError):
                for piece in pieces:
                    self.wfile.write(piece)
                    ended.wait(pause)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            ended.set()
            server.shutdown()


def reply(body, status=200):
    return b"HTTP/1.0 %d X\r\n\r\n" % status + (body if isinstance(body, bytes) else json.dumps(body).encode())


def test_fields_of_a_later_release_are_ignored():
    with answering(reply(GOOD | {"novelty": []})) as url:
        assert find_best(url, None, workload(), DEVICE, timeout=30) == Best("tuned", Options({"a": 1}, 1), 1, 2, "d")


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0\r\n",
        reply(b"<html>"),
        reply(b"<html>", 404),
        reply(b"", 302),
        reply(b"", 304),
        reply({"detail": "broken"}, 500),
        reply(b"[" * 100_000),
        reply(b" " * 2**21 + json.dumps(GOOD).encode()),
        reply([]),
        reply({}),
        reply(GOOD | {"origin": "given"}),
        reply(GOOD | {"options": ["a"]}),
        reply(GOOD | {"options": {"a": {"b": 1}}}),
        reply(GOOD | {"space_version": "1"}),
        reply(GOOD | {"seconds": "fast"}),
        reply(GOOD | {"seconds": float("nan")}),
        reply(GOOD | {"seconds": 10**400}),
    ],
    ids=lambda answer: str(len(answer)),
)
def test_nonsense_is_a_server_error(answer):
    with answering(answer) as url:
        client = Client(url)
        with pytest.raises(ServerError, match=url):
            find_best(url, None, workload(), DEVICE, timeout=30)
        with pytest.raises(ServerError, match=url):
            client.tune(PROGRAM, task())


def test_an_answer_that_is_cut_off_counts_as_a_server_that_has_gone():
    cut_off = b'HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\n{"id":'
    with answering(cut_off) as url, pytest.raises(ServerError, match="goes on when the server is back"):
        Client(url, patience=0.1).follow("job")


def test_an_answer_that_trickles_is_given_up():
    with answering(b"HTTP/1.0 200 OK\r\nSlow: ", *[b"."] * 2000, pause=0.05) as url:
        started = time.monotonic()
        with pytest.raises(ServerError, match="cannot be reached"):
            find_best(url, None, workload(), DEVICE, timeout=0.3)
        assert time.monotonic() - started < 20
        eventually(lambda: "polyevo-lookup" not in [thread.name for thread in threading.enumerate()], seconds=60)


def test_a_busy_server_is_waited_for_and_then_named(monkeypatch):
    monkeypatch.setattr("polyevo._lookup.client._BUSY_SECONDS", 0.01)
    busy = reply({"title": "Too Many Requests", "status": 429, "detail": "the queue is full"}, 429)
    with answering(busy) as url:
        client = Client(url, patience=0.5)
        started = time.monotonic()
        with pytest.raises(ServerError, match="429: the queue is full"):
            client.submit(PROGRAM, task())
        assert time.monotonic() - started >= 0.5


def test_pages_that_never_end_are_given_up():
    with answering(reply({"items": [], "next": "5"})) as url, pytest.raises(ServerError):
        Client(url).trials("job")


def test_a_dead_server_is_named_with_the_cure():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(ServerError, match="unset POLYEVO_SERVER"):
            find_best(url, None, workload(), DEVICE)
        client = Client(url, patience=0.1)
        with pytest.raises(ServerError, match="goes on when the server is back"):
            client.follow("job")


@pytest.mark.parametrize("url", ["http://", "http://[", "nonesuch://", "http://127.0.0.1:port"])
def test_a_malformed_address_is_a_server_error(url):
    with pytest.raises(ServerError):
        find_best(url, None, workload(), DEVICE)
    with pytest.raises(ServerError):
        Client(url).job("job")
