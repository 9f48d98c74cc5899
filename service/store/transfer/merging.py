"""Storing a checked export beside what a database has. In bulk, since every running job waits for the write lock."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, Connection, RowMapping, Table, bindparam, delete, insert, select, update

from polyevo._core.errors import ArgumentError
from polyevo.service.store import leases
from polyevo.service.store import models as model_store
from polyevo.service.store import regions as region_store
from polyevo.service.store.bests import is_faster
from polyevo.service.store.database import now
from polyevo.service.store.tables import aliases, bests, devices, jobs, kernels, models, regions, trials, workloads
from polyevo.service.store.transfer.export_format import JOB_HISTORY
from polyevo.service.store.transfer.importing import Row, Rows, place

_BATCH = 1000  # keys in a query, and rows in an insertion
_VERSIONS = "space_version", "compiler_version", "toolchain_version"


@dataclass(frozen=True)
class Merged:
    added: int  # these three count results
    replaced: int
    unchanged: int
    new_jobs: int
    new_trials: int


def merge(connection: Connection, rows: Rows) -> Merged:
    """Add what is new. Merging the same rows again changes nothing."""
    started = now(connection)
    for key, offered in (
        (kernels.c.id, rows.kernels),
        (aliases.c.id, rows.aliases),
        (devices.c.id, rows.devices),
        (workloads.c.key, rows.workloads),
    ):
        present = {row[key.name] for row in _stored(connection, key, offered, key)}
        _insert(connection, key.table, [row for name, row in offered.items() if name not in present])

    known_jobs = {row["id"]: row for row in _stored(connection, jobs.c.id, rows.jobs, *jobs.c)}
    for job_id, job in known_jobs.items():
        if place(job) != place(rows.jobs[job_id]):
            raise ArgumentError(f"the database has a job {job_id} too, for another workload or device")
    new_jobs = _insert(connection, jobs, [row for job_id, row in rows.jobs.items() if job_id not in known_jobs])
    _complete_jobs(connection, rows.jobs, known_jobs)

    # A job may have ended in the export and not in a database that was restored. It records its own trials.
    unended = {job_id for job_id, job in known_jobs.items() if job["finished"] is None}
    found = _stored(connection, trials.c.job_id, known_jobs, *trials.primary_key)
    known_trials = {(row["job_id"], row["number"]) for row in found}
    missing = [row for key, row in rows.trials.items() if key not in known_trials and key[0] not in unended]
    new_trials = _insert(connection, trials, missing)

    _merge_regions(connection, rows.regions)
    _merge_models(connection, rows.models)
    added, replaced = _merge_bests(connection, [row for row in rows.bests if row["job_id"] not in unended], known_jobs)
    leases.extend_all(connection, started)
    return Merged(added, replaced, len(rows.bests) - added - replaced, new_jobs, new_trials)


def _complete_jobs(connection: Connection, offered: Mapping[str, Row], known: Mapping[str, RowMapping]) -> None:
    """Those that an export without the history has brought."""
    changes = [
        {"job": job_id} | news
        for job_id, job in known.items()
        if job["finished"] is not None and JOB_HISTORY.items() <= dict(job).items()
        if (news := {name: offered[job_id][name] for name in JOB_HISTORY}) != JOB_HISTORY
    ]
    if changes:
        connection.execute(update(jobs).where(jobs.c.id == bindparam("job")), changes)


def _merge_bests(connection: Connection, offered: list[Row], known_jobs: Collection[str]) -> tuple[int, int]:
    found = _stored(connection, bests.c.workload_key, {row["workload_key"] for row in offered}, *bests.c)
    stored = {place(row): row for row in found}
    winners: dict[tuple[str, str], Row] = {}
    for row in sorted(offered, key=lambda row: row["updated"]):
        holder = winners.get(place(row)) or stored.get(place(row))
        if holder is None or _displaces(row, holder, row["job_id"] in known_jobs):
            winners[place(row)] = row
    if losers := [{"key": key, "device": device} for key, device in winners.keys() & stored.keys()]:
        is_loser = (bests.c.workload_key == bindparam("key")) & (bests.c.device_id == bindparam("device"))
        connection.execute(delete(bests).where(is_loser), losers)
    return _insert(connection, bests, list(winners.values())) - len(losers), len(losers)


def _merge_regions(connection: Connection, offered: Mapping[tuple[str, ...], Row]) -> None:
    """The later one wins."""
    found = _stored(connection, regions.c.family, {row["family"] for row in offered.values()}, *regions.c)
    stored = {tuple(row[column.name] for column in regions.primary_key): row["updated"] for row in found}
    region_store.replace(connection, [row for key, row in offered.items() if row["updated"] > stored.get(key, -1)])


def _merge_models(connection: Connection, offered: Mapping[str, Row]) -> None:
    """The later one wins."""
    found = _stored(connection, models.c.id, offered, models.c.id, models.c.updated)
    stored = {row["id"]: row["updated"] for row in found}
    model_store.replace(connection, [row for key, row in offered.items() if row["updated"] > stored.get(key, -1)])


def _displaces(offered: Row, holder: Mapping[Any, Any], was_seen: bool) -> bool:
    has_other_versions = any(offered[version] != holder[version] for version in _VERSIONS)
    if offered["updated"] < holder["updated"] and (was_seen or has_other_versions):
        return False  # the holder came from a revalidation, after which the older time says nothing
    is_revalidation = has_other_versions and offered["options"] == holder["options"]
    return bool(is_revalidation or is_faster(offered, holder))


def _stored(
    connection: Connection, key: Column[Any], values: Iterable[str], *columns: Column[Any]
) -> Iterator[RowMapping]:
    wanted = list(values)
    for start in range(0, len(wanted), _BATCH):
        query = select(*columns).where(key.in_(wanted[start : start + _BATCH]))
        yield from connection.execute(query).mappings()


def _insert(connection: Connection, table: Table, rows: list[Row]) -> int:
    for start in range(0, len(rows), _BATCH):
        connection.execute(insert(table), rows[start : start + _BATCH])
    return len(rows)
