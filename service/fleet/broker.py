"""All that the fleet keeps in Redis. None of it needs to last: the database alone holds jobs and trials.

| Key | Holds |
|---|---|
| `polyevo.RELEASE.DEVICE` | Celery's queue of orders for a device |
| `polyevo:workers` | Each worker's last heartbeat |
| `polyevo:probe` | Nothing. It is written to learn whether Redis takes writes |
| `polyevo:search:ID` | The orders that a search still wants. It expires unless the search renews it |
| `polyevo:replies:ID` | Replies that a search has not read |
| `polyevo:claim:ID` | The worker that has taken an order. It expires unless the worker renews it |
| `polyevo:line:HARDWARE` | The claims that want a physical device. The first one has it |
"""

import math
import socket
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import redis
from pydantic import TypeAdapter, ValidationError
from redis.backoff import NoBackoff
from redis.retry import Retry

from polyevo._core.records import Device
from polyevo.service.fleet import broker_url
from polyevo.service.fleet.messages import Order, Reply
from polyevo.service.presence import SILENCE_SECONDS, Presence
from polyevo.service.workers.workforce import Unavailable

if TYPE_CHECKING:
    from celery import Celery

TASK = "polyevo.order"

_LIFE = math.ceil(SILENCE_SECONDS)  # of a key that is not renewed
_UNREAD_SECONDS = 600
_FORGOTTEN_SECONDS = 600  # after which a heartbeat is removed
_CONNECT_SECONDS, _ANSWER_SECONDS = 2, 5
# A worker waits for orders with no timeout. By TCP's defaults it would miss for hours that the broker's machine has
# restarted, while its heartbeats, on a new connection, kept jobs waiting for it.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPALIVE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 15_000}
_WORKERS = "polyevo:workers"
_OPEN = ""  # a member that keeps a search's set from being empty, and so from vanishing
_HEARTBEAT = TypeAdapter(tuple[Presence, float])


class PasswordRefused(Unavailable):
    """The broker does not take the password."""


def queue_of(device: Device) -> str:
    """Another release may read options otherwise, so its workers never see ours."""
    return f"polyevo.{version('polyevo')}.{device.id}"


class Broker:
    """Any thread may use it. Every method raises Unavailable, and soon, where Redis cannot be reached."""

    def __init__(self, url: str) -> None:
        self._url = broker_url.parse(url)
        patience = {"socket_connect_timeout": _CONNECT_SECONDS, "socket_timeout": _ANSWER_SECONDS}
        probes = {getattr(socket, name): value for name, value in _KEEPALIVE.items() if hasattr(socket, name)}
        self._options = patience | {"socket_keepalive": True, "socket_keepalive_options": probes} | self._url.options
        self._client: Any = redis.Redis.from_url(
            self._url.encoded, decode_responses=True, retry=Retry(NoBackoff(), 0), **self._options, **self._url.tls
        )

    def __str__(self) -> str:
        return str(self._url.address)

    @cached_property
    def celery(self) -> "Celery":
        """Only as a transport: a search knows best what to send again, and when."""
        from celery import Celery

        app = Celery("polyevo", set_as_current=False, fixups=())
        app.conf.update(
            # These two, unlike `broker_url`, do not yield to another application's CELERY_BROKER_URL.
            broker_read_url=self._url.encoded,
            broker_write_url=self._url.encoded,
            broker_use_ssl=self._url.tls or False,
            # Nothing is restored for us, and an acknowledgement that Redis missed would stop the worker for good.
            broker_transport_options=self._options | {"max_retries": 0, "ack_emulation": False},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,
            task_publish_retry=False,
            task_acks_late=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_cancel_long_running_tasks_on_connection_loss=True,
        )
        return app

    def clock_offset(self) -> float:
        """What to add to this machine's clock to get the broker's."""
        with self._redis() as client:
            seconds, microseconds = client.time()
        return float(seconds + microseconds / 1e6 - time.time())

    def probe(self) -> None:
        """A Redis that is out of memory, cannot save or has become a replica still answers reads."""
        with self._redis() as client:
            client.set("polyevo:probe", "", ex=_LIFE)

    # The list of workers.

    def announce(self, presence: Presence) -> None:
        heartbeat = _HEARTBEAT.dump_json((presence, time.time() + self.clock_offset()))
        with self._redis() as client:
            client.hset(_WORKERS, presence.id, heartbeat)

    def roster(self) -> dict[Presence, float]:
        """Each worker's last heartbeat, with its age."""
        self.probe()  # where none can be written, an old one says nothing of its worker
        silences = {}
        with self._redis() as client:
            heartbeats, (seconds, microseconds) = client.pipeline().hgetall(_WORKERS).time().execute()
            for name, text in heartbeats.items():
                try:
                    presence, seen = _HEARTBEAT.validate_json(text)
                except ValidationError:  # from another release
                    continue
                silences[presence] = max(seconds + microseconds / 1e6 - seen, 0)
                if silences[presence] > _FORGOTTEN_SECONDS:
                    client.hdel(_WORKERS, name)
        return silences

    # A search's side.

    def keep_open(self, search: str) -> None:
        with self._redis() as client:
            client.pipeline().sadd(_wanted(search), _OPEN).expire(_wanted(search), _LIFE).execute()

    def close(self, search: str) -> None:
        with self._redis() as client:
            client.delete(_wanted(search), _replies(search))

    def place(self, order: Order) -> None:
        wanted = _wanted(order.search)
        with self._redis() as client:
            client.pipeline().sadd(wanted, _OPEN, order.id).expire(wanted, _LIFE).execute()
        self.send(order)

    def send(self, order: Order) -> None:
        """Sending an order again is harmless, since only one worker can claim it."""
        from kombu.exceptions import OperationalError

        try:
            with self._redis():
                self.celery.send_task(TASK, [order.model_dump(mode="json")], queue=queue_of(order.device), argsrepr="")
        except OperationalError as error:
            raise self._unreachable(error) from None

    def withdraw(self, search: str, orders: Collection[str]) -> None:
        if orders:
            with self._redis() as client:
                client.srem(_wanted(search), *orders)

    def replies(self, search: str, seconds: float) -> list[Reply]:
        """All that have come. It waits about this long for the first."""
        key = _replies(search)
        with self._redis() as client:
            if not (first := client.blpop([key], seconds)):
                return []
            others, _ = client.pipeline().lrange(key, 0, -1).delete(key).execute()
        return [Reply.model_validate_json(text) for text in (first[1], *others)]

    def claimants(self, search: str, orders: Sequence[str]) -> list[str | None] | None:
        """The worker that holds each order. None where replies are unread, since those may explain a missing one."""
        with self._redis() as client:
            asked = client.pipeline().smembers(_wanted(search)).llen(_replies(search))
            wanted, unread, workers = asked.mget(list(map(_claim, orders))).execute()
        if not wanted.issuperset(orders):
            raise Unavailable(f"The broker {self} has forgotten this search. It may have been restarted.")
        return None if unread else list(workers)

    # A worker's side.

    def is_open(self, search: str) -> bool:
        with self._redis() as client:
            return bool(client.exists(_wanted(search)))

    def is_wanted(self, order: Order) -> bool:
        with self._redis() as client:
            return bool(client.sismember(_wanted(order.search), order.id))

    def claim(self, order: Order, worker: str) -> bool:
        """A claim is never given up, only left to expire, so that copies of a finished order are refused too."""
        with self._redis() as client:
            return bool(client.set(_claim(order.id), worker, nx=True, ex=_LIFE))

    def renew(self, order: Order, worker: str) -> bool:
        """Whether the order is still this worker's, and still wanted."""
        with self._redis() as client:
            asked = client.pipeline().get(_claim(order.id)).expire(_claim(order.id), _LIFE)
            holder, _, is_wanted = asked.sismember(_wanted(order.search), order.id).execute()
        return bool(holder == worker and is_wanted)

    def reply(self, order: Order, reply: Reply) -> None:
        key = _replies(order.search)
        with self._redis() as client:
            client.pipeline().rpush(key, reply.model_dump_json()).expire(key, _UNREAD_SECONDS).execute()

    def join_line(self, hardware: str, order: Order) -> None:
        with self._redis() as client:
            client.pipeline().lrem(_line(hardware), 0, order.id).rpush(_line(hardware), order.id).execute()

    def is_first(self, hardware: str, order: Order) -> bool:
        """Whether the order has the hardware. One ahead of it whose worker has died is removed."""
        with self._redis() as client:
            line = client.lrange(_line(hardware), 0, -1)
            if order.id not in line:
                raise Unavailable(f"The broker {self} has forgotten this order.")
            if line[0] != order.id and not client.exists(_claim(line[0])):
                client.lrem(_line(hardware), 0, line[0])
        return bool(line[0] == order.id)

    def leave_line(self, hardware: str, order: Order) -> None:
        with self._redis() as client:
            client.lrem(_line(hardware), 0, order.id)

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        try:
            yield self._client
        except redis.AuthenticationError:
            raise PasswordRefused(f"The broker {self} refuses us. Check the password in POLYEVO_BROKER_URL.") from None
        except (redis.RedisError, OSError) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> Unavailable:
        # Redis repeats the arguments of a command that it does not know, such as the one that logs in.
        return Unavailable(f"The broker {self} cannot be used: {str(error).partition(', with args')[0]}")


def _wanted(search: str) -> str:
    return f"polyevo:search:{search}"


def _replies(search: str) -> str:
    return f"polyevo:replies:{search}"


def _claim(order: str) -> str:
    return f"polyevo:claim:{order}"


def _line(hardware: str) -> str:
    return f"polyevo:line:{hardware}"
