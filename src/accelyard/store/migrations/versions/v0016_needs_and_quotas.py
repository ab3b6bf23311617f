"""What a claim asked for, and quotas."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0016"
down_revision = "0015"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Name = sa.String(255)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
TABLE = "accelyard_quotas"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    inspector = sa.inspect(op.get_bind())
    existing = {column["name"] for column in inspector.get_columns("accelyard_claims")}
    for column in (
        Column("need", sa.JSON(none_as_null=True)),
        Column("asked_host", Name),
        Column("asked_selector", sa.Text),
        Column("duration_s", sa.BigInteger),
        Column("started_at", Time),
    ):
        if column.name not in existing:
            op.add_column("accelyard_claims", column)
    op.create_table(
        TABLE,
        Column("id", Id),
        Column("project_id", Name, nullable=False),
        Column("user_id", Name, nullable=False),
        Column("model_key", sa.String(80), nullable=False),
        Column("model", Name),
        Column("cards", sa.Double),
        Column("cards_per_user", sa.Double),
        Column("longest_s", sa.BigInteger),
        Column("generation", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("id", name=f"pk_{TABLE}"),
        sa.UniqueConstraint("project_id", "user_id", "model_key", name=f"uq_{TABLE}_project_id"),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
