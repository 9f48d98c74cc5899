"""What the routes share: the server's parts, paging, and the names of devices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, move_on_after, to_thread
from fastapi import Depends, HTTPException, Query, Request
from pydantic import BeforeValidator
from sqlalchemy import Connection

from polyevo._core.deadlines import scaled
from polyevo._core.errors import ArgumentError
from polyevo._core.records import Device
from polyevo.runtime.targets import find_target
from polyevo.service.api import problems
from polyevo.service.api.joining import Joining
from polyevo.service.api.lull import Lull
from polyevo.service.api.tally import MissTally
from polyevo.service.documents import Page, Problem, VariantDocument
from polyevo.service.intake.inspector import AboutVariant, Inspected, Inspector
from polyevo.service.intake.submission import Submission
from polyevo.service.presence import served_devices
from polyevo.service.results import StoreError
from polyevo.service.store import catalog, workers
from polyevo.service.store.database import Database

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_CHECKS = 128  # submissions that are being checked, or wait for it
MAX_COMPILATIONS = 16
PROMPT_SECONDS = scaled(5)  # within which lookups and /healthz are answered
_WRITERS = 4
_PROMPT_READERS = 2  # more threads would only take turns at the interpreter's lock

# An empty parameter counts as absent: that is how some clients send None.
After = Annotated[
    int | None,
    Query(ge=-1, lt=2**31, description="The `next` of the page before."),
    BeforeValidator(lambda text: None if text == "" else text),
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE), BeforeValidator(lambda text: PAGE_SIZE if text == "" else text)]
Item = TypeVar("Item")


@dataclass
class Lane:
    """A queue for an inspector. Those who wait in it hold none of the threads that answer other requests."""

    room: int
    inspector: Inspector = field(default_factory=Inspector)
    limiter: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))
    taken: int = 0

    async def inspect(self, submission: Submission, device: Device) -> Inspected | Problem:
        return await self._run(self.inspector.inspect, submission, device)

    async def variant(self, subject: AboutVariant, device: Device) -> VariantDocument | Problem:
        answer: VariantDocument | Problem = await self._run(self.inspector.ask, subject, device)
        return answer

    async def _run(self, ask: Callable[..., Item], *question: object) -> Item:
        if self.taken >= self.room:
            raise problems.too_many(f"{self.room} submissions of this mode are waiting already; try again shortly")
        self.taken += 1
        try:
            return await to_thread.run_sync(ask, *question, limiter=self.limiter)
        finally:
            self.taken -= 1


@dataclass(frozen=True)
class Service:
    database: Database
    host: Device
    misses: MissTally
    has_fleet: bool = False  # in which case the host measures nothing
    lull: Lull = field(default_factory=Lull)
    joining: Joining = field(default_factory=Joining)
    checks: Lane = field(default_factory=lambda: Lane(MAX_CHECKS))
    # Apart, so that "compile_only" and questions about variants hold up no other submission.
    compilations: Lane = field(default_factory=lambda: Lane(MAX_COMPILATIONS))
    # Requests that wait for the database's one writer, as during an import, leave threads and connections to lookups.
    writers: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(_WRITERS))
    readers: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(_PROMPT_READERS))

    async def read_promptly(self, read: Callable[[Connection], Item]) -> Item:
        """For lookups, and for the health that vouches for them. They wait behind no other kind of request."""

        def run() -> Item:
            with self.database.read() as connection:
                return read(connection)

        await self.lull.wait()
        with move_on_after(PROMPT_SECONDS):
            return await to_thread.run_sync(run, abandon_on_cancel=True, limiter=self.readers)
        raise StoreError(f"The database {self.database} has not answered a lookup within {PROMPT_SECONDS:g} s.")

    def find_device(self, connection: Connection, name: str | None) -> Device | None:
        """The device with this id, or the only one of this kind.

        With no name, the server's own; but where that has no worker in a fleet and another processor has, that one.
        """
        if name == self.host.id or not (name or self.has_fleet):
            return self.host
        # Jobs and imports make devices known too, and must not draw the default away from the workers.
        known = (not name and workers.registered(connection, self.host.kind)) or catalog.list_devices(connection)
        if not name and self.host in known:
            return self.host
        kind = name or self.host.kind
        of_kind = [device for device in known if device.kind == kind]
        if len(of_kind) > 1:
            raise HTTPException(422, f"device {kind!r} is ambiguous; give one of the ids {_ids(of_kind)}")
        if of_kind or kind == self.host.kind:
            return of_kind[0] if of_kind else self.host
        return _with_id(known, name) or _with_id(
            workers.served(connection) if self.has_fleet else served_devices(self.host), name
        )


def architecture(name: str | None) -> Device | None:
    """A typical GPU, for a name such as "cuda:sm_90". Nothing can be tuned on it."""
    try:
        return find_target(name).device if name and name.startswith("cuda:") else None
    except ArgumentError:
        raise HTTPException(422, f"device {name!r} names no known architecture, as 'cuda:sm_90' does") from None


def unknown_device(connection: Connection, name: str | None) -> str:
    return f"this server knows no device {name!r}; it has {_ids(catalog.list_devices(connection)) or 'none yet'}"


def page(numbered: Sequence[tuple[int, Item]], limit: int) -> Page[Item]:
    """A page from up to `limit + 1` items with their cursors. The last only shows that there are more."""
    following = str(numbered[limit - 1][0]) if len(numbered) > limit else None
    return Page(items=[item for _, item in numbered[:limit]], next=following)


def _with_id(devices: Sequence[Device], name: str | None) -> Device | None:
    return next((device for device in devices if device.id == name), None)


def _ids(devices: Sequence[Device]) -> str:
    return ", ".join(device.id for device in devices)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
