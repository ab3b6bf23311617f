"""Claims. Their cards are rows of `holds`, under the claim's UUID."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.claims import HOLDING, OPEN, Claim, ClaimedCard, ClaimState
from accelyard.model.allocation.needs import Need
from accelyard.model.hardware import Handle
from accelyard.model.health.faults import LOST
from accelyard.model.inventory.records import GONE, Presence
from accelyard.store.database import Replay
from accelyard.store.deployables import HEALTHY, LINKS, PART
from accelyard.store.rows import as_type, select_record
from accelyard.store.tables import claims, deployables, devices, handles, holds

# Each of its rows makes a `Claim`.
SELECT = select_record(Claim, claims, need=as_type(claims.c.need, Need))
# A loan's claims are not listed, and neither expire nor fail by themselves.
NO_LOAN = claims.c.loan_uuid.is_(None)
_ALL = SELECT.order_by(claims.c.id)
_CARDS = (
    sa.select(holds, *handles.c["type", "info"])
    .add_columns(*devices.c["card_uuid", "numa_node", "runtime_ids"])
    .add_columns(*devices.c["fault", "health_reason", "presence"], HEALTHY.label("healthy"))
    .add_columns(PART.label("partition"), deployables.c.missing_since, LINKS.label("links"))
    .select_from(holds.outerjoin(handles).outerjoin(deployables))
    .outerjoin(devices, devices.c.uuid == holds.c.device_uuid)
    .order_by(holds.c.id)
)


def add(conn: Connection, need: Need | None = None, **values: Any) -> None:
    conn.execute(claims.insert(), values | {"need": msgspec.to_builtins(need)})


def get(conn: Connection, uuid: str) -> Claim | None:
    return next(iter(_where(conn, claims.c.uuid == uuid)), None)


def by_key(conn: Connection, key_hash: str) -> Claim | None:
    return next(iter(_where(conn, claims.c.key_hash == key_hash)), None)


def starting_with(conn: Connection, start: str, project_id: str | None) -> list[Claim]:
    """Return up to two claims whose UUID starts so, which is enough to see an ambiguity."""
    begins = claims.c.uuid.startswith(start, autoescape=True)
    return _where(conn, begins, *_of(project_id), limit=2)


def page(
    conn: Connection,
    project_id: str | None,
    after: int,
    limit: int,
    *,
    ended_too: bool,
    host_names: Collection[str] | None = None,
) -> list[Claim]:
    states = [NO_LOAN] if ended_too else [NO_LOAN, claims.c.state.in_(OPEN)]
    # One that has no cards yet is of the host that it has asked for.
    host = sa.func.coalesce(claims.c.host_name, claims.c.asked_host)
    places = [] if host_names is None else [host.in_(host_names)]
    return _where(conn, claims.c.id > after, *states, *places, *_of(project_id), limit=limit)


def expired(conn: Connection, now: datetime) -> list[Claim]:
    return _where(conn, claims.c.state.in_(HOLDING), claims.c.expires_at <= now, NO_LOAN)


def abandoned(conn: Connection, before: datetime) -> list[Claim]:
    """Return the claims that were made before that time, and still have no host."""
    placing = claims.c.state == ClaimState.PLACING
    return _where(conn, placing, claims.c.created_at < before, NO_LOAN)


def out_of_step(conn: Connection) -> list[Claim]:
    """Return the claims whose allocation in Placement must be made or deleted."""
    holding = claims.c.state.in_(HOLDING) & ~claims.c.allocated
    return _where(conn, holding | (claims.c.state.not_in(OPEN) & claims.c.allocated))


def update(conn: Connection, claim: Claim, **values: Any) -> None:
    """Update the claim. Raise Replay if its state or its expiry has changed since it was read."""
    as_read = (claims.c[name] == getattr(claim, name) for name in ("id", "state", "expires_at"))
    if not conn.execute(claims.update().where(*as_read).values(values)).rowcount:
        raise Replay


def end(
    conn: Connection, claim: Claim, state: ClaimState, reason: str | None, now: datetime
) -> None:
    """Mark a claim as released or failed, after which its profile may be deleted."""
    unlinked = {"profile_id": None, "watcher_id": None, "tell_watcher_at": None}
    update(conn, claim, state=state, reason=reason, ended_at=now, **unlinked)


def note_allocated(conn: Connection, claim: Claim, *, allocated: bool) -> None:
    conn.execute(claims.update().where(claims.c.id == claim.id).values(allocated=allocated))


def note_freed(conn: Connection, claim: Claim) -> None:
    """Note that the claim has no allocation, unless it has left the queue since it was read."""
    as_read = (claims.c.id == claim.id, claims.c.state == claim.state)
    conn.execute(claims.update().where(*as_read).values(allocated=False))


def cards(conn: Connection, uuids: Collection[str]) -> dict[str, list[ClaimedCard]]:
    by_claim = defaultdict(list)
    for row in conn.execute(_CARDS.where(holds.c.instance_uuid.in_(uuids))):
        known = {name: getattr(row, name, None) for name in ClaimedCard.__struct_fields__}
        if row.info:
            handle = Handle(type=row.type, info=row.info)
            # A port is shown with its own address, not with its card's.
            known["address"] = str(handle.pci_address or row.address)
            known["runtime_ids"] = handle.runtime_ids(row.runtime_ids)
            known["handle_info"] = row.info
            known["mdev_type"] = row.info.get("asked_type")
            known["failure"] = _failure(row)
            if row.links:
                known["linked_set"] = None if row.partition else row.links.linked_set
                known["nics"] = list(row.links.nics) or None
        by_claim[row.instance_uuid].append(ClaimedCard(**known))  # type: ignore[arg-type]
    return by_claim


def _failure(row: sa.Row[*tuple[Any, ...]]) -> str | None:
    if row.fault or row.healthy is False:
        return str(row.fault or row.health_reason or "its driver says it is not healthy")
    if row.partition and (row.missing_since or row.presence == Presence.CONFLICT):
        return "its card's layout has changed, and the partition may be gone"
    return LOST if row.presence in GONE else None


def prune(conn: Connection, before: datetime) -> None:
    conn.execute(claims.delete().where(claims.c.ended_at < before, ~claims.c.allocated))


def _of(project_id: str | None) -> list[sa.ColumnElement[bool]]:
    return [] if project_id is None else [claims.c.project_id == project_id]


def _where(conn: Connection, *rules: Any, limit: int | None = None) -> list[Claim]:
    return [Claim(*row) for row in conn.execute(_ALL.where(*rules).limit(limit))]
