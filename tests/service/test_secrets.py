"""No part of a password is shown, however the URL that holds it is written."""

import base64
import socket
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import polyevo
from polyevo._core.settings import settings
from polyevo._lookup.client import Client
from polyevo._lookup.remote import find_best
from polyevo.service.store.database import Database
from tests.servers import Redis
from tests.service.samples import DEVICE, workload

PASSWORDS = [f"hunter{mark}gatherer" for mark in ("", *";@/#?%[]:& ", "%41@", "://", "?x=", "ü")]


@pytest.fixture
def place():
    """A port of ours on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture(autouse=True)
def _no_names_are_resolved(monkeypatch):
    """A piece of a password that is taken for a host must not even reach a resolver."""
    resolve, strays = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            strays.append(host)
            raise socket.gaierror("not loopback")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield
    assert not strays


def urls(scheme, place, path, password):
    yield f"{scheme}://me:{password}@{place}{path}"
    yield f"{scheme}://me@{place}{path}?password={password}"
    yield f"{scheme}://{place}{path}?password={password}&other={password}"
    yield f"{scheme}://{place}{path};password={password.replace('@', '')}"
    yield f"{scheme}:/me:{password.replace('://', '')}@{place}{path}"


def assert_fails_in_silence(action, *arguments):
    with pytest.raises(polyevo.Error) as caught:
        action(*arguments)
    shown = "".join(traceback.format_exception(caught.value))
    assert "hunter" not in shown and "gatherer" not in shown


@pytest.mark.parametrize("password", PASSWORDS)
def test_the_servers(place, password, monkeypatch):
    def follow(url):
        Client(url).job("x")

    for url in (*urls("http", place, "/", password), f"me:{password}@{place}", f"{place}/#/?token={password}"):
        monkeypatch.setenv("POLYEVO_SERVER", url)
        assert "hunter" not in repr(settings())
        assert_fails_in_silence(find_best, settings().server, None, workload(), DEVICE)
        assert_fails_in_silence(follow, settings().server)


@pytest.mark.parametrize("password", PASSWORDS)
def test_the_databases(place, password):
    pytest.importorskip("psycopg")
    for url in urls("postgresql", place, "/db", password):
        assert_fails_in_silence(Database.open, url)
    assert_fails_in_silence(Database.open, f"postgresql://{place}/db?password=hunter&gatherer=1")


@pytest.mark.parametrize("password", PASSWORDS)
def test_the_brokers(place, password):
    broker = pytest.importorskip("polyevo.service.fleet.broker")
    for url in urls("redis", place, "/0", password):
        assert_fails_in_silence(lambda url: broker.Broker(url).roster(), url)
    assert_fails_in_silence(broker.Broker, f"redis://{place}/0?password=hunter&gatherer=1")


def test_both_of_the_brokers_libraries_log_in_with_any_password():
    broker = pytest.importorskip("polyevo.service.fleet.broker")
    with Redis() as redis:
        administrator = broker.Broker(redis.url)._client
        for password, url in [
            ("a;b", redis.url.replace("//", "//:a;b@")),
            ("a@b:%+ü", redis.url.replace("//", "//:a@b:%+ü@")),
            ("a/#?b", redis.url.replace("//", "//default:a%2F%23%3Fb@")),
            ("a;b", f"{redis.url}?password=a;b"),
        ]:
            administrator.config_set("requirepass", password)
            ours = broker.Broker(url)
            assert ours.roster() == {} and str(ours) == redis.url
            with ours.celery.connection_for_read() as connection:
                assert connection.default_channel.client.ping() and password not in connection.as_uri()


def test_a_password_in_the_servers_url_goes_to_its_proxy():
    seen = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_error(418)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        url = f"http://me:hunter%2Fgatherer@127.0.0.1:{proxy.server_port}"
        try:
            assert_fails_in_silence(find_best, url, None, workload(), DEVICE, None, 30)
            client = Client(url)
            assert_fails_in_silence(client.job, "x")
        finally:
            proxy.shutdown()
    assert seen == [f"Basic {base64.b64encode(b'me:hunter/gatherer').decode()}"] * 2
