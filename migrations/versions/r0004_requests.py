"""Kernels' other names, missed shapes, tuned models, a job's clock, the roll call, and sizes in the nearest index."""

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
    _index_sizes()


def _index_sizes() -> None:
    op.drop_index("ix_bests_nearest", "bests")
    op.add_column("bests", Column("sizes", Text, nullable=False, server_default=""))
    sizes = " || ';' || ".join(f"CAST({name} AS TEXT)" for name in ("shapes", "constants", "layouts", "least_numbers"))
    op.execute(f"""
        UPDATE bests SET sizes = COALESCE(
            (SELECT {sizes} FROM workloads WHERE key = bests.workload_key AND length({sizes}) <= 1500), ''
        )
    """)
    op.create_index("ix_bests_nearest", "bests", ["kernel_id", "isa", "scale", "device_id", "workload_key", "sizes"])
