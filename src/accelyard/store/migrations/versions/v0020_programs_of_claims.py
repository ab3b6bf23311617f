"""The processes that claims are made for, and the machine that each agent runs on."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0020"
down_revision = "0019"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    for table, column, indexed in (
        ("accelyard_hosts", Column("runs_on", sa.String(36)), True),
        ("accelyard_claims", Column("program", sa.JSON(none_as_null=True)), False),
        ("accelyard_claims", Column("watcher_id", Id), True),
        ("accelyard_claims", Column("tell_watcher_at", Time), True),
        ("accelyard_claims", Column("heard_uptime", sa.Double), False),
    ):
        inspector = sa.inspect(op.get_bind())
        if column.name not in {existing["name"] for existing in inspector.get_columns(table)}:
            op.add_column(table, column)
        index = f"ix_{table}_{column.name}"
        if indexed and index not in {existing["name"] for existing in inspector.get_indexes(table)}:
            op.create_index(index, table, [column.name])
