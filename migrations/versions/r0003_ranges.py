"""Ranges of sizes, with their configurations and their times at each sample; and models' choices of regions."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, Text, false

revision = "0003"
down_revision = "0002"

_LISTS = {
    "workloads": ("ranges", "least_numbers"),
    "jobs": ("weights", "configurations", "best_timings", "default_timings"),
    "trials": ("timings",),
    "bests": ("configurations",),
}


def upgrade() -> None:
    for table, names in _LISTS.items():
        for name in names:
            op.add_column(table, Column(name, JSON, nullable=False, server_default="[]"))
    op.add_column("trials", Column("serves", Boolean, nullable=False, server_default=false()))
    for name in "fixed_places", "fixed_values":
        op.add_column("bests", Column(name, Text, nullable=False, server_default=""))
    op.create_index("ix_bests_ranges", "bests", ["kernel_id", "device_id", "fixed_places", "fixed_values"])
    op.create_table(
        "regions",
        Column("device_id", Text, primary_key=True),
        Column("library", Text, primary_key=True),
        Column("family", Text, primary_key=True),
        Column("region", Text, primary_key=True),
        Column("content", JSON, nullable=False),
        Column("updated", Double, nullable=False),
    )
