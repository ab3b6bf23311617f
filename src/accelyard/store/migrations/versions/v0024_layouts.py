"""The layouts of cards, and the work that changes them."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0024"
down_revision = "0023"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
TABLE = "accelyard_layouts"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    conn = op.get_bind()
    for table, new in (
        ("accelyard_deployables", Column("reshaping", sa.Text)),
        ("accelyard_work", Column("reshape", sa.JSON)),
    ):
        if new.name not in {column["name"] for column in sa.inspect(conn).get_columns(table)}:
            op.add_column(table, new)
    op.create_table(
        TABLE,
        Column("id", Id),
        Column("host_id", Id, nullable=False),
        Column("address", sa.String(255), nullable=False),
        Column("driver", sa.String(255), nullable=False),
        Column("card", sa.JSON, nullable=False),
        _flag("is_readable"),
        Column("device_uuid", sa.String(36)),
        Column("wanted", sa.JSON),
        Column("applied", sa.JSON),
        _flag("when_idle"),
        _flag("on_demand"),
        _flag("is_pending"),
        Column("work_uuid", sa.String(36)),
        Column("note", sa.Text),
        Column("failure", sa.Text),
        Column("failed_at", Time),
        Column("failures", sa.Integer, nullable=False, server_default="0"),
        Column("fence", sa.Text),
        sa.PrimaryKeyConstraint("id", name=f"pk_{TABLE}"),
        sa.UniqueConstraint("host_id", "address", name=f"uq_{TABLE}_host_id"),
        sa.ForeignKeyConstraint(
            ["host_id"], ["accelyard_hosts.id"], name=f"fk_{TABLE}_host_id", ondelete="CASCADE"
        ),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    present = {index["name"] for index in sa.inspect(conn).get_indexes(TABLE)}
    for name in ("device_uuid", "is_pending"):
        if (index := f"ix_{TABLE}_{name}") not in present:
            op.create_index(index, TABLE, [name])


def _flag(name: str) -> Column[bool]:
    return Column(name, sa.Boolean, nullable=False, server_default=sa.false())
