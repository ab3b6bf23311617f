"""What is shown of a claim beyond its own row. One query reads it all."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.claims import ClaimedCard
from accelyard.model.hardware import Handle
from accelyard.model.health.faults import LOST
from accelyard.model.inventory.drains import Drain
from accelyard.model.inventory.records import GONE, Presence
from accelyard.model.times import utc
from accelyard.model.use.idle import IdleMark
from accelyard.store.deployables import HEALTHY, LINKS, PART
from accelyard.store.rows import MANY, in_chunks
from accelyard.store.tables import (
    claims,
    deployables,
    devices,
    handles,
    holds,
    hosts,
    idle_claims,
    reserved_cards,
)

_Row = sa.Row[*tuple[Any, ...]]

_RESERVED = sa.exists().where(reserved_cards.c.device_uuid == holds.c.device_uuid)
# There is a row for each hold, and one for a claim that has none.
_ALL = (
    sa.select(*claims.c["uuid", "program"], *idle_claims.c["since", "ends_at"])
    .add_columns(*hosts.c["drain_reason", "drain_since", "drain_by"])
    .add_columns(*holds.c["device_uuid", "handle_uuid", "address", "vendor", "model"])
    .add_columns(holds.c.resource_class, *handles.c["type", "info"], _RESERVED.label("reserved"))
    .add_columns(*devices.c["card_uuid", "numa_node", "runtime_ids"])
    .add_columns(*devices.c["fault", "health_reason", "presence"], HEALTHY.label("healthy"))
    .add_columns(PART.label("partition"), deployables.c.missing_since, LINKS.label("links"))
    .outerjoin_from(claims, idle_claims, idle_claims.c.claim_uuid == claims.c.uuid)
    .outerjoin(hosts, hosts.c.name_key == sa.func.lower(claims.c.host_name))
    .outerjoin(holds, holds.c.instance_uuid == claims.c.uuid)
    .outerjoin(handles, handles.c.id == holds.c.handle_id)
    .outerjoin(deployables, deployables.c.id == handles.c.deployable_id)
    .outerjoin(devices, devices.c.uuid == holds.c.device_uuid)
    .order_by(holds.c.id)
)
_OF_ONE = _ALL.where(claims.c.uuid == bindparam("claim"))
_OF_MANY = _ALL.where(claims.c.uuid.in_(MANY))


@dataclass(slots=True)
class ClaimDetails:
    cards: list[ClaimedCard] = field(default_factory=list)
    # Those of its devices that a reservation may have.
    reserved: set[str] = field(default_factory=set)
    idle: IdleMark | None = None
    # That of its host.
    drain: Drain | None = None
    # The last process that it names. For `run`, that is the program.
    pid: int | None = None


def of(conn: Connection, uuids: Collection[str]) -> dict[str, ClaimDetails]:
    """Return the details of these claims, by UUID. Those of one that has gone are empty."""
    match list(uuids):
        case [only]:
            rows = list(conn.execute(_OF_ONE, {"claim": only}))
        case several:
            rows = in_chunks(conn, _OF_MANY, several)
    by_claim: dict[str, ClaimDetails] = defaultdict(ClaimDetails)
    for row in rows:
        if row.uuid not in by_claim:
            by_claim[row.uuid] = _without_cards(row)
        if row.device_uuid:
            by_claim[row.uuid].cards.append(_card(row))
        if row.reserved:
            by_claim[row.uuid].reserved.add(row.device_uuid)
    return by_claim


def _without_cards(row: _Row) -> ClaimDetails:
    details = ClaimDetails(idle=IdleMark(row.since, row.ends_at) if row.since else None)
    if row.drain_reason and row.drain_since:
        since, by = utc(row.drain_since), utc(row.drain_by)
        details.drain = Drain(reason=row.drain_reason, since=since, by=by)
    if row.program and row.program["processes"]:
        details.pid = row.program["processes"][-1]["pid"]
    return details


def _card(row: _Row) -> ClaimedCard:
    # A hold that has ended has no handle.
    handle = Handle(type=row.type, info=row.info) if row.info else None
    links = row.links if handle else None
    return ClaimedCard(
        device_uuid=row.device_uuid,
        handle_uuid=row.handle_uuid,
        type=row.type,
        # A port is shown with its own address, not with its card's.
        address=str((handle and handle.pci_address) or row.address),
        mdev_type=row.info.get("asked_type") if handle else None,
        vendor=row.vendor,
        model=row.model,
        resource_class=row.resource_class,
        card_uuid=row.card_uuid,
        numa_node=row.numa_node,
        runtime_ids=handle.runtime_ids(row.runtime_ids) if handle else row.runtime_ids,
        handle_info=row.info or None,
        failure=_failure(row) if handle else None,
        partition=row.partition,
        linked_set=links.linked_set if links and not row.partition else None,
        nics=list(links.nics) if links and links.nics else None,
    )


def _failure(row: _Row) -> str | None:
    if row.fault or row.healthy is False:
        return str(row.fault or row.health_reason or "its driver says it is not healthy")
    if row.partition and (row.missing_since or row.presence == Presence.CONFLICT):
        return "its card's layout has changed, and the partition may be gone"
    return LOST if row.presence in GONE else None
