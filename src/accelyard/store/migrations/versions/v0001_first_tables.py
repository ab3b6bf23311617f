"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, ForeignKey, Index, Table
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Uuid = sa.String(36)
Name = sa.String(255)
Hash = sa.String(64)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")


def upgrade() -> None:
    # MariaDB commits each CREATE by itself, so a rerun after a crash may find some done.
    conn = op.get_bind()
    metadata = _tables()
    for table in metadata.sorted_tables:
        table.create(conn, checkfirst=True)
        for index in table.indexes:
            index.create(conn, checkfirst=True)
    uptime = metadata.tables["accelyard_uptime"]
    conn.execute(uptime.delete())
    conn.execute(uptime.insert().values(id=1, seconds=0))


def _table(metadata: sa.MetaData, name: str, *items: Any) -> Table:
    return Table(
        f"accelyard_{name}",
        metadata,
        Column("id", Id, primary_key=True),
        *items,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",  # The default would take `Gpu` and `gpu` for equal.
    )


def _required(name: str, kind: Any, *items: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *items, nullable=False, **options)


def _times() -> list[Column[Any]]:
    return [_required("created_at", Time), Column("updated_at", Time)]


def _tables() -> sa.MetaData:
    metadata = sa.MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    hosts = _table(
        metadata,
        "hosts",
        _required("name", Name),
        _required("name_key", Name, unique=True),
        Column("fqdn", Name),
        Column("provider_name", Name),
        _required("drivers_named", sa.Boolean),
        Column("root_uuid", Uuid, unique=True),
        Column("root_name", Name),
        Column("credential_hash", Hash, unique=True),
        Column("retired_hash", Hash),
        Column("revoked_at", Time),
        Column("last_seen_at", Time),
        _required("last_seen_uptime", sa.Double),
        Column("silent_since", Time),
        Column("digest", Hash),
        _required("report_problems", sa.JSON),
        Column("publish_problem", sa.Text),
        _required("generation", sa.BigInteger),
        _required("revision", sa.BigInteger),
        _required("unpublished", sa.Boolean, index=True),
        _required("created_at", Time),
    )
    devices = _table(
        metadata,
        "devices",
        _required("uuid", Uuid, unique=True),
        _required("host_id", Id, ForeignKey(hosts.c.id)),
        _required("address", Name),
        _required("driver", Name),
        _required("type", sa.String(32)),
        _required("vendor", Name),
        Column("product_id", Name),
        Column("serial", Name),
        _required("model", Name),
        Column("std_board_info", sa.Text),
        Column("vendor_board_info", sa.Text),
        _required("disabled", sa.Boolean),
        _required("presence", sa.String(32)),
        Column("presence_reason", sa.Text),
        *_times(),
        sa.UniqueConstraint("host_id", "address"),
    )
    deployables = _table(
        metadata,
        "deployables",
        _required("uuid", Uuid, unique=True),
        _required("device_id", Id, ForeignKey(devices.c.id), index=True),
        _required("name", Name),
        _required("provider_uuid", Uuid, unique=True),
        _required("driver_name", Name),
        _required("resource_class", Name),
        _required("total", sa.Integer),
        _required("published_traits", sa.JSON),
        Column("missing_since", Time, index=True),
        Column("left_to_nova", sa.Text),
        *_times(),
    )
    _table(
        metadata,
        "attributes",
        _required("uuid", Uuid, unique=True),
        _required("deployable_id", Id, ForeignKey(deployables.c.id), index=True),
        _required("key", Name),
        _required("value", sa.Text),
        _required("by_operator", sa.Boolean),
        *_times(),
    )
    handles = _table(
        metadata,
        "handles",
        _required("uuid", Uuid, unique=True),
        _required("deployable_id", Id, ForeignKey(deployables.c.id), index=True),
        _required("type", sa.String(32)),
        _required("info", sa.JSON),
        _required("missing", sa.Boolean),
    )
    profiles = _table(
        metadata,
        "profiles",
        _required("uuid", Uuid, unique=True),
        _required("name", Name),
        _required("name_key", Name, unique=True),
        Column("description", sa.Text),
        _required("groups", sa.JSON),
        _required("created_at", Time),
    )
    _table(
        metadata,
        "holds",
        Column("handle_id", Id, ForeignKey(handles.c.id), unique=True),
        _required("kind", sa.String(32)),
        _required("holder_uuid", Uuid, index=True),
        Column("instance_uuid", Uuid, index=True),
        Column("project_id", Name),
        _required("user_id", Name),
        _required("host_name", Name),
        _required("device_uuid", Uuid, index=True),
        _required("address", Name),
        _required("vendor", Name),
        _required("model", Name),
        _required("resource_class", Name),
        _required("handle_uuid", Uuid),
        _required("profile_name", Name),
        _required("started_at", Time),
        Column("ended_at", Time),
        Column("verify_at", Time, index=True),
    )
    _table(
        metadata,
        "arqs",
        _required("uuid", Uuid, unique=True),
        _required("profile_id", Id, ForeignKey(profiles.c.id), index=True),
        _required("group_index", sa.Integer),
        _required("state", sa.String(32)),
        Column("project_id", Name, index=True),
        Column("hostname", Name),
        Column("provider_uuid", Uuid),
        Column("instance_uuid", Uuid, index=True),
        Column("handle_id", Id, ForeignKey(handles.c.id), unique=True),
        _required("generation", sa.BigInteger),
        *_times(),
    )
    _table(
        metadata,
        "outbox",
        _required("events", sa.JSON),
        _required("attempts", sa.Integer),
        _required("due_at", Time),
        _required("created_at", Time),
        Index(None, "due_at"),
    )
    _table(
        metadata,
        "history",
        _required("at", Time, index=True),
        Column("user_id", Name),
        Column("project_id", Name),
        _required("action", sa.String(64)),
        _required("subject", Name),
        Column("detail", sa.Text),
    )
    _table(
        metadata,
        "tokens",
        _required("secret_hash", Hash, unique=True),
        _required("kind", sa.String(32)),
        _required("name", Name),
        Column("project_id", Name),
        _required("roles", sa.JSON),
        _required("created_at", Time),
        Column("expires_at", Time),
        Column("revoked_at", Time),
    )
    _table(
        metadata,
        "leases",
        _required("name", Name, unique=True),
        _required("owner", Uuid),
        _required("expires_at", Time),
    )
    _table(metadata, "uptime", _required("seconds", sa.Double))
    return metadata
