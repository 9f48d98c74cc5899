"""Writes this release's samples into `formats/`: `python -m tests.service.seed`. Those of earlier releases stay."""

import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from polyevo._core.records import Workload
from polyevo.dsl.load import load_programs
from polyevo.service.store import catalog, jobs, leases, models, regions
from polyevo.service.store.database import Database
from polyevo.service.store.lookup import REVISION
from polyevo.service.store.transfer import export_format, exporting
from polyevo.tuner.trials import Budget, Task, Tuning, Weighted
from tests.service.samples import (
    DEVICE,
    GPU,
    PROGRAM,
    RENAMED,
    VERSIONS,
    start,
    store_range,
    store_result,
    submit,
    task,
    trial,
)

FOLDER = Path(__file__).with_name("formats")
REGIONS = {"a" * 32: {"b" * 32: {"wins": [[1, 64]]}}}
_KERNEL = {"operators": ["mm"], "shapes": [[16, 8], [24, 8]], "pytorch_seconds": 2.0, "seconds": 1.0}
MODEL = {"id": "c" * 32, "name": "Net", "device": DEVICE.id, "library": "torch 2"} | {
    "kernels": [
        _KERNEL | {"kernel_id": "k1-0", "name": "fused_gelu", "count": 1},
        _KERNEL | {"kernel_id": PROGRAM.kernel_id, "name": "tmm", "count": 3},
    ]
}
STRIDED = "def every(float(R, C) X, int step) -> (Y) {\n    Y(r, c) = X(step * r, c)  # größer, 大\n}"
STRIDED_WORKLOAD = Workload(load_programs(STRIDED)["every"].canonical, ((8, 6),), (2,), ((1, 0),))


def seed(database):
    """Four results, and a job in each state."""
    store_result(database, task(), 0.75, **{"s0.rows": 2})
    store_result(database, task(), 0.5, **{"s0.rows": 4, "s0.vector": "i1", "s0.pack1": True})
    store_result(database, task(M=64), 0.25, **{"s0.rows": 8})
    store_result(database, task(GPU), 0.125, **{"s0.rows": 1})
    trials = trial(0, 1.0), replace(trial(1, None), message="signal 11"), trial(2, 0.3, **{"s0.unroll": 2})
    strided = Task(STRIDED_WORKLOAD, DEVICE, Budget(2.5), -(2**63), "random", {"s0.unroll": 2})
    failing = start(database, task(M=3), trial(0, 1.0))
    cancelled = submit(database, task(M=4)).job_id
    with database.write() as connection:
        lease = leases.claim(
            connection, jobs.submit(connection, strided, "every", STRIDED, VERSIONS, False).job_id, VERSIONS
        )
        for each in trials:
            leases.record(connection, lease, each)
        leases.finish(connection, lease, Tuning(trials[2], trials[0], trials, "seconds", "Spent."), None)
        leases.fail(connection, failing, "The compiler is missing.")
        jobs.cancel(connection, cancelled)
    start(database, task(M=5), trial(0, 1.0), trial(1, 0.9))
    submit(database, task(M=6))


def seed_ranges(database):
    store_range(database, replace(task(M=(1, 700), K=320), weights=(Weighted((1,), 8.0),)), seconds=0.625)
    with database.write() as connection:
        regions.share(connection, DEVICE.id, "torch 2", REGIONS)


def seed_requests(database):
    with database.write() as connection:
        catalog.add_alias(connection, PROGRAM.kernel_id, "product", RENAMED)
        models.keep(connection, models.ModelOffer(**MODEL))


def _main():
    with tempfile.TemporaryDirectory() as folder, Database.open(f"sqlite:///{folder}/seed.db") as database:
        seed(database)
        seed_ranges(database)
        seed_requests(database)
        with closing(sqlite3.connect(f"{folder}/seed.db")) as connection:
            _write_new(FOLDER / f"database-{REVISION}.sql", "\n".join(connection.iterdump()) + "\n")
        with database.read() as connection:
            text = exporting.export(connection, history=True).to_text()
        _write_new(FOLDER / f"export-{export_format.VERSION}.json", text)


def _write_new(file, text):
    if not file.exists():
        file.write_text(text, encoding="utf-8")
        print(file)


if __name__ == "__main__":
    _main()
