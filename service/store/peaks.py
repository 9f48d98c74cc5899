"""The measured peaks of devices, in the database.

Other work on a machine can only make it look slower. So a device is measured again now and then, and its best counts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from sqlalchemy import Connection, delete, exists, insert, or_, select

from polyevo._core.records import Device
from polyevo.service.store import catalog
from polyevo.service.store.database import now
from polyevo.service.store.tables import bests, devices, peaks

LASTING_SECONDS = 86_400


@dataclass(frozen=True)
class Peaks:
    operations_per_second: float  # in float32, where a multiply-add counts as two
    bandwidths: tuple[tuple[int, float], ...]  # bytes read again and again, ascending, with the bytes per second

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["operations_per_second"], tuple((size, rate) for size, rate in data["bandwidths"]))


def wanted(connection: Connection, device_ids: Sequence[str]) -> Device | None:
    """One of these devices that has a result to put on a roofline, and no roofs, or only much older ones."""
    has_result = exists().where(
        bests.c.device_id == devices.c.id,
        or_(peaks.c.measured.is_(None), bests.c.updated > peaks.c.measured + LASTING_SECONDS),
    )
    query = select(devices).outerjoin(peaks).where(devices.c.id.in_(device_ids), has_result)
    row = connection.execute(query).first()
    return Device.from_json(row._asdict()) if row else None


def record(connection: Connection, device: Device, measured: Peaks) -> None:
    earlier = by_device(connection).get(device.id, measured)
    rates = dict(earlier.bandwidths)
    best = Peaks(
        max(measured.operations_per_second, earlier.operations_per_second),
        tuple((size, max(rate, rates.get(size, 0))) for size, rate in measured.bandwidths),
    )
    catalog.add_device(connection, device)
    forget(connection, device.id)
    connection.execute(insert(peaks).values(device_id=device.id, measured=now(connection), **best.to_json()))


def forget(connection: Connection, device_id: str) -> None:
    connection.execute(delete(peaks).where(peaks.c.device_id == device_id))


def by_device(connection: Connection) -> dict[str, Peaks]:
    return {row.device_id: Peaks.from_json(row._asdict()) for row in connection.execute(select(peaks))}
