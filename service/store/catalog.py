"""Kernels, their workloads, and devices: rows that are added once and never change."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Table, insert, select

from polyevo._core.records import Device, Workload
from polyevo.service.store.database import now
from polyevo.service.store.lookup import scale
from polyevo.service.store.tables import devices, kernels, workloads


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


def workload_row(workload: Workload) -> dict[str, Any]:
    sizes = {field: value for field, value in workload.to_json().items() if field != "program"}
    return {"key": workload.key, "kernel_id": workload.kernel_id, "scale": scale(workload), **sizes}


def add_device(connection: Connection, device: Device) -> None:
    _add(connection, devices, "id", device.id, device.to_json())


def find_kernel(connection: Connection, kernel_id: str) -> StoredKernel | None:
    row = connection.execute(select(kernels).where(kernels.c.id == kernel_id)).first()
    return StoredKernel(*row) if row else None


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
