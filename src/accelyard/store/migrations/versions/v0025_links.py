"""Hosts' topologies, and each card's links."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    for table, name in (("accelyard_hosts", "topology"), ("accelyard_devices", "links")):
        # MariaDB commits each statement by itself, so a rerun after a crash may find it done.
        if name not in {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}:
            op.add_column(table, sa.Column(name, sa.JSON(none_as_null=True)))
