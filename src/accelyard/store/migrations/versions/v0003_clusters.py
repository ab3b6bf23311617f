"""Kubernetes clusters: their nodes as hosts, their cards as devices, their pods as holders."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0003"
down_revision = "0002"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Uuid = sa.String(36)
Name = sa.String(255)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")

_COLUMNS: dict[str, dict[str, Any]] = {
    "hosts": {"cluster_id": Id, "node": sa.JSON},
    "devices": {
        **dict.fromkeys(("card", "identity", "signals"), sa.JSON),
        **{"id_key": Name, "place_key": Name, "twin_uuid": Uuid, "in_cluster": sa.Text},
    },
    "holds": {
        **{"node_id": Id, "cluster": Name, "namespace": Name},
        **{"share": sa.JSON, "fraction": sa.Double, "within_uuid": Uuid},
    },
}
_INDEXED = ("cluster_id", "id_key", "place_key", "twin_uuid", "node_id")


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    found = sa.inspect(op.get_bind())
    for name, columns in _COLUMNS.items():
        table = f"accelyard_{name}"
        present = {one["name"] for one in (*found.get_columns(table), *found.get_indexes(table))}
        for column, kind in columns.items():
            if column not in present:
                op.add_column(table, Column(column, kind))
            if column in _INDEXED and f"ix_{table}_{column}" not in present:
                op.create_index(f"ix_{table}_{column}", table, [column])
    _create(
        "accelyard_clusters",
        Column("name", Name, nullable=False),
        Column("followed_at", Time, nullable=False),
        Column("heard_at", Time),
        Column("stale_reason", sa.Text),
        Column("problems", sa.JSON, nullable=False),
        Column("telemetry_at", Time),
        Column("telemetry_problems", sa.JSON, nullable=False),
        sa.UniqueConstraint("name", name="uq_accelyard_clusters_name"),
    )
    _create(
        "accelyard_pools",
        Column("uuid", Uuid, nullable=False),
        Column("host_id", Id, nullable=False),
        Column("resource", Name, nullable=False),
        Column("pool", sa.JSON, nullable=False),
        Column("presence", sa.String(32), nullable=False),
        Column("presence_reason", sa.Text),
        Column("readings", sa.JSON),
        Column("created_at", Time, nullable=False),
        Column("updated_at", Time),
        sa.ForeignKeyConstraint(["host_id"], ["accelyard_hosts.id"], "fk_accelyard_pools_host_id"),
        sa.UniqueConstraint("uuid", name="uq_accelyard_pools_uuid"),
        sa.UniqueConstraint("host_id", "resource", name="uq_accelyard_pools_host_id"),
    )


def _create(table: str, *items: Any) -> None:
    op.create_table(
        table,
        Column("id", Id),
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        *items,
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
