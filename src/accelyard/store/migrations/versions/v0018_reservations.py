"""Reservations, and the cards that are promised to them."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0018"
down_revision = "0017"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
RESERVATIONS = "accelyard_reservations"
CARDS = "accelyard_reserved_cards"


def upgrade() -> None:
    _create(
        RESERVATIONS,
        Column("uuid", sa.String(36), nullable=False),
        Column("state", sa.String(32), nullable=False),
        Column("project_id", sa.String(255), nullable=False),
        Column("user_id", sa.String(255), nullable=False),
        Column("need", sa.JSON, nullable=False),
        Column("note", sa.Text),
        Column("starts_at", Time, nullable=False),
        Column("ends_at", Time, nullable=False),
        Column("created_at", Time, nullable=False),
        Column("ended_at", Time),
        Column("generation", sa.BigInteger, nullable=False),
        Column("missing", sa.Integer, nullable=False),
        Column("problem", sa.Text),
        Column("unused_since", Time),
        Column("unused_uptime", sa.Double),
        Column("warned", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.UniqueConstraint("uuid", name=f"uq_{RESERVATIONS}_uuid"),
        indexed=["state"],
    )
    _create(
        CARDS,
        Column("reservation_id", Id),
        Column("device_uuid", sa.String(36), nullable=False),
        Column("host_id", Id, nullable=False),
        sa.ForeignKeyConstraint(
            ["reservation_id"], [f"{RESERVATIONS}.id"], name=f"fk_{CARDS}_reservation_id"
        ),
        indexed=["reservation_id", "device_uuid"],
    )


def _create(table: str, *items: sa.schema.SchemaItem, indexed: list[str]) -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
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
    present = {index["name"] for index in sa.inspect(op.get_bind()).get_indexes(table)}
    for column in indexed:
        if (index := f"ix_{table}_{column}") not in present:
            op.create_index(index, table, [column])
