"""Kernels' other names, the shapes that lookups missed, tuned models, a job's clock, and the servers' last word."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "aliases",
        Column("id", Text, primary_key=True),
        Column("kernel_id", Text, ForeignKey("kernels.id"), nullable=False),
        Column("name", Text, nullable=False),
        Column("source", Text, nullable=False),
        Column("submitted", Double, nullable=False),
    )
    op.create_index("ix_aliases_kernel", "aliases", ["kernel_id"])
    op.create_table(
        "misses",
        Column("workload_key", Text, primary_key=True),
        Column("device_id", Text, primary_key=True),
        Column("kernel_id", Text, ForeignKey("kernels.id"), nullable=False),
        Column("workload", JSON, nullable=False),
        Column("request", JSON, nullable=False),
        Column("lookups", BigInteger, nullable=False),
        Column("asked", Double, nullable=False),
    )
    op.create_table(
        "models",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("device_id", Text, nullable=False),
        Column("library", Text, nullable=False),
        Column("kernels", JSON, nullable=False),
        Column("updated", Double, nullable=False),
    )
    op.create_table(
        "roll_call",
        Column("taken", Double, primary_key=True),
        Column("obstacle", Text),
    )
    op.add_column("jobs", Column("alias", Text))
    op.add_column("jobs", Column("spent_seconds", Double))
    op.add_column("jobs", Column("counted", Double))
    op.add_column("jobs", Column("blocked", JSON, nullable=False, server_default="[]"))
    op.create_index("ix_jobs_finished", "jobs", ["finished"])
