"""Programs, devices and finished jobs for the service's tests."""

import time
from dataclasses import replace

from sqlalchemy import select

from polyevo._core.records import Configuration, Device, TunedRange
from polyevo.dsl.load import load_programs
from polyevo.dsl.workloads import workload_of
from polyevo.service.results import Versions
from polyevo.service.store import bests, jobs, leases, tables
from polyevo.tuner.trials import Budget, Task, Timing, Trial, Tuning

SOURCE = """\
def tmm(float(M, K) A, float(N, K) B) -> (C) {
    C(m, n) +=! A(m, k) * B(n, k)
}
"""
RENAMED = "def product(float(P,R) Left, float(Q,R) Right) -> (Out) { Out(p,q) +=! Left(p,r)*Right(q,r) }  # the same"
GENERIC = """\
def doubled(float(N) X) -> (Y) { Y(i) = 2 * X(i) }
def total<T>(T(..., N) X) -> (Y) { Y(...) +=! X(..., n) }
"""
SIZES = {"M": 16, "N": 24, "K": 8}
SHAPES = "16x8,24x8"
PROGRAM = load_programs(SOURCE)["tmm"]
DEVICE = Device("cpu", "Some CPU", "avx2", 4)
GPU = Device("cuda", "Some GPU", "sm_90", 132)
VERSIONS = Versions(1, "0.1.0", "cc 1.0")


def workload(layouts=(), **sizes):
    return workload_of(PROGRAM, SIZES | sizes, layouts=layouts)


def task(device=DEVICE, trials=4, seed=0, pin=None, layouts=(), **sizes):
    return Task(workload(layouts, **sizes), device, Budget(None, trials), seed, pin=pin or {})


def trial(number, seconds, **options):
    status = "crashed" if seconds is None else "ok"
    return Trial(number, number // 2, options or {"tile": number}, status, seconds, started=1.0, finished=2.0)


def submit(database, task, versions=VERSIONS, retune=False, program=PROGRAM):
    with database.write() as connection:
        source = SOURCE if program is PROGRAM else program.source
        return jobs.submit(connection, task, program.name, source, versions, retune)


def start(database, task, *trials, versions=VERSIONS, program=PROGRAM):
    """The lease of a new job that has recorded these trials."""
    job_id = submit(database, task, versions, retune=True, program=program).job_id
    with database.write() as connection:
        lease = leases.claim(connection, job_id, versions)
        for each in trials:
            leases.record(connection, lease, each)
    return lease


def store_result(database, task, seconds=0.5, versions=VERSIONS, program=PROGRAM, **options):
    """Go through a job whose second trial wins, and replaces what was stored. Returns the job's id."""
    trials = trial(0, 1.0), trial(1, seconds, **options)
    lease = start(database, task, *trials, versions=versions, program=program)
    with database.write() as connection:
        defended = bests.find(connection, task.workload, task.device)
        leases.finish(connection, lease, Tuning(trials[1], trials[0], trials, reason="Spent."), defended)
    return lease.job_id


def store_range(database, task, versions=VERSIONS, seconds=0.5, program=PROGRAM, options=lambda number: {}):
    """Of one open size. Its third trial serves the least value, and its second all the others."""
    ((_, least, greatest),) = task.workload.open_sizes
    trials = [
        replace(
            trial(number, each, **options(number)), timings=(Timing((least,), each / 2), Timing((greatest,), each * 2))
        )
        for number, each in enumerate([1.0, seconds, 0.75, 0.9])
    ]
    boxes = {1: (least + 1, greatest), 2: (least, least)}
    served = tuple(Configuration(trials[number].options, ((ends,),), number) for number, ends in boxes.items())
    lease = start(database, task, *trials, versions=versions, program=program)
    with database.write() as connection:
        tuning = Tuning(trials[1], trials[0], trials, reason="Spent.", tuned_range=TunedRange(task.workload, served))
        leases.finish(connection, lease, tuning, bests.find(connection, task.workload, task.device))
    return lease.job_id


def job_of(database, job_id):
    with database.read() as connection:
        return jobs.get(connection, job_id)


def result_of(database, task):
    with database.read() as connection:
        return bests.find(connection, task.workload, task.device)


def contents(database):
    """Each table's rows, in the order of their keys."""
    with database.read() as connection:
        return {
            table.name: [dict(row) for row in connection.execute(select(table).order_by(*table.primary_key)).mappings()]
            for table in tables.metadata.sorted_tables
        }


def problem(response, status):
    """The detail of an answer, which must be a problem document with this status."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    document = response.json()
    assert document["status"] == status
    assert document["title"]
    return document["detail"]


def eventually(condition, seconds=120):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value
