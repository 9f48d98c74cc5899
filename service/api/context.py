"""What the routes share: the server's parts, paging, and the names of devices."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, HTTPException, Query, Request
from pydantic import BeforeValidator
from sqlalchemy import Connection

from polyevo._core.records import Device
from polyevo.service.documents import Page, Problem
from polyevo.service.inspector import Inspected, Inspector
from polyevo.service.store import catalog
from polyevo.service.store.database import Database
from polyevo.service.submission import Submission
from polyevo.service.worker import served_devices

PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000

# An empty parameter counts as absent: that is how some clients send None.
After = Annotated[
    int | None,
    Query(ge=-1, lt=2**31, description="The `next` of the page before."),
    BeforeValidator(lambda text: None if text == "" else text),
]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE), BeforeValidator(lambda text: PAGE_SIZE if text == "" else text)]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Lane:
    """A queue for an inspector. Those who wait in it hold none of the threads that answer other requests."""

    inspector: Inspector = field(default_factory=Inspector)
    limiter: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(1))

    async def inspect(self, submission: Submission, device: Device) -> Inspected | Problem:
        return await to_thread.run_sync(self.inspector.inspect, submission, device, limiter=self.limiter)


@dataclass(frozen=True)
class Service:
    database: Database
    host: Device
    checks: Lane = field(default_factory=Lane)
    compilations: Lane = field(default_factory=Lane)  # apart, so that "compile_only" holds up no other submission

    def find_device(self, connection: Connection, name: str | None) -> Device | None:
        """The device with this id, or the only one of this kind. With no name, the server's own."""
        if not name or name == self.host.id:
            return self.host
        known = catalog.list_devices(connection)
        of_kind = [device for device in known if device.kind == name]
        if len(of_kind) > 1:
            raise HTTPException(422, f"device {name!r} is ambiguous; give one of the ids {_ids(of_kind)}")
        with_id = [device for device in (*known, *served_devices(self.host)) if device.id == name]
        return next(iter(of_kind + with_id), None)


def unknown_device(connection: Connection, name: str | None) -> str:
    return f"this server knows no device {name!r}; it has {_ids(catalog.list_devices(connection))}"


def page(numbered: Sequence[tuple[int, Item]], limit: int) -> Page[Item]:
    """A page from up to `limit + 1` items with their cursors. The last only shows that there are more."""
    following = str(numbered[limit - 1][0]) if len(numbered) > limit else None
    return Page(items=[item for _, item in numbered[:limit]], next=following)


def _ids(devices: Sequence[Device]) -> str:
    return ", ".join(device.id for device in devices)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
