"""Claims, quarantine, Nova's own devices, the last check-up, and the weight of every hold."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0004"
down_revision = "0003"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Uuid = sa.String(36)
Name = sa.String(255)
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")

_WEIGH = """
UPDATE accelyard_holds SET fraction = 1e0 / (
    SELECT CASE WHEN COUNT(*) = 0 THEN 1 ELSE COUNT(*) END FROM accelyard_handles h
    JOIN accelyard_deployables p ON p.id = h.deployable_id
    JOIN accelyard_devices d ON d.id = p.device_id
    WHERE d.uuid = accelyard_holds.device_uuid
) WHERE kind = 'arq' AND fraction IS NULL
"""


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    conn = op.get_bind()
    added: dict[str, list[Column[Any]]] = {
        "accelyard_hosts": [
            *_optional(quarantine=sa.Text, unpublished_since=Time, machine=sa.String(64)),
            _flag("sees_guests"),
        ],
        "accelyard_devices": _optional(quarantine=sa.Text),
        "accelyard_arqs": [_flag("by_claim")],
    }
    for table, columns in added.items():
        present = {column["name"] for column in sa.inspect(conn).get_columns(table)}
        for column in columns:
            if column.name not in present:
                op.add_column(table, column)
    _create(
        "claims",
        *_required(uuid=Uuid, state=sa.String(32), project_id=Name, user_id=Name),
        *_required(profile_name=Name, created_at=Time),
        *_optional(host_name=Name, reason=sa.Text, expires_at=Time, ended_at=Time),
        *(_flag("release_on_expiry"), _flag("allocated")),
        *_optional(key_hash=sa.String(64)),
        sa.UniqueConstraint("uuid", name="uq_accelyard_claims_uuid"),
        sa.UniqueConstraint("key_hash", name="uq_accelyard_claims_key_hash"),
    )
    _create(
        "nova_devices",
        *_required(uuid=Uuid, host_name=Name, address=Name, kind=sa.String(32)),
        *_required(resource_class=Name, total=sa.Integer, reserved=sa.Integer),
        *_required(traits=sa.JSON, generation=sa.BigInteger),
        *_optional(stale_reason=sa.Text),
        sa.UniqueConstraint("uuid", name="uq_accelyard_nova_devices_uuid"),
    )
    _create("checkups", *_required(at=Time, result=sa.JSON))
    for table, name in (("claims", "state"), ("hosts", "machine"), ("history", "subject")):
        table, index = f"accelyard_{table}", f"ix_accelyard_{table}_{name}"
        if index not in {one["name"] for one in sa.inspect(conn).get_indexes(table)}:
            op.create_index(index, table, [name])
    op.execute(_WEIGH)


def _flag(name: str) -> Column[Any]:
    return Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def _optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _create(name: str, *items: Any) -> None:
    op.create_table(
        f"accelyard_{name}",
        Column("id", Id),
        sa.PrimaryKeyConstraint("id", name=f"pk_accelyard_{name}"),
        *items,
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
