"""Deployables that are partitions of a card."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find it done.
    existing = sa.inspect(op.get_bind()).get_columns("accelyard_deployables")
    if "part" not in {column["name"] for column in existing}:
        op.add_column("accelyard_deployables", sa.Column("part", sa.JSON(none_as_null=True)))
