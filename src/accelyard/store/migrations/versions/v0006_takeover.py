"""The record of an import from Cyborg, and the marks on what came from there."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0006"
down_revision = "0005"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    conn = op.get_bind()
    added: dict[str, Column[Any]] = {
        "accelyard_hosts": Column("stock_name", sa.String(255)),
        "accelyard_deployables": _flag("from_cyborg"),
        "accelyard_holds": _flag("imported"),
    }
    for table, column in added.items():
        if column.name not in {one["name"] for one in sa.inspect(conn).get_columns(table)}:
            op.add_column(table, column)
    index = "ix_accelyard_hosts_stock_name"
    if index not in {one["name"] for one in sa.inspect(conn).get_indexes("accelyard_hosts")}:
        op.create_index(index, "accelyard_hosts", ["stock_name"])
    op.create_table(
        "accelyard_imports",
        Column("id", Id),
        sa.PrimaryKeyConstraint("id", name="pk_accelyard_imports"),
        Column("source", sa.Text, nullable=False),
        Column("source_url", sa.Text),
        Column("fingerprint", sa.String(64), nullable=False),
        Column("imported_at", Time, nullable=False),
        Column("served_at", Time),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )


def _flag(name: str) -> Column[Any]:
    return Column(name, sa.Boolean, nullable=False, server_default=sa.false())
