"""The rules of orders, over a real Redis. The test plays the workers."""

import json
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version

import pytest
from redis import Redis

from polyevo._core.errors import ArgumentError, Error
from polyevo.service.fleet import dispatch
from polyevo.service.fleet.broker import Broker, PasswordRefused, queue_of
from polyevo.service.fleet.dispatch import OrderDispatcher
from polyevo.service.fleet.measurer import MOST_LOSSES, FleetMeasurer
from polyevo.service.fleet.messages import Order, Reply
from polyevo.service.fleet.workforce import Fleet
from polyevo.service.presence import Presence
from polyevo.service.workers.workforce import Unavailable
from polyevo.tuner.measure.measurer import Batch, Control, Outcome
from tests import servers
from tests.fleet.rig import RESUME_SECONDS
from tests.service.samples import DEVICE, eventually, workload

CONTROL = Control({"tile": 0}, 1.0)


def presence(name, **changes):
    return replace(Presence(name, DEVICE, "host", name, 1, version("polyevo"), "cc 1.0"), **changes)


class Stage:
    """A search in a thread, with two workers that do only what the test says."""

    def __init__(self, url, pool):
        self.broker, self.redis, self.stop, self._pool = Broker(url), Redis.from_url(url), threading.Event(), pool
        for name in "ab":
            self.broker.announce(presence(name))
        self.dispatcher = OrderDispatcher(self.broker, "job", workload(), DEVICE, self.stop)
        self.measurer = FleetMeasurer(self.dispatcher, self.stop)

    def measure(self, count):
        batch = Batch([{"tile": tile} for tile in range(1, count + 1)], control=CONTROL)
        return self._pool.submit(lambda: list(self.measurer.measure(batch, self.stop)))

    def compare(self, candidates):
        return self._pool.submit(self.measurer.compare, candidates, 0.5)

    def receive(self):
        with self.broker.celery.connection_for_read() as connection:
            message = connection.SimpleQueue(queue_of(DEVICE), no_ack=True).get(timeout=60)
        assert message.content_type == "application/json"
        return Order.model_validate(json.loads(message.body)[0][0])

    def answer(self, order, worker="a", seconds=None):
        self.broker.claim(order, worker)
        for place, values in enumerate(order.batch.candidates):
            outcome = Outcome("ok", seconds or float(values["tile"]))
            self.broker.reply(order, Reply(order=order.id, worker=worker, place=place, outcome=outcome))
        self.broker.reply(order, Reply(order=order.id, worker=worker, ending="done", toolchain=f"cc of {worker}"))

    def die_with(self, order):
        assert self.broker.claim(order, "a")
        eventually(lambda: (attempt := self.dispatcher._attempts.get(order.id)) and attempt.worker)
        self.redis.delete(f"polyevo:claim:{order.id}")
        eventually(lambda: not self.broker.is_wanted(order))


@pytest.fixture
def stage(redis, monkeypatch):
    monkeypatch.setattr(dispatch, "_PATROL_SECONDS", 0.05)
    monkeypatch.setattr(dispatch, "SILENCE_SECONDS", 600)
    monkeypatch.setattr(dispatch, "_RESEND_SECONDS", (600, 600))
    with ThreadPoolExecutor() as pool:
        stage = Stage(redis.url, pool)
        with stage.dispatcher:
            yield stage
            stage.stop.set()


def tiles(order):
    return [values["tile"] for values in order.batch.candidates]


def test_outcomes_keep_their_order_and_a_search_has_one_order_out_for_each_worker(stage):
    measured = stage.measure(6)
    first, second = stage.receive(), stage.receive()
    assert (tiles(first), tiles(second), stage.redis.llen(queue_of(DEVICE))) == ([1, 3], [2, 4], 0)
    assert (first.workload, first.device, first.batch.control) == (workload(), DEVICE, CONTROL)
    stage.answer(second)
    stage.answer(stage.receive())
    stage.answer(stage.receive())
    stage.answer(first)
    assert [outcome.seconds for outcome in measured.result(60)] == [1, 2, 3, 4, 5, 6]


def test_values_keep_their_types(stage):
    candidates = [{"tile": 1, "pack": True, "vector": "1"}]
    compared = stage.compare(candidates)
    order = stage.receive()
    assert repr(order.batch.candidates) == repr(candidates)
    stage.answer(order, "b")
    assert (compared.result(60), stage.measurer.toolchain) == ([Outcome("ok", 1.0)], "cc of b")


def test_the_late_answer_of_a_lost_worker_is_ignored(stage):
    measured = stage.measure(1)
    stage.die_with(lost := stage.receive())
    again = stage.receive()
    stage.answer(lost, seconds=0.001)
    stage.answer(again, "b")
    assert [outcome.seconds for outcome in measured.result(60)] == [1]


def test_an_order_that_vanishes_from_the_queue_is_sent_again_and_claimed_once(stage, monkeypatch):
    monkeypatch.setattr(dispatch, "_RESEND_SECONDS", (0.1, 600))
    measured = stage.measure(1)
    vanished, copy = stage.receive(), stage.receive()
    assert (stage.broker.claim(copy, "a"), stage.broker.claim(vanished, "b")) == (True, False)
    stage.answer(copy)
    assert len(measured.result(60)) == 1


def test_a_candidate_that_kills_its_workers_is_found_and_costs_one_trial(stage):
    measured, deaths = stage.measure(3), 0
    for _ in range(MOST_LOSSES + 2):
        order = stage.receive()
        deaths += 3 in tiles(order)
        (stage.die_with if 3 in tiles(order) else stage.answer)(order)
    assert [outcome.status for outcome in measured.result(60)] == ["ok", "ok", "crashed"]
    assert deaths == MOST_LOSSES


def test_finals_that_kill_their_workers_fail_the_job(stage):
    compared = stage.compare([{"tile": 1}])
    for _ in range(MOST_LOSSES):
        stage.die_with(stage.receive())
    with pytest.raises(Error, match="workers died"):
        compared.result(60)


def test_a_broker_that_forgets_blames_no_candidate(stage):
    measured = stage.measure(1)
    stage.broker.close(stage.receive().search)
    with pytest.raises(Unavailable, match="forgotten"):
        measured.result(60)


def test_hardware_goes_to_orders_in_turn_and_passes_over_the_dead(stage):
    stage.measure(1)
    order = stage.receive()
    first, dead, last = (order.model_copy(update={"id": name}) for name in ("first", "dead", "last"))
    for each in first, dead, last:
        stage.broker.claim(each, "a")
        stage.broker.join_line("gpu", each)
    stage.redis.delete("polyevo:claim:dead")
    assert [stage.broker.is_first("gpu", each) for each in (last, last, first)] == [False, False, True]
    stage.broker.leave_line("gpu", first)
    assert [stage.broker.is_first("gpu", last) for _ in range(2)] == [False, True]


def test_only_living_workers_of_this_release_open_a_device(redis):
    broker, gpu = Broker(redis.url), replace(DEVICE, kind="cuda", isa="sm_90")
    broker.announce(presence("old", compiler_version="0.0.1"))
    broker.announce(presence("gone", stopped=True))
    fleet = Fleet(broker, threading.Event())
    assert not fleet.capacities()
    broker.announce(presence("small", device=replace(DEVICE, threads=1), cores=2))
    broker.announce(presence("gpu", device=gpu))
    assert set(fleet.capacities()) == {gpu.id, *(replace(DEVICE, threads=threads).id for threads in (1, 2))}


@pytest.mark.skipif(not hasattr(socket, "TCP_KEEPIDLE"), reason="reads Linux's socket options")
def test_the_connection_that_waits_for_orders_soon_notices_a_broker_that_has_vanished(redis):
    with Broker(redis.url).celery.connection_for_read() as connection:
        waiting = connection.default_channel.client.connection_pool.get_connection()._sock
        options = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT
        idle, interval, count = (waiting.getsockopt(socket.IPPROTO_TCP, option) for option in options)
        assert waiting.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    assert idle + interval * count < RESUME_SECONDS


def test_a_wrong_password_is_named_but_not_shown(redis):
    Redis.from_url(redis.url).config_set("requirepass", "right")
    with pytest.raises(PasswordRefused, match="POLYEVO_BROKER_URL") as caught:
        Broker(redis.url.replace("//", "//:mistaken@")).roster()
    assert "mistaken" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["amqp://:secret@localhost", "localhost:6379", "redis://:secret/x@localhost", "redis://:secret@localhost/a"]
)
def test_a_url_that_is_not_of_redis_is_refused_and_not_shown(url):
    with pytest.raises(ArgumentError, match="must look like") as caught:
        Broker(url)
    assert "secret" not in str(caught.value)


def assert_both_libraries_use(url, number):
    broker = Broker(url)
    with broker.celery.connection_for_read() as connection:
        for client in broker._client, connection.default_channel.client:
            assert int(client.client_info()["db"]) == number
    return broker


def test_each_option_of_the_url_reaches_both_libraries(redis):
    options = "db=3&socket_timeout=7&socket_connect_timeout=1.5&health_check_interval=9&client_name=tuner"
    broker = assert_both_libraries_use(f"{redis.url.removesuffix('/0')}?{options}", 3)
    wanted = {"socket_timeout": 7, "socket_connect_timeout": 1.5, "health_check_interval": 9, "client_name": "tuner"}
    with broker.celery.connection_for_read() as connection:
        for client in broker._client, connection.default_channel.client:
            assert client.connection_pool.connection_kwargs.items() >= wanted.items()


def test_a_broker_is_reached_over_tls_only_with_a_certificate_that_is_trusted(tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", servers.free_port()
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    files = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate]
    with servers.Redis("--tls-port", str(port), *files):
        url = f"rediss://127.0.0.1:{port}/2?ssl_certfile={certificate}&ssl_keyfile={key}"
        for trust in f"ssl_ca_certs={certificate}", "ssl_cert_reqs=none":
            assert_both_libraries_use(f"{url}&{trust}", 2)
        with pytest.raises(Unavailable, match="certificate"):
            Broker(url).probe()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("db=2", "one database in its path"),
        ("db=x", "db must be"),
        ("socket_timeout=0", "from 1 to 60"),
        ("socket_timeout=nan", "from 1 to 60"),
        ("client_name=", "client_name must be"),
        ("ssl_cert_reqs=none", "rediss://"),
        ("max_connections=3", "unknown option.*socket_timeout"),
        ("virtual_host", "unknown option"),
    ],
)
def test_an_option_that_would_not_work_is_refused(redis, options, words):
    with pytest.raises(ArgumentError, match=words):
        Broker(f"{redis.url}?{options}")
