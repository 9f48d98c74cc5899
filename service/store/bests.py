"""Changing the best results. `lookup` reads them."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, delete, insert, text

from polyevo._core.records import Device, Workload
from polyevo.service.results import Versions, storable
from polyevo.service.store import lookup
from polyevo.service.store.database import now
from polyevo.service.store.lookup import Query, StoredResult
from polyevo.service.store.tables import bests

_text = lru_cache(maxsize=64)(text)


def query_of(connection: Connection) -> Query:
    def query(statement: str, parameters: Mapping[str, object]) -> list[dict[str, Any]]:
        # As plain dictionaries, which are read several times faster than SQLAlchemy's own.
        result = connection.execute(_text(statement), _storable(parameters))
        names = list(result.keys())
        return [dict(zip(names, row, strict=False)) for row in result.all()]

    return query


def _storable(parameters: Mapping[str, object]) -> dict[str, object]:
    return {name: storable(value) if isinstance(value, str) else value for name, value in parameters.items()}


def find(connection: Connection, workload: Workload, device: Device) -> StoredResult | None:
    return lookup.exact(query_of(connection), workload, device)


def offer(connection: Connection, result: StoredResult, defended: StoredResult | None) -> bool:
    """Store a verified result, unless a better one is there. Returns whether it was stored.

    `defended` is the stored result that was timed again beside this one. Its old time says nothing any more, so it is
    replaced. Any other yields only to a faster one.
    """
    stored = find(connection, result.workload, result.device)
    if stored and stored != defended and not is_faster(row_of(result, 0), row_of(stored, 0)):
        return False
    connection.execute(delete(bests).filter_by(workload_key=result.workload.key, device_id=result.device.id))
    connection.execute(insert(bests).values(row_of(result, now(connection))))
    return True


def is_faster(row: Mapping[Any, Any], other: Mapping[Any, Any]) -> bool:
    """Two searches may have weighted a range differently, so its results are compared by their gains."""
    if row["configurations"] and row["default_seconds"] and other["default_seconds"]:
        return bool(row["seconds"] / row["default_seconds"] < other["seconds"] / other["default_seconds"])
    return bool(row["seconds"] < other["seconds"])


def row_of(result: StoredResult, updated: float) -> dict[str, Any]:
    return {
        "workload_key": result.workload.key,
        "device_id": result.device.id,
        "options": dict(result.values),
        "seconds": result.seconds,
        "default_seconds": result.default_seconds,
        "job_id": result.job_id,
        "updated": updated,
        "configurations": [each.to_json() for each in result.configurations],
        "kernel_id": result.workload.kernel_id,
        "isa": result.device.isa,
        "scale": lookup.scale(result.workload),
        **lookup.index_columns(result.workload),
        **version_columns(result.versions),
    }


def version_columns(versions: Versions) -> dict[str, Any]:
    return {
        "space_version": versions.space,
        "compiler_version": versions.compiler,
        "toolchain_version": versions.toolchain,
    }
