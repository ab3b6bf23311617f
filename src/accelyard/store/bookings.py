"""The cards that are promised to reservations. Whoever changes these has locked their hosts."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam

from accelyard.model.allocation.bookings import Booking
from accelyard.model.allocation.holds import CLAIMING
from accelyard.model.reservations.planning import Stay
from accelyard.store.rows import MANY, in_chunks
from accelyard.store.tables import claims, holds, reservations, reserved_cards

_BOOKINGS = (
    sa.select(reserved_cards.c.device_uuid)
    .add_columns(*reservations.c["uuid", "project_id", "starts_at", "ends_at"])
    .join_from(reserved_cards, reservations)
    .order_by(reservations.c.starts_at, reservations.c.id)
)
_OF_DEVICES = _BOOKINGS.where(reserved_cards.c.device_uuid.in_(MANY))
_STAYS = (
    sa.select(*holds.c["device_uuid", "instance_uuid", "kind", "project_id", "user_id"])
    .add_columns(holds.c.started_at, *claims.c["expires_at", "release_on_expiry"])
    .outerjoin(claims, claims.c.uuid == holds.c.instance_uuid)
    .where(holds.c.handle_id.is_not(None), holds.c.device_uuid.in_(MANY))
)
_CLAIMED = sa.exists().where(
    holds.c.device_uuid == reserved_cards.c.device_uuid,
    holds.c.ended_at.is_(None),
    holds.c.kind.in_(CLAIMING),
)
_SPENT = reserved_cards.c.reservation_id.is_(None) & ~_CLAIMED
_HOSTS_WITH_SPENT = sa.select(reserved_cards.c.host_id).where(_SPENT)
_SPENT_ON_HOSTS = sa.select(reserved_cards.c.id).where(_SPENT, reserved_cards.c.host_id.in_(MANY))
_CARDS = sa.select(*reserved_cards.c["device_uuid", "host_id"]).where(
    reserved_cards.c.reservation_id.in_(MANY)
)
_LEFT_SINCE = (
    sa.select(holds.c.id)
    .where(holds.c.project_id == bindparam("project"), holds.c.kind.in_(CLAIMING))
    .where(holds.c.device_uuid.in_(MANY), holds.c.ended_at > bindparam("since"))
    .limit(1)
)
_INSERT = reserved_cards.insert()
_GIVE_UP = (
    reserved_cards.update()
    .where(reserved_cards.c.reservation_id == bindparam("reservation"))
    .where(reserved_cards.c.device_uuid.in_(MANY))
    .values(reservation_id=None)
)
_DELETE = reserved_cards.delete().where(reserved_cards.c.id.in_(MANY))


def by_device(
    conn: Connection, device_uuids: Collection[str] | None = None
) -> dict[str, tuple[Booking, ...]]:
    """Return the bookings of these devices, or of all, earliest first."""
    rows = (
        conn.execute(_BOOKINGS)
        if device_uuids is None
        else in_chunks(conn, _OF_DEVICES, device_uuids)
    )
    bookings = defaultdict(list)
    for device_uuid, uuid, project_id, start, end in rows:
        bookings[device_uuid].append(
            Booking(reservation_uuid=uuid, project_id=project_id, starts_at=start, ends_at=end)
        )
    return {device_uuid: tuple(of_device) for device_uuid, of_device in bookings.items()}


def stays(conn: Connection, device_uuids: Collection[str]) -> dict[str, tuple[Stay, ...]]:
    """Return who holds each of these devices, and until when."""
    on_device = defaultdict(list)
    for row in in_chunks(conn, _STAYS, device_uuids):
        stay = Stay(
            uuid=row.instance_uuid,
            is_claim=row.kind in CLAIMING,
            project_id=row.project_id,
            user_id=row.user_id,
            since=row.started_at,
            ends_at=row.expires_at,
            must_leave=bool(row.release_on_expiry),
        )
        on_device[row.device_uuid].append(stay)
    return {device_uuid: tuple(held) for device_uuid, held in on_device.items()}


def claimed_since(
    conn: Connection, device_uuids: Collection[str], project_id: str, since: datetime
) -> bool:
    """Return whether a claim of the project has left one of these devices after that time."""
    values = {"project": project_id, "many": list(device_uuids), "since": since}
    return conn.scalar(_LEFT_SINCE, values) is not None


def hosts_of(conn: Connection, reservation_ids: Collection[int]) -> set[int]:
    return set(cards_of(conn, *reservation_ids).values())


def cards_of(conn: Connection, *reservation_ids: int) -> dict[str, int]:
    """Return the host id of each of these reservations' cards, by the device's UUID."""
    return {row.device_uuid: row.host_id for row in in_chunks(conn, _CARDS, reservation_ids)}


def add(conn: Connection, reservation_id: int, cards: Mapping[str, int]) -> None:
    for device_uuid, host_id in cards.items():
        values = {"reservation_id": reservation_id, "device_uuid": device_uuid, "host_id": host_id}
        conn.execute(_INSERT, values)


def give_up(conn: Connection, reservation_id: int, device_uuids: Collection[str]) -> None:
    """Take cards from a reservation. They stay away from Nova until `forget_spent`."""
    if device_uuids:
        conn.execute(_GIVE_UP, {"reservation": reservation_id, "many": list(device_uuids)})


def hosts_with_spent(conn: Connection) -> set[int]:
    return set(conn.scalars(_HOSTS_WITH_SPENT))


def forget_spent(conn: Connection, host_ids: Collection[int]) -> None:
    """Let Nova have the cards that were given up, and that no claim holds.

    A claim on a reserved card has no allocation in Placement, which refuses one there.
    """
    if spent := [row.id for row in in_chunks(conn, _SPENT_ON_HOSTS, host_ids)]:
        conn.execute(_DELETE, {"many": spent})
