"""Copy into a restored database the record of what has happened since its backup.

`former` is the database that the restore replaces. Both have today's schema.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection

from accelyard.model.allocation.arqs import ArqState
from accelyard.model.inventory.cards import ID_KEYS
from accelyard.store import events, faults, holds
from accelyard.store import tables as t

Values = dict[str, Any]

_IS_AILING = sa.exists().where(t.faults.c.card_id == t.cards.c.id, t.faults.c.ended_at.is_(None))
_IS_IN_A_SLOT = sa.exists().where(t.devices.c.card_id == t.cards.c.id)
_HAS_ID = sa.or_(*(t.cards.c[key].is_not(None) for key in ID_KEYS.values()))


def last_moment(conn: Connection) -> datetime:
    """Return the time of the newest record. A pod's times are left out: they are its cluster's."""
    not_of_pod = t.holds.c.cluster.is_(None)
    times = (
        conn.scalar(sa.select(sa.func.max(t.history.c.at))),
        conn.scalar(sa.select(sa.func.max(t.holds.c.started_at)).where(not_of_pod)),
        conn.scalar(sa.select(sa.func.max(t.holds.c.ended_at)).where(not_of_pod)),
    )
    return max(filter(None, times), default=datetime.min)


def authority(conn: Connection, former: Connection) -> None:
    """Copy the certificate authority that agents trust now."""
    if current := rows(former, t.authority):
        conn.execute(t.authority.delete())
        conn.execute(t.authority.insert(), current)


def past(conn: Connection, former: Connection, since: datetime) -> None:
    """Copy the events, and the ends of holds and claims, that are newer than the backup.

    The list of users is copied whole, so that nobody gets back a role that they have lost.
    """
    conn.execute(t.users.delete())
    for user in rows(former, t.users):
        insert(conn, t.users, user)
    newer = t.history.c.at > since
    linked = events.linked_devices(former, newer)
    for event in rows(former, t.history, newer):
        event_id = insert(conn, t.history, event)
        if local_ids := linked.get(event["id"]):
            events.link_devices(conn, event_id, local_ids)
    _ended_holds(conn, former, since)
    for claim in rows(former, t.claims, t.claims.c.ended_at >= since):
        _ended_claim(conn, claim)
    noted = {row["serial"] for row in rows(conn, t.unerased)}
    for drive in rows(former, t.unerased):
        if drive["serial"] not in noted:
            insert(conn, t.unerased, drive)


def health(conn: Connection, former: Connection) -> None:
    """Copy the breaker, and the cards' faults and error counts.

    An agent sends a line of the kernel log only once, so a failed card would be offered again.
    """
    conn.execute(t.breaker.delete())
    conn.execute(t.breaker.insert(), rows(former, t.breaker))
    ids = {row.uuid: row.id for row in conn.execute(sa.select(*t.cards.c["uuid", "id"]))}
    of_former = former.execute(sa.select(*t.cards.c["uuid", "id"]))
    here = {row.id: ids[row.uuid] for row in of_former if row.uuid in ids}
    # A card that has come since is found again by its ids, when its host reports it.
    for card in rows(former, t.cards, _IS_AILING, _IS_IN_A_SLOT, _HAS_ID):
        if card["id"] not in here:
            here[card["id"]] = insert(conn, t.cards, card)
    for table in (t.faults, t.error_counts):
        newer = [row for row in rows(former, table) if row["card_id"] in here]
        for card_id in {here[row["card_id"]] for row in newer}:
            conn.execute(table.delete().filter_by(card_id=card_id))
        for row in newer:
            insert(conn, table, row, card_id=here[row["card_id"]])
    for host in rows(former, t.hosts, t.hosts.c.boot_id.is_not(None)):
        position = {name: host[name] for name in ("boot_id", "booted_at", "log_sequence")}
        conn.execute(t.hosts.update().filter_by(name_key=host["name_key"]), position)
    faults.refresh(conn, here.values())


def device(conn: Connection, former: Connection, former_id: int) -> int:
    """Return the id of the device at the same place, adding it and its host if need be.

    The host's next report brings its deployables.
    """
    (card,) = rows(former, t.devices, t.devices.c.id == former_id)
    (host,) = rows(former, t.hosts, t.hosts.c.id == card["host_id"])
    same = t.hosts.c.name_key == host["name_key"]
    if host["credential_hash"]:
        same |= t.hosts.c.credential_hash == host["credential_hash"]
    host_id = conn.scalar(sa.select(t.hosts.c.id).where(same))
    host_id = host_id or insert(conn, t.hosts, host, root_uuid=None)
    place = (t.devices.c.host_id == host_id) & (t.devices.c.address == card["address"])
    device_id = conn.scalar(
        sa.select(t.devices.c.id).where(place | (t.devices.c.uuid == card["uuid"]))
    )
    return device_id or insert(
        conn, t.devices, card, host_id=host_id, card_id=None, health_overruled=False
    )


def rows(conn: Connection, table: sa.Table, *rules: sa.ColumnElement[bool]) -> list[Values]:
    return selected(conn, table.select().where(*rules))


def selected(conn: Connection, statement: sa.Select[*tuple[Any, ...]]) -> list[Values]:
    return [row._asdict() for row in conn.execute(statement.order_by("id"))]


def insert(conn: Connection, table: sa.Table, row: Mapping[str, Any], **changes: Any) -> int:
    """Add a row of another database under a new id, and return that id."""
    values = {name: value for name, value in row.items() if name != "id"} | changes
    key = conn.execute(table.insert(), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def _ended_holds(conn: Connection, former: Connection, since: datetime) -> None:
    def key(hold: Values) -> tuple[object, ...]:
        return hold["holder_uuid"], hold["handle_uuid"], hold["started_at"]

    ended = t.holds.c.ended_at >= since
    running_or_ended = sa.select(t.holds).where(ended | t.holds.c.ended_at.is_(None))
    known = {key(hold): hold for hold in selected(conn, running_or_ended)}
    for hold in selected(former, sa.select(t.holds).where(ended)):
        del hold["id"]
        if not (restored := known.get(key(hold))):
            holds.add_rows(conn, [hold])
        elif restored["ended_at"] is None:
            holds.overwrite(conn, restored["id"], **hold)
            if restored["handle_id"]:
                _end_request(conn, former, restored["handle_id"])


def _end_request(conn: Connection, former: Connection, handle_id: int) -> None:
    """Delete the request that had the handle, or unbind it if `former` still has it."""
    for request in rows(conn, t.arqs, t.arqs.c.handle_id == handle_id):
        if not rows(former, t.arqs, t.arqs.c.uuid == request["uuid"]):
            conn.execute(t.arqs.delete().filter_by(id=request["id"]))
            continue
        nowhere = dict.fromkeys(("handle_id", "hostname", "provider_uuid", "instance_uuid"))
        statement = t.arqs.update().filter_by(id=request["id"])
        conn.execute(statement.values(state=ArqState.UNBOUND, **nowhere))


def _ended_claim(conn: Connection, claim: Values) -> None:
    if restored := conn.scalar(sa.select(t.claims.c.id).filter_by(uuid=claim["uuid"])):
        conn.execute(t.claims.update().filter_by(id=restored), claim | {"id": restored})
    else:
        taken = rows(conn, t.claims, t.claims.c.key_hash == (claim["key_hash"] or ""))
        insert(conn, t.claims, claim, key_hash=None if taken else claim["key_hash"])
