"""The Unix users who are using cards, as their hosts last reported."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.enforcement import CardUser
from accelyard.model.use.unclaimed import CardHolder
from accelyard.store.rows import MANY, in_chunks
from accelyard.store.tables import card_users, deployables, devices, handles, holds, hosts


class Place(NamedTuple):
    device_id: int
    # None if the use cannot be put down to one handle of the device.
    handle_id: int | None


class Use(NamedTuple):
    id: int
    device_id: int
    handle_id: int | None
    user_name: str
    pid: int
    program: str
    is_system: bool
    unclaimed_since: datetime | None
    told: bool
    host_name: str
    address: str
    device_uuid: str
    model: str


_ON_HOST = sa.select(card_users).join(devices).where(devices.c.host_id == bindparam("host"))
_DEVICES = sa.select(*devices.c["address", "id"]).where(devices.c.host_id == bindparam("host"))
# What a silent host last said may no longer hold, and a cluster's card has holders of its own.
_CURRENT = (
    sa.select(*card_users.c["id", "device_id", "handle_id", "user_name", "pid", "program"])
    .add_columns(*card_users.c["is_system", "unclaimed_since", "told"], hosts.c.name)
    .add_columns(*devices.c["address", "uuid"], sa.func.coalesce(*devices.c["model_name", "model"]))
    .select_from(card_users.join(devices).join(hosts))
    .where(hosts.c.silent_since.is_(None), hosts.c.revoked_at.is_(None))
    .where(devices.c.in_cluster.is_(None))
    .order_by(card_users.c.id)
)
_HOLDERS = (
    sa.select(deployables.c.device_id, *holds.c["handle_id", "kind", "instance_uuid", "user_id"])
    .select_from(holds.join(handles).join(deployables))
    .where(deployables.c.device_id.in_(MANY))
    .order_by(holds.c.id)
)


def device_ids(conn: Connection, host_id: int) -> dict[str, int]:
    """Return the ids of a host's devices, by address."""
    rows = conn.execute(_DEVICES, {"host": host_id})
    return {row.address: row.id for row in rows}


def replace_on(conn: Connection, host_id: int, seen: Mapping[tuple[Place, str], CardUser]) -> None:
    """Store a host's users, by place and name. One who was there before keeps their row."""
    new = dict(seen)
    for row in conn.execute(_ON_HOST, {"host": host_id}).all():
        user = new.pop((Place(row.device_id, row.handle_id), row.user_name), None)
        if user is None:
            conn.execute(card_users.delete().filter_by(id=row.id))
        elif (user.pid, user.program, user.is_system) != (row.pid, row.program, row.is_system):
            conn.execute(card_users.update().filter_by(id=row.id), _values(user))
    if new:
        rows = [place._asdict() | _values(user) for (place, _), user in new.items()]
        conn.execute(card_users.insert(), rows)


def current(
    conn: Connection, *, only_marked: bool = False, after: int = 0, user_name: str | None = None
) -> list[tuple[Use, list[CardHolder]]]:
    """Return the uses, each with the holders of what it uses."""
    rules = [card_users.c.id > after]
    rules += [card_users.c.unclaimed_since.is_not(None)] if only_marked else []
    rules += [card_users.c.user_name == user_name] if user_name is not None else []
    uses = [Use._make(row) for row in conn.execute(_CURRENT.where(*rules))]
    holders = defaultdict(list)
    for device_id, handle_id, *holder in in_chunks(conn, _HOLDERS, {u.device_id for u in uses}):
        for place in (Place(device_id, handle_id), Place(device_id, None)):
            holders[place].append(CardHolder._make(holder))
    return [(use, holders[Place(use.device_id, use.handle_id)]) for use in uses]


def mark(conn: Connection, use: Use, *, since: datetime | None, told: bool) -> bool:
    """Change a use's marks. Return False if it has ended, or been marked, since it was read."""
    as_read = card_users.update().filter_by(
        id=use.id, unclaimed_since=use.unclaimed_since, told=use.told
    )
    return bool(conn.execute(as_read.values(unclaimed_since=since, told=told)).rowcount)


def _values(user: CardUser) -> dict[str, Any]:
    return {
        "user_name": user.name,
        "pid": user.pid,
        "program": user.program,
        "is_system": user.is_system,
    }
