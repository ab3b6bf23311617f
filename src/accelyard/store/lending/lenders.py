"""The hosts whose agents lend to a cluster."""

from collections.abc import Collection, Sequence

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.lending.protocol import CardStatus, Lending
from accelyard.model.loans.records import Lender
from accelyard.model.names import new_uuid
from accelyard.store.rows import MANY, as_type, in_chunks, select_record
from accelyard.store.tables import devices, hosts, lenders, lent_cards

_ALL = (
    select_record(
        Lender,
        lenders,
        host_name=hosts.c.name,
        strays=as_type(lenders.c.strays, tuple[CardStatus, ...]),
        silent_since=hosts.c.silent_since,
        revoked_at=hosts.c.revoked_at,
    )
    .join_from(lenders, hosts)
    .order_by(lenders.c.host_id)
)
_OF_HOST = _ALL.where(lenders.c.host_id == bindparam("host"))
# Unlike IS NOT NULL, the comparison with "" is sure to use the index.
UNTOLD = sa.select(*lenders.c["host_id", "wake_uuid"]).where(lenders.c.wake_uuid > "")
_HAS_LENT = sa.exists().where(
    lent_cards.c.host_id == lenders.c.host_id, lent_cards.c.ended_at.is_(None)
)
_CHANGED = (
    sa.select(lenders.c.host_id)
    .join(hosts)
    .where(hosts.c.revision != lenders.c.told_revision, _HAS_LENT)
)
_REVISION = sa.select(hosts.c.revision).where(hosts.c.id == lenders.c.host_id).scalar_subquery()
_INSERT = lenders.insert()
_UPDATE = lenders.update().where(lenders.c.host_id == bindparam("host"))
_WAKE = _UPDATE.values(told_revision=_REVISION)
_TOLD = lenders.update().where(lenders.c.wake_uuid == bindparam("wake")).values(wake_uuid=None)
_GROUPS = sa.select(*devices.c["id", "iommu_group"]).where(
    devices.c.host_id.in_(MANY), devices.c.iommu_group.is_not(None)
)


def get(conn: Connection, host_id: int) -> Lender | None:
    row = conn.execute(_OF_HOST, {"host": host_id}).first()
    return Lender(*row) if row else None


def every(conn: Connection) -> dict[int, Lender]:
    return {row.host_id: Lender(*row) for row in conn.execute(_ALL)}


def save(conn: Connection, host_id: int, seen: Lending, strays: Sequence[CardStatus]) -> None:
    """Store what a locked host's agent says of its lending."""
    values = {name: getattr(seen, name) for name in ("cluster", "node", "registered", "failure")}
    values["strays"] = msgspec.to_builtins(strays)
    if not conn.execute(_UPDATE, values | {"host": host_id}).rowcount:
        conn.execute(_INSERT, values | {"host_id": host_id})


def forget(conn: Connection, host_id: int) -> None:
    conn.execute(lenders.delete().filter_by(host_id=host_id))


def wake(conn: Connection, *host_ids: int) -> None:
    """Have these hosts' agents ask for their orders at once."""
    for host_id in sorted(set(host_ids)):
        conn.execute(_WAKE, {"host": host_id, "wake_uuid": new_uuid()})


def mark_told(conn: Connection, wake_uuid: str) -> None:
    conn.execute(_TOLD, {"wake": wake_uuid})


def changed(conn: Connection) -> list[int]:
    """Return the hosts with lent cards on which something has changed since they were woken."""
    return list(conn.scalars(_CHANGED))


def iommu_groups(conn: Connection, host_ids: Collection[int]) -> dict[int, int]:
    """Return the IOMMU group, by device id, of each of these hosts' devices that has one."""
    return {row.id: row.iommu_group for row in in_chunks(conn, _GROUPS, host_ids)}
