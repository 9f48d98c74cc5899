"""The schema as the code uses it. A change needs a revision in `migrations/versions`, and a new `lookup.REVISION`.

Every type works on SQLite and PostgreSQL. Instants are seconds since the epoch, by the database's clock.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    false,
)

from polyevo.service.results import storable


class _Text(TypeDecorator[str]):
    """Text that both databases take, whatever a compiler printed."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return None if value is None else storable(value)


def _list(name: str) -> Column[Any]:
    """JSON that is empty in most rows."""
    return Column(name, JSON, nullable=False, server_default="[]")


# SQLite's batch migrations can only alter constraints that have names.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

kernels = Table(
    "kernels",
    metadata,
    Column("number", Integer, primary_key=True),  # the order of arrival, for paging
    Column("id", _Text, nullable=False, unique=True),
    Column("name", _Text, nullable=False),
    Column("source", _Text, nullable=False),  # as first submitted, so that a later release can key it anew
    Column("program", _Text, nullable=False),  # canonical
    Column("created", Double, nullable=False),
)

# The other texts under which a kernel has been submitted.
aliases = Table(
    "aliases",
    metadata,
    Column("id", _Text, primary_key=True),  # a digest of the source
    Column("kernel_id", _Text, ForeignKey("kernels.id"), nullable=False),
    Column("name", _Text, nullable=False),
    Column("source", _Text, nullable=False),
    Column("submitted", Double, nullable=False),  # last
    Index("ix_aliases_kernel", "kernel_id"),
)

workloads = Table(
    "workloads",
    metadata,
    Column("key", _Text, primary_key=True),
    Column("kernel_id", _Text, ForeignKey("kernels.id"), nullable=False),
    Column("shapes", JSON, nullable=False),
    Column("constants", JSON, nullable=False),
    Column("layouts", JSON, nullable=False),
    Column("scale", Double, nullable=False),  # orders a kernel's workloads by size
    _list("ranges"),
    _list("least_numbers"),
    Index("ix_workloads_scale", "kernel_id", "scale"),
)

devices = Table(
    "devices",
    metadata,
    Column("id", _Text, primary_key=True),
    Column("kind", _Text, nullable=False),
    Column("model", _Text, nullable=False),
    Column("isa", _Text, nullable=False),
    Column("threads", Integer, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True),  # the order of arrival, for the queue and for paging
    Column("id", _Text, nullable=False, unique=True),
    # What was asked for.
    Column("workload_key", _Text, ForeignKey("workloads.key"), nullable=False),
    Column("device_id", _Text, ForeignKey("devices.id"), nullable=False),
    Column("budget_seconds", Double),
    Column("budget_trials", BigInteger),
    Column("seed", BigInteger, nullable=False),
    Column("strategy", _Text, nullable=False),
    Column("pin", JSON, nullable=False),
    _list("weights"),
    Column("open_key", _Text, unique=True),  # a digest of the above, for as long as equal requests may join the job
    Column("alias", _Text),  # null where it came with its kernel's own text
    # Who drives it.
    Column("state", _Text, nullable=False),
    Column("cancel_requested", Boolean, nullable=False),
    Column("lease_token", _Text),
    Column("lease_expires", Double),
    Column("lost_leases", Integer, nullable=False),  # since the last trial
    Column("space_version", Integer),
    Column("compiler_version", _Text),
    Column("toolchain_version", _Text),
    # How it stands.
    Column("phase", _Text),
    Column("trials", Integer, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("best_trial", Integer),
    Column("best_seconds", Double),
    Column("default_seconds", Double),
    Column("spent_seconds", Double),  # null where an earlier release ran it
    Column("counted", Double),  # up to when; null while its clock stands still
    _list("blocked"),
    # How it ended.
    Column("stop", _Text),
    Column("reason", _Text),
    Column("kept", Boolean, nullable=False),
    Column("error", _Text),
    _list("configurations"),
    _list("best_timings"),
    _list("default_timings"),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("finished", Double),
    Index("ix_jobs_state", "state", "number"),
    Index("ix_jobs_finished", "finished"),
    Index("ix_jobs_workload", "workload_key", "device_id"),
)

trials = Table(
    "trials",
    metadata,
    Column("job_id", _Text, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("generation", Integer, nullable=False),
    Column("options", JSON, nullable=False),
    Column("status", _Text, nullable=False),
    Column("seconds", Double),
    Column("message", _Text, nullable=False),
    Column("predicted_seconds", Double),
    Column("started", Double, nullable=False),
    Column("finished", Double, nullable=False),
    Column("digest", _Text, nullable=False),
    Column("worker", _Text, nullable=False, server_default=""),
    _list("timings"),
    Column("serves", Boolean, nullable=False, server_default=false()),  # as one of its job's configurations
)

bests = Table(
    "bests",
    metadata,
    Column("workload_key", _Text, ForeignKey("workloads.key"), primary_key=True),
    Column("device_id", _Text, ForeignKey("devices.id"), primary_key=True),
    Column("options", JSON, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("default_seconds", Double),
    Column("space_version", Integer, nullable=False),
    Column("compiler_version", _Text, nullable=False),
    Column("toolchain_version", _Text, nullable=False),
    Column("job_id", _Text, ForeignKey("jobs.id"), nullable=False),  # where it came from
    Column("updated", Double, nullable=False),
    _list("configurations"),  # `options` are the first one's
    # Copied from the workload and the device, so that one index finds the nearest results among any number of others.
    Column("kernel_id", _Text, nullable=False),
    Column("isa", _Text, nullable=False),
    Column("scale", Double, nullable=False),
    Column("sizes", _Text, nullable=False, server_default=""),  # empty where they are too long for an index
    # Of a range: which of its sizes are fixed, and at what. So an index finds the ranges that may cover a call.
    Column("fixed_places", _Text, nullable=False, server_default=""),
    Column("fixed_values", _Text, nullable=False, server_default=""),
    Index("ix_bests_ranges", "kernel_id", "device_id", "fixed_places", "fixed_values"),
    Index("ix_bests_nearest", "kernel_id", "isa", "scale", "device_id", "workload_key", "sizes"),
    Index("ix_bests_job", "job_id"),
)

workers = Table(
    "workers",
    metadata,
    Column("number", Integer, primary_key=True),  # the order of arrival, for paging
    Column("id", _Text, nullable=False, unique=True),
    Column("device_id", _Text, ForeignKey("devices.id"), nullable=False),
    Column("host", _Text, nullable=False),
    Column("hardware", _Text, nullable=False),
    Column("cores", Integer, nullable=False),
    Column("compiler_version", _Text, nullable=False),
    Column("toolchain_version", _Text, nullable=False),
    Column("job_id", _Text),
    Column("started", Double, nullable=False),
    Column("seen", Double, nullable=False),
    Column("stopped", Boolean, nullable=False),
)

# One row: when a server last wrote down what it had heard of the workers.
roll_call = Table(
    "roll_call",
    metadata,
    Column("taken", Double, primary_key=True),
    Column("obstacle", _Text),  # why it could hear nothing
)

peaks = Table(
    "peaks",
    metadata,
    Column("device_id", _Text, ForeignKey("devices.id"), primary_key=True),
    Column("operations_per_second", Double, nullable=False),
    Column("bandwidths", JSON, nullable=False),  # pairs of a footprint in bytes and the bytes per second at it
    Column("measured", Double, nullable=False),
)

regions = Table(
    "regions",
    metadata,
    Column("device_id", _Text, primary_key=True),
    Column("library", _Text, primary_key=True),
    Column("family", _Text, primary_key=True),
    Column("region", _Text, primary_key=True),
    Column("content", JSON, nullable=False),
    Column("updated", Double, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("id", _Text, primary_key=True),
    Column("name", _Text, nullable=False),
    Column("device_id", _Text, nullable=False),
    Column("library", _Text, nullable=False),
    Column("kernels", JSON, nullable=False),
    Column("updated", Double, nullable=False),
)

# What lookups asked for and did not find. The device may be one that never tuned here.
misses = Table(
    "misses",
    metadata,
    Column("workload_key", _Text, primary_key=True),
    Column("device_id", _Text, primary_key=True),
    Column("kernel_id", _Text, ForeignKey("kernels.id"), nullable=False),
    Column("workload", JSON, nullable=False),  # without its program
    Column("request", JSON, nullable=False),  # the fields of a submission for it
    Column("lookups", BigInteger, nullable=False),
    Column("asked", Double, nullable=False),  # last
)
