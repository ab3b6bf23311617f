"""What drivers read of a card, the state of its handles, device work and uploaded images."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, Table
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Uuid = sa.String(36)
Name = sa.String(255)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    conn = op.get_bind()
    for name, columns in _new_columns().items():
        table = f"accelyard_{name}"
        present = {column["name"] for column in sa.inspect(conn).get_columns(table)}
        for column in columns:
            if column.name not in present:
                op.add_column(table, column)
    for new in _new_tables().sorted_tables:
        new.create(conn, checkfirst=True)
        for index in new.indexes:
            index.create(conn, checkfirst=True)
    indexes = {index["name"] for index in sa.inspect(conn).get_indexes("accelyard_arqs")}
    if "ix_accelyard_arqs_state" not in indexes:
        op.create_index("ix_accelyard_arqs_state", "accelyard_arqs", ["state"])


def _flag(name: str) -> Column[Any]:
    return Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _columns(required: bool = False, /, **kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=not required) for name, kind in kinds.items()]


def _new_columns() -> dict[str, list[Column[Any]]]:
    return {
        "devices": [
            *_columns(numa_node=sa.Integer, iommu_group=sa.Integer, kernel_driver=Name),
            *_columns(model_name=Name, memory_mib=sa.BigInteger, card_uuid=Name),
            *_columns(healthy=sa.Boolean, health_reason=sa.Text, parent_address=Name),
            *_columns(partitions=sa.JSON, warnings=sa.JSON, readings=sa.JSON, readings_at=Time),
        ],
        "deployables": [
            *map(_flag, ("whole", "programmable")),
            *_columns(function_id=Name, bitstream_id=Uuid, fence=sa.Text, cleaning=Name),
        ],
        "handles": [_flag("dirty"), *_columns(error=sa.Text, guest=sa.Text, stranger=sa.Text)],
        "arqs": _columns(failure=sa.Text),
    }


def _new_tables() -> sa.MetaData:
    metadata = sa.MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )

    def table(name: str, *items: Any) -> Table:
        return Table(
            f"accelyard_{name}",
            metadata,
            Column("id", Id, primary_key=True),
            *items,
            sqlite_autoincrement=True,
            mysql_engine="InnoDB",
            mysql_charset="utf8mb4",
            mysql_collate="utf8mb4_bin",
        )

    table(
        "work",
        *_columns(True, uuid=Uuid, kind=sa.String(32), state=sa.String(32), host_id=Id),
        *_columns(True, deployable_id=Id, handle_id=Id, device_uuid=Uuid, subject=sa.Text),
        *_columns(instance_uuid=Uuid, source=sa.JSON, note=sa.Text, percent=sa.Integer),
        *_columns(reason=sa.Text, log=sa.Text, deadline=Time, finished_at=Time),
        *_columns(True, created_at=Time),
        sa.UniqueConstraint("uuid"),
        sa.Index(None, "state"),
    )
    images = table(
        "images",
        *_columns(True, uuid=Uuid, name=Name, sha256=sa.String(64), size=sa.BigInteger),
        *_columns(True, used_at=Time),
        sa.UniqueConstraint("uuid"),
    )
    table(
        "image_parts",
        Column("image_id", Id, sa.ForeignKey(images.c.id), nullable=False),
        *_columns(True, number=sa.Integer),
        *_columns(True, data=sa.LargeBinary().with_variant(mysql.MEDIUMBLOB(), "mysql")),
        sa.UniqueConstraint("image_id", "number"),
    )
    return metadata
