"""The workers that have been heard from lately. Servers write this table, so a fleet's workers need no database."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, Row, bindparam, delete, insert, select, update

from polyevo._core.records import Device
from polyevo.service.documents import DeviceId, Document, Instant, JobId
from polyevo.service.presence import SILENCE_SECONDS, Presence, served_devices
from polyevo.service.store import catalog
from polyevo.service.store.database import now
from polyevo.service.store.tables import devices, roll_call, workers

WorkerState = Literal["idle", "busy", "stopped", "lost", "unknown"]

_REMEMBERED_SECONDS = 86_400


class Worker(Document):
    id: str = Field(examples=["rack7-3fa2c1-cpu"])
    """As in the `worker` of its trials. New at each start."""
    device: DeviceId
    host: str = Field(examples=["rack7"])
    hardware: str = Field(examples=["8d3c61f0-52b7-4a0e-9c1d-6f2e7b94a5c3"])
    """Names the physical device. Workers that share one take turns."""
    state: WorkerState
    """It is "lost" where it fell silent without a farewell, and "unknown" where no worker can be heard."""
    reason: str | None = Field(None, examples=[None])
    """Why its state is "unknown"."""
    alive: bool
    job_id: JobId | None
    """What it is busy with."""
    compiler_version: str = Field(examples=["0.1.0"])
    toolchain_version: str = Field(examples=["gcc (Debian 12.2.0-14) 12.2.0"])
    started: Instant
    seen: Instant


@dataclass(frozen=True)
class RollCall:
    """Silences are measured up to the last one. No heartbeat is kept while a long write, such as an import, lasts."""

    taken: float
    obstacle: str | None = None  # why no worker could be heard


def last_roll_call(connection: Connection) -> RollCall:
    row = connection.execute(select(roll_call)).first()
    return RollCall(*row) if row else RollCall(now(connection))


def report(connection: Connection, silences: Mapping[Presence, float], obstacle: str | None = None) -> None:
    """Keep each worker's last heartbeat, given with its age, and forget those that went long ago."""
    time = now(connection)
    connection.execute(delete(roll_call))
    connection.execute(insert(roll_call).values(taken=time, obstacle=obstacle))
    connection.execute(delete(workers).where(workers.c.seen < time - _REMEMBERED_SECONDS))
    known = set(connection.scalars(select(workers.c.id)))
    changes = []
    for presence, silence in silences.items():
        standing = {"job_id": presence.job_id, "stopped": presence.stopped, "seen": time - silence}
        if presence.id in known:
            changes.append({"worker": presence.id, **standing})
            continue
        catalog.add_device(connection, presence.device)
        fixed = {name: value for name, value in vars(presence).items() if name != "device"}
        row = fixed | standing | {"device_id": presence.device.id, "started": time - silence}
        connection.execute(insert(workers).values(row))
    if changes:
        connection.execute(update(workers).where(workers.c.id == bindparam("worker")), changes)


def list_workers(
    connection: Connection, after: int | None = None, limit: int | None = None
) -> list[tuple[int, Worker]]:
    """Numbered workers, newest first, from the one after the number `after`."""
    query = select(workers).order_by(workers.c.number.desc()).limit(limit)
    if after is not None:
        query = query.where(workers.c.number < after)
    last = last_roll_call(connection)
    return [(row.number, _document(row, last)) for row in connection.execute(query)]


def served(connection: Connection) -> list[Device]:
    """All that these workers serve, or did before they went."""
    each = (served_devices(_device(row), row.cores) for row in _kinds(connection, alive=False))
    return list(dict.fromkeys(device for found in each for device in found))


def registered(connection: Connection, kind: str) -> list[Device]:
    """The devices of this kind that living workers have; where none lives, those that the others had."""
    for alive in True, False:
        if found := {_device(row) for row in _kinds(connection, alive) if row.kind == kind}:
            return sorted(found, key=lambda device: device.id)
    return []


def toolchain_of(connection: Connection, device: Device) -> str | None:
    """What most kinds of living workers for the device compile with; where none lives, what the others did."""
    rows = _serving(connection, device, alive=True) or _serving(connection, device, alive=False)
    counts = Counter(sorted(row.toolchain_version for row in rows))
    return max(counts, key=counts.__getitem__, default=None)


def waiting_for(connection: Connection, device: Device) -> str:
    """What holds up a queued job."""
    if obstacle := last_roll_call(connection).obstacle:
        return f"the broker. {obstacle}"
    releases, ours = {row.compiler_version for row in _serving(connection, device, alive=True)}, version("polyevo")
    if ours in releases:
        return f"a free worker for the device {device.id}"
    if releases:
        return f"a worker for the device {device.id} that runs polyevo {ours}, not {' or '.join(sorted(releases))}"
    return f"a worker for the device {device.id}: none is connected"


def _serving(connection: Connection, device: Device, alive: bool) -> list[Row[Any]]:
    return [row for row in _kinds(connection, alive) if device in served_devices(_device(row), row.cores)]


def _kinds(connection: Connection, alive: bool) -> list[Row[Any]]:
    """One row for all the workers that are alike."""
    worker = workers.c
    query = select(devices, worker.cores, worker.compiler_version, worker.toolchain_version).join_from(workers, devices)
    if alive:
        query = query.where(~worker.stopped, worker.seen > last_roll_call(connection).taken - SILENCE_SECONDS)
    return list(connection.execute(query.distinct()))


def _device(row: Row[Any]) -> Device:
    return Device.from_json(row._asdict())


def _document(row: Row[Any], last: RollCall) -> Worker:
    alive = not row.stopped and row.seen > last.taken - SILENCE_SECONDS
    silent = "stopped" if row.stopped else "unknown" if last.obstacle else "lost"
    state = ("busy" if row.job_id else "idle") if alive else silent
    derived = {"device": row.device_id, "alive": alive, "state": state, "job_id": row.job_id if alive else None}
    return Worker.model_validate(row._asdict() | derived | {"reason": last.obstacle if state == "unknown" else None})
