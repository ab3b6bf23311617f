"""What agents see that changes often: the cards' readings, and who has a handle open."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.readings import Readings
from accelyard.store.database import Replay
from accelyard.store.tables import arqs, deployables, devices, handles, holds


class HandleUse(NamedTuple):
    id: int
    uuid: str
    deployable_id: int
    type: str
    info: dict[str, str]
    missing: bool
    dirty: bool
    guest: str | None
    stranger: str | None
    hold_kind: str | None


_ON_HOST = devices.c.host_id == bindparam("host")
_USE = (
    sa.select(*(handles.c[name] for name in HandleUse._fields[:-1]), holds.c.kind)
    .select_from(handles.join(deployables).join(devices).outerjoin(holds))
    .where(_ON_HOST)
    .order_by(handles.c.id)
)
_CLEAR = (
    devices.update()
    .where(_ON_HOST, devices.c.readings_at < bindparam("now"))
    .values(readings=None, readings_at=None)
)
_SET = devices.update().where(_ON_HOST, devices.c.address == bindparam("at"))


def handles_on(conn: Connection, host_id: int) -> list[HandleUse]:
    return [HandleUse._make(row) for row in conn.execute(_USE, {"host": host_id})]


def outdate_release(conn: Connection, handle_id: int) -> None:
    """A release does not lock the host. This makes one that is under way read the handle again."""
    statement = arqs.update().where(arqs.c.handle_id == handle_id)
    if not conn.execute(statement.values(generation=arqs.c.generation + 1)).rowcount:
        raise Replay


def save_readings(
    conn: Connection, by_host: Mapping[int, Mapping[str, Readings]], now: datetime
) -> None:
    """A card of these hosts that has none now, as one that went to a guest, loses its last."""
    rows = [
        {"host": host_id, "at": address, "readings": readings, "readings_at": now}
        for host_id, cards in sorted(by_host.items())
        for address, readings in cards.items()
    ]
    if rows:
        conn.execute(_SET, rows)
    conn.execute(_CLEAR, [{"host": host_id, "now": now} for host_id in sorted(by_host)])
