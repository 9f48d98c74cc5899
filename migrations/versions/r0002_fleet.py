"""Workers, devices' peaks, who measured a trial, and an index of the best results by architecture and size."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "workers",
        Column("number", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("device_id", Text, ForeignKey("devices.id"), nullable=False),
        Column("host", Text, nullable=False),
        Column("hardware", Text, nullable=False),
        Column("cores", Integer, nullable=False),
        Column("compiler_version", Text, nullable=False),
        Column("toolchain_version", Text, nullable=False),
        Column("job_id", Text),
        Column("started", Double, nullable=False),
        Column("seen", Double, nullable=False),
        Column("stopped", Boolean, nullable=False),
    )
    op.create_table(
        "peaks",
        Column("device_id", Text, ForeignKey("devices.id"), primary_key=True),
        Column("operations_per_second", Double, nullable=False),
        Column("bandwidths", JSON, nullable=False),
        Column("measured", Double, nullable=False),
    )
    op.add_column("trials", Column("worker", Text, nullable=False, server_default=""))
    _index_bests()


def _index_bests() -> None:
    op.add_column("bests", Column("kernel_id", Text))
    op.add_column("bests", Column("isa", Text))
    op.add_column("bests", Column("scale", Double))
    op.execute("""
        UPDATE bests SET kernel_id = (SELECT kernel_id FROM workloads WHERE key = bests.workload_key),
                         scale = (SELECT scale FROM workloads WHERE key = bests.workload_key),
                         isa = (SELECT isa FROM devices WHERE id = bests.device_id)
    """)
    with op.batch_alter_table("bests") as bests:
        for name in "kernel_id", "isa", "scale":
            bests.alter_column(name, nullable=False)
    op.create_index("ix_bests_nearest", "bests", ["kernel_id", "isa", "scale"])
    op.create_index("ix_bests_job", "bests", ["job_id"])
