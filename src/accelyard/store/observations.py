"""Store what agents see that changes often: cards' readings, and who has a handle open."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.readings import Readings
from accelyard.store.tables import deployables, devices, handles, holds


class HandleUse(NamedTuple):
    """A handle, with its holder's state and who had it open at the last report."""

    id: int
    uuid: str
    deployable_id: int
    type: str
    info: dict[str, str]
    missing: bool
    dirty: bool
    guest: str | None
    guest_uuid: str | None
    unmanaged_user: str | None
    check_uuid: str | None
    whole: bool
    held: bool
    # Its holder waits for device work. None if it has no holder.
    waiting: bool | None
    deployable_missing: bool
    # Its device's.
    address: str


_ON_HOST = devices.c.host_id == bindparam("host")
_USE = (
    sa.select(*handles.c["id", "uuid", "deployable_id", "type", "info", "missing", "dirty"])
    .add_columns(*handles.c["guest", "guest_uuid", "stranger", "check_uuid"])
    .add_columns(deployables.c.whole, holds.c.id.is_not(None), holds.c.waiting)
    .add_columns(deployables.c.missing_since.is_not(None), devices.c.address)
    .select_from(handles.join(deployables).join(devices).outerjoin(holds))
    .where(_ON_HOST)
    .order_by(handles.c.id)
)
_CHECKS = (
    sa.select(handles.c.check_uuid)
    .select_from(handles.join(deployables).join(devices))
    .where(_ON_HOST, handles.c.check_uuid.is_not(None))
)
_CLEAR = (
    devices.update()
    .where(_ON_HOST, devices.c.readings_at < bindparam("now"))
    .values(readings=None, readings_at=None)
)
_SET = devices.update().where(_ON_HOST, devices.c.address == bindparam("at"))


def handles_on(conn: Connection, host_id: int) -> list[HandleUse]:
    return [HandleUse._make(row) for row in conn.execute(_USE, {"host": host_id})]


def checks_on(conn: Connection, host_id: int) -> list[str]:
    """Return the UUIDs of the checks that the host's agent has yet to answer."""
    return list(conn.scalars(_CHECKS, {"host": host_id}))


def save_readings(
    conn: Connection, by_host: Mapping[int, Mapping[str, Readings]], now: datetime
) -> None:
    """Store the readings of these hosts' cards, which are given by host id and address.

    A card of these hosts that has no reading now, such as one that went to a guest, loses its last.
    """
    rows = [
        {"host": host_id, "at": address, "readings": readings, "readings_at": now}
        for host_id, cards in sorted(by_host.items())
        for address, readings in cards.items()
    ]
    if rows:
        conn.execute(_SET, rows)
    conn.execute(_CLEAR, [{"host": host_id, "now": now} for host_id in sorted(by_host)])
