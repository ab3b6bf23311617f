"""Loans of cards to Kubernetes clusters, and the hosts that lend."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column
from sqlalchemy.dialects import mysql

revision = "0026"
down_revision = "0025"

Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Time = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), "mysql")
Uuid = sa.String(36)
Name = sa.String(255)
CLAIMS = "accelyard_claims"
LOANS = "accelyard_loans"
CARDS = "accelyard_lent_cards"
LENDERS = "accelyard_lenders"
SLICES = "accelyard_lent_slices"


def upgrade() -> None:
    # MariaDB commits each statement by itself, so a rerun after a crash may find some done.
    if "loan_uuid" not in {each["name"] for each in sa.inspect(op.get_bind()).get_columns(CLAIMS)}:
        op.add_column(CLAIMS, Column("loan_uuid", Uuid))
    _create(
        LOANS,
        Column("uuid", Uuid, nullable=False),
        Column("key_hash", sa.String(64)),
        Column("cluster", Name, nullable=False),
        Column("project_id", Name, nullable=False),
        Column("created_by", Name),
        Column("need", sa.JSON, nullable=False),
        Column("created_at", Time, nullable=False),
        Column("started_at", Time),
        Column("expires_at", Time),
        Column("evict_at_end", sa.Boolean, nullable=False, server_default=sa.false()),
        Column("ended_at", Time),
        Column("reason", sa.Text),
        Column("generation", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("uuid", name=f"uq_{LOANS}_uuid"),
        sa.UniqueConstraint("key_hash", name=f"uq_{LOANS}_key_hash"),
    )
    _create(
        CARDS,
        *(Column(name, Uuid, nullable=False) for name in ("uuid", "loan_uuid", "claim_uuid")),
        Column("host_id", Id, nullable=False),
        *(Column(name, Name, nullable=False) for name in ("host_name", "address", "model")),
        *(Column(name, Uuid, nullable=False) for name in ("device_uuid", "handle_uuid")),
        Column("handle_key", sa.Text, nullable=False),
        Column("recalled_at", Time),
        Column("evict", sa.Boolean, nullable=False, server_default=sa.false()),
        Column("step", sa.String(32)),
        Column("failure", sa.Text),
        Column("pod_claims", sa.JSON, nullable=False),
        Column("changed_at", Time, nullable=False),
        *(Column(name, Time) for name in ("idle_since", "published_at", "ended_at")),
        sa.UniqueConstraint("uuid", name=f"uq_{CARDS}_uuid"),
    )
    _create(
        LENDERS,
        Column("host_id", Id, nullable=False),
        Column("cluster", Name, nullable=False),
        Column("node", Name, nullable=False),
        Column("registered", sa.Boolean, nullable=False, server_default=sa.false()),
        Column("failure", sa.Text),
        Column("strays", sa.JSON, nullable=False),
        Column("wake_uuid", Uuid),
        Column("told_revision", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("host_id", name=f"uq_{LENDERS}_host_id"),
        sa.ForeignKeyConstraint(
            ["host_id"], ["accelyard_hosts.id"], name=f"fk_{LENDERS}_host_id", ondelete="CASCADE"
        ),
    )
    _create(
        SLICES,
        Column("cluster_id", Id, nullable=False),
        Column("node", Name, nullable=False),
        Column("seen", sa.JSON, nullable=False),
        sa.UniqueConstraint("cluster_id", "node", name=f"uq_{SLICES}_cluster_id"),
    )
    for table, column in (
        (CLAIMS, "loan_uuid"),
        (LOANS, "ended_at"),
        (CARDS, "loan_uuid"),
        (CARDS, "ended_at"),
        (CARDS, "host_id"),
        (LENDERS, "wake_uuid"),
    ):
        index = f"ix_{table}_{column}"
        if index not in {each["name"] for each in sa.inspect(op.get_bind()).get_indexes(table)}:
            op.create_index(index, table, [column])


def _create(table: str, *items: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        Column("id", Id),
        *items,
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        if_not_exists=True,
        sqlite_autoincrement=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
