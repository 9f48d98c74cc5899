"""With no token, a server answers only the account that runs it."""

import os
import re
import socket
import subprocess
import sys

import httpx
import pytest

from polyevo.service.api.accounts import can_tell_owners, owner_of
from tests.service.samples import SIZES, SOURCE, problem
from tests.service.test_server import Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a socket's owner")

NOBODY = 65534


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.mark.parametrize(
    ("host", "name"),
    [("127.0.0.1", "127.0.0.1"), ("127.0.0.2", "127.0.0.2"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")],
)
def test_a_socket_has_its_owner_until_it_is_closed(host, name):
    try:
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        client = socket.create_connection((name, listener.getsockname()[1]))
    except OSError:
        pytest.skip("this machine has no IPv6")
    with listener, client, listener.accept()[0] as accepted:
        ends = accepted.getpeername()[:2], accepted.getsockname()[:2]
        assert owner_of(*ends) == os.geteuid() and can_tell_owners(listener)
        client.shutdown(socket.SHUT_WR)  # as some clients do after their request
        assert owner_of(*ends) == os.geteuid()
        client.close()
        assert owner_of(*ends) is None


def test_a_listener_is_not_taken_for_a_client_that_had_its_port():
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.create_server(("127.0.0.1", 0)) as other:
        assert owner_of(other.getsockname(), ours.getsockname()) is None


def test_the_servers_own_account_needs_no_token(server):
    assert httpx.get(f"{server.url}/jobs", timeout=60, trust_env=False).json()["items"] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another account")
def test_another_account_neither_reads_nor_submits(server):
    def as_nobody(method, path, **request):
        def connect(*_, **__):
            os.seteuid(NOBODY)  # a socket belongs to whoever makes it
            try:
                client = socket.socket()
            finally:
                os.seteuid(0)
            client.connect(("127.0.0.1", server.port))
            return client

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket, "create_connection", connect)
            return httpx.request(method, server.url + path, timeout=60, trust_env=False, **request)

    for path in "/kernels", "/jobs", "/metrics", "/_dashboard/overview":
        assert "only the account that runs it" in problem(as_nobody("GET", path), 403)
    assert "POLYEVO_TOKEN" in problem(as_nobody("POST", "/kernels", json={"source": SOURCE, "sizes": SIZES}), 403)
    assert as_nobody("GET", "/healthz").status_code == 200
    assert httpx.get(f"{server.url}/kernels", timeout=60, trust_env=False).json()["items"] == []


@pytest.mark.parametrize("header", ["X-Forwarded-For", "Forwarded", "Via"])
def test_a_proxy_does_not_lend_its_account(server, header):
    answer = httpx.get(f"{server.url}/jobs", headers={header: "127.0.0.1"}, timeout=60, trust_env=False)
    assert "through a proxy" in problem(answer, 403)


def test_where_owners_cannot_be_told_a_token_is_made(home):
    script = """
from polyevo.service import server
from polyevo.service.api import accounts
accounts.owner_of = lambda *_: None
server.serve(port=0)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            links = (re.search(r"(http://\S+)/#/\?token=(\w{32,})", line) for line in process.stdout)
            url, token = next(filter(None, links)).groups()
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                assert http.get("/jobs").status_code == 401
                assert http.get("/jobs", headers={"Authorization": f"Bearer {token}"}).status_code == 200
        finally:
            process.terminate()
