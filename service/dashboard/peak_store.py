"""The measured peaks of devices, in the database."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, exists, insert, select

from polyevo._core.records import Device
from polyevo.service.dashboard.peaks import Peaks
from polyevo.service.store import catalog
from polyevo.service.store.database import now
from polyevo.service.store.tables import bests, devices, peaks


def wanted(connection: Connection, device_ids: Sequence[str]) -> Device | None:
    """One of these devices that has a result to put on a roofline, but no roofs yet."""
    has_result = exists().where(bests.c.device_id == devices.c.id)
    has_peaks = exists().where(peaks.c.device_id == devices.c.id)
    row = connection.execute(select(devices).where(devices.c.id.in_(device_ids), has_result, ~has_peaks)).first()
    return Device.from_json(row._asdict()) if row else None


def record(connection: Connection, device: Device, measured: Peaks) -> None:
    catalog.add_device(connection, device)
    connection.execute(delete(peaks).where(peaks.c.device_id == device.id))
    connection.execute(insert(peaks).values(device_id=device.id, measured=now(connection), **measured.to_json()))


def by_device(connection: Connection) -> dict[str, Peaks]:
    return {row.device_id: Peaks.from_json(row._asdict()) for row in connection.execute(select(peaks))}
