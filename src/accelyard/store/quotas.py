"""Quotas, and the cards that count against them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.holds import CLAIMING
from accelyard.model.allocation.needs import CardFacts
from accelyard.model.hardware.vendors import vendor_name
from accelyard.model.quotas.ledger import Ledger
from accelyard.model.quotas.limits import UNLIMITED, Quota, Quotas, model_key
from accelyard.store.database import Replay
from accelyard.store.tables import claims, deployables, devices, holds, quotas

_LIMITS = ("cards", "cards_per_user", "longest_s")
_STORED_UNLIMITED = -1
_ALL = sa.select(quotas).order_by(quotas.c.id)
_APPLIES = sa.or_(quotas.c.project_id == "", quotas.c.project_id == bindparam("project"))
_APPLYING = _ALL.where(_APPLIES)
_OLDEST = sa.select(sa.func.min(quotas.c.id)).where(_APPLIES)
_LOCK = (
    quotas.update()
    .where(quotas.c.id == bindparam("row"))
    .values(generation=quotas.c.generation + 1)
)
_HELD = (
    sa.select(*holds.c["project_id", "user_id", "vendor", "model", "fraction"])
    .add_columns(holds.c.instance_uuid, devices.c.memory_mib)
    .outerjoin_from(holds, devices, devices.c.uuid == holds.c.device_uuid)
    .where(holds.c.ended_at.is_(None), holds.c.kind.in_(CLAIMING))
)
_HELD_BY_PROJECT = _HELD.where(holds.c.project_id == bindparam("project"))
_HELD_UNTIL = _HELD_BY_PROJECT.add_columns(holds.c.device_uuid, claims.c.expires_at).join(
    claims, claims.c.uuid == holds.c.instance_uuid
)


class HeldCard(NamedTuple):
    claim_uuid: str
    user_id: str
    device_uuid: str
    expires_at: datetime | None
    facts: CardFacts


def rows(conn: Connection, project_id: str | None = None) -> list[Quota]:
    """Return every quota, or those that may apply to one project, the default among them."""
    if project_id is None:
        return list(map(_quota, conn.execute(_ALL)))
    return list(map(_quota, conn.execute(_APPLYING, {"project": project_id})))


def every(conn: Connection, project_id: str | None = None) -> Quotas:
    return Quotas(rows(conn, project_id))


def ledger(conn: Connection, project_id: str | None = None) -> Ledger:
    """Return the quotas and the use of all projects, or of one. With no quota it reads no use."""
    result = Ledger(every(conn, project_id))
    if result.quotas:
        held = (
            conn.execute(_HELD)
            if project_id is None
            else conn.execute(_HELD_BY_PROJECT, {"project": project_id})
        )
        for row in held:
            result.add(row.project_id, row.user_id, [_card(row)])
    return result


def ledger_beside(
    conn: Connection, applying: Quotas, project_id: str, claim_uuid: str
) -> tuple[Ledger, list[CardFacts]]:
    """Return a project's ledger without one claim's cards, and those cards."""
    others, own = Ledger(applying), []
    for row in conn.execute(_HELD_BY_PROJECT, {"project": project_id}):
        if row.instance_uuid == claim_uuid:
            own.append(_card(row))
        else:
            others.add(project_id, row.user_id, [_card(row)])
    return others, own


def kinds_of_card(conn: Connection) -> list[CardFacts]:
    """Return each kind of card that an agent has reported."""
    name = sa.func.coalesce(devices.c.model_name, devices.c.model)
    of_agents = sa.exists().where(deployables.c.device_id == devices.c.id)
    kinds = sa.select(devices.c.vendor, name, devices.c.memory_mib).where(of_agents).distinct()
    return [
        CardFacts(vendor=vendor_name(vendor), model=model, memory_mib=memory_mib)
        for vendor, model, memory_mib in conn.execute(kinds)
    ]


def held_until(conn: Connection, project_id: str) -> list[HeldCard]:
    """Return the cards of a project's claims, as `ledger` counts them, each with its expiry."""
    return [
        HeldCard(row.instance_uuid, row.user_id, row.device_uuid, row.expires_at, _card(row))
        for row in conn.execute(_HELD_UNTIL, {"project": project_id})
    ]


def lock(conn: Connection, project_id: str) -> bool:
    """Keep others from counting against a project's quotas until this transaction ends.

    Return False if it has none. Lock hosts first. As with them it is a write, which Galera too
    honours. It is made on the oldest of the quotas, which stays the oldest when others are added.
    """
    if (oldest := conn.scalar(_OLDEST, {"project": project_id})) is None:
        return False
    if not conn.execute(_LOCK, {"row": oldest}).rowcount:
        raise Replay
    return True


def locked(conn: Connection, project_id: str) -> Quotas:
    """Lock a project's quotas, and return them."""
    return every(conn, project_id) if lock(conn, project_id) else Quotas(())


def count(conn: Connection) -> int:
    return conn.execute(sa.select(sa.func.count()).select_from(quotas)).scalar_one()


def save(conn: Connection, quota: Quota) -> None:
    """Update a quota, or add it if it has no id."""
    limits = {name: getattr(quota, name) for name in _LIMITS}
    values = {name: _STORED_UNLIMITED if n == UNLIMITED else n for name, n in limits.items()}
    values["model"] = quota.model
    if not quota.id:
        owner = {"project_id": quota.project_id or "", "user_id": quota.user_id or ""}
        conn.execute(quotas.insert(), values | owner | {"model_key": model_key(quota.model)})
    elif not conn.execute(_LOCK, values | {"row": quota.id}).rowcount:
        raise Replay


def delete(conn: Connection, quota_ids: Collection[int]) -> None:
    # One by one and the oldest first, which is the order in which they are locked.
    for quota_id in sorted(quota_ids):
        conn.execute(quotas.delete().where(quotas.c.id == quota_id))


def _quota(row: sa.Row[*tuple[Any, ...]]) -> Quota:
    limits = {name: getattr(row, name) for name in _LIMITS}
    return Quota(
        id=row.id,
        project_id=row.project_id or None,
        user_id=row.user_id or None,
        model=row.model,
        **{name: UNLIMITED if n == _STORED_UNLIMITED else n for name, n in limits.items()},
    )


def _card(row: sa.Row[*tuple[Any, ...]]) -> CardFacts:
    return CardFacts(
        vendor=vendor_name(row.vendor),
        model=row.model,
        memory_mib=row.memory_mib,
        share=1 if row.fraction is None else row.fraction,
    )
