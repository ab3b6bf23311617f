"""The list of users, and the host on whose word a token was made."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0019"
down_revision = "0018"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.String(255)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
TABLE = "accelyard_users"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    columns = sa.inspect(op.get_bind()).get_columns("accelyard_tokens")
    if "host_name" not in {column["name"] for column in columns}:
        op.add_column("accelyard_tokens", Column("host_name", Name))
    op.create_table(
        TABLE,
        Column("id", Id),
        Column("name", Name, nullable=False),
        Column("project_id", Name, nullable=False),
        Column("role", sa.String(32), nullable=False),
        Column("full_name", Name),
        Column("email", Name),
        Column("created_at", Time, nullable=False),
        Column("removed_at", Time),
        sa.PrimaryKeyConstraint("id", name=f"pk_{TABLE}"),
        sa.UniqueConstraint("name", name=f"uq_{TABLE}_name"),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
