"""The running replicas, and the oldest schema whose release may still run.

This is the last migration that needs every server stopped. Later ones are made of `steps`.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0028"
down_revision = "0027"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
REPLICAS = "accelyard_replicas"
COMPATIBILITY = "accelyard_compatibility"


def upgrade() -> None:
    _create(
        REPLICAS,
        Column("uuid", sa.String(36), nullable=False),
        Column("host_name", sa.String(255), nullable=False),
        Column("pid", sa.Integer, nullable=False),
        Column("version", sa.String(255), nullable=False),
        Column("revision", sa.String(32), nullable=False),
        Column("started_at", Time, nullable=False),
        Column("seen_at", Time, nullable=False),
        sa.UniqueConstraint("uuid", name=f"uq_{REPLICAS}_uuid"),
    )
    table = _create(
        COMPATIBILITY,
        Column("oldest_revision", sa.String(32), nullable=False),
        Column("generation", sa.BigInteger, nullable=False),
    )
    if not op.get_bind().scalar(sa.select(table.c.id)):
        op.bulk_insert(table, [{"oldest_revision": revision, "generation": 0}])


def _create(table: str, *items: sa.schema.SchemaItem) -> sa.Table:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    return op.create_table(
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
