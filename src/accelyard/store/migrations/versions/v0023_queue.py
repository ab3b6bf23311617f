"""The queue's waiters, and their places in its last plan."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0023"
down_revision = "0022"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
WAITERS = "accelyard_waiters"
PLACES = "accelyard_queue_places"


def upgrade() -> None:
    _create(
        WAITERS,
        Column("claim_id", Id, nullable=False),
        Column("heard_uptime", sa.Double),
        Column("polls", sa.BigInteger, nullable=False),
        Column("told", sa.Boolean, nullable=False, server_default=sa.false()),
        Column("first_since", Time),
        Column("tried_at", Time),
        Column("sources", sa.JSON(none_as_null=True)),
        Column("passed_id", Id),
        Column("leave_by", Time),
        sa.UniqueConstraint("claim_id", name=f"uq_{WAITERS}_claim_id"),
        sa.ForeignKeyConstraint(
            ["claim_id"], ["accelyard_claims.id"], name=f"fk_{WAITERS}_claim_id", ondelete="CASCADE"
        ),
    )
    _create(
        PLACES,
        Column("part", sa.Integer, nullable=False),
        Column("places", sa.Text().with_variant(mysql.LONGTEXT(), "mysql"), nullable=False),
        sa.UniqueConstraint("part", name=f"uq_{PLACES}_part"),
    )


def _create(table: str, *items: sa.schema.SchemaItem) -> None:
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
