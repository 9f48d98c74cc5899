"""The workloads of known kernels that lookups asked for and did not find. Only the most wanted are kept."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, exists, insert, select

from polyevo._core.errors import ArgumentError, ProgramError
from polyevo._core.records import Workload
from polyevo.dsl.load import load_programs
from polyevo.dsl.program import Program
from polyevo.dsl.workloads import sizes_of, workload_of
from polyevo.service.documents import Miss
from polyevo.service.store import catalog, jobs, lookup
from polyevo.service.store.bests import query_of
from polyevo.service.store.database import Database, now
from polyevo.service.store.tables import bests, kernels, misses

MOST_OF_A_KERNEL = 50
MOST_MISSES = 1000
_REMEMBERED_SECONDS = 30 * 86_400

_MOST_WANTED = misses.c.lookups.desc(), misses.c.asked.desc(), misses.c.workload_key
_IS_TUNED = exists().where(bests.c.workload_key == misses.c.workload_key, bests.c.device_id == misses.c.device_id)
_DELETE = delete(misses).where(misses.c.workload_key == bindparam("key"), misses.c.device_id == bindparam("device"))


@dataclass(frozen=True)
class Wish:
    """A workload as a lookup spelt it, which need not fit its program."""

    workload: Workload
    device_id: str


def record(database: Database, counts: Mapping[Wish, int], pause: Callable[[], None] = lambda: None) -> None:
    """Add these numbers of lookups. Each kernel has its own `pause` and transaction, so that no job waits long."""
    by_kernel: dict[str, list[Wish]] = defaultdict(list)
    for wish in sorted(counts, key=counts.__getitem__, reverse=True):
        by_kernel[wish.workload.kernel_id].append(wish)
    for kernel_id, wishes in by_kernel.items():
        pause()
        with database.read() as connection:
            kernel = catalog.find_kernel(connection, kernel_id)
        if kernel and (rows := list(_rows(kernel, {wish: counts[wish] for wish in wishes[:MOST_OF_A_KERNEL]}))):
            with database.write() as connection:
                if catalog.find_kernel(connection, kernel_id):  # it may have been pruned meanwhile
                    _add(connection, kernel, rows)


def most_wanted(connection: Connection, kernel_id: str | None, limit: int) -> list[Miss]:
    """Of one kernel, or of all. Those that have been tuned since are left out."""
    query = select(misses, kernels.c.name, kernels.c.program).join(kernels).where(~_IS_TUNED).order_by(*_MOST_WANTED)
    rows = connection.execute(query.where(kernels.c.id == kernel_id) if kernel_id else query).all()
    found = []
    for row, _ in zip(_uncovered(connection, rows), range(limit), strict=False):
        own = {"device": row.device_id, "job_id": jobs.open_job(connection, row.workload_key, row.device_id)}
        found.append(Miss.model_validate(row._asdict() | row.workload | own))
    return found


def _rows(kernel: catalog.StoredKernel, counts: Mapping[Wish, int]) -> Iterator[dict[str, Any]]:
    """Without the workloads that the program cannot have."""
    if (program := _program(kernel.source)) is None:
        return
    for wish, count in counts.items():
        with suppress(ArgumentError, ProgramError):
            values = sizes_of(program, wish.workload)
            workload = workload_of(program, values, layouts=wish.workload.layouts)
            sizes = {name: values.pop(name) for name in program.size_names}
            yield {
                "workload_key": workload.key,
                "device_id": wish.device_id,
                "kernel_id": kernel.id,
                "workload": {name: value for name, value in workload.to_json().items() if name != "program"},
                "request": {"sizes": sizes, "constants": values, "layouts": workload.layouts, "device": wish.device_id},
                "lookups": count,
            }


@lru_cache(maxsize=256)
def _program(source: str) -> Program | None:
    with suppress(ProgramError):
        return next(iter(load_programs(source).values()))
    return None


def _add(connection: Connection, kernel: catalog.StoredKernel, rows: Sequence[dict[str, Any]]) -> None:
    time, is_own = now(connection), misses.c.kernel_id == kernel.id
    connection.execute(delete(misses).where((misses.c.asked < time - _REMEMBERED_SECONDS) | (is_own & _IS_TUNED)))
    stored = connection.execute(select(misses, kernels.c.program).join(kernels).where(is_own)).all()
    merged = {
        (row.workload_key, row.device_id): {column.name: getattr(row, column.name) for column in misses.c}
        for row in _uncovered(connection, stored)
    }
    for row in rows:
        earlier = merged.get(key := (row["workload_key"], row["device_id"]), {"lookups": 0})
        merged[key] = row | {"lookups": earlier["lookups"] + row["lookups"], "asked": time}
    kept = sorted(merged.values(), key=lambda row: (row["lookups"], row["asked"]), reverse=True)[:MOST_OF_A_KERNEL]
    connection.execute(delete(misses).where(is_own))
    connection.execute(insert(misses), kept)
    surplus = select(misses.c.workload_key.label("key"), misses.c.device_id.label("device")).order_by(*_MOST_WANTED)
    if keys := connection.execute(surplus.offset(MOST_MISSES)).mappings().all():
        connection.execute(_DELETE, list(map(dict, keys)))


def _uncovered(connection: Connection, rows: Sequence[Row[Any]]) -> Iterator[Row[Any]]:
    """Those that no tuned range holds."""
    ranges: dict[tuple[str, str], list[lookup.StoredResult]] = {}
    for row in rows:
        if (place := (row.kernel_id, row.device_id)) not in ranges:
            ranges[place] = lookup.ranges_of(query_of(connection), row.kernel_id, row.program, row.device_id)
        workload = Workload.from_json(row.workload | {"program": row.program})
        if not any(each.workload.covers(workload) for each in ranges[place]):
            yield row
