"""Devices that hosts share: what each host reports of them, and which hosts reach them."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column

revision = "0017"
down_revision = "0016"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TABLE = "accelyard_shared_reports"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    columns = sa.inspect(op.get_bind()).get_columns("accelyard_devices")
    if "reached_from" not in {column["name"] for column in columns}:
        op.add_column("accelyard_devices", Column("reached_from", sa.JSON(none_as_null=True)))
    op.create_table(
        TABLE,
        Column("id", Id),
        Column("host_id", Id, nullable=False),
        Column("address", sa.String(255), nullable=False),
        Column("driver", sa.String(255), nullable=False),
        Column("device", sa.JSON, nullable=False),
        Column("digest", sa.String(64), nullable=False),
        Column("slots_digest", sa.String(64), nullable=False),
        Column("unhealthy", sa.Boolean, nullable=False),
        Column("problem", sa.Text),
        Column("reached_from", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name=f"pk_{TABLE}"),
        sa.UniqueConstraint("host_id", "address", name=f"uq_{TABLE}_host_id"),
        sa.ForeignKeyConstraint(["host_id"], ["accelyard_hosts.id"], name=f"fk_{TABLE}_host_id"),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
