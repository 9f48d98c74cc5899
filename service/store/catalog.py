"""Kernels with their aliases and their workloads, and devices."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, insert, select

from polyevo._core.records import Device, Workload
from polyevo.service.documents import Alias
from polyevo.service.results import storable
from polyevo.service.store.database import now
from polyevo.service.store.lookup import scale
from polyevo.service.store.tables import aliases, devices, jobs, kernels, workloads

MOST_ALIASES = 32  # of one kernel, besides those that jobs came with


@dataclass(frozen=True)
class StoredKernel:
    number: int
    id: str
    name: str
    source: str
    program: str
    created: float


def add_workload(connection: Connection, workload: Workload, name: str, source: str) -> None:
    """Add the workload and its kernel, where they are new. A kernel keeps the first name and text that it came with."""
    kernel = {"name": name, "source": source, "program": workload.program, "created": now(connection)}
    _add(connection, kernels, "id", workload.kernel_id, kernel)
    _add(connection, workloads, "key", workload.key, workload_row(workload))


def add_alias(connection: Connection, kernel_id: str, name: str, source: str) -> str | None:
    """Keep the text that a known kernel has come with, and give its id. None where it is the kernel's own."""
    if connection.scalar(select(kernels.c.source).where(kernels.c.id == kernel_id)) == storable(source):
        return None
    alias = alias_of(source)
    connection.execute(delete(aliases).where(aliases.c.id == alias))
    row = {"id": alias, "kernel_id": kernel_id, "name": name, "source": source, "submitted": now(connection)}
    connection.execute(insert(aliases).values(row))
    own = select(aliases.c.id).where(aliases.c.kernel_id == kernel_id).order_by(aliases.c.submitted.desc())
    if older := connection.scalars(own.offset(MOST_ALIASES)).all():
        in_use = select(jobs.c.alias).join(workloads).where(workloads.c.kernel_id == kernel_id)
        spare = set(older).difference(connection.scalars(in_use.distinct()))
        connection.execute(delete(aliases).where(aliases.c.id.in_(spare)))
    return alias


def alias_of(source: str) -> str:
    return hashlib.sha256(storable(source).encode()).hexdigest()[:24]


def list_aliases(connection: Connection, kernel_id: str) -> list[Alias]:
    """The latest first."""
    query = select(aliases.c.id, aliases.c.name, aliases.c.submitted).where(aliases.c.kernel_id == kernel_id)
    rows = connection.execute(query.order_by(aliases.c.submitted.desc()).limit(MOST_ALIASES))
    return [Alias.model_validate(row) for row in rows]


def mentions(word: str) -> ColumnElement[bool]:
    """For a query of the kernels: whether the word is in one's id, its source or that of an alias."""
    in_alias = exists().where(aliases.c.kernel_id == kernels.c.id, aliases.c.source.icontains(word, autoescape=True))
    return kernels.c.id.icontains(word, autoescape=True) | kernels.c.source.icontains(word, autoescape=True) | in_alias


def workload_row(workload: Workload) -> dict[str, Any]:
    sizes = {field: value for field, value in workload.to_json().items() if field != "program"}
    return {"key": workload.key, "kernel_id": workload.kernel_id, "scale": scale(workload), **sizes}


def add_device(connection: Connection, device: Device) -> None:
    _add(connection, devices, "id", device.id, device.to_json())


def find_kernel(connection: Connection, kernel_id: str, alias: str | None = None) -> StoredKernel | None:
    """With the name and the source of the alias, if it has that one."""
    if (row := connection.execute(select(kernels).where(kernels.c.id == kernel_id)).first()) is None:
        return None
    other = connection.execute(select(aliases).filter_by(id=alias, kernel_id=kernel_id)).first() if alias else None
    return replace(StoredKernel(*row), name=other.name, source=other.source) if other else StoredKernel(*row)


def list_kernels(connection: Connection, after: int | None, limit: int) -> list[StoredKernel]:
    """Newest first, from the one after the number `after`."""
    query = select(kernels).order_by(kernels.c.number.desc()).limit(limit)
    if after is not None:
        query = query.where(kernels.c.number < after)
    return [StoredKernel(*row) for row in connection.execute(query)]


def list_devices(connection: Connection) -> list[Device]:
    return [Device.from_json(row._asdict()) for row in connection.execute(select(devices).order_by(devices.c.id))]


def _add(connection: Connection, table: Table, column: str, key: str, values: dict[str, Any]) -> None:
    if connection.scalar(select(table.c[column]).where(table.c[column] == key)) is None:
        connection.execute(insert(table).values({column: key, **values}))
