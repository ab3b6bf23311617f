"""What lending on demand says of each cluster."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"

CLUSTERS = "accelyard_clusters"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find it done.
    existing = {column["name"] for column in sa.inspect(op.get_bind()).get_columns(CLUSTERS)}
    if "on_demand" not in existing:
        op.add_column(CLUSTERS, sa.Column("on_demand", sa.JSON(none_as_null=True)))
