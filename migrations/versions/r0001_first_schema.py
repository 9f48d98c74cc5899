"""Kernels, workloads, devices, jobs, trials and best results."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text
from sqlalchemy.types import TypeEngine

revision = "0001"
down_revision = None


def _required(kind: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: type[TypeEngine[Any]], *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def upgrade() -> None:
    op.create_table(
        "kernels",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        *_required(Text, "name", "source", "program"),
        *_required(Double, "created"),
    )
    op.create_table(
        "workloads",
        Column("key", Text, primary_key=True),
        Column("kernel_id", Text, ForeignKey("kernels.id"), nullable=False),
        *_required(JSON, "shapes", "constants", "layouts"),
        *_required(Double, "scale"),
    )
    op.create_index("ix_workloads_scale", "workloads", ["kernel_id", "scale"])
    op.create_table(
        "devices",
        Column("id", Text, primary_key=True),
        *_required(Text, "kind", "model", "isa"),
        *_required(Integer, "threads"),
    )
    op.create_table(
        "jobs",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("workload_key", Text, ForeignKey("workloads.key"), nullable=False),
        Column("device_id", Text, ForeignKey("devices.id"), nullable=False),
        Column("open_key", Text, unique=True),
        *_required(Text, "state", "strategy"),
        *_required(BigInteger, "seed"),
        *_required(JSON, "pin"),
        *_required(Boolean, "cancel_requested", "kept"),
        *_required(Integer, "lost_leases", "trials", "generation"),
        *_required(Double, "created"),
        *_optional(BigInteger, "budget_trials"),
        *_optional(Integer, "space_version", "best_trial"),
        *_optional(Double, "budget_seconds", "lease_expires", "best_seconds", "default_seconds", "started", "finished"),
        *_optional(Text, "lease_token", "compiler_version", "toolchain_version", "phase", "stop", "reason", "error"),
    )
    op.create_index("ix_jobs_state", "jobs", ["state", "number"])
    op.create_index("ix_jobs_workload", "jobs", ["workload_key", "device_id"])
    op.create_table(
        "trials",
        Column("job_id", Text, ForeignKey("jobs.id"), primary_key=True),
        Column("number", Integer, primary_key=True),
        *_required(Integer, "generation"),
        *_required(JSON, "options"),
        *_required(Text, "status", "message", "digest"),
        *_required(Double, "started", "finished"),
        *_optional(Double, "seconds", "predicted_seconds"),
    )
    op.create_table(
        "bests",
        Column("workload_key", Text, ForeignKey("workloads.key"), primary_key=True),
        Column("device_id", Text, ForeignKey("devices.id"), primary_key=True),
        Column("job_id", Text, ForeignKey("jobs.id"), nullable=False),
        *_required(JSON, "options"),
        *_required(Double, "seconds", "updated"),
        *_optional(Double, "default_seconds"),
        *_required(Integer, "space_version"),
        *_required(Text, "compiler_version", "toolchain_version"),
    )
