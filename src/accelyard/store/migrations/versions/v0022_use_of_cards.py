"""When held cards were busy, idle claims, cards' Unix users, and what hosts enforce."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0022"
down_revision = "0021"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.String(255)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
SPANS, IDLE, USERS = "accelyard_busy_spans", "accelyard_idle_claims", "accelyard_card_users"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    conn = op.get_bind()
    existing = {column["name"] for column in sa.inspect(conn).get_columns("accelyard_hosts")}
    for column in (
        Column("open_to", sa.JSON(none_as_null=True)),
        Column("enforcement_failed", sa.Boolean, nullable=False, server_default=sa.false()),
        Column("enforcement_problems", sa.JSON(none_as_null=True)),
    ):
        if column.name not in existing:
            op.add_column("accelyard_hosts", column)
    _create(
        SPANS,
        Column("hold_id", Id, nullable=False),
        Column("started_at", Time, nullable=False),
        Column("ended_at", Time, nullable=False),
        Column("busy_share", sa.Double, nullable=False),
        Column("idle_since", Time),
        sa.UniqueConstraint("hold_id", "started_at", name=f"uq_{SPANS}_hold_id"),
        sa.ForeignKeyConstraint(
            ["hold_id"], ["accelyard_holds.id"], name=f"fk_{SPANS}_hold_id", ondelete="CASCADE"
        ),
    )
    _create(
        IDLE,
        Column("claim_uuid", sa.String(36), nullable=False),
        Column("since", Time, nullable=False),
        Column("ends_at", Time),
        sa.UniqueConstraint("claim_uuid", name=f"uq_{IDLE}_claim_uuid"),
    )
    _create(
        USERS,
        Column("device_id", Id, nullable=False),
        Column("handle_id", Id),
        Column("user_name", Name, nullable=False),
        Column("pid", sa.Integer, nullable=False),
        Column("program", Name, nullable=False),
        Column("is_system", sa.Boolean, nullable=False),
        Column("unclaimed_since", Time),
        Column("told", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.ForeignKeyConstraint(
            ["device_id"],
            ["accelyard_devices.id"],
            name=f"fk_{USERS}_device_id",
            ondelete="CASCADE",
        ),
    )
    for table, name in ((SPANS, "ended_at"), (USERS, "device_id")):
        index = f"ix_{table}_{name}"
        if index not in {present["name"] for present in sa.inspect(conn).get_indexes(table)}:
            op.create_index(index, table, [name])


def _create(table: str, *items: Any) -> None:
    op.create_table(
        table,
        Column("id", Id),
        *items,
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
