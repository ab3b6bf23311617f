"""The dashboard's sessions, samples for trends, and an index of the holds that have not ended."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0005"
down_revision = "0004"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    _create(
        "sessions",
        *_required(secret_hash=sa.String(64), sealed=sa.Text, label=sa.Text),
        *_required(is_link=sa.Boolean, expires_at=Time),
        sa.UniqueConstraint("secret_hash", name="uq_accelyard_sessions_secret_hash"),
    )
    _create(
        "fleet_samples",
        *_required(at=sa.BigInteger),
        *(Column(name, sa.Double) for name in ("allocation", "utilization", "memory")),
        sa.UniqueConstraint("at", name="uq_accelyard_fleet_samples_at"),
    )
    _create(
        "host_samples",
        *_required(host_id=Id, at=sa.BigInteger, kept_until=sa.BigInteger, cards=sa.JSON),
        Column("allocation", sa.Double),
        sa.UniqueConstraint("host_id", "at", name="uq_accelyard_host_samples_host_id"),
    )
    for name, columns in (("host_samples", ["kept_until"]), ("holds", ["ended_at", "host_name"])):
        table, index = f"accelyard_{name}", f"ix_accelyard_{name}_{columns[0]}"
        if index not in {one["name"] for one in sa.inspect(op.get_bind()).get_indexes(table)}:
            op.create_index(index, table, columns)


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _create(name: str, *items: Any) -> None:
    op.create_table(
        f"accelyard_{name}",
        Column("id", Id),
        sa.PrimaryKeyConstraint("id", name=f"pk_accelyard_{name}"),
        *items,
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
