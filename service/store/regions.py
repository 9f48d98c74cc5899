"""What `tune_model` has learnt of models' regions. Only its readers know what the contents mean."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, delete, insert, select

from polyevo.service.results import Regions
from polyevo.service.store.database import now
from polyevo.service.store.tables import regions

_KEY = [column.name for column in regions.primary_key]


def share(connection: Connection, device_id: str, library: str, shared: Regions) -> None:
    common = {"device_id": device_id, "library": library, "updated": now(connection)}
    rows = [
        common | {"family": family, "region": region, "content": content}
        for family, members in shared.items()
        for region, content in members.items()
    ]
    replace(connection, rows)


def replace(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        same = delete(regions).where(*(regions.c[name] == bindparam(f"its_{name}") for name in _KEY))
        connection.execute(same, [{f"its_{name}": row[name] for name in _KEY} for row in rows])
        connection.execute(insert(regions), rows)


def of_families(connection: Connection, device_id: str, library: str, families: Sequence[str]) -> Regions:
    query = select(regions).filter_by(device_id=device_id, library=library).where(regions.c.family.in_(families))
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in connection.execute(query):
        found[row.family][row.region] = row.content
    return dict(found)
